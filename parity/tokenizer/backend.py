"""Stands in for the `tokenizers.Tokenizer` inside a transformers tokenizer.

The real one stays, as the description of the pipeline: it takes every change, and it is what gets saved.
Encoding and decoding are the Rust core's, which is built again when the description has changed.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from parity import _native
from parity.tokenizer import encodings, streaming
from parity.tokenizer.counts import calls
from parity.tokenizer.errors import UnsupportedTokenizerError, loading

_COMPONENTS = frozenset({"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"})
_MODEL_OPTIONS = (
    "dropout",
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
    "max_input_chars_per_word",
    "alpha",
)
_CHANGING_METHODS = frozenset({"add_tokens", "add_special_tokens", "train", "train_from_iterator"})


def has_scores(description: Any) -> bool:
    """Tells whether a copy of this tokenizer may break ties otherwise than it does.

    `tokenizers` copies through JSON, and can misread the last bit of a Unigram model's score.
    """
    return type(description.model).__name__ == "Unigram"


def build_core(description: Any, name: str) -> _native.Core:
    added = [
        (
            token.content,
            token_id,
            description.id_to_token(token_id),
            token.special or description.decode([token_id], True) != description.decode([token_id], False),
        )
        for token_id, token in description.get_added_tokens_decoder().items()
    ]
    with loading(name):
        # The JSON does not say that a Unigram model draws its tokens at random.
        if getattr(description.model, "alpha", None):
            raise UnsupportedTokenizerError("Unigram sampling is not supported")
        try:
            json = description.to_str()
        except Exception as error:  # It raises nothing narrower.
            raise UnsupportedTokenizerError(
                f"a component written in Python ({error}) is not supported"
            ) from None
        return _native.load_live(json, added)


class Backend:
    # `__dict__` is for what callers hang on a tokenizer, as vLLM does.
    __slots__ = ("__dict__", "__weakref__", "_core", "_description", "_exposed", "_name")
    _core: _native.Core | None
    _description: Any
    _exposed: dict[str, object]
    """The last known state of each component that a caller has read, and so may change in place."""
    _name: str

    def __init__(self, description: Any, name: str, core: _native.Core | None = None) -> None:
        self._description, self._name, self._exposed = description, name, {}
        self._core = core or build_core(description, name)
        streaming.install()
        encodings.install()

    def _current_core(self) -> _native.Core:
        for component, known in self._exposed.items():
            if (state := self._state_of(component)) != known:
                self._core = None
                self._exposed[component] = state
        core = self._core
        if core is None:
            core = self._core = build_core(self._description, self._name)
        return core

    def _state_of(self, component: str) -> object:
        part = getattr(self._description, component)
        if component == "model":  # Its vocabulary is large, and cannot be changed in place.
            return [getattr(part, option, None) for option in _MODEL_OPTIONS]
        try:
            return None if part is None else part.__getstate__()
        except Exception:  # Written in Python. `build_core` says so.
            return object()

    def _watch(self, component: str) -> None:
        if component not in self._exposed:
            # A new dict, since another thread may be walking the old one.
            self._exposed = self._exposed | {component: self._state_of(component)}

    def encode_batch(
        self, input: Sequence[Any], is_pretokenized: bool = False, add_special_tokens: bool = True
    ) -> list[_native.Encoding]:
        settings = self._description
        rows = _native.encode_rows(
            self._current_core(),
            input,
            is_pretokenized,
            add_special_tokens,
            settings.encode_special_tokens,
            settings.truncation,
            settings.padding,
        )
        calls["encode"] += 1
        return rows

    encode_batch_fast = encode_batch

    def encode(
        self, sequence: Any, pair: Any = None, is_pretokenized: bool = False, add_special_tokens: bool = True
    ) -> _native.Encoding:
        item = sequence if pair is None else (sequence, pair)
        return self.encode_batch([item], is_pretokenized, add_special_tokens)[0]

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = True) -> str:
        text = self._current_core().decode(ids, skip_special_tokens)
        calls["decode"] += 1
        return text

    def decode_batch(self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = True) -> list[str]:
        texts = self._current_core().decode_batch(sequences, skip_special_tokens)
        calls["decode"] += 1
        return texts

    def _open_stream(
        self, prompt_ids: Iterable[int] | None, skip_special_tokens: bool
    ) -> _native.DecodeStream:
        return self._current_core().decode_stream(skip_special_tokens, prompt_ids=prompt_ids)

    # transformers reads these on every call, and `__getattr__` is slow to reach.
    truncation = property(lambda self: self._description.truncation)
    padding = property(lambda self: self._description.padding)
    encode_special_tokens = property(lambda self: self._description.encode_special_tokens)
    id_to_token = property(lambda self: self._description.id_to_token)
    token_to_id = property(lambda self: self._description.token_to_id)

    def __getattr__(self, name: str) -> Any:
        if name in Backend.__slots__:
            raise AttributeError(name)
        found = getattr(self._description, name)
        if name in _COMPONENTS:
            self._watch(name)
        if name not in _CHANGING_METHODS:
            return found

        def change(*args: Any, **options: Any) -> Any:
            try:
                return found(*args, **options)
            finally:
                self._core = None

        return change

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _COMPONENTS or name == "encode_special_tokens":
            setattr(self._description, name, value)
        else:
            object.__setattr__(self, name, value)
        if name in _COMPONENTS:
            self._core = None
            self._watch(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Backend":
        core = None if has_scores(self._description) else self._current_core()
        return Backend(copy.deepcopy(self._description, memo), self._name, core)

    def __copy__(self) -> "Backend":
        return self.__deepcopy__({})

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self._description, self._name)

    def __repr__(self) -> str:
        return f"<the Rust core of parity, running {self._name}>"
