"""Compares a model's files for the readers that take them as they are written."""

from collections.abc import Mapping

from parity.backends import Loaded
from parity.backends.served_kind import pools_images
from parity.backends.table import SENTENCEPIECE_READER, TOKENIZER_JSON_READER
from parity.cases import Case, Decode
from parity.causes import Cause
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.templates import same_template
from parity.compare.images import tokenizers_template
from parity.compare.inspected import InspectedModel
from parity.errors import NotRunError
from parity.explain import Comparison, Evidence, mismatch_evidence
from parity.explain.diagnosis import Diagnosis
from parity.models import Model
from parity.models.files import (
    MISTRAL_TOKENIZERS,
    PREPROCESSOR_CONFIG,
    PROCESSOR_CONFIG,
    TOKENIZER_CONFIG,
    VOCABULARY_PARTS,
    has_vocabulary,
    is_of_a_second_tokenizer,
    matches,
    routes_to_mistral_common,
)
from parity.models.pipeline import Pipeline, as_written
from parity.run.baseline.changes import change_evidence
from parity.run.baseline.structure import (
    CASES_FOR_EACH_PART,
    WRITTEN,
    compare_pipelines,
    explained,
    first_mismatches,
    harmful_parts,
    note_difference,
    note_equivalent,
    plain_probes,
)
from parity.run.comparing import HELLO
from parity.run.model_files import changed_files
from parity.run.outcome import Outcome
from parity.run.session import Session

_PROCESSOR_FILES = ("chat_template.json", "processor_config.json")


def _read_by(backend: str, base: Model, session: Session) -> Comparison:
    old, new = (session.sides.load(backend, each, reference=True) for each in (base, session.files.model))
    return session.comparison(old, new, against_baseline=True)


def _is_edited(name: str, base: Model, session: Session) -> bool:
    """Tells whether both models have this file, and with other contents."""
    before, after = base.digests().get(name), session.files.model.digests().get(name)
    return bool(before and after) and before != after


def load_readers(session: Session, base: Model) -> None:
    """Loads both tokenizer.json files in the library that reads them as written, if they differ."""
    if _is_edited("tokenizer.json", base, session):
        _read_by(TOKENIZER_JSON_READER, base, session)


def compare_files(session: Session, old: InspectedModel, outcome: Outcome) -> list[Evidence]:
    """Compares the base model and this one with the libraries that take a file as it is written."""
    base, after, evidence = old.model, session.files.model.digests(), []
    if _is_edited("tokenizer.json", base, session):
        evidence += compare_as_written(_read_by(TOKENIZER_JSON_READER, base, session), old.pipeline, outcome)
    elif "tokenizer.json" in base.digests().keys() - after:
        evidence.append(unreadable_file())
    if _is_edited("tokenizer.model", base, session):
        shown = _compare_sentencepiece(old, session, outcome)
        evidence += [each.covering(after["tokenizer.model"]) for each in shown]
    note_unread_files(base.digests(), session, outcome)
    return evidence


def compare_as_written(
    comparison: Comparison, built_before: Pipeline | None, outcome: Outcome
) -> list[Evidence]:
    if isinstance(comparison.other, Loaded) and comparison.other.refusal:
        return explained(comparison, comparison.pair.compare([HELLO]))
    comparison.brought_in_line = _in_line(
        built_before, comparison.reference.pipeline(), comparison.other.pipeline()
    )
    count = len(outcome.differences)
    mismatches = compare_pipelines(comparison, WRITTEN, outcome)
    if len(outcome.differences) == count:
        note_equivalent(outcome, WRITTEN, "tokenizer.json", "it is only written differently")
    return explained(comparison, mismatches)


def _in_line(built: Pipeline | None, old_file: Pipeline | None, new_file: Pipeline | None) -> frozenset[str]:
    if built is None or old_file is None or new_file is None:
        return frozenset()
    drifted = frozenset(harmful_parts(old_file, built))
    left = drifted.intersection(built.differing_parts(new_file))
    return drifted if all(why_harmless(part, built, new_file) for part in left) else frozenset()


