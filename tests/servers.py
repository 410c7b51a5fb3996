"""A real `vllm launch render` on loopback, with no GPU and no weights."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PLATFORM = """
from vllm.platforms.interface import UnspecifiedPlatform


class NoDevice(UnspecifiedPlatform):
    device_type = "cpu"
"""
# vLLM would spend 15 s inspecting a real architecture.
_PLUGINS = """
def platform():
    return "parity_test_platform.NoDevice"


def architecture():
    from vllm import ModelRegistry

    from parity.backends.worker.vllm_local import TokenizerOnly

    ModelRegistry.register_model("TokenizerOnly", TokenizerOnly)
"""
_ENTRY_POINTS = """
[vllm.platform_plugins]
no_device = parity_test_plugins:platform
[vllm.general_plugins]
tokenizer_only = parity_test_plugins:architecture
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return reserved.getsockname()[1]


def _plugins(folder):
    """On the server's path only: a platform plugin would hide a real GPU from everything else."""
    (folder / "parity_test_platform.py").write_text(_PLATFORM)
    (folder / "parity_test_plugins.py").write_text(_PLUGINS)
    (info := folder / "parity_test_plugins-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: parity-test-plugins\nVersion: 0\n")
    (info / "entry_points.txt").write_text(_ENTRY_POINTS)


@contextmanager
def render_server(tokenizer, folder: Path, *arguments):
    """Yields its URL and its process."""
    _plugins(folder)
    config = {"model_type": "llama", "architectures": ["TokenizerOnly"], "vocab_size": 200_000}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    port, log = free_port(), folder / "server.log"
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "launch", "render", str(folder)]
    command += ["--tokenizer", str(tokenizer), "--served-model-name", "served", "--host", "127.0.0.1"]
    quiet = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "GLOO_SOCKET_IFNAME": "lo"}
    quiet |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_LOOPBACK_IP": "127.0.0.1", "PYTHONPATH": f"{folder}:{_ROOT}"}
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--port", str(port), "--disable-uvicorn-access-log", *arguments],
            env=os.environ | quiet,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
