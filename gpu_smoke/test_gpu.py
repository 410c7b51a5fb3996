"""Runs `parity smoke` on a GPU, with the three models and their weights. Reports go to .parity/smoke/."""

import os

import pytest

from conftest import HUB_IDS
from gpu_smoke.smoke_command import smoke
from parity.backends.worker.gpu_host import has_gpu
from parity.gate import Policy, judge


@pytest.mark.parametrize("name", HUB_IDS)
def test_on_a_gpu(name, model_folder):
    if not os.environ.get("PARITY_REQUIRE_GPU"):
        if not has_gpu():  # A GPU that is there and cannot be used is a failure.
            pytest.skip("not run: there is no GPU here")
        model_folder(name)  # Skips a model that cannot be had.
    report, cells = smoke(name, HUB_IDS[name], "--weights", HUB_IDS[name])
    assert all(cell.operations.get("generate") for cell in cells), report.not_run
    assert judge(report, HUB_IDS[name], ["gpu"], Policy(), without=["baseline", "trained"]).reasons == []
