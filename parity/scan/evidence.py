"""Turns a tally's buckets into evidence. Only a bucket's first row is diagnosed, and it stands for all."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import msgspec

from parity.cases import Case, Chat, case_key
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.inspected import InspectedModel
from parity.explain import Comparison, Evidence, mismatch_evidence, violation_evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import witness_of
from parity.fingerprints import Fingerprints
from parity.rules import Rule
from parity.rules.row_filters import EVERY_CHAT
from parity.run.rows import FlaggedRows, RowAudit
from parity.scan import lengths, prefilters
from parity.scan.scanner import Scan
from parity.scan.tally import MOST_KINDS, OTHER_KINDS, RowBucket, RowBuckets, SampleRow, Tally
from parity.severity import Circumstances, Seen

_UNDIAGNOSED = Diagnosis(
    Cause.UNKNOWN,
    f"these rows differ too, and were only counted: a scan diagnoses the first {MOST_KINDS:,} kinds",
    "encode",
    key="undiagnosed",
    fix="Mend the other findings, and scan again.",
)
_ONLY_IN_A_BATCH = Diagnosis(
    Cause.IMPLEMENTATION_GAP,
    "{other} differed on this input during the scan, and agrees when it is asked again",
    "encode",
    key="flaky",
    fix="Switch off its caches and any dropout.",
)


def summed(found: Iterable[tuple[Evidence, RowBucket]]) -> list[Evidence]:
    """Returns one piece of evidence for each cause, with the counts and first places of all its buckets."""
    causes: dict[tuple[str, ...], list[tuple[Evidence, RowBucket]]] = {}
    for evidence, bucket in found:
        causes.setdefault(evidence.identity, []).append((evidence, bucket))
    totals = []
    for members in causes.values():
        total = msgspec.structs.replace(members[0][1])
        for _, bucket in members[1:]:
            total.add(bucket)
        shown = min((each for each, _ in members), key=lambda each: each.diagnosis.proof is None)
        places = [place for _, place in total.places]
        totals.append(
            replace(shown, fingerprints=Fingerprints(total.count, total.digest.hex()), places=places)
        )
    return totals


def difference_evidence(comparison: Comparison, buckets: RowBuckets) -> list[Evidence]:
    return summed(
        (each, bucket)
        for kind, bucket in buckets.kinds.items()
        for each in _diagnosed(comparison, kind, bucket)
    )


def _diagnosed(comparison: Comparison, kind: str, bucket: RowBucket) -> list[Evidence]:
    case, place = bucket.sample.case, bucket.first_place
    assert isinstance(case, Case)
    seen = Mismatch(case, *bucket.sample.answers)
    # Asked again, since a tally has no rendered prompts.
    if kind != OTHER_KINDS and (mismatch := seen if seen.actual.fatal else comparison.pair.differs(case)):
        return mismatch_evidence(comparison, [mismatch], True, {case_key(mismatch.case): place})
    return [_as_seen(comparison, bucket, _UNDIAGNOSED if kind == OTHER_KINDS else _ONLY_IN_A_BATCH)]


def _as_seen(comparison: Comparison, bucket: RowBucket, diagnosis: Diagnosis) -> Evidence:
    """Returns evidence of a bucket's first row as the scan saw it, without asking a backend again."""
    assert isinstance(bucket.sample.case, Case)
    witness = witness_of(comparison, Mismatch(bucket.sample.case, *bucket.sample.answers), bucket.first_place)
    sides = (comparison.reference, comparison.other)
    named, facts = comparison.named(diagnosis), Circumstances(Seen.MISMATCH, own_data=True)
    return Evidence(named, facts, Fingerprints(1), lambda: (named, witness), sides, "same-answer")


def undiagnosed_evidence(comparison: Comparison, buckets: RowBuckets) -> list[Evidence]:
    """Returns the evidence against a backend that can no longer be asked."""
    summary = "{other} differs on these rows, and stopped before they could be diagnosed"
    diagnosis = replace(_UNDIAGNOSED, summary=summary, key="stopped", fix="Scan again.")
    return summed((_as_seen(comparison, bucket, diagnosis), bucket) for bucket in buckets.kinds.values())


def audit_of(inspected: InspectedModel, scan: Scan) -> RowAudit:
    """Returns a scan's counts in the form in which the rules for users' rows take them."""
    corpus, tally = scan.corpus, scan.tally

    def violations_of(rule: Rule) -> list[Evidence]:
        assert rule.rows is not None
        return summed(
            (each, bucket)
            for kind, bucket in tally.found(rule.rows.name).kinds.items()
            if (rule.rows, kind) != (EVERY_CHAT, OTHER_KINDS)  # These chats have nothing in common.
            for each in violation_evidence(inspected, rule, [(bucket.sample.case, bucket.first_place)], True)
        )

    def flagged(topic: str, detail: Callable[[SampleRow], object]) -> FlaggedRows | None:
        for bucket in tally.found(topic).kinds.values():
            places = [place for _, place in bucket.places]
            return FlaggedRows(bucket.count, bucket.digest.hex(), places, [detail(bucket.sample)])
        return None

    refused = flagged(prefilters.REFUSED, lambda sample: sample.answers[0].error)
    return RowAudit(
        corpus.name,
        corpus.kind,
        tally.rows,
        corpus.contents.bad_lines,
        refused,
        scan.context,
        None if corpus.kind == "table" else flagged(lengths.TOO_LONG, lambda sample: sample.tokens),
        violations_of,
    )


def chats_of_each_shape(tally: Tally) -> list[tuple[Chat, str]]:
    buckets = tally.found(EVERY_CHAT.name).kinds.values()
    return [(each.sample.case, each.first_place) for each in buckets if isinstance(each.sample.case, Chat)]


def unjudged_rows(tally: Tally) -> str | None:
    """Says which chats came after a tally's limit of kinds, and so were held to no rule, if any did."""
    rest = tally.found(EVERY_CHAT.name).kinds.get(OTHER_KINDS)
    if rest is None:
        return None
    return (
        f"{rest.count:,} chats of rare shapes, from {rest.first_place} on, were compared but not checked for "
        "dropped content. Scan the data in parts, or use `parity check --chats`, which checks each chat"
    )
