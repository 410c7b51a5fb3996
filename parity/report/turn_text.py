"""What turns and logs add to every view of a report."""

from parity.report.schema import LogSummary
from parity.text import as_json, plural, quoted, visible
from parity.turns.bridges import Bridge


def bridge_text(bridge: Bridge) -> str:
    whose = "a tool's result" if bridge.role == "tool" else "a user's message"
    return (
        f"{quoted(bridge.before_text, 80)} {as_json(bridge.before, 80)}, {whose}, "
        f"{quoted(bridge.after_text, 80)} {as_json(bridge.after, 80)}"
    )


def log_text(log: LogSummary) -> str:
    read = f"{plural(log.rows, 'row')} of {log.name}"
    if log.kind == "requests":
        return visible(
            f"{read}; {plural(log.prompts, 'prompt')} held against the reference, "
            f"{plural(log.outputs, 'output')} against the logged text"
        )
    return visible(
        f"{read}; {_share(log.broken_turns, log.turns, 'later turn')} broke the rule, "
        f"and {_share(log.unkept_tokens, log.tokens, 'token')} of history went unkept"
    )


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {plural(whole, noun)}" + (f" ({100 * part / whole:.3g}%)" if part else "")
