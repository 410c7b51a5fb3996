"""Compares a table with the record contract, from the few rows that its tally kept."""

from dataclasses import replace

import msgspec

from parity.cases import Case, Encode
from parity.cases.table_probe import TableProbe
from parity.engine import lengths
from parity.engine.checker import MERGED_OPENINGS
from parity.engine.tally import Bucket
from parity.explain import Evidence, violation_evidence
from parity.records import ROUTES, Layout, build_frames, generation_prompts
from parity.records.frames import NO_LIMIT
from parity.records.generation import HISTORY
from parity.records.layout import Group
from parity.rules import fits, route
from parity.run.rows.evidence import summed
from parity.run.rows.streaming import Rows
from parity.run.session import Session


def _probe(session: Session, rows: Rows, records: list[str], opening: str | None = None) -> TableProbe:
    """Lays out some of a table's records as one group."""
    assert rows.table is not None
    numbers = list(range(len(records)))
    group = Group(None, numbers, opening)
    layout = Layout(rows.name, rows.table, rows.contents.columns, records, numbers, [group], str)
    return TableProbe.of(layout, session.sides.profile(), numbers, opening)


def _first_group(session: Session, rows: Rows) -> TableProbe:
    """Apart from its opening, a generation prompt is put together alike for every group."""
    first = rows.first
    assert first is not None
    if not first.openings:
        return _probe(session, rows, first.texts[:1])
    return _probe(session, rows, first.texts[: min(HISTORY, first.groups[0].stop)], first.texts[first.rows])


def prompts(session: Session, rows: Rows) -> list[Case]:
    """Returns the cases of the table's prompts, which are no rows, and so were in no batch."""
    probe, encode = _first_group(session, rows), session.sides.reference().encode
    layout, chosen = probe.layout(), probe.options.route
    profile = msgspec.structs.replace(probe.profile, context=NO_LIMIT)
    frames = build_frames(layout, profile, encode)
    sent = generation_prompts(layout, profile, frames, chosen, encode)
    cases = [Encode(frames.prompt_text), *(Encode(each.text, chosen == "text") for each in sent)]
    return list(dict.fromkeys(cases))


def table_evidence(session: Session, rows: Rows) -> list[Evidence]:
    inspected, tally, first = session.sides.inspected(), rows.tally, _first_group(session, rows)
    assert rows.first is not None and rows.settings is not None
    found = summed(
        (each, bucket)
        for bucket in tally.found(lengths.TOO_LONG).kinds.values()
        for each in _does_not_fit(session, rows, bucket)
    )
    found += summed(
        (each, bucket)
        for bucket in tally.found(MERGED_OPENINGS).kinds.values()
        for opening in [bucket.sample.text]
        for probe in [_probe(session, rows, bucket.sample.records, opening)]
        for each in violation_evidence(inspected, route.RULE, [(probe, bucket.first_place)], True)
    )
    for name in ROUTES:
        is_chosen = name == first.options.route
        if name == "prefill" and first.options.mode != "time-series":
            continue
        # The `ids` route was judged with each batch. Only a check warns of routes that were not chosen.
        if (is_chosen and name != "ids") or (not is_chosen and not rows.settings.is_scan):
            probe = msgspec.structs.replace(first, options=msgspec.structs.replace(first.options, route=name))
            broken = violation_evidence(inspected, route.RULE, [(probe, rows.first.place(0))], True)
            found += [each.under(chosen=is_chosen) for each in broken]
    return found


def _does_not_fit(session: Session, rows: Rows, bucket: Bucket) -> list[Evidence]:
    sample, settings = bucket.sample, rows.settings
    assert settings is not None
    probe = _probe(session, rows, sample.records or [sample.text or ""])
    found = violation_evidence(session.sides.inspected(), fits.RULE, [(probe, bucket.first_place)], True)
    # The probe holds only the start of a group, and the summary is to give the length of all of it.
    summary = fits.too_long_summary(fits.A_GROUP, sample.tokens, settings.use.context, settings.room)
    of_a_group = f"{fits.RULE.name}:{fits.A_GROUP}"
    return [_with_summary(each, summary) if each.diagnosis.key == of_a_group else each for each in found]


def _with_summary(evidence: Evidence, summary: str) -> Evidence:
    diagnosis = replace(evidence.diagnosis, summary=summary)
    return replace(evidence, diagnosis=diagnosis, example=lambda: (diagnosis, evidence.example()[1]))
