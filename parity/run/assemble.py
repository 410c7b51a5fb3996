"""Puts a run's outcomes and findings together as its report. It asks no backend, and opens no file."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from parity.backends import traits_of
from parity.backends.serve_args import ServeFlags
from parity.backends.served_kind import ONLY_TEXT, pools_images, served_kind
from parity.cases.suites import BUILT_IN
from parity.gate import Policy
from parity.gate.policy import leftover_waivers
from parity.models.release import Release
from parity.redaction import is_redacting
from parity.report import Cell, Environment, ModelReport, NotRun, Report, verdict_of
from parity.report.finding import Finding
from parity.report.redact import with_shown_fields
from parity.report.schema import MOST_PLACES, SCHEMA_VERSION, RunKind
from parity.run.findings import MergedEvidence
from parity.run.outcome import Outcome
from parity.run.plan import CellKey
from parity.run.target import Target

_NOTHING_RAN = "no suite ran. To check a model, name it, and a backend other than the reference"
NOTHING_APPLIES = "none of the chosen suites has a case for this model and these backends"
T = TypeVar("T")


@dataclass(frozen=True)
class ModelResult:
    name: str
    target: Target
    policy: Policy
    release: Release | None
    """It is None if the model could not be had."""
    outcomes: Mapping[CellKey, Outcome]
    findings: list[tuple[Finding, MergedEvidence]]
    notes: list[str]
    serve_flags: ServeFlags
    ggufs: dict[str, str]
    sglang_flags: ServeFlags


def assemble_report(
    kind: RunKind,
    results: Sequence[ModelResult],
    findings: Iterable[Finding],
    not_run: Iterable[NotRun],
    environment: Environment,
) -> Report:
    """Makes the report of a whole run.

    `findings` and `not_run` are those that belong to no model's cells, such as a regression case's.
    """
    findings = [*findings, *(finding for result in results for finding, _ in result.findings)]
    not_run = [*not_run, *(entry for result in results for entry in _not_run(result))]
    models = list(map(_model_report, results))
    cells = [cell for model in models for cell in model.cells]
    if not not_run and not any(cell.counts.compared for cell in cells):
        not_run.append(NotRun(None, None, [], _NOTHING_RAN))
    unused, expired = leftover_waivers(
        [each for result in results for each in result.policy.waivers], findings
    )
    report = Report(
        schema_version=SCHEMA_VERSION,
        kind=kind,
        verdict=verdict_of(findings, not_run, cells),
        models=models,
        findings=findings,
        not_run=not_run,
        unused_waivers=unused,
        expired_waivers=expired,
        redacted=is_redacting(),
        built_in_suites=list(BUILT_IN),
        environment=environment,
    )
    report = replace(report, models=[replace(each, verdict=report.verdict_for(each)) for each in models])
    return with_shown_fields(report) if is_redacting() else report


def _not_run(result: ModelResult) -> list[NotRun]:
    suites_by_reason: dict[tuple[str, str], list[str]] = {}
    for (suite, backend), outcome in result.outcomes.items():
        if outcome.not_run is not None:
            suites_by_reason.setdefault((backend, outcome.not_run), []).append(suite)
    if all(outcome.not_applicable for outcome in result.outcomes.values()):
        return [NotRun(result.name, None, [], NOTHING_APPLIES)]
    reasons = {reason for _, reason in suites_by_reason}
    if len(reasons) == 1 and all(outcome.not_run for outcome in result.outcomes.values()):
        return [NotRun(result.name, None, [], reasons.pop())]
    return [
        NotRun(result.name, backend, suites, reason) for (backend, reason), suites in suites_by_reason.items()
    ]


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


def _model_report(result: ModelResult) -> ModelReport:
    """Makes one model's part of the report. Its verdict depends on the whole run, so the caller sets it."""
    target, policy, release, outcomes = result.target, result.policy, result.release, result.outcomes.values()
    answered = [outcome for outcome in outcomes if outcome.was_answered]
    failed = {key for finding, merged in result.findings if finding.blocks for key, _ in merged.members}
    backends = {name: info for outcome in answered for name, info in outcome.backends.items()}
    notes = [*(release.notes if release else []), *(note for outcome in outcomes for note in outcome.notes)]
    notes += [f"{info.name}: {note}" for info in backends.values() for note in info.notes]
    started = [each for each in backends.values() if each.flags]
    notes += [f"{each.name} was checked with {shlex.join(each.flags)}" for each in started]
    flags = result.serve_flags
    if release and pools_images(release.model, flags):
        notes.append(ONLY_TEXT)
    flags_were_used = any(traits_of(name, info.traits).takes_serve_args for name, info in backends.items())
    used_flags = flags if flags_were_used else flags.of_stop_ids()
    if flags.flags != used_flags.flags:
        notes.append("--serve-args was not checked, since no backend that takes those flags ran")
    scan = _first(outcome.scan for outcome in outcomes)
    return ModelReport(
        name=result.name,
        verdict="incomplete",
        hub_id=release.model.hub_id if release else None,
        revision=release.model.revision if release else None,
        files=release.files if release else {},
        ggufs=result.ggufs,
        weights=release.weights if release else None,
        folder_kind=release.kind if release else None,
        model_kind=served_kind(release.model, flags, result.sglang_flags) if release else "text",
        profile=_first(outcome.profile for outcome in answered),
        seed=target.seed,
        depth=target.depth,
        served_as=target.served_as,
        apis=list(dict.fromkeys(target.apis)),
        tokenizer_mode=flags.tokenizer_mode(target.tokenizer_mode),
        serve_args=used_flags if used_flags.flags else None,
        sglang_args=result.sglang_flags if started and result.sglang_flags.flags else None,
        template_kwargs=target.template_kwargs,
        baseline=_first(outcome.baseline for outcome in answered),
        reference=target.reference,
        backends=sorted(backends.values(), key=lambda info: info.name != target.reference),
        cells=[_cell(key, outcome, key in failed) for key, outcome in result.outcomes.items()],
        coverage=_first(outcome.coverage for outcome in answered),
        differences=[each for outcome in outcomes for each in outcome.differences],
        changes=[each for outcome in outcomes for each in outcome.changes],
        hardware=_first(outcome.hardware for outcome in outcomes),
        scan=scan and replace(scan, places=_places(result)),
        trained=[each for outcome in outcomes for each in outcome.trained],
        logs=[each for outcome in outcomes for each in outcome.logs],
        places={} if scan else _places(result),
        bridges=[each for outcome in outcomes for each in outcome.bridges],
        required=policy.require,
        required_suites=policy.require_suites,
        required_operations=policy.require_operations,
        notes=list(dict.fromkeys([*notes, *target.unused_settings(), *result.notes])),
    )


def _places(result: ModelResult) -> dict[str, list[str]]:
    places = {
        finding.id: list(dict.fromkeys(place for _, each in merged.members for place in each.places))
        for finding, merged in result.findings
    }
    return {key: each[:MOST_PLACES] for key, each in places.items() if each}


def _cell(key: CellKey, outcome: Outcome, failed: bool) -> Cell:
    operations = {name: count for name, count in sorted(outcome.operations.items()) if count}
    counts = outcome.rows or outcome.cases
    cell = Cell(*key, "pass", sum(operations.values()), operations, counts.differed, outcome.frames)
    cell = replace(cell, refused=outcome.refused, counts=counts, data=outcome.data)
    if failed:
        return replace(cell, status="fail")
    if outcome.not_run is not None:
        return replace(cell, status="not-run")
    if outcome.not_applicable is not None:
        return replace(cell, status="not-applicable", note=outcome.not_applicable)
    return cell
