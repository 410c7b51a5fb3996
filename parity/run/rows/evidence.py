"""Turns a tally's buckets into evidence. Only a bucket's first row is diagnosed, and it stands for all."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import msgspec

from parity.cases import Case, Count, case_key
from parity.causes import Cause
from parity.compare import Mismatch
from parity.engine import lengths
from parity.engine.checker import REFUSALS
from parity.engine.tally import MOST_KINDS, OTHER_KINDS, Bucket, Buckets
from parity.explain import Comparison, Evidence, metadata_evidence, mismatch_evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.evidence import ROW_FITS, ROWS_USABLE, SAME_ANSWER, evidence_of_violation
from parity.explain.example import example_of
from parity.fingerprints import Fingerprints
from parity.inputs.kinds import ROW_KINDS
from parity.inputs.trained.causes import IN_A_FILE
from parity.rules import RULES
from parity.run.rows.logged import logged_evidence
from parity.run.rows.streaming import Rows
from parity.run.session import Session
from parity.severity import Circumstances, Seen

_UNDIAGNOSED = Diagnosis(
    Cause.UNKNOWN,
    f"these rows differ too, and were only counted: the first {MOST_KINDS:,} kinds are diagnosed",
    "encode",
    key="undiagnosed",
    fix="Fix the other findings, and check again.",
)
_ONLY_IN_A_BATCH = Diagnosis(
    Cause.IMPLEMENTATION_GAP,
    "{other} differed on this input among the others, and agrees when it is asked again",
    "encode",
    key="flaky",
    fix="Switch off its caches and any dropout.",
)


def summed(found: Iterable[tuple[Evidence, Bucket]]) -> list[Evidence]:
    """Returns one piece of evidence for each cause, with the rows and first places of all its buckets."""
    causes: dict[object, list[tuple[Evidence, Bucket]]] = {}
    for evidence, bucket in found:
        causes.setdefault(evidence.identity, []).append((evidence, bucket))
    totals = []
    for members in causes.values():
        total = msgspec.structs.replace(members[0][1])
        for _, bucket in members[1:]:
            total.add(bucket)
        shown = min((each for each, _ in members), key=lambda each: each.diagnosis.proof is None)
        places = [place for _, place in total.places]
        totals.append(replace(shown, fingerprints=total.fingerprints, places=places))
    return totals


def of_rules(session: Session, rows: Rows) -> list[Evidence]:
    return summed(_violations(session, rows))


def _violations(session: Session, rows: Rows) -> Iterator[tuple[Evidence, Bucket]]:
    inspected, kind = session.sides.inspected_for(rows.kind), ROW_KINDS.get(rows.kind)
    for rule in RULES.values():
        for bucket in rows.tally.found(rule.name).kinds.values():
            case, violation, place = bucket.sample.case, bucket.sample.violation, bucket.first_place
            assert violation is not None
            if violation.is_mismatch:
                found = logged_evidence(session, rule, _as_seen(bucket), place)
                yield from ((each, bucket) for each in found)
                continue
            if kind is not None:
                violation = kind.with_file_in_view(violation, rows.tally.figures)
            if rows.kind == "trained" and rows.corpus and violation.key in IN_A_FILE:
                fix = f"{violation.fix} {IN_A_FILE[violation.key]}"
                violation = msgspec.structs.replace(violation, fix=fix)
            yield evidence_of_violation(inspected, rule, case, violation, place, True), bucket
    for bucket in rows.tally.found(lengths.TOO_LONG).kinds.values() if rows.kind != "table" else ():
        noun, tokens = rows.kind.removesuffix("s"), bucket.sample.tokens
        summary = f"a {noun} takes {tokens} tokens, and the context is {inspected.use.context}"
        fix = f"Raise {inspected.use.context_flag}, or split the {noun}. Nothing is truncated."
        diagnosis = Diagnosis(Cause.INPUT_HANDLING, summary, "length", key="too-long", fix=fix)
        values = {"tokens": tokens, "room": inspected.use.context}
        facts = Circumstances(Seen.DOES_NOT_FIT, own_data=True)
        yield metadata_evidence(diagnosis, facts, values, ROW_FITS, bucket.first_place), bucket


def of_unusable_rows(rows: Rows) -> Iterator[Evidence]:
    facts, bad = Circumstances(Seen.UNCHECKED_ROWS, own_data=True), rows.contents.bad_lines
    diagnosis = partial(Diagnosis, Cause.INPUT_HANDLING, stage="input")
    for bucket in rows.tally.found(REFUSALS).kinds.values():
        assert bucket.sample.violation is not None
        summary = (
            f"{bucket.fingerprints.count:,} of {rows.tally.rows:,} refused: "
            f"the reference refuses rows of the data, first at {bucket.first_place}"
        )
        refused = diagnosis(summary, key="refused", fix="Reshape those inputs, or drop them.")
        found = metadata_evidence(refused, facts, bucket.sample.violation.values, ROWS_USABLE)
        yield from summed([(found, bucket)])
    if bad.count:
        summary = (
            f"{bad.count:,} unusable in {rows.name}, and left unchecked. "
            f"The first is {bad.first[0].place}: {bad.first[0].problem}"
        )
        unread = diagnosis(summary, key="bad-lines", fix=RULES[ROWS_USABLE].fix)
        found = metadata_evidence(
            unread, facts, {each.place: each.problem for each in bad.first}, ROWS_USABLE
        )
        yield replace(found, quotes_no_data=True, fingerprints=Fingerprints(bad.count, bad.digest))


def _as_seen(bucket: Bucket) -> Mismatch:
    case, violation = bucket.sample.case, bucket.sample.violation
    assert isinstance(case, Case) and violation is not None
    return Mismatch(case, *violation.sides.values())


def of_mismatches(comparison: Comparison, buckets: Buckets) -> list[Evidence]:
    def diagnosed(kind: str, bucket: Bucket) -> list[Evidence]:
        if kind == OTHER_KINDS:
            return [_undiagnosed(comparison, bucket, _UNDIAGNOSED)]
        seen = _as_seen(bucket)
        # It is asked again, since a tally need not have the rendered prompt.
        is_final = seen.actual.fatal or isinstance(seen.case, Count)
        if mismatch := seen if is_final else comparison.pair.differs(seen.case):
            return mismatch_evidence(
                comparison, [mismatch], True, {case_key(mismatch.case): bucket.first_place}
            )
        return [_undiagnosed(comparison, bucket, _ONLY_IN_A_BATCH)]

    return summed(
        (each, bucket) for kind, bucket in buckets.kinds.items() for each in diagnosed(kind, bucket)
    )


def of_stopped_backend(comparison: Comparison, buckets: Buckets) -> list[Evidence]:
    summary = "{other} differs on these rows, and stopped before they could be diagnosed"
    diagnosis = replace(_UNDIAGNOSED, summary=summary, key="stopped", fix="Check again.")
    return summed((_undiagnosed(comparison, bucket, diagnosis), bucket) for bucket in buckets.kinds.values())


def _undiagnosed(comparison: Comparison, bucket: Bucket, diagnosis: Diagnosis) -> Evidence:
    """Returns evidence of a bucket's first row as it was seen, without asking a backend again."""
    example = example_of(comparison, _as_seen(bucket), bucket.first_place)
    named, facts = comparison.named(diagnosis), Circumstances(Seen.MISMATCH, own_data=True)
    sides = (comparison.reference, comparison.other)
    return Evidence(named, facts, bucket.fingerprints, lambda: (named, example), sides, SAME_ANSWER)
