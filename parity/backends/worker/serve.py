"""The worker's side of the protocol: a JSON request on each line, and a line for each reply."""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import sys
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module, metadata
from typing import Any

from .adapter import Adapter, Json, Unavailable, Unsupported

ADAPTERS = {
    "hf": ".hf:Transformers",
    "rust": ".hf:Swapped",
    "tokenizers": ".readers:Tokenizers",
    "fastokens": ".readers:Fastokens",
    "sentencepiece": ".readers:SentencePiece",
    "vllm": ".vllm_local:Vllm",
    "vllm+rust": ".vllm_local:VllmOnRust",
    "vllm-mistral": ".vllm_local:VllmMistral",
    "vllm-rs": ".vllm_rs:RustFrontEnd",
    "server": ".vllm_server:Server",
    "vllm-engine": ".vllm_engine:Engine",
}
_KEPT_MODELS = 8
_LONGEST_ERROR = 500


def main(target: str) -> None:
    """`target` is a key of `ADAPTERS`, or the `module:Class` of a plug-in."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _die_with_parent(requests.fileno(), replies.fileno())
    # Libraries print, and start children. Neither may touch the protocol's pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.set_threshold(200_000, 50)  # Imports and vocabularies make many objects, and little garbage.
    worker = _Worker(target)
    for line in requests:
        for reply in worker.handle(json.loads(line)):
            replies.write(json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n")
            replies.flush()


def _die_with_parent(requests: int, replies: int) -> None:
    """A process of its own watches the pipe, since a hung library may hold the GIL for ever."""
    if os.fork():
        return
    os.close(replies)
    os.close(1)
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    hang_up.poll()
    os.killpg(0, signal.SIGKILL)


def _describe(error: BaseException) -> str:
    message = " ".join(str(error).split())[:_LONGEST_ERROR]
    return message if isinstance(error, (Unavailable, Unsupported)) else f"{type(error).__name__}: {message}"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


class _Worker:
    def __init__(self, target: str) -> None:
        self.target = ADAPTERS.get(target, target)
        self.loaded: OrderedDict[str, Any] = OrderedDict()

    def handle(self, request: Json) -> Iterator[Json]:
        try:
            adapter = self._adapter(request["model"])
            if request["request"] == "load":
                yield {"result": self._info(adapter)}
            elif request["request"] == "answer":
                yield from self._answers(adapter, request["cases"])
            else:
                yield {"result": getattr(adapter, request["request"])(*request["arguments"])}
        except Unavailable as error:
            yield {"failure": "unavailable", "message": _describe(error)}
        except Unsupported as error:
            yield {"failure": "unsupported", "message": _describe(error)}
        except BaseException as error:  # A Rust panic is no Exception.
            yield {"failure": "refused", "message": _describe(error)}

    def _adapter(self, model: Json) -> Any:
        key = json.dumps(model, sort_keys=True)
        if key not in self.loaded:
            adapter_class = self._adapter_class()
            self.loaded[key] = adapter_class(model)
            if len(self.loaded) > _KEPT_MODELS:
                getattr(self.loaded.popitem(last=False)[1], "close", lambda: None)()
        self.loaded.move_to_end(key)
        return self.loaded[key]

    def _adapter_class(self) -> Any:
        module, _, name = self.target.partition(":")
        try:
            return getattr(import_module(module, __package__), name)
        except Exception as error:
            missing = isinstance(error, ModuleNotFoundError) and "." not in (error.name or ".")
            if missing:
                raise Unavailable(f"{error.name} is not installed") from None  # type: ignore[attr-defined]
            raise Unavailable(f"this version of its library cannot be used ({_describe(error)})") from None

    def _info(self, adapter: Any) -> Json:
        versions = {package: _version(package) for package in getattr(adapter, "packages", ())}
        return {
            "operations": sorted(adapter.operations),
            "versions": {name: version for name, version in versions.items() if version},
            "python": ".".join(map(str, sys.version_info[:3])),
            "reads": getattr(adapter, "reads", Adapter.reads),
            "independent": getattr(adapter, "independent", Adapter.independent),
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
        if isinstance(result, tuple):
            return {"ids": list(map(int, result[0])), "text": result[1]}
        return {"ids": list(map(int, result))}
    except Unavailable:
        raise
    except BaseException as error:
        return {"error": _describe(error)}
