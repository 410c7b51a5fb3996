"""Compares two readers in structure, and runs both on inputs that are built to show each difference."""

from collections.abc import Iterable, Iterator
from itertools import islice

from parity.cases import Case, Decode, Encode, Pad
from parity.cases.suites import edge
from parity.compare import Mismatch, Pair
from parity.compare.changes.candidates import candidates
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.settings import written_settings
from parity.compare.inspected import InspectedModel
from parity.explain import Comparison, Evidence, mismatch_evidence
from parity.explain.causes.pipeline import run
from parity.models.pipeline import Pipeline, as_written, stage_name
from parity.report.schema import Difference, Reader
from parity.run.outcome import Outcome
from parity.storage import digest

BUILT: Reader = "built"
WRITTEN: Reader = "written"
CASES_FOR_EACH_PART = 20
NOT_SHOWN = "no input was found that shows it, and it could not be shown harmless"


def mismatches_in(pair: Pair, cases: Iterable[Case], outcome: Outcome) -> list[Mismatch]:
    """Compares, and counts, those of the cases that both sides can answer."""
    return outcome.count(pair.ask_both(list(filter(pair.can, cases))))


def first_mismatches(pair: Pair, batches: Iterable[Iterable[Case]], outcome: Outcome) -> list[Mismatch]:
    """Returns the mismatches of the first batch that has any. The later batches are not asked."""
    return next(filter(None, (mismatches_in(pair, batch, outcome) for batch in batches)), [])


def harmful_parts(old: Pipeline, new: Pipeline) -> Iterator[str]:
    """Yields the parts that differ, and that cannot be shown to behave alike."""
    return (part for part in old.differing_parts(new) if not why_harmless(part, old, new))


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
            note_equivalent(outcome, reader, stage_name(part), reason)
            continue
        shown: list[Mismatch] = []
        for batch in candidates(part, old, new):
            found = mismatches_in(comparison.pair, batch, outcome)
            mismatches += found[:1]
            showing = (each for each in found[:500] if _shows(part, old, new, each.case))
            if shown := list(islice(showing, CASES_FOR_EACH_PART)):
                break
        mismatches += shown
        note_difference(outcome, reader, stage_name(part), bool(shown))
    return mismatches


def note_difference(outcome: Outcome, reader: Reader, part: str, shown: bool) -> None:
    if shown:
        outcome.differences.append(Difference(reader, part, "changes-behaviour", "an input shows it"))
    else:
        outcome.differences.append(Difference(reader, part, "undecided", NOT_SHOWN))


def note_equivalent(outcome: Outcome, reader: Reader, part: str, reason: str) -> None:
    outcome.differences.append(Difference(reader, part, "equivalent", reason))


def plain_probes(old: InspectedModel) -> list[Case]:
    """Returns cases that are asked whatever the structure says, since a class may add to its pipeline."""
    texts = edge.texts([token.content for token in old.facts.roles.values()])
    spaced = old.side.encode(["wait , it 's n != 0 ."])[0]
    return [*(Encode(text, True) for text in texts), Decode(spaced, clean_up=None), Pad(["go", "go on then"])]


def explained(comparison: Comparison, mismatches: list[Mismatch]) -> list[Evidence]:
    distinct = list({id(each): each for each in mismatches}.values())
    return mismatch_evidence(comparison, distinct)


def fingerprint(inspected: InspectedModel) -> str:
    pipelines = [each.digests for each in (inspected.pipeline, as_written(inspected.model)) if each]
    return digest(
        [pipelines, inspected.facts.chat_templates, written_settings(inspected.model, inspected.facts)]
    )
