"""Compares a model with a snapshot."""

from dataclasses import replace
from importlib.metadata import version

from msgspec import structs
from msgspec.structs import asdict

from parity.backends import Local
from parity.backends.table import TOKENIZER_JSON_READER
from parity.cases import Case
from parity.cases.operations.chat import WITH_IMAGES
from parity.cases.suites import BUILT_IN, Suite
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.compare.changes.harmless import why_harmless
from parity.compare.changes.listing import SETTING, TEMPLATES, Change, Reading, TokenizerState, list_changes
from parity.compare.changes.settings import (
    DECLARED_STOPS,
    SERVED_STOPS,
    STOP_IDS,
    batch_settings,
    pads_for_generation,
    settings_since,
    then_and_now,
)
from parity.compare.changes.templates import same_text
from parity.compare.inspected import InspectedModel
from parity.explain import Comparison, Evidence, mismatch_evidence
from parity.explain.causes.pipeline import PART_CAUSES, REBUILT
from parity.explain.diagnosis import Diagnosis
from parity.models import Facts, Model
from parity.models.declared import declared
from parity.models.kind import model_kind
from parity.models.pipeline import PARTS, as_written, stage_name
from parity.records import MODES
from parity.report.schema import Difference
from parity.run.baseline.changed_settings import settings_evidence
from parity.run.baseline.changes import (
    change_evidence,
    covering_every_change,
    note_what_was_compared,
    state_of,
    tied,
    undecided_evidence,
)
from parity.run.baseline.chat_templates import WithTemplates, compare_templates, with_rendered_chat
from parity.run.baseline.lost_stop import lost_stop_token
from parity.run.baseline.recorded_settings import INFERRED, recorded_settings, records_stop_ids
from parity.run.baseline.recording import REPLACED_TEMPLATES, frames_of
from parity.run.baseline.snapshot_file import Answered, Frame, Snapshot, Table, Trained
from parity.run.baseline.structure import BUILT, WRITTEN, explained, note_equivalent
from parity.run.baseline.written_files import compare_as_written, note_unread_files, unreadable_file
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.run.suites import RUN_SUITE
from parity.storage import digest

_PADDING_SIDE = SETTING + "padding_side"
_UNSHOWN = "it changed, and no recorded input shows it"
_REPLACED = (
    "the trainer used a template of its own in place of this one, and both give the same plain prompts"
)


def _is_own(suite: str) -> bool:
    return ":" in suite or suite == RUN_SUITE


def recorded_cases(snapshot: Snapshot, own_data: bool) -> list[Case]:
    return [line.case for line in snapshot.of_kind(Answered) if _is_own(line.suite) == own_data]


def cases_to_replay(session: Session, snapshot: Snapshot, own_data: bool) -> list[Case]:
    """Our own probes of images do not concern a server whose flags turn images off."""
    cases = recorded_cases(snapshot, own_data)
    are_off = session.files.kind() == "text" and model_kind(session.files.model.configured) == "vision"
    return [case for case in cases if WITH_IMAGES not in case.needs] if are_off and not own_data else cases


def compare_with_snapshot(session: Session, snapshot: Snapshot, outcome: Outcome) -> None:
    reference, inspected = session.sides.plain_reference(), session.sides.inspected()
    comparison = session.comparison(snapshot.side(), reference, against_baseline=True)
    of_probes: list[Mismatch] = []
    for own_data in (False, True):
        recorded = cases_to_replay(session, snapshot, own_data)
        cases = list(filter(reference.can, recorded))
        if len(cases) < len(recorded):
            outcome.not_run = f"{reference.name} cannot answer every recorded case. Use --reference hf"
        mismatches = outcome.count(comparison.pair.ask_both(cases))
        of_probes += [] if own_data else mismatches
        outcome.evidence += mismatch_evidence(comparison, mismatches, own_data)
    (old, new), is_whole = states_since(snapshot, session), not snapshot.header.answers_only
    now = {name: value for name, value in new.settings.items() if is_whole or name in old.settings}
    outcome.evidence += settings_evidence(old.settings, now, inspected.side, outcome)
    if is_whole:
        if not records_stop_ids(snapshot.described):
            outcome.notes.append(INFERRED)
        if session.files.release().served_base is None:  # An adapter has no configs of its own.
            outcome.evidence += lost_stop_token(snapshot, old.settings, inspected)
        _compare_file(session, snapshot, comparison, outcome)
    running, skipped = session.suites.names(), []
    for table in snapshot.of_kind(Table):
        suite = _table_today(session, snapshot, table.suite) if table.suite in running else None
        if suite is not None and suite.table_digest == table.digest:
            outcome.evidence += _compare_table(session, snapshot, table, suite, outcome)
        elif suite is not None and _is_own(table.suite):
            outcome.not_run = (
                f"{table.suite} holds other values than the snapshot's did, as pandas {version('pandas')} "
                f"and {snapshot.header.pandas} read them. Use the recorded file, or record again"
            )
        else:
            skipped.append(table.suite)
    # The built-in tables quote the model's special tokens, so they change when those do.
    if skipped := [suite for suite in skipped if _is_own(suite) or not outcome.errors]:
        outcome.notes.append(
            f"the snapshot also has the tables {', '.join(skipped)}, which this check left out. Their "
            "texts were compared, but not the training examples that are built from them"
        )
    if is_whole:
        outcome.differences += _unshown_differences(comparison, snapshot, _causes(outcome))
        of_probes += _compare_templates(comparison, snapshot, outcome)
        note_unread_files(snapshot.described.files, session, outcome)
    changes = list_changes(old, new)
    files = digest([snapshot.described.files, session.files.model.digests()])
    evidence = tied(outcome.evidence, changes) + undecided_evidence(outcome.differences, changes, files)
    outcome.evidence = covering_every_change(evidence, outcome.differences, changes)
    if is_whole:
        outcome.evidence = as_exported(snapshot, inspected, changes, outcome.evidence)
    outcome.changes += with_rendered_chat(changes, reference, [old.templates, new.templates], of_probes)
    note_what_was_compared(old, new, changes, outcome)


