"""The worker's side of the protocol: a JSON request on each line, and a line for each reply."""

from __future__ import annotations

import errno
import hashlib
import inspect
import json
import os
import select
import signal
import sys
import traceback
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import reads
from .adapter import Adapter, BadUsage, Json, NoCount, NotInstalled, Rendered, Unavailable, Unsupported
from .collector import collect_seldom
from .introspect import config_stop_ids
from .stamps import newly_imported, stamp_import_folders
from .templates import WatchedClock

_LONG_LINE = 1 << 18
_ANSWER_PARTS = ("ids", "text", "mask", "message", "images")
_KEPT_MODELS = 8
_LONGEST_ERROR = 500
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def main(target: str) -> None:
    """Serves the adapter `target`, given as `module:Class`. A built-in one's module starts with a dot."""
    requests, replies = os.fdopen(os.dup(0), "rb", _LONG_LINE), os.fdopen(os.dup(1), "wb")
    _die_with_parent(requests.fileno(), replies.fileno())
    # Libraries print, and start children. Neither may touch the protocol's pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    collect_seldom()
    stamp_import_folders()
    worker = _Worker(target)
    # Long lists of IDs take several times as long without msgspec, which another interpreter may lack.
    fast = import_module("msgspec.json") if find_spec("msgspec") else None
    for line in requests:
        for reply in worker.handle(
            fast.decode(line) if fast and len(line) > _LONG_LINE else json.loads(line)
        ):
            replies.write(_as_line(reply, fast))
            replies.flush()


def _as_line(reply: Json, fast: Any) -> bytes:
    if fast:
        with suppress(TypeError, ValueError):  # Such as a lone surrogate.
            return bytes(fast.encode(reply) + b"\n")
    return json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n"


def _die_with_parent(requests: int, replies: int) -> None:
    """Ends this worker when its parent goes.

    A process of its own watches the pipe, since a hung library may hold the GIL for ever.
    """
    if os.fork():
        return
    os.close(replies)
    os.close(1)
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    hang_up.poll()
    os.killpg(0, signal.SIGKILL)


def _missing_package(error: BaseException) -> str | None:
    """Returns the package that an import lacked. A module that moved inside a package does not count."""
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name if name and "." not in name else None


def _not_an_answer(error: BaseException) -> Unavailable | None:
    """Recognises errors that come from what this machine lacks, and so say nothing of the model."""
    if package := _missing_package(error):
        return NotInstalled(package)
    if isinstance(error, (ImportError, MemoryError)) or getattr(error, "errno", None) in _NO_ROOM:
        return Unavailable(_describe(error))
    return error if isinstance(error, Unavailable) else None


def _describe(error: BaseException) -> str:
    message = " ".join(str(error).split())[:_LONGEST_ERROR]
    return message if isinstance(error, (Unavailable, Unsupported)) else f"{type(error).__name__}: {message}"


def _failure(error: BaseException) -> Json:
    if isinstance(error, BadUsage):
        return {"failure": "bad-usage", "detail": " ".join(str(error).split())[:_LONGEST_ERROR]}
    lack = error if isinstance(error, Unsupported) else _not_an_answer(error)
    if isinstance(lack, NotInstalled):
        return {"failure": "not-installed", "detail": lack.package}
    return {
        "failure": "not-run" if lack else "refused",
        "detail": _describe(lack or error),
        "own_words": error.own_words if isinstance(error, Unavailable) else None,
    }


def _error_kind(error: BaseException) -> str | None:
    """Returns the value of `cases.ErrorKind` that fits a library's exception, if one does."""
    if getattr(error, "status", None) == 400:
        return "bad-request"
    if isinstance(error, NoCount):
        return "no-count"
    # `tokenizers` raises a plain Exception for this, so its words are all that there is to go by.
    return "invalid-prefix" if "Invalid prefix" in str(error) else None


@cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def _has_vllm_plugins() -> bool:
    """Tells whether any are installed, but for vLLM's own and ours."""
    entries = (entry for each in metadata.distributions() for entry in each.entry_points)
    packages = {entry.module.partition(".")[0] for entry in entries if entry.group.startswith("vllm.")}
    return bool(packages - {"vllm", "parity"})


