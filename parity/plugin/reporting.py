"""In pytest's main process: notes which tests ran, and ends the run with its report."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from parity.backends import parse_backend
from parity.backends.environments import announcement
from parity.errors import ParityError
from parity.plugin.collection import PROPERTIES
from parity.plugin.link import Listener
from parity.plugin.service import Service
from parity.redaction import carried
from parity.repair.preview import with_repairs
from parity.report import NotRun, Report, github, write_report
from parity.report.last_report import keep_for_next_command
from parity.report.terminal import render_terminal
from parity.run.plan import CellKey
from parity.storage import SUITE_SUFFIX
from parity.text import visible

_NOTHING = (
    "--parity found nothing to check. Add a *.parity.toml file to the test paths, or give --parity-model."
)


class Reporting:
    def __init__(self, config: pytest.Config, service: Service) -> None:
        self._config, self._service = config, service
        self._listener: Listener | None = None
        self._completed: set[tuple[str, CellKey]] = set()
        self._outcomes: dict[str, str] = {}
        self._problems: list[str] = []
        self._unread: dict[str, str] = {}
        """Why a model or a suite file has no tests."""
        self._report: Report | None = None
        self._saved: Path | None = None
        self._last_words: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._listener = self._listener or Listener(carried(self._service.handle))
        node.workerinput["parity_address"] = self._listener.address

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems.append(f"{report.nodeid} could not be collected")
            if report.nodeid.startswith("parity::") or report.nodeid.endswith(SUITE_SUFFIX):
                self._unread[report.nodeid] = report.longreprtext

    def pytest_collection_modifyitems(self) -> None:
        """Says what will be installed, since pytest captures what is printed while the tests run."""
        jobs = () if self._config.option.collectonly else self._service.runner.jobs()
        names = (name for run, (_, backend) in jobs for name in (run.session.target.reference, backend))
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        for pin in (parse_backend(name).pin for name in dict.fromkeys(names)):
            if terminal and pin and not pin.is_installed:
                terminal.write_line(f"parity: {visible(announcement(pin))}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._outcomes[report.nodeid] = report.outcome
        named = dict(report.user_properties)
        if report.when == "call" and PROPERTIES["suite"] in named:
            model, suite, backend = (str(named[name]) for name in PROPERTIES.values())
            self._completed.add((model, (suite, backend)))

    def _not_run(self) -> list[NotRun]:
        reasons = list(dict.fromkeys(self._problems))
        replayed = {path.rpartition("/")[2] for path in self._service.regressions}
        for test in self._service.users_tests:
            outcome = self._outcomes.get(test, "deselected, or the run stopped before it")
            if outcome != "passed" and test.partition("::")[0].rpartition("/")[2] not in replayed:
                reasons.append(f"the parity test {test} did not pass ({outcome})")
        return [NotRun(None, None, [], reason) for reason in reasons]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        service = self._service
        if self._config.option.collectonly:
            return
        if service.passed_over:
            names = visible(", ".join(sorted(service.passed_over)))
            self._last_words.append(
                f"--parity-model took the place of these suite files, which did not run: {names}"
            )
        if not (service.runner.jobs() or service.users_tests or self._problems):
            self._last_words.append(_NOTHING)
            session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED
        try:
            found = service.regressions | service.own_findings
            regressions = [found[key] for key in sorted(found)]
            self._report = service.runner.report(self._completed, regressions, self._not_run())
            if session.exitstatus != pytest.ExitCode.INTERRUPTED:
                self._report = with_repairs(self._report, service.runner)
            if service.report_path:
                write_report(self._report, service.report_path)
                self._saved = Path(self._config.option.parity_report)
            elif folder := service.runner.options.repro_folder:
                self._saved = keep_for_next_command(self._report, folder)
        except ParityError as error:
            self._last_words.append(f"parity: {visible(str(error))}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
        if self._report is not None and (self._report.verdict == "fail" or service.runner.inputs_changed()):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        """It comes before pytest's list of failures, since one mistake fails many tests."""
        stopped = [line for reason in self._unread.values() for line in github.publish_stopped(reason)]
        report, lines = self._report, self._last_words + stopped
        if report is not None and (report.models or report.findings):
            verbose, saved = self._config.option.verbose > 0, str(self._saved) if self._saved else None
            shown = render_terminal(report, verbose, terminalreporter.hasmarkup, saved)
            lines = [*shown.split("\n"), *lines, *github.publish(report, self._saved)]
        if lines:
            terminalreporter.section("tokenizer parity")
        for line in lines:
            terminalreporter.write_line(line)
        return (yield)

    def pytest_unconfigure(self) -> None:
        self._service.runner.close()
        if self._listener is not None:
            self._listener.close()
