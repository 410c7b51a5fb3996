"""Applies the invariants: to our own probes, to tables, and to the user's data."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from parity.backends import Side
from parity.cases import Case, Chat, Encode
from parity.cases.suites import Suite
from parity.cases.types import case_key
from parity.compare.invariants import RULES, Probe, Rule, Subject, tables
from parity.data import BadLines
from parity.explain import Evidence, breach_evidence, metadata_evidence
from parity.explain.scene import Diagnosis
from parity.records import ROUTES, build_frames
from parity.records.frames import DoesNotFitError
from parity.run.outcome import Outcome

ALL_REFUSED = "the reference refuses every row of the data, so no IDs were compared"


def _judge(
    outcome: Outcome,
    subject: Subject,
    rule: Rule,
    probes: Iterable[tuple[Probe | None, str | None]],
    own: bool,
) -> list[Evidence]:
    probes = list(probes)
    if probes:
        outcome.operations["invariant"] += len(probes)
    return breach_evidence(subject, rule, probes, own)


def audit_model(subject: Subject, outcome: Outcome) -> list[Evidence]:
    # Under dropout any two encodings differ, which each rule with an input would put down to its own cause.
    is_random = bool(subject.pipeline and subject.pipeline.dropout)
    evidence = []
    for rule in RULES.values():
        probes = [(probe, None) for probe in rule.probes(subject) if probe is None or not is_random]
        evidence += _judge(outcome, subject, rule, probes, False)
    return evidence


def broken_rules(evidence: Iterable[Evidence]) -> list[str]:
    return sorted(each.diagnosis.key for each in evidence)


def against_baseline(
    evidence: Iterable[Evidence],
    checked_before: Collection[str],
    broken_before: Collection[str],
    only_new: bool,
) -> list[Evidence]:
    """What the baseline kept and is broken now is an error."""
    judged = []
    for each in evidence:
        if each.rule in checked_before and each.diagnosis.key not in broken_before:
            is_hazard = each.rule is not None and RULES[each.rule].weight == "hazard"
            judged.append(each if is_hazard else replace(each, severity="error", is_change=True))
        elif not only_new:
            judged.append(each)
    return judged


def audit_table(subject: Subject, side: Side, suite: Suite, outcome: Outcome, route_was_chosen: bool) -> None:
    """`side` builds the prompt, the frames and the generation prompts from its own IDs."""
    layout, profile = suite.layout, suite.profile
    assert layout is not None and profile is not None
    is_reference, subject = side is subject.side, replace(subject, side=side)
    try:
        outcome.frames = len(build_frames(layout, profile, side.encode).examples)
    except DoesNotFitError:
        if suite.own_data:
            outcome.evidence += _judge(
                outcome, subject, tables.FITS, tables.fit_probes(subject, layout, profile), True
            )
    for route in ROUTES:
        is_chosen = route == layout.options.route
        if not (is_chosen or is_reference) or (route == "prefill" and layout.options.mode != "time-series"):
            continue
        # Our own table may end an opening badly for some vocabulary. That says nothing of the user's.
        binds = is_chosen and (suite.own_data or (route_was_chosen and route != "ids"))
        for each in _judge(
            outcome, subject, tables.ROUTE, tables.route_probes(layout, profile, route), suite.own_data
        ):
            outcome.evidence.append(replace(each, severity="error") if binds else each)


def audit_own_data(subject: Subject, suite: Suite, outcome: Outcome) -> None:
    inputs: list[tuple[Case, str]] = [
        (case, place)
        for case in suite.cases
        if (place := suite.origins.get(case_key(case)))
        and (isinstance(case, Chat) or (isinstance(case, Encode) and not case.add_special_tokens))
    ]
    for rule in RULES.values():
        outcome.evidence += _judge(
            outcome,
            subject,
            rule,
            ((case, place) for case, place in inputs if isinstance(case, rule.own_data)),
            True,
        )
    refused = [
        (place, answer.error)
        for (_, place), answer in zip(inputs, subject.side.answer([case for case, _ in inputs]), strict=True)
        if answer.error
    ]
    if refused:
        outcome.evidence.append(refused_evidence(dict(refused[:10]), len(refused)))
    if inputs and len(refused) == len(inputs):
        outcome.not_run = ALL_REFUSED


def refused_evidence(errors: Mapping[str, str | None], count: int) -> Evidence:
    """`errors` holds the first few, by place."""
    summary = f"the reference refuses some of the data, first at {next(iter(errors))}"
    diagnosis = Diagnosis(
        "input-handling", summary, "input", key="refused", fix="Reshape those inputs, or drop them."
    )
    return replace(metadata_evidence(diagnosis, "warning", errors, count), own_data=True)


def bad_line_evidence(name: str, left_out: BadLines) -> list[Evidence]:
    bad_lines, count = left_out.first, left_out.count
    if not count:
        return []
    summary = (
        f"{count:,} unusable in {name}, and left unchecked. "
        f"The first is {bad_lines[0].place}: {bad_lines[0].problem}"
    )
    diagnosis = Diagnosis(
        "input-handling", summary, "input", key=f"bad-lines:{name}", fix="Mend or remove those lines."
    )
    return [metadata_evidence(diagnosis, "warning", {line.place: line.problem for line in bad_lines}, count)]