def _source_digest(adapter: Any) -> str:
    """Digests the adapter's module, since a plug-in may change without changing its version."""
    return hashlib.sha256(Path(inspect.getfile(type(adapter))).read_bytes()).hexdigest()


class _Worker:
    def __init__(self, target: str) -> None:
        self.target = target
        self.loaded: OrderedDict[str, Any] = OrderedDict()

    def handle(self, request: Json) -> Iterator[Json]:
        adapter = None
        try:
            if request["request"] == "versions":  # It is also asked where the model does not load.
                yield {"result": list(map(_version, request["arguments"]))}
                return
            if request["request"] == "imported":
                if "vllm" in sys.modules and _has_vllm_plugins():
                    raise Unavailable("a plug-in of vLLM may read any file or variable")
                if WatchedClock.was_read:
                    raise Unavailable("a template has read today's date")
                yield {"result": [newly_imported(), list(reads.variables)]}
                return
            adapter = self._adapter(request["model"])
            if request["request"] == "load":
                yield {"result": self._info(adapter)}
            elif request["request"] == "source":
                yield {"result": _source_digest(adapter)}
            elif request["request"] == "config_stop_ids":
                yield {"result": config_stop_ids(*request["arguments"])}
            elif request["request"] == "answer":
                yield from self._answers(adapter, request["cases"])
            else:
                yield {"result": getattr(adapter, request["request"])(*request["arguments"])}
        except BaseException as error:  # A Rust panic is no Exception.
            if getattr(adapter, "logs_failures", False):
                traceback.print_exc()
            yield _failure(error)

    def _adapter(self, model: Json) -> Any:
        key = json.dumps(model, sort_keys=True)
        if key not in self.loaded:
            try:
                self.loaded[key] = self._adapter_class()(model)
            except NotImplementedError as error:
                # A plug-in cannot import our `Unsupported`.
                if self.target.startswith("."):
                    raise
                raise Unsupported(str(error) or "it does not run this model") from None
            if len(self.loaded) > _KEPT_MODELS:
                getattr(self.loaded.popitem(last=False)[1], "close", lambda: None)()
        self.loaded.move_to_end(key)
        return self.loaded[key]

    def _adapter_class(self) -> Any:
        module, _, name = self.target.partition(":")
        try:
            return getattr(import_module(module, __package__), name)
        except Exception as error:
            if _missing_package(error):
                raise
            raise Unavailable(f"this version of its library cannot be used ({_describe(error)})") from None

    def _info(self, adapter: Any) -> Json:
        versions = {package: _version(package) for package in getattr(adapter, "packages", ())}
        return {
            "operations": sorted(adapter.operations),
            "versions": {name: version for name, version in versions.items() if version},
            "python": ".".join(map(str, sys.version_info[:3])),
            "reads": getattr(adapter, "reads", Adapter.reads),
            "independent": getattr(adapter, "independent", Adapter.independent),
            "traits": getattr(adapter, "traits", {}),
            **getattr(adapter, "details", dict)(),
        }

    def _answers(self, adapter: Any, cases: list[Json]) -> Iterator[Json]:
        concurrency = getattr(adapter, "concurrency", 1)
        if concurrency == 1:
            yield from (_answer(adapter, case) for case in cases)
            return
        pool = ThreadPoolExecutor(concurrency)
        try:
            yield from pool.map(partial(_answer, adapter), cases)
        finally:
            pool.shutdown(cancel_futures=True)


def _answer(adapter: Any, case: Json) -> Json:
    try:
        result = getattr(adapter, case["operation"])(case)
        if isinstance(result, str):
            return {"text": result}
        if isinstance(result, dict):
            return {part: result[part] for part in _ANSWER_PARTS if part in result}
        if isinstance(result, Rendered):
            return {"ids": list(map(int, result.ids)), "text": result.text, "images": result.images}
        return {"ids": list(map(int, result))}
    except BaseException as error:
        if _not_an_answer(error):
            raise
        return {"error": _describe(error), "error_kind": _error_kind(error)}
