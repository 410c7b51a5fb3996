"""Where users' text is withheld, keeps out of the log what pytest itself would print of a parity test."""

import warnings
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest

from parity.plugin.collection import is_users_test, settle
from parity.redaction import WITHHELD


def _numbered(item: Any, number: int) -> Any:
    """Returns a parity test under a name that has a number in place of its parameters."""
    if not (isinstance(item, pytest.Function) and hasattr(item, "callspec") and is_users_test(item)):
        return item
    return type(item).from_parent(
        item.parent,
        name=f"{item.originalname}[{number}]",
        originalname=item.originalname,
        callspec=replace(item.callspec, _idlist=[str(number)]),
        fixtureinfo=item._fixtureinfo,
    )


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    made = yield
    if not isinstance(made, list):
        return made
    return [_numbered(item, number) for number, item in enumerate(made, 1)]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Drops a parity test's output, and its traceback, which would show its source and its arguments."""
    report = yield
    if not (item.get_closest_marker("parity") or is_users_test(item)):
        return report
    report.sections, raised = [], call.excinfo
    if raised is None or isinstance(report.longrepr, tuple):  # A tuple is the place and reason of a skip.
        return report
    if any(frame.frame.code.raw is settle.__code__ for frame in raised.traceback):
        report.longrepr = str(raised.value)  # The message is ours, and redacted already.
    else:
        frame = raised.traceback.cut(path=item.path)[0]
        report.longrepr = f"{frame.path}:{frame.lineno + 1}: {raised.typename}: {WITHHELD}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_warning_recorded(warning_message: warnings.WarningMessage) -> None:
    warning_message.message, warning_message.line = WITHHELD, ""
