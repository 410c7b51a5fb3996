"""Starts a server on loopback. It is in the worker's process group, so it never outlives the worker."""

from __future__ import annotations

import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from .adapter import Unavailable
from .http_client import Client

_START_SECONDS = 120
_LOOPBACK = "127.0.0.1"


class DidNotStart(Exception):
    def __init__(self, exit_code: int, log: str) -> None:
        super().__init__(log)
        self.exit_code, self.log = exit_code, log


class ChildServer:
    def __init__(self, name: str, command: list[str], environment: Mapping[str, str] | None = None) -> None:
        """The command is given `--host` and `--port`."""
        with socket.create_server((_LOOPBACK, 0)) as reserved:
            port = reserved.getsockname()[1]
        self.client = Client(f"http://{_LOOPBACK}:{port}", use_key=False)
        command = [*command, "--host", _LOOPBACK, "--port", str(port)]
        deadline = time.monotonic() + _START_SECONDS
        with tempfile.NamedTemporaryFile() as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            while (exit_code := self._process.poll()) is None:
                if _listens(port) and not self.client.is_busy("/health"):
                    return
                if time.monotonic() > deadline:
                    self.close()
                    raise Unavailable(f"{name} did not start within {_START_SECONDS} s")
                time.sleep(0.05)
            raise DidNotStart(exit_code, Path(log.name).read_text(errors="replace"))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0
