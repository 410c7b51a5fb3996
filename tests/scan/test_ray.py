"""A real Ray cluster of two nodes, on loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
import psutil
import pytest

from parity.report import read_report
from tests.findings import errors, faulty
from tests.scan.corpora import DIFFERS, csv, visits
from tests.servers import free_port

pytestmark = [
    pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed"),
    pytest.mark.xdist_group("ray"),
]
# Says where it was loaded. On a node, the first to meet the marked row kills the Ray worker above it.
EXAMPLE = faulty(
    """doom = os.environ["NOTES"] + "/doom"
        if "Qq" in text and "RAY_JOB_ID" in os.environ and os.path.exists(doom):
            os.remove(doom)
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        if "Secret" in text:
            print(text, flush=True)
            os._exit(7)"""
).replace(
    "def __init__(self, model):",
    """def __init__(self, model):
        with open(os.environ["NOTES"] + "/loads", "a") as loads:
            print(os.environ.get("RAY_RAYLET_PID", "here"), model["folder"], file=loads)
        # One node could finish everything before the other has started, so it waits for it.
        for _ in range(1200 * ("RAY_RAYLET_PID" in os.environ)):
            if len({line.split()[0] for line in open(loads.name)} - {"here"}) >= 2:
                break
            time.sleep(0.1)""",
)


@pytest.fixture(scope="module")
def cluster():
    """Its address, the environment to join it with, and the folder that the nodes write notes in."""
    folder = Path(tempfile.mkdtemp(prefix="ray-"))  # A socket's path must be short.
    (info := folder / "site" / "witness-0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: witness\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[parity.backends]\nwitness = witness:Backend\n")
    (folder / "site" / "witness.py").write_text(EXAMPLE)
    environment = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray looks for an outward address.
        "RAY_worker_niceness": "0",  # At Ray's usual 15, the other tests would starve its workers.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_TMPDIR": str(folder),
        "PYTHONPATH": str(folder / "site"),
        "NOTES": str(folder),
    }
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py"), folder / "ray"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment | {"PARITY_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder)},
    ) as nodes:
        address = nodes.stdout.readline().strip()
        processes = psutil.Process(nodes.pid).children(recursive=True)
        try:
            assert address.startswith("127.0.0.1:")
            yield address, environment, folder
        finally:
            processes += psutil.Process(nodes.pid).children(recursive=True)
            nodes.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                nodes.wait(30)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    shutil.rmtree(folder, ignore_errors=True)


def test_the_report_is_the_local_one_also_when_a_worker_is_killed(cluster, command, model_folder):
    address, environment, notes = cluster
    model = str(model_folder("tinyllama"))
    Path("parts").mkdir()
    for part in range(24):  # Each file is a batch.
        planted = {part: DIFFERS, 40: "tide " * 3000} if part % 5 == 0 else {0: "Qq"} if part == 12 else {}
        csv(visits(100 + part, planted), f"parts/{part}.csv")

    def run(*where):
        (notes / "loads").write_text("")
        backends = ("--backend", "rust", "--backend", "witness")
        done = command(
            "scan", model, "parts", *backends, "--report", "r.json", "--no-cache", *where, **environment
        )
        assert done.returncode == 1 and "deprecated" not in done.stderr, done.stderr
        loads = [line.split(" ", 1) for line in (notes / "loads").read_text().splitlines()]
        report = msgspec.structs.replace(read_report(Path("r.json")), timings={})
        return report, [load for load in loads if load[0] != "here"]

    local, _ = run("--workers", "1")
    assert sorted(finding.cases for finding in errors(local)) == [5, 6] and not local.not_run

    report, loads = run("--ray", address)
    assert report == local
    assert len(loads) == len({node for node, _ in loads}) == 2
    assert all(folder.startswith(str(notes)) and not Path(folder).exists() for _, folder in loads)

    (notes / "doom").touch()
    report, loads = run("--ray", address)
    assert report == local
    assert not (notes / "doom").exists()


def test_the_nodes_redact_too(cluster, command, tiny_model):
    address, environment, notes = cluster
    (notes / "loads").write_text("two\nnodes\n")  # So that the one worker does not wait for another.
    Path("t.csv").write_text(f"key,note\nSecret,{'tide ' * 400}\n")
    flags = ("--group-by", "key", "--context", "300", "--backend", "witness", "--report", "r.json")
    done = command("scan", tiny_model, "t.csv", *flags, "--ray", address, "--redact", **environment)
    assert "exited with 7 (redacted)" in done.stdout and "a group takes" in done.stdout
    assert "Secret" not in done.stdout + done.stderr + Path("r.json").read_text()


@pytest.mark.long
def test_a_worker_that_dies_too_often_leaves_the_scan_incomplete(cluster, model_folder):
    address, environment, notes = cluster
    csv(visits(5, {0: "Qq"}), "visits.csv")
    (notes / "loads").write_text("another-node\n")  # The example waits for a second node.
    (notes / "doom").touch()
    # Each restart costs seconds, so here none is allowed.
    impatient = "import parity.cli, parity.engine.cluster as cluster; cluster._RETRIES = 0; parity.cli.main()"
    arguments = [model_folder("tiny"), "visits.csv", "--backend", "witness", "--no-cache", "--ray", address]
    done = subprocess.run(
        [sys.executable, "-c", impatient, "scan", *arguments, "--report", "r.json"],
        env=os.environ | environment,
        check=False,
    )
    assert done.returncode == 3 and "kept dying" in read_report(Path("r.json")).not_run[0].reason


def test_an_address_with_no_cluster_is_told_at_once(command):
    done = command("scan", "model", "data.csv", "--ray", f"127.0.0.1:{free_port()}")
    assert done.returncode == 3 and "cannot be joined" in done.stderr
    done = command("scan", "model", "data.csv", "--ray", "ray://127.0.0.1:1")
    assert done.returncode == 2 and "HOST:PORT" in done.stderr
