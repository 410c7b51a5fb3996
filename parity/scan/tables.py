"""Holds a scanned table to the record contract, from the few rows that its tally kept."""

from dataclasses import replace

import msgspec

from parity.cases import Case, Encode
from parity.cases.table_probe import TableProbe
from parity.explain import Evidence, violation_evidence
from parity.records import build_frames, generation_prompts
from parity.records.frames import NO_LIMIT
from parity.records.generation import HISTORY
from parity.rules import fits
from parity.rules.route import RULE as ROUTE
from parity.run.session import Session
from parity.scan import lengths, prefilters
from parity.scan.evidence import summed
from parity.scan.scanner import Scan
from parity.scan.tally import RowBucket


def _probe(session: Session, scan: Scan, records: list[str], opening: str | None = None) -> TableProbe:
    return TableProbe.of(scan.corpus.layout(records), session.profile(), list(range(len(records))), opening)


def _first_group(session: Session, scan: Scan) -> TableProbe:
    """Returns a probe of the first group, which stands for all.

    Apart from its opening, a generation prompt is put together alike for every group.
    """
    first = scan.first
    assert first is not None
    if not first.openings:
        return _probe(session, scan, first.texts[:1])
    return _probe(session, scan, first.texts[: min(HISTORY, first.groups[0].stop)], first.texts[first.rows])


def prompts(session: Session, scan: Scan) -> list[Case]:
    """Returns the cases of the table's prompts, which are no rows, and so were in no batch."""
    probe, encode = _first_group(session, scan), session.reference().encode
    layout, route = probe.layout(), probe.options.route
    profile = msgspec.structs.replace(probe.profile, context=NO_LIMIT)
    frames = build_frames(layout, profile, encode)
    sent = generation_prompts(layout, profile, frames, route, encode)
    cases = [Encode(frames.prompt_text), *(Encode(each.text, route == "text") for each in sent)]
    return list(dict.fromkeys(cases))


def table_evidence(session: Session, scan: Scan) -> list[Evidence]:
    inspected, tally = session.inspected(), scan.tally
    too_long = summed(
        (each, bucket)
        for bucket in tally.found(lengths.TOO_LONG).kinds.values()
        for each in _does_not_fit(session, scan, bucket)
    )
    merged_openings = summed(
        (each, bucket)
        for bucket in tally.found(prefilters.OPENINGS).kinds.values()
        for probe in [_probe(session, scan, bucket.sample.records, bucket.sample.text)]
        for each in violation_evidence(inspected, ROUTE, [(probe, bucket.first_place)], True)
    )
    first_group = _first_group(session, scan)
    if first_group.options.route == "ids" or scan.first is None:
        return too_long + merged_openings
    return too_long + violation_evidence(inspected, ROUTE, [(first_group, scan.first.place(0))], True)


def _does_not_fit(session: Session, scan: Scan, bucket: RowBucket) -> list[Evidence]:
    probe = _probe(session, scan, bucket.sample.records or [bucket.sample.text or ""])
    found = violation_evidence(session.inspected(), fits.RULE, [(probe, bucket.first_place)], True)
    assert scan.settings is not None
    # The probe holds only the start of a group, and the summary is to give the length of all of it.
    summary = fits.too_long_summary(fits.A_GROUP, bucket.sample.tokens, scan.context, scan.settings.room)
    of_a_group = f"{fits.RULE.name}:{fits.A_GROUP}"
    return [_with_summary(each, summary) if each.diagnosis.key == of_a_group else each for each in found]


def _with_summary(evidence: Evidence, summary: str) -> Evidence:
    diagnosis = replace(evidence.diagnosis, summary=summary)
    return replace(evidence, diagnosis=diagnosis, witness=lambda: (diagnosis, evidence.witness()[1]))
