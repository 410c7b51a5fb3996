"""Answers the tests' requests from one run. Every reply is plain JSON."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from parity.backends import kind_of, parse_backend
from parity.cases import Case
from parity.errors import InputError, ModelUnavailableError, ParityError
from parity.gate import project_policy
from parity.memo import Memo
from parity.redaction import is_redacting, private, traceback_of
from parity.report.finding import Finding
from parity.report.finding_text import example_rows, finding_block, headline, labelled, short_line
from parity.report.redact import finding_holds_text, stored_finding_without_text
from parity.run import Runner, RunOptions, Target, read_suite_file
from parity.run.assemble import NOTHING_APPLIES
from parity.run.check import read_own_data
from parity.run.model_run import ModelRun
from parity.run.own_case import judge_case
from parity.run.replay import Choices, replay
from parity.run.repro_file import default_repro_folder, read_repro
from parity.run.target import DATA_KEYS
from parity.settings import convert
from parity.severity import Circumstances, Seen, severity_of
from parity.storage import check_writable
from parity.text import visible

Reply = dict[str, Any]
_PASSED: Reply = {"status": "pass"}
_SEE_SUMMARY = 'See "tokenizer parity" in the output of pytest.'
_SUITE_FILE_ONLY = frozenset(
    ("against", "pin", "suites", "depth", "seed", "profile", "context", "route", *DATA_KEYS.values())
)


def _failed(*lines: str) -> Reply:
    return {"status": "fail", "message": "\n".join(lines)}


def _failed_on(findings: Sequence[Finding], in_full: bool = True) -> Reply:
    """IDs are known only once all tests have run, and so is the one fix for all the effects of a change."""
    if not in_full:
        return _failed(*(f"error: {short_line(each)}" for each in findings))
    shown = (replace(each, id="", fix=_SEE_SUMMARY if each.is_change else each.fix) for each in findings)
    return _failed(*(line for each in shown for line in finding_block(each)))


class Service:
    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        for name in option.parity_backend:
            parse_backend(name)
        self.report_path = option.parity_report and config.invocation_params.dir / option.parity_report
        if self.report_path:
            check_writable(self.report_path)
        policy = project_policy(config.rootpath)
        if option.parity_warnings_as_errors:
            policy = replace(policy, warnings_as_errors=True)
        folder = default_repro_folder(option.parity_model)
        self.runner = Runner(
            RunOptions("check", policy, folder, option.parity_update, not option.parity_no_cache)
        )
        self.users_tests: list[str] = []
        self.passed_over: set[str] = set()
        """The suite files that --parity-model took the place of."""
        self.regressions: dict[str, Finding] = {}
        self.own_findings: dict[str, Finding] = {}
        self._models: dict[str, ModelRun] = {}
        self._own_tests: Memo[ModelRun] = Memo()
        self._selection = threading.Lock()

    def handle(self, message: dict[str, Any]) -> Reply:
        try:
            reply: Reply = getattr(self, f"_{message.pop('request')}")(**message)
        except ParityError as error:
            return _failed(visible(str(error)))
        except Exception as error:  # A fault of ours must fail its test, and not hang an xdist worker.
            return _failed(traceback_of(error))
        return reply

    def _with_flags(self, target: Target) -> Target:
        option = self._option
        target = replace(
            target,
            backends=option.parity_backend or target.backends,
            serve_args=target.serve_args if option.parity_serve_args is None else option.parity_serve_args,
            apis=option.parity_api or target.apis,
            depth=option.parity_depth or target.depth,
        )
        target.check()
        return target

    def _plan(self, path: str | None = None, model: str = "") -> Reply:
        target = Target(model=model) if path is None else read_suite_file(Path(path))
        run = self.runner.add(self._with_flags(target))
        self._models[run.name] = run
        try:
            with suppress(ModelUnavailableError):  # Its tests say so, and may be optional.
                read_own_data(run.session)
            return {"status": "pass", "model": run.name, "cells": list(run.plan())}
        except InputError:
            self.runner.discard(run)
            raise

    def _passed_over(self, name: str) -> Reply:
        self.passed_over.add(name)
        return _PASSED

    def _selected(self, tests: list[str], cells: list[Reply]) -> Reply:
        # Each xdist worker reports the same selection. The first one starts the work.
        if self._selection.acquire(blocking=False):
            self.users_tests = tests
            jobs = [(self._models[each["model"]], (each["suite"], each["backend"])) for each in cells]
            self.runner.run_ahead(jobs)
        return _PASSED

    def _not_run(self, target: Target, backend: str, reason: str) -> Reply:
        optional = not {backend, kind_of(backend)}.isdisjoint(target.optional)
        skips = optional and not self._option.parity_strict
        return {"status": "skip" if skips else "fail", "message": visible(f"not run: {reason}")}

    def _cell(self, model: str, suite: str, backend: str) -> Reply:
        run = self._models[model]
        target, outcome = run.session.target, run.outcome((suite, backend))
        if findings := run.blocking_findings((suite, backend)):
            has_junit = bool(getattr(self._option, "xmlpath", None))  # Its readers do not see the summary.
            return _failed_on(findings, has_junit or self._option.verbose > 0)
        if outcome.not_run is not None:
            return self._not_run(target, "model" if outcome.model_missing else backend, outcome.not_run)
        if outcome.not_applicable is not None:
            if all(run.outcome(key).not_applicable for key in run.plan()):
                return self._not_run(target, "", NOTHING_APPLIES)
            return {"status": "skip", "message": visible(f"not applicable: {outcome.not_applicable}")}
        return _PASSED

    def _replay(self, path: str) -> Reply:
        repro = read_repro(Path(path))
        # A server or an interpreter is used only where the command line names one of that kind.
        kind = kind_of(repro.sides[-1].backend.name)
        backend = next((each for each in self._option.parity_backend if kind_of(each) == kind), None)
        choices = Choices(backend=backend, serve_args=self._option.parity_serve_args)
        result = replay(repro, choices, self.runner.pool)
        notes = [("here", visible(note)) for note in result.notes]
        if result.differs:
            found = replace(
                repro.finding,
                # A case that the user saved is the user's own, whatever it first came from.
                severity=severity_of(Circumstances(Seen.MISMATCH, own_data=True)),
                witness=result.witness,
                repro=path,
                waiver=None,
                suites=["regression"],
                holds_user_text=finding_holds_text(repro.finding),
            )
            self.regressions[path] = found = stored_finding_without_text(found) if is_redacting() else found
            return _failed(headline(found), *labelled(example_rows(found.witness) + notes))
        return _PASSED if result.complete else _failed("not run:", *labelled(notes))

    def _compare(self, case: Any, settings: Reply) -> Reply:
        models = [settings["model"]] if "model" in settings else self._option.parity_model
        if len(models) != 1:
            raise InputError(
                'This test needs one model. Mark it @pytest.mark.parity(model="..."), '
                "or give --parity-model once."
            )
        if idle := _SUITE_FILE_ONLY.intersection(settings):
            raise InputError(f"@pytest.mark.parity takes no `{min(idle)}`. Put it in a *.parity.toml file.")
        target = self._with_flags(convert(settings | {"model": models[0]}, Target, "@pytest.mark.parity"))
        run = self._own_tests.get(
            msgspec.json.encode(target), lambda: self.runner.model_run(target.model, target)
        )
        try:
            asked: Case = convert(case, Case, "The test's input")  # type: ignore[arg-type]
        except InputError as error:
            raise InputError(private(error, "The test's input has the wrong type. Correct it.")) from None
        judged = judge_case(run, asked)
        self.own_findings |= {each.id: each for each in judged.findings}
        if blocking := [each for each in judged.findings if each.blocks]:
            return _failed_on(blocking)
        if stops := [self._not_run(target, *each) for each in judged.not_run.items()]:
            return min(stops, key=lambda reply: reply["status"] == "skip")
        if judged.answer is None:
            return self._not_run(target, "", f"no backend but the reference answers a {asked.operation} case")
        if (refusal := judged.answer.error) is not None:
            return _failed(visible(f"every backend refuses this input: {private(repr(refusal))}"))
        return {"status": "pass", "answer": msgspec.to_builtins(judged.answer)}
