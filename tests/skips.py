"""`pytest --no-skips`, which CI runs: a skipped test fails, unless `allowed_skips` has its reason."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
LONG = bool(os.environ.get("PARITY_LONG_TESTS"))


def only_in_long_runs():
    if not LONG:
        pytest.skip("not run: it is one of the tests of `make long`")


def allowed_skips():
    """Patterns for the reasons that a skip may give on this machine."""
    # A cell of suites/ has nothing to compare, as when a backend offers none of a suite's operations.
    yield r"^not applicable: "
    if not (os.environ.get("PARITY_MODEL_DIR") or os.environ.get("HF_TOKEN")):
        # The hub gates Mistral, and a mirror may withhold the other two. A hub out of reach still fails.
        yield r"(Mistral-7B-Instruct-v0\.3|TinyLlama-1\.1B-Chat-v1\.0|SmolLM3-3B)\b.*HTTP 40[134]"
    if not SHARED.is_dir():
        # Other people's test data may not be committed.
        yield r"^\.\./shared/.* is not beside this checkout"
    # Dynamo is 240 MB, and has a target of its own.
    yield r"^not run: it needs the Dynamo of `make dynamo`"
    yield r"^not run: it is one of the tests of `make long`"
    yield r"^not run: it needs the SGLang of `make sglang`"
    if not shutil.which("micromamba"):
        # CI takes llama.cpp from conda-forge.
        yield r"^llama-server is not installed"
    if os.geteuid() != 0:
        # Only root can install a browser.
        yield r"^Chromium is not installed"
    if sys.version_info[:2] != (3, 11):
        # That test's judge is Python's own Unicode tables, and later versions have newer ones.
        yield r"^the classes are Python 3\.11's"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a skipped test, as CI does.")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("long"):
        only_in_long_runs()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


def _judged(report, config):
    if config.getoption("no_skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not any(re.search(pattern, reason) for pattern in allowed_skips()):
            report.outcome = "failed"
            report.longrepr = (
                f"It was skipped: {reason}\nProvide what it needs, or allow it in tests/skips.py."
            )
    return report
