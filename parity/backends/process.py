"""One worker process, and the pipes to it."""

import fcntl
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from parity.redaction import private
from parity.scratch import ScratchFolder

_BOOT = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)  # Nothing is imported from the working directory.
spec = importlib.util.spec_from_file_location("parity_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
if sys.flags.no_site:
    importlib.import_module("parity_worker.reads").watch()
importlib.import_module("parity_worker.serve").main(sys.argv[2])
"""
_PACKAGE = Path(__file__).parent / "worker" / "__init__.py"
_LAST_WORDS = 300
_PIPE_BYTES = 1 << 20
_MANY_LINES, _GATHERING_SECONDS = 200, 0.005


class WorkerLostError(Exception):
    """The worker died, or gave no reply in time."""


class WorkerProcess:
    def __init__(
        self, adapter: str, python: Sequence[str], environment: Mapping[str, str], kept_log: Path | None
    ) -> None:
        self._scratch = ScratchFolder()
        self._log = kept_log or self._scratch.path / "log"
        self._lines: deque[bytes] = deque()
        self._unfinished: list[bytes] = []
        try:
            with self._log.open("ab") as log:
                # In a session of its own, so that one signal ends it with all its children.
                self._process = subprocess.Popen(
                    [*python, "-c", _BOOT, str(_PACKAGE), adapter],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env={**environment, "TMPDIR": str(self._scratch.path)},
                    start_new_session=True,
                )
        except OSError as error:
            self._scratch.close()
            raise WorkerLostError(f"could not be started ({error.strerror})") from None
        assert self._process.stdin and self._process.stdout
        self._pipes = (self._process.stdin, self._process.stdout)
        self._requests, self._replies = (pipe.fileno() for pipe in self._pipes)
        os.set_blocking(self._requests, False)
        for pipe in self._pipes:
            # A scan's batch then takes two writes, and not thirty that each wait for the GIL. Linux only.
            with suppress(AttributeError, OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def send(self, line: bytes, timeout: float) -> None:
        rest, deadline = memoryview(line + b"\n"), time.monotonic() + timeout
        while rest:
            self._wait(self._requests, select.POLLOUT, deadline, timeout)
            try:
                rest = rest[os.write(self._requests, rest) :]
            except BrokenPipeError:
                raise self._died() from None

    def receive(self, timeout: float, expected: int = 1) -> bytes:
        """Returns the next line. `expected` counts those that are still to come, with this one."""
        deadline = time.monotonic() + timeout
        if not self._lines and expected >= _MANY_LINES:
            time.sleep(_GATHERING_SECONDS)  # Waking for each line would take the core from the worker.
        while not self._lines:
            self._wait(self._replies, select.POLLIN, deadline, timeout)
            chunk = os.read(self._replies, _PIPE_BYTES)
            if not chunk:
                raise self._died()
            *finished, rest = chunk.split(b"\n")
            if finished:
                finished[0] = b"".join([*self._unfinished, finished[0]])
                self._unfinished.clear()
                self._lines += finished
            self._unfinished.append(rest)
        return self._lines.popleft()

    def _wait(self, pipe: int, event: int, deadline: float, timeout: float) -> None:
        ready = select.poll()
        ready.register(pipe, event)
        # In steps, since a child of a dead worker may still hold the pipe open.
        while not ready.poll(500):
            if self._process.poll() is not None:
                raise self._died()
            if time.monotonic() > deadline:
                raise WorkerLostError(f"gave no answer in {timeout:g} s")

    def _died(self) -> WorkerLostError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        code = self._process.returncode
        if code is not None and code < 0:
            return WorkerLostError(f"was ended by {signal.Signals(-code).name}")
        log = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        last_words = private(log[-_LAST_WORDS:], "redacted")
        return WorkerLostError(f"exited with {code}" + (f" ({last_words})" if log else ""))

    def kill(self) -> None:
        """Kills the worker and its children. This is safe while another thread waits for a reply."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        for pipe in self._pipes:
            with suppress(OSError):
                pipe.close()
        self._scratch.close()
