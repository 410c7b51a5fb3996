"""Whatever was asked for and did not run is said, and no older verdict outlives a run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from parity.errors import InputError
from parity.report import read_report
from parity.run import read_suite_file
from tests.findings import faulty, only_error

OLD_REPORT = Path(__file__).parents[1] / "formats" / "report-1.json"
YESTERDAY = datetime.now(UTC).date() - timedelta(2)
NO_SUITES = 'require = ["hf"]\nrequire_suites = []\nrequire_operations.hf = []\n'


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"backends": []}, "no backend but the reference"),
        ({"backends": ["hf"], "suites": ["edge", "invariants"]}, "no backend but the reference"),
        ({"suites": []}, "no suite, no data"),
        ({"suites": ["baseline", "invariants"]}, "there is no baseline"),
    ],
)
def test_a_suite_that_cannot_run_is_not_run(check, model_folder, target, words):
    report = check(model_folder("tiny"), **target)
    assert report.verdict == "incomplete" and words in report.not_run[0].reason


def test_the_baseline_is_a_suite(run_cli, model_folder, copy_of):
    arguments = ("--suite", "baseline", "--base", model_folder("tiny"), "--backend", "rust")
    assert run_cli("check", copy_of("tiny"), *arguments).exit_code == 0
    assert run_cli("check", copy_of("tiny").add_token("<plan>"), *arguments).exit_code == 1


@pytest.mark.slow
def test_a_suite_file_that_runs_nothing_fails_beside_a_correct_one(pytester, model_folder):
    files = {
        "sound": 'backends = ["rust"]\nsuites = ["added-tokens"]',
        "no-backend": 'backends = []\nsuites = ["edge"]',
        "no-case": 'backends = ["tokenizers"]\nsuites = ["chat"]\n',
    }
    (pytester.path / "bare").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(model_folder("tiny") / name, pytester.path / "bare")
    for name, keys in files.items():
        model = "bare" if name == "no-case" else model_folder("tiny")
        (pytester.path / f"{name}.parity.toml").write_text(f'model = "{model}"\n{keys}')
    result = pytester.runpytest_subprocess("--parity", "--parity-report", "r.json")
    result.assert_outcomes(passed=1, failed=2)
    report = read_report(pytester.path / "r.json")
    assert (result.ret, report.verdict, len(report.not_run)) == (1, "incomplete", 2)

    assert pytester.runpytest_subprocess("--parity", "--parity-report", "r.json", "--no-such").ret == 4
    assert not (pytester.path / "r.json").exists()


@pytest.mark.parametrize("key", ["model", "base"])
def test_a_folder_that_is_not_there_is_no_hub_id(check, model_folder, tmp_path, monkeypatch, key):
    shutil.copytree(model_folder("tiny"), tmp_path / "mirror" / "org" / "name")
    monkeypatch.setenv("PARITY_MODEL_DIR", str(tmp_path / "mirror"))
    monkeypatch.chdir(tmp_path)
    names = {"model": model_folder("tiny"), key: "./org/name"}
    Path("m.parity.toml").write_text(
        'optional = ["model"]\n' + "".join(f'{a} = "{b}"\n' for a, b in names.items())
    )
    target = read_suite_file(Path("m.parity.toml"))
    with pytest.raises(InputError, match=r"There is no folder '\./org/name'"):
        check(target.model, base=target.base, suites=["invariants"])


def test_a_mistyped_folder_is_not_optional(tmp_path):
    (tmp_path / "m.parity.toml").write_text('model = "out/modle"\noptional = ["model", "vllm"]')
    assert read_suite_file(tmp_path / "m.parity.toml").optional == ["model", "vllm"]
    (tmp_path / "out").mkdir()
    assert read_suite_file(tmp_path / "m.parity.toml").optional == ["vllm"]


def test_a_folder_of_models_that_is_not_there(run_cli, monkeypatch):
    monkeypatch.setenv("PARITY_MODEL_DIR", "modles")
    done = run_cli("check", "org/name")
    assert done.exit_code == 2 and "'modles', and there is no such folder" in done.stderr


def test_a_setting_with_no_effect_is_noted(run_cli, model_folder):
    arguments = ("--suite", "invariants", "--backend", "rust", "--generate", "--field", "body")
    done = run_cli("check", model_folder("tiny"), *arguments)
    assert "`generate` had no effect" in done.stdout and "--field has no effect" in done.stderr


def test_a_result_is_shown_and_written_where_no_repro_file_can_be(run_cli, model_folder, copy_of):
    Path(".parity").write_text("A file stands where the folder would go.")
    shutil.copy(OLD_REPORT, "r.json")
    done = run_cli("diff", model_folder("tiny"), copy_of("tiny").add_token("<plan>"), "--report", "r.json")
    report = read_report(Path("r.json"))
    assert (done.exit_code, report.verdict) == (1, "fail") and only_error(report).repro is None
    assert "added-token-drift" in done.stdout and "no repro file was saved" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "check ./absent",
        "check MODEL --no-such-flag",
        "check MODEL --seed x",
        "scan MODEL absent.csv",
        "diff MODEL",
    ],
)
def test_a_run_without_a_report_leaves_no_older_one(run_cli, model_folder, arguments):
    shutil.copy(OLD_REPORT, "r.json")
    given = [model_folder("tiny") if each == "MODEL" else each for each in arguments.split()]
    assert run_cli(*given, "--report=r.json").exit_code == 2
    assert run_cli("gate", "r.json", "--model", model_folder("tiny")).exit_code == 2


def test_only_a_report_is_removed_and_only_by_a_run(run_cli):
    shutil.copy(OLD_REPORT, "r.json")
    Path("notes.txt").write_text("mine")
    assert run_cli("check", "--help", "--report", "r.json").exit_code == 0
    assert run_cli("check", "./absent", "--report", "notes.txt").exit_code == 2
    assert Path("r.json").exists() and Path("notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("later", "code", "words"),
    [
        (lambda waiver: waiver, 0, "waived"),
        (lambda waiver: f"{waiver}expires = {YESTERDAY}\n", 1, "the waiver expired"),
        (lambda waiver: "", 1, "the waiver was taken out"),
    ],
    ids=["unchanged", "expired", "removed"],
)
def test_the_gate_reads_a_waivers_policy_again(run_cli, model_folder, copy_of, later, code, words):
    model, policy = copy_of("tiny").add_token("<plan>"), Path("pyproject.toml")
    run_cli("diff", model_folder("tiny"), model, "--report", "r.json")
    finding = only_error(read_report(Path("r.json")))
    waiver = f'[[tool.parity.waivers]]\nfinding = "{finding.id}"\nreason = "trained so"\n'
    policy.write_text(f"[tool.parity]\n{NO_SUITES}{waiver}")
    assert run_cli("diff", model_folder("tiny"), model, "--report", "r.json").exit_code == 0
    policy.write_text(f"[tool.parity]\n{NO_SUITES}{later(waiver)}")
    done = run_cli("gate", "r.json", "--model", model, "--without=trained")
    assert done.exit_code == code and words in done.stdout
    policy.unlink()
    assert run_cli("gate", "r.json", "--model", model, "--without=trained").exit_code == 0


def test_the_gate_reads_a_suite_files_waiver_again(run_cli, check, model_folder, copy_of):
    from parity.report import write_report

    model, suite_file = copy_of("tiny").add_token("<plan>"), Path("m.parity.toml")
    target = {"base": str(model_folder("tiny")), "suites": ["baseline"], "require_suites": []}
    waiver = f'[[waivers]]\nfinding = "{only_error(check(model, **target)).id}"\nreason = "trained so"\n'
    suite_file.write_text(f'model = "{model}"\n{waiver}')
    write_report(check(model, **target, waivers=read_suite_file(suite_file).waivers), Path("r.json"))
    assert run_cli("gate", "r.json", "--model", model, "--require", "hf", "--without=trained").exit_code == 0
    suite_file.write_text(f'model = "{model}"\n{waiver}expires = {YESTERDAY}')
    assert run_cli("gate", "r.json", "--model", model, "--require", "hf", "--without=trained").exit_code == 1


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_run_leaves_no_scratch_folder_and_no_report(plug_in, model_folder, tmp_path, ending):
    backend = plug_in("stuck", faulty('open("started", "w"); time.sleep(600)'))
    (scratch := tmp_path / "scratch").mkdir()
    shutil.copy(OLD_REPORT, tmp_path / "r.json")
    arguments = ["check", model_folder("tiny"), "--backend", backend, "--suite", "edge", "--report", "r.json"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-m", "parity", *arguments], cwd=tmp_path, env=environment) as run:
        wait_for((tmp_path / "started").exists)
        assert any(scratch.iterdir())
        run.send_signal(ending)
    wait_for(lambda: not any(scratch.iterdir()))
    assert run.returncode != 0 and not (tmp_path / "r.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_an_early_ctrl_c_under_pytest_is_brief(plug_in, model_folder, tmp_path, workers):
    backend = plug_in("loads_slowly", 'import time\nopen("started", "w")\ntime.sleep(600)')
    (tmp_path / "m.parity.toml").write_text(f'model = "{model_folder("tiny")}"\nreference = "{backend}"')
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--parity", "-n", workers],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as run:
        wait_for((tmp_path / "started").exists)
        os.killpg(run.pid, signal.SIGINT)
        output = run.communicate()[0]
    assert run.returncode == pytest.ExitCode.INTERRUPTED and "Traceback" not in output, output


def test_progress_moves_inside_one_suite(run_cli, plug_in, model_folder, monkeypatch):
    from contextlib import nullcontext

    from parity.cli import running

    steps = []

    def advance(step, share):
        steps.append(step)
        Path(f"seen-{len(set(steps))}").touch()

    # The backend stops at two of its cases until another line of progress has been shown.
    waits = f"""
        self.asked = getattr(self, "asked", 0) + 1
        seen = {str(Path.cwd())!r} + f"/seen-{{self.asked // 10}}"
        while self.asked in (10, 20) and not os.path.exists(seen):
            time.sleep(0.01)"""
    monkeypatch.setattr(running, "progress_bar", lambda: nullcontext(advance))
    backend = plug_in("waits", faulty(waits.strip()))
    assert run_cli("check", model_folder("tiny"), "--backend", backend, "--suite", "edge").exit_code == 0
    assert len({step for step in steps if step.startswith("0 of 1 tests")}) >= 2


def test_an_added_token_can_be_accepted_against_a_snapshot(run_cli, check, copy_of):
    model = copy_of("tiny")
    assert run_cli("record", model, "--suite", "added-tokens", "-o", "trained.jsonl").exit_code == 0
    target = {"against": "trained.jsonl", "suites": ["baseline"]}
    found = check(model.add_token("tide"), **target).findings
    waivers = [{"finding": each.id, "reason": "trained so"} for each in found]
    assert waivers and check(model, **target, waivers=waivers).verdict == "pass"