def unreadable_file() -> Evidence:
    summary = "tokenizer.json is gone or unreadable, so those who read it cannot load the model"
    values = {"baseline": "has a usable tokenizer.json", "now": "has none"}
    return change_evidence(Diagnosis(Cause.LOADER_ROUTING, summary, "loader", key="removed"), values)


def _compare_sentencepiece(old: InspectedModel, session: Session, outcome: Outcome) -> list[Evidence]:
    try:
        comparison = _read_by(SENTENCEPIECE_READER, old.model, session)
    except NotRunError:
        note_difference(outcome, WRITTEN, "tokenizer.model", False)
        return []
    sweep: list[Case] = [Decode([token], True) for token in range(old.facts.size)]
    shown = first_mismatches(comparison.pair, [plain_probes(old), sweep], outcome)
    note_difference(outcome, WRITTEN, "tokenizer.model", bool(shown))
    return explained(comparison, shown[:CASES_FOR_EACH_PART])


def note_unread_files(before: Mapping[str, str], session: Session, outcome: Outcome) -> None:
    """Marks as undecided the files that changed and whose readers were not run."""
    after, has_pipeline = session.files.model.digests(), session.sides.inspected().pipeline is not None
    runs_code = "auto_map" in session.files.model.settings(TOKENIZER_CONFIG)
    decided = {each.part for each in outcome.differences}
    # Where only one of the two is loaded with mistral-common, that is a finding of its own.
    both_routed = bool(routes_to_mistral_common(before) and routes_to_mistral_common(after))
    unprobed = _unprobed_processor_files(before, session)
    for name in changed_files(before, after):
        is_vocabulary = has_vocabulary([name]) or matches(name, VOCABULARY_PARTS)
        has_own_reader = name.startswith(("tekken", "tokenizer.model")) and name in before and name in after
        matters = (
            has_own_reader
            or name in unprobed
            or (both_routed and matches(name, MISTRAL_TOKENIZERS))
            or (is_vocabulary and not has_pipeline)
            or (name.endswith(".py") and runs_code)
            or (is_of_a_second_tokenizer(name) and name in before)
            or _has_another_template(session.sides.inspected(), name)
        )
        if matters and name not in decided:
            note_difference(outcome, WRITTEN, name, False)


def _unprobed_processor_files(before: Mapping[str, str], session: Session) -> set[str]:
    """Images are sent only in chats, so no input shows what a processor does to any other."""
    names, model = {PREPROCESSOR_CONFIG, PROCESSOR_CONFIG}, session.files.model
    if names.isdisjoint(before) or (model.host and names.isdisjoint(model.files)):
        return set()
    lacks_template = session.files.kind() == "vision" and not session.sides.inspected().facts.chat_templates
    return names if lacks_template or pools_images(model, session.target.serve_flags()) else set()


def _has_another_template(inspected: InspectedModel, name: str) -> bool:
    """Of a processor's template and its tokenizer's, only one was compared, and vLLM uses both."""
    template = inspected.model.settings(name).get("chat_template") if name in _PROCESSOR_FILES else None
    if name in (TOKENIZER_CONFIG, "chat_template.jinja"):  # With tools, vLLM takes the tokenizer's.
        template = tokenizers_template(inspected.model)
    compared = inspected.facts.chat_templates.get("default", "")
    return isinstance(template, str) and not same_template(template, compared)


def unchosen_reader(session: Session, outcome: Outcome) -> list[Evidence]:
    """Warns where tokenizer.json as written is not what transformers builds from it."""
    inspected, written = session.sides.inspected(), as_written(session.files.model)
    built = inspected.pipeline
    if built is None or written is None or not any(harmful_parts(built, written)):
        return []
    comparison = session.comparison(inspected.side, session.sides.load(TOKENIZER_JSON_READER))
    mismatches = compare_pipelines(comparison, WRITTEN, scratch := Outcome())
    outcome.count_judged("invariant", scratch.cases.compared, scratch.cases.differed)
    return [each.under(chosen=False) for each in mismatch_evidence(comparison, mismatches)]
