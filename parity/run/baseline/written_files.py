"""Compares a model's files for the readers that take them as they are written."""

from collections.abc import Mapping
from typing import Any

from parity.backends import Loaded
from parity.backends.table import SENTENCEPIECE_READER, TOKENIZER_JSON_READER
from parity.cases import Case, Decode, Encode
from parity.causes import Cause
from parity.compare import Pair
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.templates import same_template
from parity.compare.inspected import InspectedModel
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence, metadata_evidence, mismatch_evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.evidence import BASELINE_KEPT
from parity.models import Model
from parity.models.files import (
    MISTRAL_TOKENIZERS,
    TOKENIZER_CONFIG,
    has_vocabulary,
    matches,
    routes_to_mistral_common,
)
from parity.models.pipeline import Pipeline, as_written
from parity.report.schema import Difference
from parity.run.baseline.structure import (
    CASES_FOR_EACH_PART,
    WRITTEN,
    compare_pipelines,
    explained,
    mismatches_by_batch,
    note_difference,
    plain_probes,
)
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.severity import Circumstances, Seen

_PROCESSOR_FILES = ("chat_template.json", "processor_config.json")


def load_readers(session: Session, base: Model) -> None:
    """Loads both tokenizer.json files in the library that reads them as written, if they differ."""
    digests = [each.digests().get("tokenizer.json") for each in (base, session.files.model)]
    for model in (base, session.files.model) if all(digests) and digests[0] != digests[1] else ():
        session.sides.load(TOKENIZER_JSON_READER, model, reference=True)


def compare_files(session: Session, old: InspectedModel, outcome: Outcome) -> list[Evidence]:
    """Compares the base model and this one with the libraries that take a file as it is written."""
    base, model = old.model, session.files.model
    before, after = base.digests(), model.digests()
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    evidence: list[Evidence] = []

    def comparison_of(backend: str) -> Comparison:
        sides = (session.sides.load(backend, each, reference=True) for each in (base, model))
        return Comparison(Pair(*sides), session.pool, session.target.load_options, against_baseline=True)

    if "tokenizer.json" in changed and "tokenizer.json" in before and "tokenizer.json" in after:
        evidence += compare_as_written(comparison_of(TOKENIZER_JSON_READER), old.pipeline, outcome)
    elif "tokenizer.json" in changed and "tokenizer.json" in before:
        evidence.append(unreadable_file())
    if "tokenizer.model" in changed and "tokenizer.model" in before and "tokenizer.model" in after:
        shown = _compare_sentencepiece(old, comparison_of, outcome)
        evidence += [each.covering(after["tokenizer.model"]) for each in shown]
    note_unread_files(before, session, outcome)
    return evidence


def compare_as_written(
    comparison: Comparison, built_before: Pipeline | None, outcome: Outcome
) -> list[Evidence]:
    if isinstance(comparison.other, Loaded) and comparison.other.refusal:
        return explained(comparison, comparison.pair.compare([Encode("Hello")]))
    comparison.brought_in_line = _in_line(
        built_before, comparison.reference.pipeline(), comparison.other.pipeline()
    )
    count = len(outcome.differences)
    mismatches = compare_pipelines(comparison, WRITTEN, outcome)
    if len(outcome.differences) == count:
        outcome.differences.append(
            Difference(WRITTEN, "tokenizer.json", "equivalent", "only its spelling differs")
        )
    return explained(comparison, mismatches)


def _in_line(built: Pipeline | None, old_file: Pipeline | None, new_file: Pipeline | None) -> frozenset[str]:
    if built is None or old_file is None or new_file is None:
        return frozenset()
    drifted = [part for part in old_file.differing_parts(built) if not why_harmless(part, old_file, built)]
    left = [
        part
        for part in built.differing_parts(new_file)
        if part in drifted and not why_harmless(part, built, new_file)
    ]
    return frozenset() if left else frozenset(drifted)


def unreadable_file() -> Evidence:
    summary = "tokenizer.json is gone or unreadable, so those who read it cannot load the model"
    values = {"baseline": "has a usable tokenizer.json", "now": "has none"}
    return metadata_evidence(
        Diagnosis(Cause.LOADER_ROUTING, summary, "loader", key="removed"),
        Circumstances(Seen.CHANGE),
        values,
        BASELINE_KEPT,
    )


def _compare_sentencepiece(old: InspectedModel, comparison_of: Any, outcome: Outcome) -> list[Evidence]:
    try:
        comparison = comparison_of(SENTENCEPIECE_READER)
    except NotRunError:
        note_difference(outcome, WRITTEN, "tokenizer.model", False)
        return []
    sweep: list[Case] = [Decode([token], True) for token in range(old.facts.size)]
    shown = next(filter(None, mismatches_by_batch(comparison.pair, [plain_probes(old), sweep], outcome)), [])
    note_difference(outcome, WRITTEN, "tokenizer.model", bool(shown))
    return explained(comparison, shown[:CASES_FOR_EACH_PART])


def note_unread_files(before: Mapping[str, str], session: Session, outcome: Outcome) -> None:
    """Marks as undecided the files that changed and whose readers were not run."""
    after, has_pipeline = session.files.model.digests(), session.sides.inspected().pipeline is not None
    runs_code = "auto_map" in session.files.model.settings(TOKENIZER_CONFIG)
    decided = {each.part for each in outcome.differences}
    # Where only one of the two is loaded with mistral-common, that is a finding of its own.
    both_routed = bool(routes_to_mistral_common(before) and routes_to_mistral_common(after))
    for name in sorted((before.keys() | after.keys()) - decided):
        is_vocabulary = has_vocabulary([name]) or name in ("merges.txt", "bpe.codes")
        has_own_reader = name.startswith(("tekken", "tokenizer.model")) and name in before and name in after
        matters = (
            has_own_reader
            or (both_routed and matches(name, MISTRAL_TOKENIZERS))
            or (is_vocabulary and not has_pipeline)
            or (name.endswith(".py") and runs_code)
            or _has_another_template(session.sides.inspected(), name)
        )
        if matters and before.get(name) != after.get(name):
            note_difference(outcome, WRITTEN, name, False)


def _has_another_template(inspected: InspectedModel, name: str) -> bool:
    """vLLM prefers a processor's template to the tokenizer's, which is the one that was compared."""
    template = inspected.model.settings(name).get("chat_template") if name in _PROCESSOR_FILES else None
    compared = inspected.facts.chat_templates.get("default", "")
    return isinstance(template, str) and not same_template(template, compared)


def unchosen_reader(session: Session, outcome: Outcome) -> list[Evidence]:
    """Warns where tokenizer.json as written is not what transformers builds from it."""
    inspected, written = session.sides.inspected(), as_written(session.files.model)
    built = inspected.pipeline
    if (
        built is None
        or written is None
        or all(why_harmless(part, built, written) for part in built.differing_parts(written))
    ):
        return []
    comparison = Comparison(
        Pair(inspected.side, session.sides.load(TOKENIZER_JSON_READER)),
        session.pool,
        session.target.load_options,
    )
    mismatches = compare_pipelines(comparison, WRITTEN, scratch := Outcome())
    outcome.count_judged("invariant", scratch.cases.compared, scratch.cases.differed)
    return [each.under(chosen=False) for each in mismatch_evidence(comparison, mismatches)]
