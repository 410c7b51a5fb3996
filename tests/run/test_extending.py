"""What a later release or a plug-in adds must not disturb what users already have."""

from pathlib import Path

import msgspec
import pytest

from parity.cases import Encode
from parity.cases.suites import BUILT_IN, BuiltInSuite, Suite
from parity.gate import Policy, judge
from parity.report import read_report, write_report
from parity.report.terminal import render_terminal
from tests.findings import faulty, only_error

UNTRAINED = ("baseline", "trained")
TINY = Path(__file__).parents[1] / "formats" / "artifact-1" / "tokenizer"


@pytest.fixture
def probes(monkeypatch):
    """Replaces the built-in suites by small ones."""

    def set_suite(name, texts):
        monkeypatch.setitem(BUILT_IN, name, BuiltInSuite(lambda _: Suite(list(map(Encode, texts)))))

    return set_suite


def test_the_gate_judges_a_report_by_the_suites_of_its_release(check, probes, tmp_path):
    write_report(check(TINY), tmp_path / "report.json")
    report = read_report(tmp_path / "report.json")
    probes("later", ["tide"])

    decision = judge(report, str(TINY), ["hf", "rust"], Policy(), without=UNTRAINED)
    assert decision.exit_code == 0 and any("Check again to run later" in note for note in decision.notes)
    assert (
        judge(report, str(TINY), ["rust"], Policy(require_suites=["later"]), without=UNTRAINED).exit_code == 3
    )
    of_this_release = msgspec.structs.replace(report, built_in_suites=list(BUILT_IN))
    assert judge(of_this_release, str(TINY), ["rust"], Policy(), without=UNTRAINED).exit_code == 3


def test_a_plug_in_declares_its_traits(check, plug_in):
    traits = '    traits = {"reads_saved_copy": False, "required_operations": ["encode", "chat"]}\n'
    backend = plug_in("declares", faulty() + traits)
    report = check(TINY, backends=[backend], suites=["tabular", "reload"])
    cells = {cell.suite: cell.status for cell in report.models[0].cells if cell.backend == backend}
    assert cells == {"tabular": "pass", "reload": "not-applicable"}
    decision = judge(
        report, str(TINY), [backend], Policy(require_suites=["tabular", "reload"]), without=UNTRAINED
    )
    assert [reason.text for reason in decision.reasons] == [f"{backend} answered no case of chat"]


def test_a_mistyped_trait_is_not_ignored(check, plug_in):
    report = check(
        TINY, backends=[plug_in("typo", faulty() + '    traits = {"remot": True}\n')], suites=["edge"]
    )
    assert report.verdict == "incomplete" and "remot" in report.not_run[0].reason


def test_an_answer_may_hold_more_than_ids(check, plug_in, probes):
    probes("edge", ["tide"])
    backend = plug_in("masks", faulty('ids = {"ids": ids, "mask": [1] * len(ids)}'))
    report = check(TINY, backends=[backend], suites=["edge"])
    reference, other = only_error(report).witness.sides
    assert reference.ids == other.ids and (reference.mask, other.mask) == (None, [1] * len(other.ids))
    assert f"{backend} mask" in render_terminal(report) and backend in only_error(report).summary
