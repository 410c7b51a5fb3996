"""Applies the invariants to our own probes and to tables."""

from collections.abc import Iterable
from dataclasses import replace

from parity.backends import Side
from parity.cases.suites import Suite
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.explain import Evidence, metadata_evidence, violation_evidence
from parity.explain.smallest import violation_diagnosis
from parity.records import ROUTES, build_frames
from parity.records.frames import DoesNotFitError
from parity.rules import INVARIANTS, Probe, Rule, fits
from parity.rules.route import RULE as ROUTE
from parity.rules.route import route_probes
from parity.run.outcome import Outcome
from parity.severity import Circumstances


def _judge(
    outcome: Outcome,
    inspected: InspectedModel,
    rule: Rule,
    probes: Iterable[tuple[Probe | None, str | None]],
    own_data: bool,
) -> list[Evidence]:
    probes = list(probes)
    evidence = violation_evidence(inspected, rule, probes, own_data)
    broken = sum(bool(rule.violations(inspected, probe)) for probe, _ in probes) if evidence else 0
    outcome.count_judged("invariant", len(probes), broken)
    return evidence


def judged_without_input(rule: Rule, count: int, violations: list[Violation], outcome: Outcome) -> None:
    """Enters what a rule found in the flags and the files, where there is no input to shrink or replay."""
    outcome.count_judged("invariant", max(count, len(violations)), len(violations))
    for each in violations:
        diagnosis, facts = violation_diagnosis(rule, each), Circumstances(each.seen or rule.seen)
        evidence = metadata_evidence(diagnosis, facts, each.values, rule.name)
        outcome.evidence.append(replace(evidence, quotes_no_data=True))


def audit_model(inspected: InspectedModel, outcome: Outcome) -> list[Evidence]:
    # Under dropout any two encodings differ, which each rule with an input would put down to its own cause.
    is_random = bool(inspected.pipeline and inspected.pipeline.dropout)
    evidence = []
    for rule in (each for each in INVARIANTS.values() if inspected.use.kind in each.kinds):
        probes = [(probe, None) for probe in rule.probes(inspected) if probe is None or not is_random]
        evidence += _judge(outcome, inspected, rule, probes, False)
    return evidence


def broken_rules(inspected: InspectedModel) -> list[str]:
    return sorted(each.diagnosis.key for each in audit_model(inspected, Outcome()))


def audit_table(
    inspected: InspectedModel, side: Side, suite: Suite, outcome: Outcome, route_was_chosen: bool
) -> None:
    """Checks that a table's rows fit, and that its generation prompts match training.

    `side` builds the prompt, the frames and the generation prompts from its own IDs.
    """
    layout, profile = suite.layout, suite.profile
    assert layout is not None and profile is not None
    is_reference, inspected = side is inspected.side, replace(inspected, side=side)
    try:
        outcome.frames = len(build_frames(layout, profile, side.encode).examples)
    except DoesNotFitError:
        if suite.own_data:
            probes = fits.fit_probes(inspected, layout, profile)
            outcome.evidence += _judge(outcome, inspected, fits.RULE, probes, True)
    for route in ROUTES:
        is_chosen = route == layout.options.route
        if not (is_chosen or is_reference) or (route == "prefill" and layout.options.mode != "time-series"):
            continue
        # Our own table may end an opening badly for some vocabulary. That says nothing of the user's.
        binds = is_chosen and (suite.own_data or (route_was_chosen and route != "ids"))
        for each in _judge(outcome, inspected, ROUTE, route_probes(layout, profile, route), suite.own_data):
            outcome.evidence.append(each.under(chosen=binds))