def as_exported(
    snapshot: Snapshot, inspected: InspectedModel, changes: list[Change], evidence: list[Evidence]
) -> list[Evidence]:
    """Makes warnings of the settings that export scripts change, and that no prompt's IDs follow."""
    idle = {_PADDING_SIDE} if pads_for_generation(inspected) else set()
    origin = snapshot.header.origin
    if origin and origin.kind in ("callback", "checkpoint"):
        of_batches = {SETTING + name for name in batch_settings(inspected)}
        # Beside another change they may be part of it, as a pad token that was added is.
        if {change.part for change in changes} <= idle | of_batches:
            idle |= of_batches
    return [
        each.under(chosen=False) if each.changes and {one.part for one in each.changes} <= idle else each
        for each in evidence
    ]


def states_since(snapshot: Snapshot, session: Session) -> tuple[TokenizerState, TokenizerState]:
    """Returns the tokenizer as the snapshot holds it, and as it is now."""
    described, inspected, facts = snapshot.described, session.sides.inspected(), snapshot.facts
    settings = recorded_settings(described, inspected)
    if snapshot.header.answers_only:  # No pinned answer shows where generation stops, so that is kept.
        settings = {name: settings[name] for name in SERVED_STOPS if records_stop_ids(described)}
    if STOP_IDS in settings:  # Listing a token that ended the trained answers corrects the baseline.
        contracts = (line.contract for line in snapshot.of_kind(Trained) if line.contract)
        trained = {token for each in contracts for token in each.stop_ids}
        if listed := trained.intersection(inspected.stops().ids).difference(settings[STOP_IDS]):
            settings = settings | {STOP_IDS: sorted({*settings[STOP_IDS], *listed})}
    templates_digest = described.digests.get(TEMPLATES, "")
    templates = facts.chat_templates if facts and digest(facts.chat_templates) == templates_digest else None
    now = state_of(inspected, settings_since(settings, inspected))
    if (base := session.files.release().served_base) is not None:
        # A trainer copies the tokenizer's BOS and padding into the live configs, which no adapter saves.
        copied = (
            f"{file} {role}_token_id" for file in ("config.json", "generation") for role in ("bos", "pad")
        )
        settings = settings | {name: now.settings[name] for name in copied if name in settings}
        if STOP_IDS in settings:
            unused = _untrained_stops(snapshot, base).intersection(now.settings[STOP_IDS])
            if sorted(unused.union(settings[STOP_IDS])) == now.settings[STOP_IDS]:
                of_stops = (STOP_IDS, *DECLARED_STOPS)
                settings = settings | {name: now.settings[name] for name in of_stops if name in settings}
    digests = {part: each for part, each in described.digests.items() if part in PARTS}
    built = Reading(digests, snapshot.parts())
    written = Reading(described.written_digests, snapshot.parts(as_written=True))
    return TokenizerState(built, written, templates, templates_digest, settings), now


def _untrained_stops(snapshot: Snapshot, base: Model) -> set[int]:
    """An adapter keeps its base model's stop IDs. Those that it never learned to write cut no answer."""
    rows = [line.row for line in snapshot.of_kind(Trained)]
    trained = {token for row in rows for start, stop in row.trained for token in row.ids[start:stop]}
    return set[int]().union(*declared(base, "eos_token_id").values()) - trained if trained else set()


def _table_today(session: Session, snapshot: Snapshot, name: str) -> Suite:
    if name in MODES and snapshot.header.seed != session.target.seed:
        return BUILT_IN[name].build(replace(session.suites.inputs(), seed=snapshot.header.seed))
    return session.suites.build(name)


def _causes(outcome: Outcome) -> set[Cause]:
    return {each.diagnosis.cause for each in outcome.errors}


