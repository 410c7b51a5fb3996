"""The facts that every view of a report states, worded once."""

from parity.backends import BackendInfo
from parity.cases.suites import RECORDED
from parity.models.weights import Weights
from parity.report.brief import is_minor, is_warning
from parity.report.finding_text import unused_waiver_note
from parity.report.scan_text import scan_facts
from parity.report.schema import Cell, Hardware, LogSummary, ModelReport, NotRun, Report, TrainedSummary
from parity.text import as_json, plural, quoted, visible
from parity.turns.bridges import Bridge

FOUND_SNAPSHOT = "found the snapshot"
"""The start of a note that the first screen leaves out, since it names the baseline anyway."""


def matrix(model: ModelReport) -> tuple[list[str], dict[str, list[Cell | None]]]:
    """Returns the names of the backends, and for each suite its cell under each of them."""
    backends = list(dict.fromkeys([model.reference, *(cell.backend for cell in model.cells)]))
    cells = {(cell.suite, cell.backend): cell for cell in model.cells}
    rows = {cell.suite: [cells.get((cell.suite, name)) for name in backends] for cell in model.cells}
    return backends, rows


def cell_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    counts = cell.counts
    text = {
        "pass": f"{'equal counts' if cell.has_only_counts else 'ok'} {counts.compared:,}",
        "fail": f"FAIL {counts.differed:,}/{counts.read:,}",
        "not-run": "not run",
        "not-applicable": "n/a",
    }[cell.status]
    return f"{text}, {counts.uncompared:,} not compared" if counts.uncompared else text


def baseline_text(model: ModelReport) -> str:
    baseline = model.baseline
    if baseline is None:
        return "none, so this check cannot show that training used this tokenizer"
    name = visible(f"{baseline.kind.replace('-', ' ')} {baseline.name}")
    pins = ", which pins the answers of some suites, and not the whole tokenizer"
    return name + pins if baseline.answers_only else name


def data_facts(model: ModelReport) -> list[tuple[str, str]]:
    """Says what became of the baseline, the data and the options that the user gave."""
    rows = [("baseline", baseline_text(model))]
    if model.apis != ["chat"]:
        rows.append(("APIs", ", ".join(model.apis)))
    own = [cell for cell in model.cells if cell.data and cell.backend == model.reference]
    rows += [("rows", _account_text(cell, model)) for cell in own]
    if model.scan:
        rows += scan_facts(model.scan)
    rows += [(each.kind, log_text(each)) for each in model.logs]
    if model.hardware:
        rows.append(("engine on", _hardware_text(model.hardware)))
    rows += [("note", note) for note in model.notes if not note.startswith(FOUND_SNAPSHOT)]
    return [(label, visible(value)) for label, value in rows]


def setup_facts(model: ModelReport) -> list[tuple[str, str]]:
    """Says what ran, and how much of the tokenizer it covered."""
    rows = [(backend.name, _backend_text(backend)) for backend in model.backends]
    if model.weights:
        rows.append(("weights", _weights_text(model.weights)))
    if coverage := model.coverage:
        is_decoded = any(cell.suite == "vocabulary" and "decode" in cell.operations for cell in model.cells)
        decoded = " (all decoded)" if is_decoded else ""
        entries = _covered(coverage.entries_encoded, coverage.entries)
        merges = _covered(coverage.merges_fired, coverage.merges_live)
        rows.append(("covered", f"{entries} tokens encoded{decoded}, {merges} merges that can fire"))
    rows += [("trained", _trained_text(each)) for each in model.trained]
    rows += [("between turns", _bridge_text(each)) for each in model.bridges]
    rows += [(each.outcome.replace("-", " "), f"{each.subject}: {each.detail}") for each in model.differences]
    rows += [("note", note) for note in model.notes if note.startswith(FOUND_SNAPSHOT)]
    return [(label, visible(value)) for label, value in rows]


def _backend_text(backend: BackendInfo) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in backend.versions.items())
    operations = " ".join(name for name in backend.operations if ":" not in name)
    parts = [versions, backend.tokenizer_class, backend.mode and f"mode {backend.mode}", operations]
    if backend.not_offered:
        parts.append(f"not offered: {', '.join(backend.not_offered)}")
    return "; ".join(filter(None, parts))


def _weights_text(weights: Weights) -> str:
    if weights.unread:
        return f"not read: {weights.unread}"
    head = "is tied, packed or absent" if weights.output_rows is None else f"{weights.output_rows:,}"
    return f"the input embedding has {weights.input_rows:,} rows, and the output embedding {head}"


