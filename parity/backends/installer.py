"""Runs uv on the user's own package index, to list a library's releases and to install one."""

import configparser
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from parity.errors import NotRunError
from parity.memo import once
from parity.text import clipped

POLL_SECONDS = 0.2
_WHEELS_ONLY = ("--only-binary", ":all:")
"""Building a source package would run its code."""
_PYTHON = ("--python", sys.executable)
# The working directory may be a model's folder, whose uv.toml must not choose what is installed.
_EVERY_CALL = ("--project", "/", "--no-python-downloads", "--no-progress", "--color", "never")
_NO_RELEASE_FITS = "No solution found"
_BOUND = re.compile(r"([<>=]=)(\d[\w.!]*\w)")


class Installer:
    def __init__(self, stop: threading.Event | None = None) -> None:
        """Setting `stop` ends the call that is running."""
        self._stop = stop or threading.Event()
        self._variables: dict[str, str] = {}

    def install(self, folder: Path, requirements: Sequence[str], lock: int) -> None:
        """Makes a virtual environment. uv holds `lock` too, in case it outlives this process."""
        self._run("venv", "--no-project", *_PYTHON, str(folder), lock=lock)
        self.add(folder, requirements, lock)

    def add(self, folder: Path, requirements: Sequence[str], lock: int) -> None:
        python = str(folder / "bin" / "python")
        self._run(
            "pip", "install", "--python", python, *_WHEELS_ONLY, *self._index(), *requirements, lock=lock
        )

    def releases(
        self, package: str, after: Version, last: Version | None, on_found: Callable[[Version], None]
    ) -> list[Version]:
        """Returns the releases in a range, oldest first. Pre-releases are left out.

        uv has no command for this, so it is asked for a release other than those known, until none is left.
        """
        found: set[Version] = set()
        bounds = [f">{after.public}", *([f"<={last.public}"] if last else [])]
        options = ("--no-deps", "--prerelease", "disallow", *_WHEELS_ONLY, *self._index())
        while True:
            wanted = package + ",".join([*bounds, *(f"!={each}" for each in found)])
            try:
                said, is_resolved = self._resolve(wanted, *options), True
            except _FailedError as error:
                if _NO_RELEASE_FITS not in error.words:
                    raise NotRunError(f"The releases of {package} cannot be listed: {error}") from None
                # It names those that are yanked, have no wheel or need another Python.
                said, is_resolved = error.words, False
            named = (each for each in _versions_in(said, last) if each > after and (not last or each <= last))
            new = {each for each in named if not each.is_prerelease} - found
            if is_resolved and not new:
                raise NotRunError(f"uv's settings override the version of {package}. Remove that override")
            if not new:
                return sorted(found)
            found |= new
            on_found(min(new))

    def _resolve(self, requirement: str, *options: str) -> str:
        plain = ("--no-header", "--no-annotate", "--quiet")
        return self._run("pip", "compile", "-", *_PYTHON, *plain, *options, given=requirement)

    @once
    def _index(self) -> list[str]:
        """uv does not read pip's settings, so those are passed on where it has no index of its own."""
        pips = _pip_settings()
        has_index = pips.get("no-index", "").lower() not in ("1", "true", "yes", "on")
        if has_index and not pips.get("index-url"):
            return []
        if any(os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")):
            return []
        if self._resolve("", "--emit-index-url") != self._resolve("", "--emit-index-url", "--no-config"):
            return []
        if has_index:
            self._variables = {"UV_DEFAULT_INDEX": pips["index-url"]}  # No flag, as it may hold a login.
            return []
        return ["--no-index", *(f"--find-links={each}" for each in pips.get("find-links", "").split())]

    def _run(self, *arguments: str, given: str = "", lock: int | None = None) -> str:
        from uv import find_uv_bin

        variables = os.environ | self._variables
        if lock is None:  # A constraint would hide releases. Installing them shows the conflict.
            variables.pop("UV_CONSTRAINT", None)
        try:
            process = subprocess.Popen(
                [find_uv_bin(), *_EVERY_CALL, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=variables,
                pass_fds=() if lock is None else (lock,),
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise NotRunError(f"uv cannot be started ({error.strerror}). Run `pip install uv`") from None
        with process:
            try:
                output, words = self._wait_for(process, given)
            finally:
                process.kill()
        if process.returncode:
            raise _FailedError(words or f"uv exited with {process.returncode}")
        return output

    def _wait_for(self, process: subprocess.Popen[str], given: str | None) -> tuple[str, str]:
        while not self._stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(given, POLL_SECONDS)
            given = None
        raise NotRunError("the run was stopped")


class _FailedError(NotRunError):
    def __init__(self, words: str) -> None:
        self.words = " ".join(words.split())
        super().__init__(clipped(self.words.partition("error: ")[2] or self.words, 400))


def _versions_in(words: str, own_bound: Version | None) -> list[Version]:
    """uv repeats the bound that it was given, which need not be a release."""
    found = []
    for operator, text in _BOUND.findall(words):
        with suppress(InvalidVersion):
            if operator == "==" or Version(text) != own_bound:
                found.append(Version(text))
    return found


def _pip_settings() -> dict[str, str]:
    """Returns what `pip install` would take from its files and from the environment."""
    home, named = Path("~").expanduser(), os.environ.get("PIP_CONFIG_FILE", "")
    files: list[str | Path] = [
        *("/etc/xdg/pip/pip.conf", "/etc/pip.conf", home / ".pip/pip.conf"),
        home / "Library/Application Support/pip/pip.conf",
        Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "pip/pip.conf",
        *(Path(sys.prefix) / "pip.conf", named),
    ]
    parser = configparser.RawConfigParser()
    try:
        parser.read(() if named == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        reason = type(error).__name__  # Its message would quote a line, which may hold a login.
        raise NotRunError(f"pip.conf cannot be read ({reason}). `pip config debug` says where") from None
    stated = [item for each in ("global", "install") if each in parser for item in parser.items(each)]
    stated += [(name[4:].lower(), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.replace("_", "-"): value for name, value in stated if value}
