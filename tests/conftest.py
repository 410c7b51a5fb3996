import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import msgspec
import pytest

from parity.backends.worker.collector import collect_seldom
from parity.redaction import CI_VARIABLES, in_ci, redacting, set_redacting
from tests.folders import Folder
from tests.workers import end_idle_and_large

ROOT = Path(__file__).resolve().parent.parent
_PLUG_IN_NUMBERS = count()
collect_seldom()

# Runs that fail on purpose must show their text, and leave nothing in the real job's summary. This comes
# before any fixture or subprocess. `make parity` does not load this file, and so runs as a user's CI does.
if in_ci():
    os.environ["TESTS_RUN_IN_CI"] = "1"
# A test must not be answered from what another has left. Those of the cache turn it on again.
os.environ["PARITY_NO_CACHE"] = "1"
for name in (*CI_VARIABLES, "GITHUB_STEP_SUMMARY"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _redaction_ends_with_the_test():
    yield
    set_redacting(None)


@pytest.fixture(scope="session")
def _workers():
    from parity.backends import Pool

    with Pool() as shared:
        yield shared


@pytest.fixture
def pool(_workers):
    yield _workers
    _workers.forget_models()
    end_idle_and_large(_workers)


@pytest.fixture
def check(pool, tmp_path):
    """Runs a check in this process, on workers that the tests share. It takes a suite file's keys."""
    from parity.run import Runner, RunOptions, Target

    def run(model, kind="check", redact=False, **target):
        runner = Runner(RunOptions(kind, repro_folder=tmp_path / "repro"), pool)
        runner.add(msgspec.convert({"model": str(model), "backends": ["rust"], **target}, Target))
        with redacting(redact):
            runner.run(runner.jobs())
            return runner.report()

    return run


@pytest.fixture
def diff(check):
    def run(base, new, **policy):
        return check(new, "diff", base=str(base), backends=[], suites=["invariants"], **policy)

    return run


@pytest.fixture(scope="session")
def settings_types():
    """The types that a suite file and `[tool.parity]` are read into."""
    from parity.gate import Policy
    from parity.run import Target

    return Target, Policy


@pytest.fixture
def copy_of(model_folder, tmp_path):
    numbers = count()
    return lambda name: Folder(model_folder(name), tmp_path / f"copy{next(numbers)}")


@pytest.fixture
def command(tmp_path):
    """The real `parity` command, in an empty folder. It must never end in a traceback."""

    def run(*arguments, **environment):
        if "PYTHONPATH" in environment and "PYTHONPATH" in os.environ:
            # The run's own path is kept, since `--quick` hides vLLM by it.
            environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
        done = subprocess.run(
            [sys.executable, "-m", "parity", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def run_cli(pool, tmp_path, monkeypatch):
    """The `parity` command in this process and on the shared workers, in the test's own folder."""
    from click.testing import CliRunner

    from parity.cli import commands
    from parity.run import runner

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(runner, "Pool", lambda: pool)
    monkeypatch.setattr(runner.Runner, "close", lambda _: None)
    return lambda *arguments: CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def other_python():
    def find(name):
        python = ROOT / ".envs" / name / "bin" / "python"
        if not python.exists():
            pytest.skip(f"there is no .envs/{name}. `make test` creates it")
        return python

    return find


@pytest.fixture(scope="session")
def needs_vllm():
    if find_spec("vllm") is None:
        pytest.skip("vLLM is not installed")


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs a backend through the entry point, for this test alone."""

    def install(stem, source, attribute="Backend"):
        # The shared pool keeps a worker for each name, so no two tests may use the same one.
        name = f"{stem}{next(_PLUG_IN_NUMBERS)}"
        site = tmp_path / "site"
        (info := site / f"{name}-0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: plug-{name}\nVersion: 0\n")
        (info / "entry_points.txt").write_text(f"[parity.backends]\n{name} = plug_{name}:{attribute}\n")
        (site / f"plug_{name}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        return name

    return install


@pytest.fixture
def cli(pool, tmp_path, monkeypatch):
    """The commands in this process, in an empty folder, on the workers that the tests share."""
    from tests.releases import Commands, sharing

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    with sharing(pool):
        yield Commands()


@pytest.fixture(scope="session")
def oracle(needs_vllm):
    from tests.oracle import Oracle

    with closing(Oracle()) as started:
        yield started
