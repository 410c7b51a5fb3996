"""Reads a backend's name as the user writes it."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from parity.backends.environments import PACKAGES, SGLANG_PIN, Pin, parse_version
from parity.backends.extras import missing_extra, package_of
from parity.backends.table import (
    BUILT_IN,
    ENGINE,
    GGUF,
    HF_POOLING,
    NAMES,
    NOT_CHOSEN,
    SENTENCE_TRANSFORMERS,
    SERVER,
    SGLANG,
    BuiltIn,
    gguf_file_of,
    kind_of,
    traits_of,
)
from parity.errors import InputError
from parity.names import did_you_mean

ENTRY_POINT_GROUP = "parity.backends"
_PINNED = re.compile(r"\w+==")
_OF_THE_VLLM_EXTRA = ("vllm", "torch")


@dataclass(frozen=True)
class BackendSpec:
    name: str
    """The whole of what was written: `hf`, `hf==5.11.0`, `hf@/opt/train/bin/python` or a URL."""
    entry: BuiltIn
    """Its row in the table of backends. A plug-in gets a row with the defaults."""
    python: str | None = None
    file: str | None = None
    """The GGUF file that it is started for."""
    pin: Pin | None = None
    """The release that it runs on. Only starting a worker installs that."""

    @property
    def url(self) -> str | None:
        return self.name if kind_of(self.name) == SERVER else None

    def how_to_install(self, package: str) -> str:
        if self.pin:
            # With the release named again, the package cannot bring another one. SGLang's would bring the
            # GPU kernels that were left out.
            release = [] if self.pin == SGLANG_PIN else self.pin.requirements[:1]
            python, wanted = str(self.pin.folder / "bin" / "python"), package_of(package)
            command = shlex.join(["uv", "pip", "install", "--python", python, wanted, *release])
            return f"{self.pin.name} lacks {wanted}. Add it with `{command}`"
        if self.python:
            return f"{package_of(package)} is not installed for {self.python}. Install it there"
        if of_extra := missing_extra(package):
            return of_extra
        extra = "Run `pip install vllm` (Linux only)"
        fix = extra if package in _OF_THE_VLLM_EXTRA else f"Run `pip install {package}`"
        return f"{package} is not installed. {fix}, or choose other backends, such as --backend rust"


def parse_backend(name: str) -> BackendSpec:
    if name.startswith(("http://", "https://")):
        _check_url(name)
        return BackendSpec(name, BUILT_IN[SERVER])
    if kind_of(name) == GGUF:
        return BackendSpec(name, BUILT_IN[GGUF], file=_gguf_path(name))
    if name == SGLANG_PIN.name or (name == SGLANG_PIN.kind and find_spec("sglang") is None):
        return BackendSpec(name, BUILT_IN[SGLANG_PIN.kind], pin=SGLANG_PIN)
    if re.search("[=<>]", name.partition("@")[0]):
        return _pinned(name)
    if kind_of(name) in (HF_POOLING, SENTENCE_TRANSFORMERS) and _PINNED.match(at := name.partition("@")[2]):
        return BackendSpec(name, BUILT_IN[kind_of(name)], pin=_pinned(at).pin)
    kind, python = kind_of(name), _interpreter(name) if "@" in name else None
    if kind in (*NAMES, *NOT_CHOSEN):
        return BackendSpec(name, BUILT_IN[kind], python)
    plugged = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if kind in plugged:
        return BackendSpec(name, BuiltIn(plugged[kind]), python)
    known = [*NAMES, *plugged]
    hint = did_you_mean(kind, known)
    raise InputError(
        f"There is no backend {kind!r}.{hint} "
        f"Use {', '.join(known)}, hf==VERSION, vllm==VERSION, NAME@PYTHON, gguf:FILE or a URL."
    )


def _pinned(name: str) -> BackendSpec:
    kind, _, version = name.partition("==")
    if kind not in PACKAGES:
        raise InputError(f"{name}: only hf==VERSION and vllm==VERSION take a version, as in hf==4.57.6.")
    return BackendSpec(name, BUILT_IN[kind], pin=Pin(kind, parse_version(version, name)))


def check_choice(name: str) -> None:
    """Refuses a name that the user cannot choose as a backend or as the reference."""
    parse_backend(name)
    if kind_of(name) == ENGINE:
        raise InputError(f"{ENGINE} is the smoke run's backend. Run `parity smoke`.")
    if kind_of(name) in NOT_CHOSEN:
        raise InputError(
            f"{kind_of(name)} needs no naming: the `pooling` suite uses it where a model calls for it."
        )


def check_kind(name: str) -> None:
    """Refuses a mistyped name in a requirement. The backend need not be usable on this machine."""
    if not is_built_in(name):
        parse_backend(kind_of(name))


def is_built_in(name: str) -> bool:
    return kind_of(name) in BUILT_IN


def may_be_cached(name: str) -> bool:
    """A server, an engine or a plug-in may answer from things that we cannot see."""
    return is_built_in(name) and kind_of(name) not in (ENGINE, SGLANG) and not traits_of(name).remote


def reaches_outside(name: str) -> bool:
    """Tells whether using a backend installs a release, starts another interpreter or calls a server."""
    return name != kind_of(name) or name == SGLANG_PIN.kind or traits_of(name).remote


def in_interpreter(kind: str, python: str | None) -> str:
    return f"{kind}@{python}" if python else kind


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    # The address is not repeated, since it may hold the very secret that is refused.
    if not usable:
        raise InputError("A backend's URL is not usable. Write it as http://host:8000.")
    if parts.username or parts.password or parts.query:
        raise InputError("A backend's URL holds a login or a query. Put the key in PARITY_API_KEY instead.")


def _gguf_path(name: str) -> str:
    path = os.path.expanduser(gguf_file_of(name) or "")  # noqa: PTH111 (Path's raises on an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        raise InputError(f"{name}: there is no file {path!r}. Name one, as in gguf:out/model-Q4_K_M.gguf.")
    return str(Path(path).absolute())


def _interpreter(name: str) -> str:
    given = os.path.expanduser(name.partition("@")[2])  # noqa: PTH111 (keeps a leading ./)
    found = shutil.which(given) or shutil.which(str(Path(given) / "bin" / "python"))
    if not given or found is None:
        raise InputError(
            f"{name}: there is no interpreter {given!r}. Name one, as in hf@/opt/train/bin/python."
        )
    # Not resolved: an environment's python is a link, and is known by where the link lies.
    return str(Path(found).absolute())
