"""Compares two readers in structure, and runs both on inputs that are built to show each difference."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from parity.cases import Case, Chat, Decode, Encode, Pad
from parity.cases.suites import edge
from parity.cases.suites.chat import answered_conversations, mask_cases
from parity.cases.suites.suite import unique
from parity.compare import Mismatch, Pair
from parity.compare.changes.candidates import candidates
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.settings import written_settings
from parity.compare.changes.templates import chat_candidates, same_template, same_text, token_probes
from parity.compare.invariants import InspectedModel
from parity.explain import Comparison, Evidence, mismatch_evidence
from parity.explain.causes.pipeline import run, stage_name
from parity.models import Facts
from parity.models.pipeline import Pipeline, as_written
from parity.report.schema import Difference, Reader
from parity.run.outcome import Outcome
from parity.storage import digest

BUILT: Reader = "built"
WRITTEN: Reader = "written"
CASES_FOR_EACH_PART = 20
ONLY_MARKS = (
    "only its generation marks differ: the text is the same, and no chat that was tried lost its mask"
)
_NOT_SHOWN = "no input was found that shows it, and it could not be shown harmless"


def mismatches_by_batch(
    pair: Pair, batches: Iterable[list[Case]], outcome: Outcome
) -> Iterator[list[Mismatch]]:
    for batch in batches:
        yield outcome.count(pair.ask_both(list(filter(pair.can, batch))))


def _shows(part: str, old: Pipeline, new: Pipeline, case: Case) -> bool:
    """Tells whether this part alone changes the answer, since other parts may differ too."""
    return len(old.differing_parts(new)) == 1 or any(
        run(ours, case) != run(ours.with_parts_of(theirs, [part]), case)
        for ours, theirs in ((old, new), (new, old))
    )


def compare_pipelines(comparison: Comparison, reader: Reader, outcome: Outcome) -> list[Mismatch]:
    old, new = comparison.reference.pipeline(), comparison.other.pipeline()
    if old is None or new is None:
        if old is not new:  # Only one is built on `tokenizers`.
            note_difference(outcome, reader, "pipeline", False)
        return []
    mismatches: list[Mismatch] = []
    for part in old.differing_parts(new):
        if reason := why_harmless(part, old, new):
            outcome.differences.append(Difference(reader, stage_name(part), "equivalent", reason))
            continue
        shown: list[Mismatch] = []
        for found in mismatches_by_batch(comparison.pair, candidates(part, old, new), outcome):
            mismatches += found[:1]
            showing = (each for each in found[:500] if _shows(part, old, new, each.case))
            if shown := [each for _, each in zip(range(CASES_FOR_EACH_PART), showing, strict=False)]:
                break
        mismatches += shown
        note_difference(outcome, reader, stage_name(part), bool(shown))
    return mismatches


def note_difference(outcome: Outcome, reader: Reader, part: str, shown: bool) -> None:
    if shown:
        outcome.differences.append(Difference(reader, part, "changes-behaviour", "an input shows it"))
    else:
        outcome.differences.append(Difference(reader, part, "undecided", _NOT_SHOWN))


def compare_templates(pair: Pair, old: Facts, new: Facts, outcome: Outcome) -> list[Mismatch]:
    mismatches, special = [], [token.content for token in old.roles.values()]
    for name in sorted(old.chat_templates.keys() | new.chat_templates.keys()):
        before, after = old.chat_templates.get(name), new.chat_templates.get(name)
        label = "chat template" if name == "default" else f"chat template {name}"
        may_be_alike = before is not None and after is not None and _prints_same_tokens(pair, after)
        if may_be_alike and same_template(before or "", after or ""):
            if before != after:
                outcome.differences.append(
                    Difference(BUILT, label, "equivalent", "only its layout or comments differ")
                )
            continue
        given = None if name == "default" else name
        batches = list(chat_candidates(before or "", after or "", special, given))
        only_marks = may_be_alike and same_text(before or "", after or "")
        shown = next(filter(None, mismatches_by_batch(pair, [] if only_marks else batches, outcome)), [])
        chats = [structs.replace(chat, template=given) for chat in answered_conversations()]
        chats += [case for batch in batches for case in batch if isinstance(case, Chat)]
        remarked = _other_masks(pair, old, chats, outcome)
        mismatches += shown[:CASES_FOR_EACH_PART] + remarked[:CASES_FOR_EACH_PART]
        if only_marks and not remarked:
            outcome.differences.append(Difference(BUILT, label, "equivalent", ONLY_MARKS))
        else:
            note_difference(outcome, BUILT, label, bool(shown or remarked))
    return mismatches


def _prints_same_tokens(pair: Pair, template: str) -> bool:
    differing = pair.compare(list(filter(pair.can, token_probes(template))))
    return all(each.expected.text == each.actual.text for each in differing)


def _other_masks(pair: Pair, old: Facts, chats: list[Chat], outcome: Outcome) -> list[Mismatch]:
    """Returns the chats that keep their IDs and not their mask. New marks are left to the invariants."""
    (differing,) = mismatches_by_batch(pair, [unique(mask_cases(old, chats))], outcome)
    return [each for each in differing if each.expected.ids == each.actual.ids]


def plain_probes(old: InspectedModel) -> list[Case]:
    """Returns cases that are asked whatever the structure says, since a class may add to its pipeline."""
    texts = edge.texts([token.content for token in old.facts.roles.values()])
    spaced = old.side.encode(["wait , it 's n != 0 ."])[0]
    return [*(Encode(text, True) for text in texts), Decode(spaced, clean_up=None), Pad(["go", "go on then"])]


def explained(comparison: Comparison, mismatches: list[Mismatch], outcome: Outcome) -> list[Evidence]:
    distinct = list({id(each): each for each in mismatches}.values())
    outcome.differing += len(distinct)
    return mismatch_evidence(comparison, distinct)


def fingerprint(inspected: InspectedModel) -> str:
    pipelines = [each.digests for each in (inspected.pipeline, as_written(inspected.model)) if each]
    return digest(
        [pipelines, inspected.facts.chat_templates, written_settings(inspected.model, inspected.facts)]
    )


def note_undecided(outcome: Outcome) -> None:
    if parts := [each.subject for each in outcome.differences if each.outcome == "undecided"]:
        outcome.not_run = (
            f"{', '.join(parts)} differs from the baseline: {_NOT_SHOWN}. Review that change, or undo it"
        )