def _compare_file(session: Session, snapshot: Snapshot, built: Comparison, outcome: Outcome) -> None:
    """An edit that transformers ignores still reaches those who read tokenizer.json as written."""
    recorded, now = snapshot.described.written_digests, as_written(session.files.model)
    if not recorded or (now is not None and now.digests == recorded):
        return
    if now is None:
        outcome.evidence.append(unreadable_file())
        return
    then = now.replacing(**snapshot.parts(as_written=True))
    lost = [part for part in recorded if then.digests.get(part) != recorded[part]]
    detail = "it changed, and the snapshot has only its digest"
    if lost:
        unshown = [stage_name(part) for part in lost if PART_CAUSES.get(part) not in _causes(outcome)]
        outcome.differences += [Difference(WRITTEN, part, "undecided", detail) for part in unshown]
        return
    reader = session.sides.load(TOKENIZER_JSON_READER, reference=True)
    comparison = session.comparison(Local(then), reader, against_baseline=True)
    outcome.evidence += compare_as_written(comparison, built.reference_pipeline(), outcome)


def _compare_table(
    session: Session, snapshot: Snapshot, table: Table, suite: Suite, outcome: Outcome
) -> list[Evidence]:
    """The same rows must become the same records and the same frames."""
    if suite.profile and not _is_own(table.suite):  # Nobody trained on our sample, so any context will do.
        suite = replace(suite, profile=structs.replace(suite.profile, context=table.profile.context))
    assert suite.layout is not None and suite.profile is not None
    frames = [line.input_ids for line in snapshot.of_kind(Frame) if line.suite == table.suite]
    outcome.frames += len(frames)
    then = {**asdict(table.profile), **asdict(table.options), "name": None, "route": None}
    now = {**asdict(suite.profile), **asdict(suite.layout.options), "name": None, "route": None}
    changed = [name for name in then if then[name] != now[name]]
    values = then_and_now(changed, then, now)
    if digest(suite.layout.records) != table.records_digest:
        summary = f"the rows of {table.suite} are written as other records"
        values = values or {"pandas, baseline": snapshot.header.pandas, "pandas, now": version("pandas")}
    elif frames != (today := frames_of(session, suite)) and (changed or not outcome.cases.differed):
        summary = f"the training frames of {table.suite} changed"
        values = values or {"frames, baseline": digest(frames)[:12], "frames, now": digest(today)[:12]}
    else:
        return []
    fix = "Use the pandas version, the profile and the table's options that training used."
    diagnosis = Diagnosis(Cause.INPUT_HANDLING, summary, "frames", key="frames", fix=fix)
    return [change_evidence(diagnosis, values)]


def _compare_templates(comparison: Comparison, snapshot: Snapshot, outcome: Outcome) -> list[Mismatch]:
    """Looks further where the templates changed and no recorded chat shows it."""
    old, new, digests = comparison.reference.facts(), comparison.other.facts(), snapshot.described.digests
    is_shown = Cause.TEMPLATE_SOURCE in _causes(outcome)
    if new is None or is_shown or digest(new.chat_templates) == digests.get(TEMPLATES):
        return []
    if digest(new.chat_templates) == digests.get(REPLACED_TEMPLATES):
        note_equivalent(outcome, BUILT, "chat template", _REPLACED)
    elif old is None or digest(old.chat_templates) != digests.get(TEMPLATES) or not old.chat_templates:
        outcome.differences.append(Difference(BUILT, "chat template", "undecided", _UNSHOWN))
    elif Cause.LOSS_MASK not in _causes(outcome) or not _differ_only_in_marks(old, new):
        pair = Pair(WithTemplates(snapshot.side(), comparison.other), comparison.other)
        mismatches = compare_templates(pair, old, new, outcome)
        outcome.evidence += explained(replace(comparison, pair=pair), mismatches)
        return mismatches
    return []


def _differ_only_in_marks(old: Facts, new: Facts) -> bool:
    then, now = old.chat_templates, new.chat_templates
    return then.keys() == now.keys() and all(same_text(then[name], now[name]) for name in then)


def _unshown_differences(comparison: Comparison, snapshot: Snapshot, causes: set[Cause]) -> list[Difference]:
    """Returns the parts that changed with no finding, so that the waiver of another cannot hide them."""
    then, now = comparison.reference_pipeline(), comparison.other.pipeline()
    recorded = snapshot.described.digests
    reasons: dict[str, str | None] = {}
    for part in now.digests if now else ():
        assert then is not None and now is not None
        # The flags' digest changes with every token that comes or goes, and that change's ID covers it.
        is_of_tokens = part == "added_flags" and now.digests["added_tokens"] != recorded.get("added_tokens")
        is_shown = (
            (is_of_tokens and part not in snapshot.parts())
            or PART_CAUSES[part] in causes
            or (part in REBUILT and Cause.CLASS_REBUILDS_PIPELINE in causes)
        )
        if now.digests[part] != recorded.get(part) and not is_shown:
            is_stored = then.digests[part] == recorded.get(part)
            if is_stored and part not in then.differing_parts(now):
                continue  # The flags of a token that came or went are part of that change.
            reasons[stage_name(part)] = why_harmless(part, then, now) if is_stored else None
    return [
        Difference(BUILT, part, "equivalent" if reason else "undecided", reason or _UNSHOWN)
        for part, reason in reasons.items()
    ]
