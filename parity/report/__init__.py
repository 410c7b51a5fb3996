"""The report, which is the only product of a run, and the ways to show it."""

from parity.report.files import read_report, write_report
from parity.report.schema import Baseline, Cell, Environment, ModelReport, NotRun, Report, verdict_of

__all__ = [
    "Baseline",
    "Cell",
    "Environment",
    "ModelReport",
    "NotRun",
    "Report",
    "read_report",
    "verdict_of",
    "write_report",
]
