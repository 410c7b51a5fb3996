"""Ties each finding of a baseline to the change behind it, so that its ID follows that change alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from parity.causes import Cause
from parity.compare.changes.listing import SETTING, TEMPLATES, Change, Reading, TokenizerState
from parity.compare.changes.settings import cause_of, comes_from_configs, subject_of
from parity.compare.inspected import InspectedModel
from parity.explain import Evidence, metadata_evidence
from parity.explain.causes.pipeline import PART_CAUSES, REBUILT
from parity.explain.diagnosis import Diagnosis
from parity.explain.evidence import BASELINE_KEPT
from parity.gate.accepting import vanished, vanished_text
from parity.models.pipeline import PARTS, as_written, stage_name
from parity.report.finding import Waiver
from parity.report.schema import Difference
from parity.rules import bos_by_route
from parity.rules.accepted_kept import RULE
from parity.run.outcome import Outcome
from parity.severity import Circumstances, Seen
from parity.storage import digest

_OF_TEMPLATES = (
    *(Cause.TEMPLATE_SOURCE, Cause.TEMPLATE_RENDERER, Cause.TEMPLATE_HIDDEN_INPUTS),
    *(Cause.TEMPLATE_DROPS_CONTENT, Cause.LOSS_MASK),
)
_OF_LOADERS = (
    *(Cause.CLASS_REBUILDS_PIPELINE, Cause.PREFIX_AFTER_SPECIAL, Cause.PREFIX_AT_START),
    *(Cause.REGEX_PATCHED, Cause.SAVE_CHANGES_BEHAVIOUR, Cause.LOADER_ROUTING),
)
"""These causes lie in a key or a file that makes transformers build other parts."""


def state_of(inspected: InspectedModel, settings: dict[str, object]) -> TokenizerState:
    templates, written = inspected.facts.chat_templates, as_written(inspected.model)
    readings = Reading.of(inspected.pipeline), Reading.of(written)
    return TokenizerState(*readings, templates, digest(templates), settings, inspected.model)


def change_evidence(diagnosis: Diagnosis, values: Mapping[str, object], seen: Seen = Seen.CHANGE) -> Evidence:
    """Returns the evidence of a change that has values to show, and no input."""
    return metadata_evidence(diagnosis, Circumstances(seen), values, BASELINE_KEPT)


def _cause_of_part(part: str) -> Cause:
    if part.startswith(SETTING):
        return cause_of(part.removeprefix(SETTING))
    return Cause.TEMPLATE_SOURCE if part == TEMPLATES else PART_CAUSES.get(part, Cause.UNKNOWN)


def note_what_was_compared(
    old: TokenizerState, new: TokenizerState, changes: Sequence[Change], outcome: Outcome
) -> None:
    """Puts into the report what tells whether an accepted change has vanished."""
    if outcome.baseline is None:
        return
    is_alone = new.model is not None and new.model.is_tokenizer_alone
    names = [name for name in old.settings if not (is_alone and comes_from_configs(name))]
    parts, now = _digests(old, names), _digests(new, names)
    outcome.baseline = msgspec.structs.replace(
        outcome.baseline,
        parts=parts,
        changed_to={each.part: now[each.part] for each in changes if each.part in now},
        resized_to=new.vocab_size if 0 < (old.vocab_size or 0) < (new.vocab_size or 0) else None,
    )


def _digests(state: TokenizerState, settings: Sequence[str]) -> dict[str, str]:
    values: dict[str, object] = {
        **{part: [state.built.digests.get(part), state.written.digests.get(part)] for part in PARTS},
        **{SETTING + name: state.settings.get(name) for name in settings},
        TEMPLATES: state.templates_digest,
    }
    return {part: digest(value)[:8] for part, value in values.items()}


def _behind(evidence: Evidence, changes: Sequence[Change]) -> list[Change]:
    cause = evidence.diagnosis.cause
    of_cause = [each for each in changes if _cause_of_part(each.part) is cause]
    settings = [each for each in of_cause if each.part.startswith(SETTING)]
    own = [each for each in settings if subject_of(each.part.removeprefix(SETTING)) == evidence.subject]
    if evidence.subject:
        return own
    parts = {part for part, its_cause in PART_CAUSES.items() if its_cause is cause}
    parts |= {TEMPLATES} if cause in _OF_TEMPLATES else set(REBUILT) if cause in _OF_LOADERS else set()
    # A template that writes BOS breaks this rule with no change to the post-processor.
    templates = [
        each for each in changes if each.part == TEMPLATES and evidence.rule == bos_by_route.RULE.name
    ]
    return [each for each in changes if each.part in parts] + own or settings or templates


def tied(evidence: Sequence[Evidence], changes: Sequence[Change]) -> list[Evidence]:
    """Where no listed change accounts for a piece of evidence, its ID stays that of its own cases."""
    return [
        replace(each, changes=tuple(_behind(each, changes))) if each.is_change else each for each in evidence
    ]


def _change_of(difference: Difference, changes: Sequence[Change]) -> Change | None:
    if difference.part.startswith("chat template"):
        return next((each for each in changes if each.part == TEMPLATES), None)
    return next((each for each in changes if stage_name(each.part) == difference.part), None)


def undecided_evidence(
    differences: Sequence[Difference], changes: Sequence[Change], state: str
) -> list[Evidence]:
    """`state` stands in for the digest of a file that no listed change covers."""
    evidence = {}
    for difference in (each for each in differences if each.outcome == "undecided"):
        change = _change_of(difference, changes) or Change(difference.part, state, [])
        cause = _cause_of_part(change.part)
        summary = f"{difference.subject} differs from the baseline: {difference.detail}"
        fix = "Review that change, and then undo it or accept it with `parity accept`."
        diagnosis = Diagnosis(cause, summary, difference.part, key=f"undecided:{difference.part}", fix=fix)
        found = change_evidence(diagnosis, {}, Seen.UNDECIDED_CHANGE)
        evidence[difference.part] = replace(found, changes=(change,), quotes_no_data=True)
    return list(evidence.values())


def covering_every_change(
    evidence: list[Evidence], differences: Sequence[Difference], changes: Sequence[Change]
) -> list[Evidence]:
    """A change of behaviour that no finding was tied to joins each error, so that no waiver outlives it."""
    errors = [each for each in evidence if each.severity == "error" or each.is_undecided]
    covered = {change.part for each in errors for change in each.changes}
    harmful = (
        _change_of(each, changes)
        for each in differences
        if each.outcome == "changes-behaviour" and each.reader == "built"
    )
    loose = tuple({each.part: each for each in harmful if each and each.part not in covered}.values())
    return [
        replace(each, changes=each.changes + loose) if each.changes and each.severity == "error" else each
        for each in evidence
    ]


def vanished_evidence(waivers: Iterable[Waiver], model: str, outcome: Outcome) -> Iterator[Evidence]:
    """Yields a piece of evidence for each accepted change that the model no longer has."""
    for waiver in vanished(waivers, model, outcome.baseline):
        cause, key = _cause_of_part(waiver.changed[0]), f"{RULE.name}:{waiver.finding}"
        diagnosis = Diagnosis(cause, vanished_text(waiver), RULE.stage, key=key, fix=RULE.fix)
        values = {"the waiver": waiver.finding, "its reason": waiver.reason}
        found = metadata_evidence(diagnosis, Circumstances(RULE.seen), values, RULE.name)
        yield replace(found, quotes_no_data=True, state=waiver.finding)
