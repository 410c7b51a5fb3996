"""Compares two readers in structure, and runs both on inputs that are built to show each difference."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from parity.backends import Loaded, NotRunError, Side
from parity.cases import Case, Decode, Encode, Pad
from parity.cases.suites import edge
from parity.compare import Mismatch, Pair
from parity.compare.changes.candidates import candidates
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.settings import changed_settings, settings_of, settings_since
from parity.compare.changes.templates import chat_candidates, same_template
from parity.compare.invariants import Subject
from parity.explain import Evidence, Scene, Severity, metadata_evidence, mismatch_evidence
from parity.explain.causes.pipeline import run, stage_name
from parity.explain.scene import Diagnosis
from parity.models import Facts, Model
from parity.models.editing import TOKENIZER_CONFIG
from parity.models.files import has_vocabulary
from parity.models.pipeline import Pipeline, as_written
from parity.report.schema import Difference
from parity.run.outcome import Outcome
from parity.run.session import Session, subject_of
from parity.storage import digest

BUILT, WRITTEN = "as transformers builds it", "as written"
_CASES_FOR_EACH_PART = 20
_NO_WITNESS = "no input was found that shows it, and it could not be shown harmless"
_SHOWN_BY = {"padding_side": Pad, "clean_up_tokenization_spaces": Decode}


def _first_mismatches(
    pair: Pair, batches: Iterable[list[Case]], outcome: Outcome
) -> Iterator[list[Mismatch]]:
    for batch in batches:
        cases = list(filter(pair.can, batch))
        outcome.count(cases)
        yield pair.compare(cases)


def _shows(part: str, old: Pipeline, new: Pipeline, case: Case) -> bool:
    """Whether this part alone changes the answer, since other parts may differ too."""
    return len(old.differing_parts(new)) == 1 or any(
        run(ours, case) != run(ours.with_parts_of(theirs, [part]), case)
        for ours, theirs in ((old, new), (new, old))
    )


def compare_pipelines(scene: Scene, reader: str, outcome: Outcome) -> list[Mismatch]:
    old, new = scene.reference.pipeline(), scene.other.pipeline()
    if old is None or new is None:
        return []
    mismatches: list[Mismatch] = []
    for part in old.differing_parts(new):
        if reason := why_harmless(part, old, new):
            outcome.differences.append(Difference(reader, stage_name(part), "equivalent", reason))
            continue
        shown: list[Mismatch] = []
        for found in _first_mismatches(scene.pair, candidates(part, old, new), outcome):
            mismatches += found[:1]
            showing = (each for each in found[:500] if _shows(part, old, new, each.case))
            if shown := [each for _, each in zip(range(_CASES_FOR_EACH_PART), showing, strict=False)]:
                break
        mismatches += shown
        _note(outcome, reader, stage_name(part), bool(shown))
    return mismatches


def _note(outcome: Outcome, reader: str, part: str, shown: bool) -> None:
    if shown:
        outcome.differences.append(Difference(reader, part, "changes-behaviour", "an input shows it"))
    else:
        outcome.differences.append(Difference(reader, part, "undecided", _NO_WITNESS))


def _compare_templates(pair: Pair, old: Facts, new: Facts, outcome: Outcome) -> list[Mismatch]:
    mismatches, special = [], [token.content for token in old.roles.values()]
    for name in sorted(old.chat_templates.keys() | new.chat_templates.keys()):
        before, after = old.chat_templates.get(name), new.chat_templates.get(name)
        label = "chat template" + f" {name}" * (name != "default")
        if before is not None and after is not None and same_template(before, after):
            if before != after:
                outcome.differences.append(
                    Difference(BUILT, label, "equivalent", "only its layout or comments differ")
                )
            continue
        batches = chat_candidates(before or "", after or "", special, None if name == "default" else name)
        shown = next(filter(None, _first_mismatches(pair, batches, outcome)), [])
        mismatches += shown[:_CASES_FOR_EACH_PART]
        _note(outcome, BUILT, label, bool(shown))
    return mismatches


def settings_evidence(
    old: dict[str, Any], new: dict[str, Any], reader: Side, outcome: Outcome
) -> list[Evidence]:
    evidence = []
    for cause, names in changed_settings(old, new).items():
        values = {
            f"{name}, {when}": each.get(name)
            for name in names
            for when, each in (("baseline", old), ("now", new))
        }
        # This transformers ignores the clean-up where no input shows it, and older ones do not.
        severity: Severity = "warning" if cause == "decode-options" else "error"
        fix = "Put the baseline's value back, unless the model was trained with this change."
        diagnosis = Diagnosis(cause, f"{', '.join(names)} changed", "settings", key="settings", fix=fix)
        evidence.append(
            replace(
                metadata_evidence(diagnosis, severity, values, len(names)),
                sides=(reader,),
                setting=cause,
                is_change=severity == "error",
            )
        )
        outcome.differences += [
            Difference(BUILT, name, "changes-behaviour", "its value differs") for name in names
        ]
    outcome.operations["setting"] += len(new)
    return evidence


def _plain_probes(old: Subject) -> list[Case]:
    """Asked whatever the structure says, since a class may do more than its pipeline shows."""
    texts = edge.texts([token.content for token in old.facts.roles.values()])
    spaced = old.side.encode(["wait , it 's n != 0 ."])[0]
    return [*(Encode(text, True) for text in texts), Decode(spaced, clean_up=None), Pad(["go", "go on then"])]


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


def _explained(scene: Scene, mismatches: list[Mismatch], outcome: Outcome) -> list[Evidence]:
    distinct = list({id(each): each for each in mismatches}.values())
    outcome.differing += len(distinct)
    return mismatch_evidence(scene, distinct)


def compare_with_base(session: Session, base: Model, outcome: Outcome) -> None:
    new, is_adapter = session.subject(), session.release().served_base is not None
    old = subject_of(session.load(new.side.name, base, reference=True))
    scene = Scene(Pair(old.side, new.side), session.pool, session.target.load_options, against_baseline=True)
    before = settings_of(base, old.facts)
    after = settings_since(before, new.model, new.facts)
    if is_adapter:
        # An adapter has no configs, and vLLM never pads.
        before, after = (
            {name: each.get(name) for name in ("bos_token", "eos_token")} for each in (before, after)
        )
    probes = [case for case in _plain_probes(old) if not (is_adapter and isinstance(case, Pad))]

    mismatches = compare_pipelines(scene, BUILT, outcome) + _compare_templates(
        scene.pair, old.facts, new.facts, outcome
    )
    plain = next(_first_mismatches(scene.pair, [probes], outcome))
    for name, shown_by in _SHOWN_BY.items():
        if before.get(name) != after.get(name) and any(isinstance(each.case, shown_by) for each in plain):
            before[name] = after[name]
    # A padded batch shows a new pad token too, which the settings already name.
    repadded = any(before.get(name) != after.get(name) for name in ("pad_token", "eos_token"))
    mismatches += [each for each in plain if not (repadded and isinstance(each.case, Pad))][
        :_CASES_FOR_EACH_PART
    ]
    evidence = _explained(scene, mismatches, outcome) + settings_evidence(before, after, new.side, outcome)
    if is_adapter:
        evidence = list(map(_served_instead, evidence))
    else:
        evidence += _compare_files(session, old, outcome)
    outcome.evidence += evidence
    note_undecided(outcome)


def fingerprint(session: Session) -> str:
    subject = session.subject()
    pipelines = [each.digests for each in (subject.pipeline, as_written(session.model)) if each]
    return digest([pipelines, subject.facts.chat_templates, settings_of(session.model, subject.facts)])


def note_unread_files(before: Mapping[str, str], session: Session, outcome: Outcome) -> None:
    """Files that changed, and whose readers were not run."""
    after, has_pipeline = session.model.digests(), session.subject().pipeline is not None
    runs_code = "auto_map" in session.model.settings(TOKENIZER_CONFIG)
    decided = {each.part for each in outcome.differences}
    for name in sorted((before.keys() | after.keys()) - decided):
        is_vocabulary = has_vocabulary([name]) or name in ("merges.txt", "bpe.codes")
        has_own_reader = name.startswith(("tekken", "tokenizer.model")) and name in before and name in after
        matters = (
            has_own_reader or (is_vocabulary and not has_pipeline) or (name.endswith(".py") and runs_code)
        )
        if matters and before.get(name) != after.get(name):
            _note(outcome, WRITTEN, name, False)


def note_undecided(outcome: Outcome) -> None:
    if parts := [
        f"{each.part} ({each.reader})" for each in outcome.differences if each.outcome == "undecided"
    ]:
        outcome.not_run = (
            f"{', '.join(parts)} differs from the baseline: {_NO_WITNESS}. Review that change, or undo it"
        )


def _served_instead(evidence: Evidence) -> Evidence:
    def renamed(diagnosis: Diagnosis) -> Diagnosis:
        summary = f"vLLM serves the base model's tokenizer, and in the adapter's {diagnosis.summary}"
        fix = "Merge the adapter and serve its tokenizer, or pass it as --tokenizer, or send IDs."
        return replace(diagnosis, cause="wrong-tokenizer-served", summary=summary, fix=fix)

    def witness() -> Any:
        diagnosis, shown = evidence.witness()
        return renamed(diagnosis), shown

    return replace(evidence, diagnosis=renamed(evidence.diagnosis), witness=witness)


def compare_as_written(scene: Scene, built_before: Pipeline | None, outcome: Outcome) -> list[Evidence]:
    if isinstance(scene.other, Loaded) and scene.other.refusal:
        return _explained(scene, scene.pair.compare([Encode("Hello")]), outcome)
    scene.brought_in_line = _in_line(built_before, scene.reference.pipeline(), scene.other.pipeline())
    count = len(outcome.differences)
    mismatches = compare_pipelines(scene, WRITTEN, outcome)
    if len(outcome.differences) == count:
        outcome.differences.append(
            Difference(WRITTEN, "tokenizer.json", "equivalent", "only its spelling differs")
        )
    return _explained(scene, mismatches, outcome)


def unreadable_file() -> Evidence:
    summary = "tokenizer.json is gone or unreadable, so those who read it cannot load the model"
    values = {"baseline": "has a usable tokenizer.json", "now": "has none"}
    return metadata_evidence(Diagnosis("loader-routing", summary, "loader", key="removed"), "error", values)


def _compare_files(session: Session, old: Subject, outcome: Outcome) -> list[Evidence]:
    """The readers that take a file as it is written."""
    base, model = old.model, session.model
    before, after = base.digests(), model.digests()
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    evidence: list[Evidence] = []

    def scene_of(backend: str) -> Scene:
        sides = (session.load(backend, each, reference=True) for each in (base, model))
        return Scene(Pair(*sides), session.pool, session.target.load_options, against_baseline=True)

    if "tokenizer.json" in changed and "tokenizer.json" in before and "tokenizer.json" in after:
        evidence += compare_as_written(scene_of("tokenizers"), old.pipeline, outcome)
    elif "tokenizer.json" in changed and "tokenizer.json" in before:
        evidence.append(unreadable_file())
    if "tokenizer.model" in changed and "tokenizer.model" in before and "tokenizer.model" in after:
        evidence += _compare_sentencepiece(old, scene_of, outcome)
    note_unread_files(before, session, outcome)
    return evidence


def _compare_sentencepiece(old: Subject, scene_of: Any, outcome: Outcome) -> list[Evidence]:
    try:
        scene = scene_of("sentencepiece")
    except NotRunError:
        _note(outcome, WRITTEN, "tokenizer.model", False)
        return []
    sweep: list[Case] = [Decode([token], True) for token in range(old.facts.size)]
    shown = next(filter(None, _first_mismatches(scene.pair, [_plain_probes(old), sweep], outcome)), [])
    _note(outcome, WRITTEN, "tokenizer.model", bool(shown))
    return _explained(scene, shown[:_CASES_FOR_EACH_PART], outcome)


def unchosen_reader(session: Session, outcome: Outcome) -> list[Evidence]:
    """Warns where tokenizer.json as written is not what transformers builds from it."""
    subject, written = session.subject(), as_written(session.model)
    built = subject.pipeline
    if (
        built is None
        or written is None
        or all(why_harmless(part, built, written) for part in built.differing_parts(written))
    ):
        return []
    scene = Scene(Pair(subject.side, session.load("tokenizers")), session.pool, session.target.load_options)
    mismatches = compare_pipelines(scene, WRITTEN, scratch := Outcome())
    outcome.operations["invariant"] += scratch.operations.total()
    return [replace(each, severity="warning") for each in mismatch_evidence(scene, mismatches)]
