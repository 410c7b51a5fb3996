"""Saves the report of a run without --report, where the next command will find it."""

from contextlib import suppress
from pathlib import Path

from parity.errors import InputError
from parity.report.files import write_report
from parity.report.problems import LAST_REPORT, needs_saved_report
from parity.report.schema import Report
from parity.storage import OWN_FOLDER


def keep_for_next_command(report: Report, repro_folder: Path) -> Path | None:
    """`parity fix` and `parity accept` need a report, which saves the user another check."""
    if needs_saved_report(report):
        with suppress(InputError):
            write_report(report, path := repro_folder / LAST_REPORT.relative_to(OWN_FOLDER))
            return path
    return None
