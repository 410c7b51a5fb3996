"""A backend's name, as the user writes it."""

import os
import shutil
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import urlsplit

from parity.errors import InputError
from parity.names import did_you_mean

ENTRY_POINT_GROUP = "parity.backends"
BUILT_IN = (
    *("hf", "tokenizers", "rust", "vllm", "vllm+rust", "vllm-mistral", "vllm-rs"),
    *("sentencepiece", "fastokens"),
)
SERVER, ENGINE = "server", "vllm-engine"
_ALSO = "or choose other backends, such as --backend rust"
_INSTALL = {
    "vllm": f"Install the `vllm` extra of tokenizer-parity (Linux only), {_ALSO}",
    "torch": f"Install the `vllm` extra of tokenizer-parity (Linux only), {_ALSO}",
}


@dataclass(frozen=True)
class BackendSpec:
    name: str
    """The whole of what was written: `hf`, `hf@/opt/train/bin/python` or a URL."""
    kind: str
    """`hf`, `server` and so on."""
    adapter: str
    python: str | None = None

    @property
    def url(self) -> str | None:
        return self.name if self.kind == SERVER else None

    def advice(self, problem: str) -> str:
        package, _, rest = problem.partition(" ")
        if rest != "is not installed":
            return problem
        if self.python:
            return f"{problem} for {self.python}. Install it there"
        return f"{problem}. {_INSTALL.get(package, f'Run `pip install {package}`, {_ALSO}')}"


def kind_of(name: str) -> str:
    return SERVER if name.startswith(("http://", "https://")) else name.partition("@")[0]


def parse_backend(name: str) -> BackendSpec:
    kind = kind_of(name)
    if name.startswith(("http://", "https://")):
        _check_url(name)
        return BackendSpec(name, SERVER, SERVER)
    python = _interpreter(name) if "@" in name else None
    if kind in (*BUILT_IN, ENGINE):
        return BackendSpec(name, kind, kind, python)
    plugged = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if kind in plugged:
        return BackendSpec(name, kind, plugged[kind], python)
    known = [*BUILT_IN, *plugged]
    hint = did_you_mean(kind, known)
    raise InputError(f"There is no backend {kind!r}.{hint} Use {', '.join(known)}, NAME@PYTHON or a URL.")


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


def _interpreter(name: str) -> str:
    given = os.path.expanduser(name.partition("@")[2])  # noqa: PTH111 (keeps a leading ./)
    found = shutil.which(given) or shutil.which(str(Path(given) / "bin" / "python"))
    if not given or found is None:
        raise InputError(
            f"{name}: there is no interpreter {given!r}. Name one, as in hf@/opt/train/bin/python."
        )
    # Not resolved: an environment's python is a link, and is known by where the link lies.
    return str(Path(found).absolute())