def _covered(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part * 1000 // whole / 10 if whole else 100:g}%)"


def _account_text(cell: Cell, model: ModelReport) -> str:
    counts = cell.counts
    parts = [f"{counts.agreed:,} agreed", f"{counts.differed:,} differed"]
    has_no_text = cell.suite.startswith(RECORDED) and any(each.withheld for each in model.trained)
    if has_no_text and counts.agreed and model.changes and model.verdict != "pass":
        # They agreed with the tokenizer of the training, which says nothing for one that has changed.
        parts = [f"{counts.agreed:,} not tokenized again (the snapshot holds no text)"]
        parts += [f"{counts.differed:,} differed"] if counts.differed else []
    parts += [f"{count:,} not compared ({reason})" for reason, count in counts.not_compared.items()]
    parts += [f"{count:,} counted apart ({reason})" for reason, count in counts.apart.items()]
    of_suite = (each for each in model.cells if each.suite == cell.suite)
    # A row that the reference finds correct may still get other IDs from a backend.
    differing = (each for each in of_suite if each.counts.differed > counts.differed)
    elsewhere = "".join(f"; on {each.backend}, {each.counts.differed:,} differed" for each in differing)
    return f"{plural(counts.read, 'row')} of {cell.suite}: {', '.join(parts)}{elsewhere}"


def _trained_text(summary: TrainedSummary) -> str:
    rows = f"{plural(summary.rows, 'row')} of {summary.name}"
    tokens = f"{summary.trained_tokens:,} of {plural(summary.tokens, 'token')} trained"
    if summary.rows and summary.withheld == summary.rows:
        return f"{rows}, compared when they were recorded and stored without their text; {tokens}"
    prompts = plural(summary.prompts, "served prompt")
    return f"{rows}, {summary.with_source:,} with their source; {tokens}; {prompts} compared"


def log_text(log: LogSummary) -> str:
    read = visible(f"{plural(log.rows, 'row')} of {log.name}")
    if log.kind == "requests":
        prompts, outputs = plural(log.prompts, "prompt"), plural(log.outputs, "output")
        counted = f"; {plural(log.counted, 'prompt')} with no IDs, {log.equal_counts:,} of equal token count"
        counted = counted if log.counted else ""
        training = f"; compared with training, as in {visible(', '.join(log.training))}"
        training = training if log.training else "; no snapshot, --chats or --trained shows what training had"
        compared = f"{prompts} compared with the reference, {outputs} with the logged text"
        return f"{read}; {compared}{counted}{training}"
    turns = _share(log.broken_turns, log.turns, "later turn")
    tokens = _share(log.unkept_tokens, log.tokens, "token")
    return f"{read}; {turns} did not continue the turn before, and {tokens} of history changed"


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {plural(whole, noun)}" + (f" ({100 * part / whole:.3g}%)" if part else "")


def _bridge_text(bridge: Bridge) -> str:
    whose = "a tool's result" if bridge.role == "tool" else "a user's message"
    before = f"{quoted(bridge.before_text, 80)} {as_json(bridge.before, 80)}"
    return f"{before}, {whose}, {quoted(bridge.after_text, 80)} {as_json(bridge.after, 80)}"


def _hardware_text(hardware: Hardware) -> str:
    versions = {
        "driver": hardware.driver,
        "CUDA": hardware.cuda,
        "torch": hardware.torch,
        "vLLM": hardware.vllm,
    }
    known = [f"{name} {version}" for name, version in versions.items() if version]
    return ", ".join([hardware.device, hardware.dtype, f"{hardware.weights} weights", *known])


def not_run_text(entry: NotRun) -> str:
    suites = ", ".join(entry.suites) if len(entry.suites) <= 3 else plural(len(entry.suites), "suite")
    what = ", ".join(filter(None, (entry.model, entry.backend, suites)))
    return visible(f"{what}: {entry.reason}" if what else entry.reason)


def waiver_notes(report: Report) -> list[str]:
    unused = [unused_waiver_note(each, report.findings) for each in report.unused_waivers]
    expired = [f"The waiver of {each.finding} expired on {each.expires}." for each in report.expired_waivers]
    return list(map(visible, expired + unused))


def totals(report: Report) -> str:
    errors = sum(finding.blocks for finding in report.findings)
    waived = sum(finding.waiver is not None for finding in report.findings)
    cases = sum(cell.cases for model in report.models for cell in model.cells)
    ignored = sum(finding.ignored and finding.waiver is None for finding in report.findings)
    minor = sum(is_warning(finding) and is_minor(finding) for finding in report.findings)
    warnings = plural(len(report.findings) - errors - waived - ignored - minor, "warning")
    parts = [plural(errors, "error"), warnings + (f" (and {minor:,} minor)" if minor else "")]
    others = {"ignored": ignored, "waived": waived, "not run": len(report.not_run)}
    parts += [f"{count} {what}" for what, count in others.items() if count]
    refused = sum(cell.refused for model in report.models for cell in model.cells)
    return f"{', '.join(parts)}; {plural(cases, 'case')}" + (f", and {refused:,} refused" if refused else "")
