"""A `tokenizers.decoders.DecodeStream` that also takes a swapped backend, which the real one refuses."""

import copy
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from parity import _native
from parity.tokenizer.counts import calls


class DecodeStream:
    """Passes each step to the core's stream or to the real one, as the first step's tokenizer decides."""

    __slots__ = ("_ids", "_ours", "_skip", "_theirs")
    real: ClassVar[Any] = None

    def __init__(self, ids: Sequence[int] | None = None, skip_special_tokens: bool | None = False) -> None:
        self._ids, self._skip = None if ids is None else list(ids), bool(skip_special_tokens)
        self._ours: _native.DecodeStream | None = None
        self._theirs: Any = None

    def step(self, tokenizer: Any, id: int | Sequence[int]) -> str | None:
        if self._ours is not None:
            calls["stream"] += 1
            return self._ours.step(id)
        if self._theirs is not None:
            text: str | None = self._theirs.step(tokenizer, id)
            return text
        if hasattr(type(tokenizer), "_open_stream"):
            self._ours = tokenizer._open_stream(self._ids, self._skip)
        else:
            self._theirs = DecodeStream.real(ids=self._ids, skip_special_tokens=self._skip)
        return self.step(tokenizer, id)

    def __copy__(self) -> "DecodeStream":
        return copy.deepcopy(self)


def install() -> None:
    """Replaces the real `DecodeStream` by this one. No result of an unswapped tokenizer changes."""
    import tokenizers.decoders

    if DecodeStream.real is not None:
        return
    DecodeStream.real = tokenizers.decoders.DecodeStream
    # Some modules have already imported it by name.
    for name, module in list(sys.modules.items()):
        is_user = name == "tokenizers.decoders" or name.startswith(("transformers.", "vllm."))
        if is_user and getattr(module, "__dict__", {}).get("DecodeStream") is DecodeStream.real:
            module.__dict__["DecodeStream"] = DecodeStream
