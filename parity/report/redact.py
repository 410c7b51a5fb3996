"""Rebuilds a report and its findings for `--redact`, from the fields that are known to hold no users' text.

Sentences stay, since users' text gets into one only through `redaction.private`.
"""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from parity.backends import BackendInfo
from parity.backends.serve_args import ServeFlags
from parity.cases.suites import Coverage
from parity.cases.witness import SideResult, Witness
from parity.compare.changes.listing import Change
from parity.counting import Counts
from parity.models.weights import Weights
from parity.report import schema
from parity.report.finding import Finding, Waiver
from parity.turns.bridges import Bridge

# A field that is not listed falls back to its default, unless it is a single number or a truth value.
SHOWN_FIELDS: dict[type, str] = {
    schema.Report: (
        "kind verdict models findings not_run unused_waivers expired_waivers built_in_suites environment "
        "timings"
    ),
    schema.ModelReport: (
        "name verdict hub_id revision files profile depth served_as tokenizer_mode baseline reference "
        "backends cells coverage differences hardware scan required required_suites required_operations "
        "notes trained logs places bridges changes folder_kind serve_args template_kwargs ggufs weights"
    ),
    schema.Cell: "suite backend status operations note counts data",
    schema.NotRun: "model backend suites reason",
    schema.Baseline: "snapshot origin snapshot_in_folder kind name files revision",
    schema.Difference: "reader part outcome detail",
    schema.ScanSummary: "source data lengths special_texts places",
    schema.TrainedSummary: "name",
    schema.LogSummary: "name kind breaks",
    schema.Break: "place cause reason",
    schema.SpecialText: "text first",
    schema.LengthBin: "",
    Finding: (
        "id rule model severity cause proof stage summary fix backends suites witness repro waiver "
        "name fingerprints earlier_ids changed concerns"
    ),
}
# These describe the tools, the model, the flags and the policy. A witness is redacted with its finding.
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
    Witness,
)
_SHOWN_VALUES = ("tokens", "room")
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
    """Keeps the witness's input, which must be one of our probes, and where the sides first differ."""
    bare, witness = without_witness(finding), finding.witness
    return replace(bare, witness=replace(bare.witness, case=witness.case, text=witness.text))


def without_witness(finding: Finding) -> Finding:
    """Keeps where the witness came from, which sides refused it, where they differ, and its length."""
    witness = finding.witness
    sides = [SideResult(side.name, error=side.error and "refused") for side in witness.sides]
    values = {name: value for name, value in witness.values.items() if name in _SHOWN_VALUES}
    bare = Witness(
        sides=sides, position=witness.position, values=values, origin=witness.origin, redacted=True
    )
    return replace(with_shown_fields(finding), witness=bare)
