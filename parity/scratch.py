"""Temporary folders that are removed however the process ends, even by SIGKILL."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

# `read` returns when this process's end of the pipe closes. The pause lets its workers die first.
_CLEANER = 'read -r _; sleep 1; rm -rf -- "$0"'


class ScratchFolder:
    def __init__(self, inside: str | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="parity-", dir=inside))
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", _CLEANER, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # A signal to the whole process group must not reach it.
        )

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleaner.kill()
        self._cleaner.wait()
        assert self._cleaner.stdin is not None
        self._cleaner.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
