"""Drives a whole run. The command line and the pytest plugin are two thin fronts on this."""

from parity.run.runner import Runner, RunOptions
from parity.run.target import DataFile, TableFile, Target, read_suite_file

__all__ = ["DataFile", "RunOptions", "Runner", "TableFile", "Target", "read_suite_file"]
