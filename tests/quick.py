"""`pytest --quick`: the tests that need no download, no vLLM and no server, and that are not marked `slow`.

There is no list to keep. The run has no hub, no vLLM, no torch and no Ray, and neither has any process
that it starts. A test that asks a fixture for one of them is left out at that moment.

Of each file it runs the first test that uses another process, and the first 20 that do not. So its time
grows with the number of files, and not of tests.
"""

import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

# Python runs this when it starts. The packages then look as if they were not installed.
_START_UP = """
from importlib.machinery import PathFinder

find, hidden = PathFinder.find_spec, ("vllm", "torch", "ray")
PathFinder.find_spec = classmethod(
    lambda cls, name, path=None, target=None: None if name in hidden else find(name, path, target)
)
"""
_SLOW_FIXTURES = {"needs_vllm", "other_python"}
_PROCESS_FIXTURES = {"pool", "command", "pytester"}
_OTHERS = 20


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=__doc__.splitlines()[0])


def pytest_configure(config):
    if not config.getoption("quick"):
        return
    scratch, patch = tempfile.TemporaryDirectory(prefix="parity-quick-"), pytest.MonkeyPatch()
    config.add_cleanup(scratch.cleanup)
    config.add_cleanup(patch.undo)
    (Path(scratch.name) / "sitecustomize.py").write_text(_START_UP)
    exec(_START_UP, {})
    patch.setenv("PYTHONPATH", scratch.name, prepend=os.pathsep)
    patch.setenv("HF_HUB_OFFLINE", "1")
    # The same tests run on every machine, whichever models it happens to hold.
    patch.setenv("HF_HUB_CACHE", str(Path(scratch.name) / "hub"))
    patch.setenv("PARITY_MODEL_DIR", scratch.name)
    assert "huggingface_hub.constants" not in sys.modules, "The hub's client has already read its settings."


# After `-k`, so that it chooses among the tests that were asked for.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    groups = defaultdict(list)
    for item in items:
        if not _is_slow(item):
            groups[item.path, bool(_uses(item, _PROCESS_FIXTURES))].append(item)
    chosen = {item for (_, is_dear), group in groups.items() for item in group[: 1 if is_dear else _OTHERS]}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


def _uses(item, fixtures):
    return fixtures.intersection(getattr(item, "fixturenames", ()))


def _is_slow(item):
    return item.get_closest_marker("slow") or _uses(item, _SLOW_FIXTURES)


def pytest_report_teststatus(report, config):
    if config.getoption("quick") and report.skipped and not hasattr(report, "wasxfail"):
        return "not quick", "", "NOT QUICK"
    return None
