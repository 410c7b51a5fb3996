"""What would stop a first try on a GPU host. A script stands in for the driver's nvidia-smi."""

import math
import os
import sysconfig
from pathlib import Path

import pytest

from parity.backends import LoadOptions, RefusedError
from parity.backends.process import WorkerProcess
from parity.backends.worker import gpu_host
from parity.models import resolve_model
from parity.report import read_report
from parity.smoke import engine


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def install(prints, status=0):
        (script := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{prints}'; exit {status}\n")
        script.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # So that torch fails on a real GPU host too.
    return install


def test_an_old_driver_is_named_and_is_not_taken_for_no_gpu(driver, run_cli, tiny_model, needs_vllm):
    driver("470.82.01")
    done = run_cli("smoke", tiny_model, "--backend=rust", "--suite=long", "--report=r.json")
    reason = read_report(Path("r.json")).not_run[0].reason
    assert done.exit_code == 3 and "its driver is 470.82.01" in reason and "no GPU" not in reason
    assert "Traceback" in Path(".parity/engine.log").read_text()
    assert gpu_host.has_gpu()  # So `make gpu-smoke` fails, and does not skip.


@pytest.mark.parametrize(
    ("prints", "status", "cuda", "words"),
    [
        ("570.86.15\n570.86.15", 0, "13.0", "its driver is 570.86.15, and torch's CUDA 13.0 needs 580"),
        ("570.86.15", 0, "12.9", "cannot run a kernel on it (RuntimeError: busy)"),
        ("Driver/library version mismatch", 18, "13.0", "does not answer (Driver/library"),
        ("580.65.06", 0, None, "built without CUDA"),
        ("No devices were found", 6, "13.0", gpu_host.NO_GPU),
    ],
)
def test_a_gpu_that_torch_cannot_use(driver, monkeypatch, prints, status, cuda, words):
    driver(prints, status)
    monkeypatch.setattr(gpu_host, "_RUN_A_KERNEL", "raise RuntimeError('busy')")
    assert words in gpu_host.why_no_engine(cuda)


def test_triton_needs_a_compiler_and_pythons_headers(driver, monkeypatch, tmp_path):
    driver("535.104.05")  # With CUDA's compatibility libraries an old driver works, and that is enough.
    monkeypatch.setattr(gpu_host, "_RUN_A_KERNEL", "pass")
    assert gpu_host.why_no_engine("13.0") is None
    monkeypatch.setattr(sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path)})
    assert "Python.h" in gpu_host.why_no_engine("13.0")
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    both = gpu_host.why_no_engine(None)
    assert "needs a C compiler" in both and "built without CUDA" in both


def test_only_the_download_has_no_time_limit(pool, tiny_model, monkeypatch):
    side, limits, receive = (
        pool.load("hf", resolve_model(str(tiny_model)), LoadOptions()),
        [],
        WorkerProcess.receive,
    )
    monkeypatch.setattr(
        WorkerProcess,
        "receive",
        lambda self, limit, lines: limits.append(limit) or receive(self, limit, lines),
    )
    for request in ("download", "start"):
        with pytest.raises(RefusedError):  # This adapter has neither.
            side.call(request)
    assert list(map(math.isinf, limits)) == [True, False]


def test_a_failed_engine_is_explained_by_the_first_error_in_its_log(tmp_path):
    (log := tmp_path / "engine.log").write_text(
        "WARNING 01-01 12:00:00 [importing.py:9] ImportError: a harmless one\n"
        "(EngineCore pid=7) ERROR 01-01 12:00:01 [core.py:9]     raise ValueError(message)\n"
        "(EngineCore pid=7) ERROR 01-01 12:00:01 [core.py:9] torch.OutOfMemoryError: CUDA out of memory.\n"
        "(APIServer pid=5) ERROR 01-01 12:00:02 [entry.py:9] RuntimeError: See root cause above.\n"
    )
    assert str(engine._failure(RefusedError("its core died."), log)) == (
        "the engine failed: its core died. The first error that it logged is "
        f"torch.OutOfMemoryError: CUDA out of memory. Its whole log is {log}"
    )
