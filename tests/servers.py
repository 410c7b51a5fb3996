"""A real `vllm launch render` on loopback, with no GPU and no weights. It runs none of our code."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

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
    from torch import nn
    from vllm import ModelRegistry

    class TokenizerOnly(nn.Module):
        def __init__(self, *, vllm_config, prefix=""): ...
        def embed_input_ids(self, input_ids): ...
        def forward(self, input_ids, positions): ...
        def compute_logits(self, hidden_states): ...

    ModelRegistry.register_model("TokenizerOnly", TokenizerOnly)
"""
QUICK_CONFIG = {
    "model_type": "llama",
    "architectures": ["TokenizerOnly"],
    "vocab_size": 200_000,
    "max_position_embeddings": 8192,
}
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
def running(command, log: Path, ready="Application startup complete", port_flag="--port", **environment):
    """Starts a server, and waits until it has logged `ready`. Yields its URL and its process."""
    port = free_port()
    quiet = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "GLOO_SOCKET_IFNAME": "lo"}
    quiet |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_LOOPBACK_IP": "127.0.0.1"}
    with log.open("w") as output:
        server = subprocess.Popen(
            [*map(str, command), port_flag, str(port)],
            env=os.environ | quiet | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 600
        while ready not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def launch_render(model, scratch: Path, *arguments):
    """vLLM's own command on a folder that has a config."""
    _plugins(scratch)
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "launch", "render", model, *arguments]
    command += ["--served-model-name", "served", "--host", "127.0.0.1", "--disable-uvicorn-access-log"]
    return running(command, scratch / "server.log", PYTHONPATH=str(scratch))


def render_server(tokenizer, folder: Path, *arguments):
    """A server for a folder of tokenizer files alone."""
    (folder / "config.json").write_text(json.dumps(QUICK_CONFIG))
    return launch_render(folder, folder, "--tokenizer", tokenizer, *arguments)


def stock_templates():
    """The chat templates of released models that TRL's wheel carries, by name."""
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    return {path.stem: path for path in sorted(folder.glob("*.jinja"))}
