import json
import sys
from xml.etree import ElementTree

import pytest

from parity.report import read_report
from tests.findings import faulty


@pytest.fixture
def suite_file(pytester, model_folder):
    def write(name="smollm2", more="", suites=("edge", "tabular"), backends=("rust",)):
        text = f'model = "{model_folder(name)}"\nbackends = {list(backends)}\nsuites = {list(suites)}\n{more}'
        (pytester.path / f"{name}.parity.toml").write_text(text)

    return write


def run(pytester, *arguments):
    result = pytester.runpytest_subprocess("--parity", "--parity-report", "r.json", *arguments)
    return result, read_report(pytester.path / "r.json")


def test_without_the_flag_nothing_is_collected_imported_or_written(pytester, suite_file):
    suite_file()
    pytester.makepyfile("""
        import sys, pytest

        def test_light():
            assert {name for name in sys.modules if name.startswith("parity")} == {"parity", "parity.plugin"}
            assert not {"transformers", "pandas", "msgspec", "torch"} & sys.modules.keys()

        @pytest.mark.parity
        def test_marked():
            assert False
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1, skipped=1)
    assert not (pytester.path / ".parity").exists()
    assert pytester.runpytest_subprocess("--parity-strict").ret == pytest.ExitCode.USAGE_ERROR


def test_the_report_is_the_same_for_any_number_of_workers(pytester, suite_file, plug_in, tmp_path):
    starts = tmp_path / "starts"
    name = plug_in("counted", faulty() + f"\nopen({str(starts)!r}, 'a').write('x')\n")
    suite_file(backends=("rust", name), suites=("edge", "tabular", "streaming", "invariants"))
    reports = []
    for workers in ("0", "2", "8"):
        result, _ = run(pytester, "-n", workers, "--junitxml", "junit.xml")
        assert result.parseoutcomes()["failed"] == 1  # SmolLM2's file splits digits, and its class does not.
        reports.append(json.loads((pytester.path / "r.json").read_text()) | {"timings": None})
    assert reports[0] == reports[1] == reports[2]
    assert starts.read_text() == "xxx"
    tests = ElementTree.parse(pytester.path / "junit.xml").findall(".//testcase")
    assert len(tests) == 8 and all(
        each.find(".//property[@name='parity_backend']") is not None for each in tests
    )
    assert any("class-rebuilds-pipeline" in each.text for test in tests for each in test.findall("failure"))


def test_a_model_from_the_command_line(pytester, model_folder):
    result, report = run(pytester, "--parity-model", model_folder("smollm2"), "--parity-backend", "rust")
    assert (result.ret, report.verdict) == (0, "pass")
    assert result.parseoutcomes()["passed"] == len(report.models[0].cells) == 19


@pytest.mark.parametrize("arguments", [("-k", "edge"), ("-k", "edge", "-n", "2")])
def test_deselecting_makes_the_report_incomplete(pytester, suite_file, arguments):
    suite_file()
    result, report = run(pytester, *arguments)
    assert (result.ret, report.verdict) == (0, "incomplete")
    assert [cell.status for cell in report.models[0].cells] == ["not-run", "not-run", "pass"]


def test_what_is_missing_fails_unless_it_is_optional(pytester, suite_file, other_python):
    missing = f"vllm@{other_python('tokenizers1')}"
    suite_file(backends=[missing], suites=["edge"])
    run(pytester)[0].assert_outcomes(failed=1)
    suite_file(backends=[missing], suites=["edge"], more='optional = ["vllm"]')
    result, report = run(pytester, "-rs")
    result.assert_outcomes(skipped=1)
    assert report.verdict == "incomplete" and "Install it there" in result.stdout.str()
    run(pytester, "--parity-strict")[0].assert_outcomes(failed=1)


def test_an_optional_model_that_cannot_be_had(pytester, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (pytester.path / "t.csv").write_text("a\n1\n")
    suite = 'model = "nobody/nothing"\noptional = ["model"]\n[[tables]]\nfile = "t.csv"'
    (pytester.path / "m.parity.toml").write_text(suite)
    result, report = run(pytester)
    assert (result.ret, report.verdict, len(report.not_run)) == (0, "incomplete", 1)
    assert "PARITY_MODEL_DIR" in result.stdout.str()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("refrence = 'hf'", "no key `refrence`. Did you mean `reference`?"),
        (
            "[[tables]]\nfile = 't.csv'\ngroupby = 'a'",
            "no key `groupby` in [[tables]]. Did you mean `group_by`?",
        ),
        ("depth = 'deep'", "depth"),
        ("pin = ['invariants']", "no answers to pin"),
        ("version = '1'", "Give a whole number"),
        ("version = 2", "Upgrade"),
        ("[[texts]]\nfile = 'absent.txt'", "absent.txt"),
        ("= 1", "not valid TOML"),
    ],
)
def test_a_bad_suite_file(pytester, suite_file, more, words):
    suite_file(more=more)
    result, report = run(pytester)
    assert result.ret == pytest.ExitCode.INTERRUPTED and report.verdict == "incomplete"
    assert words in result.stdout.str() and "Traceback" not in result.stdout.str()


def test_nothing_to_check_is_no_pass(pytester):
    pytester.makepyfile("def test_other(): assert True")
    assert run(pytester)[0].ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_pinned_snapshot_is_updated_on_request(pytester, copy_of):
    folder, suite = (
        copy_of("smollm2"),
        'backends = []\nsuites = ["tabular"]\npin = ["tabular"]\nagainst = "pinned.jsonl"',
    )
    (pytester.path / "m.parity.toml").write_text(f'model = "{folder}"\n{suite}')
    run(pytester, "--parity-update")[0].assert_outcomes(passed=2)
    folder.add_token("full name")
    run(pytester)[0].assert_outcomes(passed=1, failed=1)
    run(pytester, "--parity-update", "-n", "2")[0].assert_outcomes(passed=2)


def test_tests_of_ones_own(pytester, model_folder):
    pytester.makepyfile(f"""
        import pytest

        pytestmark = pytest.mark.parity(model={str(model_folder("tinyllama"))!r}, backends=["tokenizers"])

        def test_agrees(parity_check):
            ids = parity_check.encode("Ship it")
            assert parity_check.decode(ids) == "Ship it"
            assert parity_check.stream(ids[:2], ids[2:]) == " it"

        def test_differs(parity_check):
            parity_check.encode(" Ship it")

        def test_no_backend_answers(parity_check):
            parity_check.chat([{{"role": "user", "content": "Hi"}}])
    """)
    result, report = run(pytester, "-n", "2")
    result.assert_outcomes(passed=1, failed=2)
    assert "class-rebuilds-pipeline" in result.stdout.str() and report.verdict == "fail"


def test_a_missing_optional_backend_hides_no_mismatch(pytester, model_folder, other_python):
    backends = ["tokenizers", f"vllm@{other_python('tokenizers1')}"]
    pytester.makepyfile(f"""
        import pytest

        MARK = dict(model={str(model_folder("tinyllama"))!r}, backends={backends!r}, optional=["vllm"])

        @pytest.mark.parity(**MARK)
        @pytest.mark.parametrize("text", ["Ship it", " Ship it"])
        def test_text(parity_check, text):
            parity_check.encode(text)

        @pytest.mark.parity(**MARK, against="unread.jsonl")
        def test_a_key_that_would_do_nothing(parity_check):
            parity_check.encode("Ship it")
    """)
    result, report = run(pytester)
    result.assert_outcomes(skipped=1, failed=2)
    assert report.verdict == "fail" and "takes no `against`" in result.stdout.str()


def test_a_crashed_xdist_worker_leaves_the_report_incomplete(pytester, suite_file):
    suite_file()
    pytester.makeconftest("""
        import os

        def pytest_runtest_call(item):
            if item.name == "edge[rust]":
                os._exit(1)
    """)
    assert run(pytester, "-n", "1")[1].verdict == "incomplete"


def test_on_github_actions(pytester, suite_file, monkeypatch):
    suite_file("tinyllama", backends=["tokenizers"])
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    result = pytester.run(sys.executable, "-m", "pytest", "--parity", "-n", "2")
    assert [line.split("::")[1] for line in result.outlines if line.startswith("::error")] == [
        "error title=parity%3A class-rebuilds-pipeline"
    ]
    assert (pytester.path / "summary.md").read_text().count("# Tokenizer parity: fail") == 1
