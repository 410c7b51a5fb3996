"""Workers that crash, hang or lie. The faults are real ones, in a backend that plugs in."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from parity.backends import LoadOptions, Pool, crew
from parity.backends.process import WorkerProcess
from parity.cases import Encode
from parity.errors import NotRunError
from parity.models import resolve_model
from parity.report import read_report
from tests.findings import errors, faulty, finding_of, only_error

EXAMPLE = Path(__file__).parents[2] / "examples" / "gigatoken_backend" / "parity_gigatoken.py"
LEAVES_A_CHILD = (
    'open(os.environ["PIDS"], "a").write(f"{os.getpid()} {subprocess.Popen([\'sleep\', \'600\']).pid} ")'
)


def assert_gone(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("os.kill(os.getpid(), signal.SIGSEGV)", "SIGSEGV"), ("time.sleep(600)", "no answer in 3 s")],
)
def test_a_crash_or_a_hang_is_reported_with_its_case(command, plug_in, model_folder, tmp_path, fault, words):
    name = plug_in("faulty", faulty(f'if text == "x  y": {LEAVES_A_CHILD}; {fault}'))
    arguments = (model_folder("smollm2"), "--backend", name, "--suite", "edge", "--report", "r.json")
    done = command("check", *arguments, PIDS=str(tmp_path / "pids"), PARITY_TIMEOUT="3")
    report = read_report(tmp_path / "r.json")
    finding = only_error(report)
    assert done.returncode == 1
    assert finding.witness.text == "x  y" and words in finding.witness.sides[1].error
    assert "later cases did not run" in report.not_run[0].reason
    assert_gone(list(map(int, (tmp_path / "pids").read_text().split())))


def test_a_death_that_does_not_repeat_is_incomplete(check, plug_in, model_folder, tmp_path):
    mark = str(tmp_path / "died")
    name = plug_in("dies_once", faulty(f"if not os.path.exists({mark!r}): open({mark!r}, 'w'); os._exit(9)"))
    report = check(model_folder("smollm2"), backends=[name], suites=["edge"])
    assert report.verdict == "incomplete" and not errors(report)
    assert "exited with 9" in report.not_run[0].reason and "on case 1 of" in report.not_run[0].reason


def test_workers_end_when_the_run_is_killed(plug_in, model_folder, tmp_path):
    name, pids = plug_in("stuck", faulty(f"{LEAVES_A_CHILD}; time.sleep(600)")), tmp_path / "pids"
    arguments = [sys.executable, "-m", "parity", "check", str(model_folder("smollm2")), "--backend", name]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | {"PIDS": str(pids), "TMPDIR": str(tmp_path)}
    ) as run:
        while not (pids.exists() and pids.read_text()):
            assert run.poll() is None
            time.sleep(0.1)
        family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        run.send_signal(signal.SIGKILL)
    assert len(family) >= 3
    assert_gone(family)


def test_a_backend_that_changes_its_mind_is_called_flaky(check, plug_in, model_folder):
    name = plug_in(
        "flaky", faulty('self.n = getattr(self, "n", 0) + 1; ids = ids + [self.n] * (text == "x  y")')
    )
    assert (
        "different results"
        in finding_of(
            check(model_folder("smollm2"), backends=[name], suites=["edge"]), "implementation-gap"
        ).summary
    )


def test_a_missing_library_is_incomplete_and_says_what_to_do(command, model_folder, other_python):
    done = command(
        "check",
        model_folder("smollm2"),
        "--suite",
        "edge",
        "--backend",
        f"vllm@{other_python('tokenizers1')}",
    )
    assert done.returncode == 3 and "vllm is not installed" in done.stdout


def test_switches_are_recorded_and_never_reach_the_reference(check, plug_in, model_folder, monkeypatch):
    monkeypatch.setenv("PARITY_USE_RUST", "1")
    name = plug_in("spy", faulty('ids = [len(os.environ.get("PARITY_USE_RUST", ""))]'))
    with Pool() as pool:
        side = pool.load(name, resolve_model(model_folder("smollm2")), LoadOptions(), reference=True)
        assert side.ask(Encode("a")).ids == [0]
    with pytest.raises(NotRunError, match="stopped"):
        side.ask(Encode("b"))
    assert (
        check(model_folder("smollm2"), suites=["invariants"]).environment.switches["PARITY_USE_RUST"] == "1"
    )


def test_a_model_that_the_core_cannot_run_is_still_checked_elsewhere(check, tmp_path):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "[UNK]": 1}, "[UNK]"))
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "words")
    report = check(tmp_path / "words", backends=["rust", "tokenizers"], suites=["edge", "reload"])
    assert "WordLevel" in report.not_run[0].reason
    assert {cell.backend: cell.status for cell in report.models[0].cells if cell.suite == "reload"} == {
        "hf": "pass",
        "rust": "not-run",
        "tokenizers": "pass",
    }


def test_the_built_in_suites_find_gigatokens_faults(check, plug_in, model_folder):
    pytest.importorskip("gigatoken")
    name = plug_in("gigatoken", EXAMPLE.read_text(), "Gigatoken")
    report = check(model_folder("smollm3"), backends=[name], suites=["edge", "unicode"])
    assert finding_of(report, "implementation-gap", "Unicode").proven
    assert (
        "Panic" in finding_of(report, "implementation-gap", "outside the vocabulary").witness.sides[1].error
    )
    assert finding_of(report, "implementation-gap", "split_special_tokens").proven
    report = check(model_folder("mistral"), backends=[name], suites=["edge"])
    assert finding_of(report, "lossy-bytes").witness.case.operation == "decode"
    assert any(each.witness.case.operation == "pad" for each in errors(report))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            faulty("import a_library_that_is_not_installed"),
            "a_library_that_is_not_installed is not installed",
        ),
        (faulty() + '    operations = ("encode")\n', "lists the operations"),
        ("class Backend:\n    def __init__(self, model): raise NotImplementedError('no BPE')", "no BPE"),
    ],
    ids=["a missing import", "mistyped operations", "a model that it declines"],
)
def test_a_plug_in_that_cannot_be_compared_is_incomplete(check, plug_in, model_folder, source, words):
    report = check(model_folder("smollm2"), backends=[plug_in("odd", source)], suites=["edge", "invariants"])
    assert report.verdict == "incomplete" and words in report.not_run[0].reason


def test_a_plug_in_may_return_its_ids_as_a_tuple(check, plug_in, model_folder):
    name = plug_in("tuples", faulty("ids = tuple(ids)"))
    assert check(model_folder("mistral"), backends=[name], suites=["tabular"]).verdict == "pass"


def test_a_dead_workers_last_words_are_redacted(check, plug_in, model_folder, tmp_path):
    name = plug_in("panics", faulty('os.write(2, b"the secret"); os._exit(101)'))
    report = check(model_folder("smollm2"), backends=[name], suites=["edge"], redact=True)
    assert "exited with 101 (redacted)" in report.not_run[0].reason


@pytest.mark.slow
def test_a_long_list_is_shared_among_workers_and_keeps_its_order(model_folder, monkeypatch):
    monkeypatch.setattr(crew, "LEAST_SHARE", 5)
    monkeypatch.setattr(crew, "usable_cores", lambda: 3)
    cases, model = [Encode(f"tide {number}") for number in range(17)], resolve_model(model_folder("tiny"))
    with Pool() as pool:
        side = pool.load("hf", model, LoadOptions())
        together = side.answer(cases)
        assert [each.answers_so_far for each in pool._backends.values()] == [6, 6, 5]
        assert together == list(map(side.answer_again, cases))


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_a_reply_that_was_never_read_does_not_answer_the_next_case(model_folder, monkeypatch, fault):
    def fail(*_):
        raise fault

    with Pool() as pool:
        side = pool.load("tokenizers", resolve_model(model_folder("smollm2")), LoadOptions())
        expected = side.ask(Encode("second"))
        with monkeypatch.context() as patches, pytest.raises(fault):
            patches.setattr(WorkerProcess, "receive", fail)
            side.ask(Encode("first"))
        assert side.answer_again(Encode("second")) == expected
