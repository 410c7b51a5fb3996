"""Rebuilds a report and its findings from the fields that are known to hold no users' text.

The sentences of a run that withholds text stay, since text gets into one only through `redaction.private`.
Those of a stored file were written with the text let in, so they go.
"""

import re
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from parity.backends import BackendInfo
from parity.backends.serve_args import ServeFlags
from parity.cases.example import Example, SideResult
from parity.cases.suites import BUILT_IN, INVARIANTS, Coverage
from parity.causes import Cause
from parity.compare.changes.listing import Change
from parity.counting import Counts
from parity.models.weights import Weights
from parity.redaction import WITHHELD
from parity.report import schema
from parity.report.finding import Finding, Waiver
from parity.turns.bridges import Bridge

# A field that is not listed falls back to its default, unless it is a single number or a truth value.
SHOWN_FIELDS: dict[type, str] = {
    schema.Report: (
        "kind verdict models findings not_run unused_waivers expired_waivers built_in_suites environment "
        "run_folder timings reused"
    ),
    schema.ModelReport: (
        "name verdict hub_id revision files profile depth served_as tokenizer_mode baseline reference "
        "apis "
        "backends cells coverage differences hardware scan required required_suites required_operations "
        "notes trained logs places bridges changes folder_kind serve_args template_kwargs ggufs weights "
        "model_kind sglang_args repairs"
    ),
    schema.Cell: "suite backend status operations note counts data",
    schema.Repairs: "clears intended",
    schema.NotRun: "model backend suites reason",
    schema.Baseline: "snapshot origin snapshot_in_folder kind name files revision parts changed_to",
    schema.Difference: "reader part outcome detail",
    schema.ScanSummary: "source data lengths special_texts places",
    schema.TrainedSummary: "name",
    schema.LogSummary: "name kind breaks training",
    schema.Break: "place cause reason",
    schema.SpecialText: "text first",
    schema.LengthBin: "",
    Finding: (
        "id rule model severity cause proof stage summary fix backends suites witness repro waiver "
        "name key fingerprints earlier_ids changed concerns"
    ),
}
# These describe the tools, the model, the flags and the policy. An example is redacted with its finding.
SHOWN_WHOLE = (
    BackendInfo,
    Bridge,
    Change,
    Counts,
    Coverage,
    schema.Environment,
    schema.Hardware,
    ServeFlags,
    Waiver,
    Weights,
    Example,
)
_SHOWN_VALUES = ("tokens", "room")
SUITES_OF_PROBES = {*BUILT_IN, INVARIANTS, "smoke"}
_PLACE = re.compile(r".*?, (line|row) [\d,]*\d")
_STORED_SENTENCE = f"{WITHHELD}, since it may quote your data. --show-text shows it"
T = TypeVar("T")


def with_shown_fields(value: T) -> T:
    """Returns a report, or any part of one, without the fields that are not known to be safe."""
    if isinstance(value, list):
        return [with_shown_fields(each) for each in value]  # type: ignore[return-value]
    if not isinstance(value, msgspec.Struct) or isinstance(value, SHOWN_WHOLE):
        return value
    shown = SHOWN_FIELDS[type(value)].split()
    kept: dict[str, Any] = {
        name: with_shown_fields(each)
        for name, each in msgspec.structs.asdict(value).items()
        if name in shown or isinstance(each, int | float)
    }
    return type(value)(**kept)


def without_answers(finding: Finding) -> Finding:
    """Keeps the example's input, which must be a built-in one, and where the answers first differ."""
    bare, example = without_example(finding), finding.witness
    return replace(bare, witness=replace(bare.witness, case=example.case, text=example.text))


def without_example(finding: Finding) -> Finding:
    """Keeps where the example came from, which backends refused it, where they differ, and its length."""
    example = finding.witness
    sides = [SideResult(side.name, error=side.error and "refused") for side in example.sides]
    values = {name: value for name, value in example.values.items() if name in _SHOWN_VALUES}
    bare = Example(
        sides=sides, position=example.position, values=values, origin=example.origin, redacted=True
    )
    return replace(with_shown_fields(finding), witness=bare, holds_user_text=False)


def _only_probes(suites: list[str]) -> bool:
    return all(suite.partition(":")[0] in SUITES_OF_PROBES for suite in suites)


def finding_holds_text(finding: Finding) -> bool:
    if finding.holds_user_text is None:
        return not (finding.witness.redacted or _only_probes(finding.suites))
    return finding.holds_user_text


def report_holds_text(report: schema.Report) -> bool:
    """A run that read the user's data may quote it in a note too."""
    read_data = any(cell.data or ":" in cell.suite for model in report.models for cell in model.cells)
    return not report.redacted and (read_data or any(map(finding_holds_text, report.findings)))


def _place_alone(place: str) -> str:
    """What follows a file and a line may be a group's name."""
    return found[0] if (found := _PLACE.match(place)) else WITHHELD


def stored_finding_without_text(finding: Finding) -> Finding:
    if not finding_holds_text(finding):
        return finding
    bare, origin = without_example(finding), finding.witness.origin
    return replace(
        bare,
        summary=_STORED_SENTENCE,
        proof=finding.proof and WITHHELD,
        fix=next((cause.fix for cause in Cause if cause == finding.cause), WITHHELD),
        witness=replace(bare.witness, origin=origin and _place_alone(origin)),
    )


def stored_report_without_text(report: schema.Report) -> schema.Report:
    if not report_holds_text(report):
        return report
    return replace(
        with_shown_fields(report),
        models=[_stored_model_without_text(with_shown_fields(each)) for each in report.models],
        findings=list(map(stored_finding_without_text, report.findings)),
        not_run=[replace(each, reason=_STORED_SENTENCE) for each in report.not_run],
        redacted=True,
    )


def _stored_model_without_text(model: schema.ModelReport) -> schema.ModelReport:
    def places(by_finding: dict[str, list[str]]) -> dict[str, list[str]]:
        return {key: list(map(_place_alone, each)) for key, each in by_finding.items()}

    def log(summary: schema.LogSummary) -> schema.LogSummary:
        breaks = [replace(each, place=_place_alone(each.place), reason=WITHHELD) for each in summary.breaks]
        return replace(summary, breaks=breaks)

    return replace(
        model,
        cells=[each if _only_probes([each.suite]) else replace(each, note=None) for each in model.cells],
        scan=model.scan and replace(model.scan, special_texts=[], places=places(model.scan.places)),
        logs=list(map(log, model.logs)),
        places=places(model.places),
        notes=[_STORED_SENTENCE] if model.notes else [],
    )
