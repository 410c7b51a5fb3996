"""Records how a model tokenizes, as a snapshot."""

from collections.abc import Sequence
from importlib.metadata import version

from msgspec.structs import replace

from parity.cases import Chat, Encode, case_key
from parity.cases.contract import Contract
from parity.cases.suites import Suite, needs_saved_copy
from parity.cases.suites.images import has_processor
from parity.cases.trained_row import TrainedRow
from parity.compare.changes.listing import TEMPLATES
from parity.compare.changes.settings import settings_of
from parity.data.discovery import LOG_KINDS
from parity.engine.judging import verdicts_on
from parity.errors import InputError, NotRunError
from parity.inputs import trained
from parity.inputs.contract import contracts_of_rows, stopping_as_trained
from parity.inputs.trained.stand_ins import stand_in
from parity.models.files import advice_to_load
from parity.models.pipeline import STAGES, as_written
from parity.records import build_frames
from parity.records.frames import DoesNotFitError
from parity.rules import INVARIANTS
from parity.run import audits
from parity.run.baseline.origin import origin_of
from parity.run.baseline.snapshot_file import (
    SNAPSHOT_VERSION,
    Answered,
    Described,
    Frame,
    Header,
    Line,
    Part,
    Snapshot,
    Table,
    Tokens,
    Trained,
)
from parity.run.session import Session
from parity.storage import digest

REPLACED_TEMPLATES = "replaced_chat_templates"
"""The key of the digest of the tokenizer's own templates, where a trainer used another in their place."""
_MOST_STAND_INS = 64


def frames_of(session: Session, suite: Suite) -> list[list[int]]:
    assert suite.layout is not None and suite.profile is not None
    try:
        frames = build_frames(suite.layout, suite.profile, session.sides.reference().encode)
    except DoesNotFitError:
        return []
    return [each.input_ids for each in frames.examples]


def trained_lines(
    session: Session, suite: str, rows: Sequence[TrainedRow], places: Sequence[str], withhold: bool
) -> list[Trained]:
    """Returns the lines that store a trainer's rows. With `withhold` they hold none of the user's text."""
    lines = [Trained(suite, without_folders(place), row) for row, place in zip(rows, places, strict=True)]
    inspected = session.sides.inspected_for("trained")
    contracts = contracts_of_rows(inspected, rows)
    lines = [replace(line, contract=each) for line, each in zip(lines, contracts, strict=True)]
    if not withhold:
        return lines
    inspected = stopping_as_trained(inspected, Contract.joined(contracts))
    verdicts = verdicts_on(inspected, trained.KIND, rows)
    bare = [trained.without_text(inspected, *each) for each in zip(rows, verdicts, strict=True)]
    added = {token.id for token in inspected.facts.added_tokens}
    hidden = [added.intersection(row.ids).difference(kept.ids) for row, kept in zip(rows, bare, strict=True)]
    highest = max(set().union(*hidden), default=None)
    return [
        replace(line, row=row, highest_id=highest if ids else None)
        for line, row, ids in zip(lines, bare, hidden, strict=True)
    ]


def stand_in_lines(session: Session, suite: str, rows: Sequence[TrainedRow]) -> list[Answered]:
    """Returns a prompt of each shape that the rows have, for the shipped model and its backends."""
    inspected, reference = session.sides.inspected_for("trained"), session.sides.plain_reference()
    templates = "".join(inspected.facts.chat_templates.values())
    parts = trained.KIND.parts(inspected, rows, range(len(rows)))
    served = (each for part in parts for each in part.served if isinstance(each, Chat | Encode))
    prompts = (stand_in(each, templates) for each in served)
    cases = list(filter(reference.can, {case_key(each): each for each in prompts}.values()))[:_MOST_STAND_INS]
    answered = zip(cases, reference.answer(cases), strict=True)
    return [Answered(suite, case, answer) for case, answer in answered if not answer.is_refusal]


def without_folders(name: str) -> str:
    """A snapshot is published, so it does not say where on a machine or a server a file lay."""
    is_local_detail = name.startswith(("/", "~", "..")) or "://" in name
    return name.rstrip("/").rpartition("/")[2] if is_local_detail else name


def record(
    session: Session, suites: Sequence[str], answers_only: bool = False, withhold: bool = True
) -> Snapshot:
    inspected, reference, target = session.sides.inspected(), session.sides.plain_reference(), session.target
    if reference.refusal is not None:
        advice = advice_to_load(reference.refusal)
        raise InputError(f"{reference.name} cannot load {target.model}: {reference.refusal}. {advice}")
    pipeline, facts = reference.pipeline(), inspected.facts
    # What no recorded case exercises is kept only as a digest.
    kept = [*STAGES, "model_options"]
    if "added-tokens" in suites:
        kept += ["added_tokens", "added_flags"]
    else:
        facts = replace(facts, added_tokens=tuple(dict.fromkeys(facts.roles.values())))
    if "chat" not in suites:
        facts = replace(facts, chat_templates={})
    digests = (pipeline.digests if pipeline else {}) | {TEMPLATES: digest(inspected.facts.chat_templates)}
    broken, written = audits.broken_rules(inspected), as_written(session.files.model)
    files, of_file = session.files.model.digests(), written.digests if written else {}
    described = Described(files, digests, settings_of(inspected), broken, list(INVARIANTS), of_file)
    lines: list[Line] = [described, Tokens(facts)]
    lines += [Part(name, pipeline[name]) for name in kept] if pipeline else []
    if written:
        lines += [Part(name, written[name], True) for name in kept if of_file[name] != digests.get(name)]
    seen: set[bytes] = set()
    for name in suites:
        if session.suites.kind_of(name) in LOG_KINDS:
            continue  # A log is no part of how the model tokenizes.
        if session.suites.kind_of(name) == "trained":
            data = session.suites.dataset(name)
            places = list(map(data.place, range(len(data.items))))
            lines += trained_lines(session, name, data.items, places, withhold)
            lines += stand_in_lines(session, name, data.items) if withhold else []
            continue
        suite = session.suites.build(name)
        # A vision model may have been trained on text, with its tokenizer alone.
        if needs_saved_copy(name) or (name == "images" and not has_processor(session.files.model)):
            continue
        if (layout := suite.layout) is not None and suite.profile is not None:
            hashes = suite.table_digest, digest(layout.records)
            lines.append(Table(name, *hashes, suite.profile, layout.options, layout.columns))
            lines += [Frame(name, ids) for ids in frames_of(session, suite)]
        # A case that is judged by other cases, as a stream is by decoding, has no answer of its own.
        asked = [
            case
            for case in suite.cases + suite.controls
            if reference.can(case) and case.questions() == [case]
        ]
        cases = [case for case in asked if case_key(case) not in seen]
        seen.update(map(case_key, cases))
        lines += [
            Answered(name, case, answer) for case, answer in zip(cases, reference.answer(cases), strict=True)
        ]
    header = Header(
        parity_snapshot=SNAPSHOT_VERSION,
        model=without_folders(target.model),
        revision=session.files.model.revision,
        backend=replace(reference.info, name=reference.kind),
        pandas=version("pandas"),
        seed=target.seed,
        depth=target.depth,
        answers_only=answers_only,
        origin=origin_of(session),
    )
    if changed := session.files.watch.change(hash_again=True):
        raise NotRunError(changed)
    return Snapshot(header, lines)
