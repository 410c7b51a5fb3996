"""Compares a resumed run with the snapshot of its checkpoint, and carries that snapshot's rows over."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, case_key
from parity.cases.contract import ARGUMENT, OFFERED, REASONING, SYSTEM, TOOLS, UNKNOWN, UNSOURCED, Contract
from parity.cases.suites.chat import BRIEF, QUESTION
from parity.cases.trained_row import TrainedRow
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.listing import TEMPLATES
from parity.compare.changes.settings import SERVED_STOPS, settings_of
from parity.compare.inspected import InspectedModel
from parity.inputs.contract import spaced_as_trained
from parity.inputs.trained.causes import OF_RESUMING
from parity.run.baseline.snapshot_file import Answered, Line, Snapshot, Trained
from parity.run.contract import recorded_contract
from parity.storage import digest

_SUITE, _EARLIER = "trained:earlier batches", "before resuming, "
_MOST_EARLIER_TOKENS = 3_000_000


def changes_since(
    earlier: Snapshot,
    inspected: InspectedModel,
    stand_ins: Sequence[Answered],
    contract: Contract,
    rows: Sequence[TrainedRow],
    shows_all_kinds: bool,
    mixed: Sequence[str],
) -> list[str]:
    """Returns the keys of the rule `trained-resume`. Where too few rows are known to tell, none is given."""
    described, settings = earlier.described, settings_of(inspected)
    then, now = (_chats(each) for each in (earlier.of_kind(Answered), stand_ins))
    contracts = recorded_contract(earlier), contract
    systems = list(map(_only_system_prompt, contracts))
    # White space around the system prompt counts where the template keeps it.
    spaced = (inspected.side.answer(spaced_as_trained(each, Chat([BRIEF, QUESTION]))) for each in contracts)
    first, second = ({each.text for each in answers} for answers in spaced)
    is_respaced = bool(first and second) and first.isdisjoint(second)
    has_changed = {
        "template": described.digests.get(TEMPLATES) != digest(inspected.facts.chat_templates),
        "arguments": _has_another_value(*contracts) or _renders_otherwise(inspected.side, then, now, rows),
        "tools": _has_other_tools(*contracts, shows_all_kinds),
        "reasoning": shows_all_kinds and set(map(_had_reasoning, contracts)) == {"always", "never"},
        "system": None not in systems and (systems[0] != systems[1] or is_respaced),
        "tokenizer": any(_changed_parts(earlier, inspected)),
        "stops": any(described.settings.get(name, settings[name]) != settings[name] for name in SERVED_STOPS),
    }
    before = {key for line in earlier.of_kind(Trained) for key in line.row.run_faults if key in OF_RESUMING}
    changed = (name for name, is_changed in has_changed.items() if is_changed and name not in mixed)
    return sorted(before.union(f"resumed-{name}" for name in changed))


def _only_system_prompt(contract: Contract) -> str | None:
    """Returns "" if no chat has one, and None if they differ or do not show it."""
    return "" if contract.had(SYSTEM) == "never" else contract.constant(SYSTEM)


def _had_reasoning(contract: Contract) -> str:
    """Rows with IDs alone are not searched for reasoning, so they may lack it by chance."""
    return "unknown" if contract.values_of(UNSOURCED) else contract.had(REASONING)


def _has_other_tools(then: Contract, now: Contract, shows_all_kinds: bool) -> bool:
    """More tools are no change. To lose one that every chat with tools had is one, as is to lose all."""
    before, after = then.values_of(OFFERED), now.values_of(OFFERED)
    if not (before and after):
        return {then.had(TOOLS), now.had(TOOLS)} == {"always", "never"}
    is_cut_short = UNKNOWN in now.values[OFFERED]  # It then holds only the digests that sort first.
    lost = [each for each in before if each not in after and not (is_cut_short and each > max(after))]
    if shows_all_kinds and len(lost) == len(then.values[OFFERED]):
        return True
    is_no_chance = shows_all_kinds or then.had(TOOLS) == "always"
    return is_no_chance and any(then.had(OFFERED, each) == "always" for each in lost)


def _has_another_value(then: Contract, now: Contract) -> bool:
    """A stand-in hides numbers and free text, which a contract tells apart."""
    pairs = ({each.constant(ARGUMENT + name) for each in (then, now)} for name in now.argument_names)
    return any(len(values - {None}) == 2 for values in pairs)


def _renders_otherwise(side: Side, then: list[Chat], now: list[Chat], rows: Sequence[TrainedRow]) -> bool:
    """To spell out a template's default changes nothing."""
    first, second = _arguments(then), _arguments(now)
    if not (first and second) or first & second:
        return False
    sources = (row.source for row in rows if row.source)
    chats = now + [Chat(each.messages, False, tools=each.tools) for each in sources if each.messages]

    def rendered(arguments: bytes) -> tuple[str | None, ...]:
        given = (replace(each, template_kwargs=msgspec.json.decode(arguments)) for each in chats)
        return tuple(each.text for each in side.answer(list(filter(side.can, given))))

    return set(map(rendered, first)).isdisjoint(map(rendered, second))


def _chats(lines: Sequence[Answered]) -> list[Chat]:
    return [line.case for line in lines if _is_of_rows(line) and isinstance(line.case, Chat)]


def _arguments(chats: Sequence[Chat]) -> set[bytes]:
    return {msgspec.json.encode(chat.template_kwargs, order="sorted") for chat in chats}


def _is_of_rows(line: Answered) -> bool:
    return line.suite.startswith("trained:")


def _changed_parts(earlier: Snapshot, inspected: InspectedModel) -> Iterator[str]:
    now, recorded = inspected.pipeline, earlier.described.digests
    if now is None:
        return
    for part in (part for part, value in now.digests.items() if recorded.get(part) != value):
        if part not in earlier.parts() or not why_harmless(part, now.replacing(**earlier.parts()), now):
            yield part


def with_earlier_rows(lines: list[Line], earlier: Snapshot, with_text: bool = False) -> list[Line]:
    """A job may be resumed hundreds of times, so past a limit only rows that add something are kept."""
    known = {case_key(line.case) for line in lines if isinstance(line, Answered)}
    prompts = [each for each in earlier.of_kind(Answered) if _is_of_rows(each)]
    kept: list[Line] = [each for each in prompts if case_key(each.case) not in known]
    kinds, tokens, longest = set[str](), 0, 0
    for line in sorted(earlier.of_kind(Trained), key=lambda line: line.suite != _SUITE):
        if (row := line.row).withheld is None and not with_text:
            continue  # An earlier release stored rows with their text.
        kind = digest([row.withheld, row.stops, row.run_faults, getattr(line, "contract", None)])
        if tokens < _MOST_EARLIER_TOKENS or kind not in kinds or len(row.ids) > longest:
            kept.append(replace(line, suite=_SUITE, place=_EARLIER + line.place.removeprefix(_EARLIER)))
            kinds.add(kind)
            tokens, longest = tokens + len(row.ids), max(longest, len(row.ids))
    return lines + kept
