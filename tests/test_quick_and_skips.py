"""The two options that this repository adds to pytest: `--quick` and `--no-skips`."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GATED = "Cannot get mistralai/Mistral-7B-Instruct-v0.3: there is no such folder, and the hub {}."


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest under this repository's conftest.py, whichever options the run around it has."""
    shutil.copy(ROOT / "conftest.py", pytester.path)
    pytester.makeini(f"[pytest]\npythonpath = {ROOT}\nmarkers = slow")
    for name in ("PYTHONPATH", "HF_HUB_OFFLINE", "HF_TOKEN", "PARITY_MODEL_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return pytester.runpytest_subprocess


def test_a_quick_run_has_no_hub_and_no_vllm(pytester, run, monkeypatch, tiny_model):
    # A model and a vLLM that the machine holds are hidden too.
    shutil.copytree(tiny_model, pytester.path / "models" / "tides" / "held")
    monkeypatch.setenv("PARITY_MODEL_DIR", str(pytester.path / "models"))
    pytester.mkpydir("vllm")
    pytester.makepyfile("""
        import importlib.util, subprocess, sys
        import pytest

        def test_tiny(model_folder):
            assert (model_folder("tiny") / "tokenizer.json").is_file()

        def test_no_vllm():
            assert importlib.util.find_spec("vllm") is None
            child = subprocess.run([sys.executable, "-c", "import vllm"], capture_output=True, text=True)
            assert "No module named 'vllm'" in child.stderr

        def test_no_hub():
            from huggingface_hub import constants

            assert constants.HF_HUB_OFFLINE

        def test_held(model_folder):
            model_folder("tides/held")

        @pytest.mark.slow
        def test_marked():
            pass

        @pytest.fixture
        def needs_vllm():
            pass

        def test_on_vllm(needs_vllm):
            pass
    """)
    result = run("--quick")
    assert result.ret == 0 and "3 passed, 2 deselected, 1 not quick" in result.outlines[-1]
    run().assert_outcomes(passed=4, failed=2)


def test_a_quick_run_takes_the_first_tests_of_each_file(pytester, run):
    source = """
        import pytest

        @pytest.fixture
        def pool():
            pass

        @pytest.mark.slow
        def test_marked(pool):
            pass

        @pytest.mark.parametrize("case", "ab")
        def test_on_workers(pool, case):
            pass

        @pytest.mark.parametrize("case", range(21))
        def test_plain(case):
            pass
    """
    pytester.makepyfile(test_one=source, test_two=source)
    assert [line for line in run("--quick", "--collect-only", "-q").outlines if "::" in line] == [
        f"test_{file}.py::test_{name}"
        for file in ("one", "two")
        for name in ("on_workers[a]", *(f"plain[{case}]" for case in range(20)))
    ]


def test_every_way_to_skip_fails(pytester, run):
    pytester.makepyfile(
        test_items="""
        import pytest

        def test_in_the_body():
            pytest.skip("vLLM is not installed")

        @pytest.mark.skipif(True, reason="later")
        def test_by_a_marker():
            pass

        def test_not_applicable():
            pytest.skip("not applicable: the model has no chat template")

        def test_passes():
            pass
        """,
        test_module="import pytest\npytest.importorskip('no_such_package')",
    )
    run().assert_outcomes(passed=1, skipped=4)
    result = run("--no-skips", "--continue-on-collection-errors")
    result.assert_outcomes(passed=1, skipped=1, failed=1, errors=2)
    assert result.ret == 1 and "It was skipped: vLLM is not installed" in result.stdout.str()


@pytest.mark.parametrize(("token", "outcomes"), [("", {"skipped": 1, "failed": 1}), ("given", {"failed": 2})])
def test_a_gated_model_may_be_missing_only_without_a_token(pytester, run, monkeypatch, token, outcomes):
    monkeypatch.setenv("HF_TOKEN", token)
    reasons = [GATED.format("refused it (HTTP 401)"), GATED.format("could not be asked (ConnectError)")]
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.parametrize("reason", {reasons})
        def test_model(reason):
            pytest.skip(reason)
    """)
    run("--no-skips").assert_outcomes(**outcomes)
