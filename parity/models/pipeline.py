"""Takes a tokenizer's JSON apart, so that its parts can be compared, exchanged and run."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from parity.memo import once
from parity.models.locate import Model
from parity.storage import digest

STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder", "truncation", "padding")
TABLES = ("vocabulary", "merges")
PARTS = ("added_tokens", "added_flags", *STAGES, "model_options", *TABLES)
FLAGS = ("special", "normalized", "lstrip", "rstrip", "single_word")

_MEMBERS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}
_EMPTY_MODEL = {"type": "BPE", "vocab": {}, "merges": []}
_KEPT_MODELS = 6
_models: OrderedDict[tuple[str, ...], Any] = OrderedDict()
_models_lock = threading.Lock()
_STAGE_NAMES = {
    "added_flags": "added tokens' flags",
    "pre_tokenizer": "pre-tokenizer",
    "post_processor": "post-processor",
}


def steps_of(stage: str, component: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Returns a stage's components in order, with sequences flattened."""
    if component is None:
        return []
    if component.get("type") != "Sequence":
        return [component]
    return [step for member in component[_MEMBERS[stage]] for step in steps_of(stage, member)]


def stage_name(part: str) -> str:
    return _STAGE_NAMES.get(part, part.replace("_", " "))


Packed = tuple[tuple[bytes, ...], tuple[str, ...]]
"""The JSON and the digest of each of `PARTS`, which is how the cache holds a pipeline."""


class _Document(msgspec.Struct):
    model: dict[str, msgspec.Raw]
    added_tokens: list[dict[str, Any]] | None = None
    normalizer: Any = None
    pre_tokenizer: Any = None
    post_processor: Any = None
    decoder: Any = None
    truncation: Any = None
    padding: Any = None


class _Json:
    """A part that is decoded when it is first needed. Most runs never look at the merges."""

    def __init__(self, part: str, content: bytes) -> None:
        self._part, self.content = part, content

    @cached_property
    def value(self) -> Any:
        if self._part != "merges":
            return msgspec.json.decode(self.content)
        merges = msgspec.json.decode(self.content, type=list[tuple[str, ...] | str])
        return [tuple(each.split(" ")) if isinstance(each, str) else each for each in merges]

    @cached_property
    def digest(self) -> str:
        return digest(self.value)


_shared_table = lru_cache(maxsize=2 * _KEPT_MODELS)(_Json)


def _json(part: str, content: bytes) -> _Json:
    """A model's readers mostly have the same tables, which are then decoded and digested once."""
    return _shared_table(part, content) if part in TABLES else _Json(part, content)


class _Parts(Mapping[str, Any]):
    def __init__(self, held: Mapping[str, Any]) -> None:
        self.held = dict(held)

    def __getitem__(self, part: str) -> Any:
        held = self.held[part]
        return held.value if isinstance(held, _Json) else held

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)


def pack(serialized: str) -> Packed:
    """Takes apart JSON that `tokenizers` itself wrote, in which equal pipelines are spelled alike."""
    document = msgspec.json.decode(serialized, type=_Document)
    options, added = dict(document.model), document.added_tokens or []
    values = {
        **{stage: getattr(document, stage) for stage in STAGES},
        "vocabulary": options.pop("vocab"),
        "merges": options.pop("merges", []),
        "model_options": options,
        "added_tokens": {token["content"]: token["id"] for token in added},
        "added_flags": {token["content"]: {flag: token[flag] for flag in FLAGS} for token in added},
    }
    parts = [_json(part, msgspec.json.encode(values[part])) for part in PARTS]
    return tuple(each.content for each in parts), tuple(each.digest for each in parts)


class Pipeline:
    """A tokenizer as separate parts, with one entry in `parts` for each name in `PARTS`. It never changes."""

    def __init__(self, parts: Mapping[str, Any], digests: Mapping[str, str] | None = None) -> None:
        self.parts = _Parts(parts)
        self.digests = {part: (digests or {}).get(part) or digest(self.parts[part]) for part in PARTS}
        self._hybrids: dict[tuple[tuple[str, str], ...], Pipeline] = {}

    @staticmethod
    def parse(serialized: str) -> "Pipeline":
        return Pipeline.unpack(pack(serialized))

    @staticmethod
    @lru_cache(maxsize=8)
    def unpack(packed: Packed) -> "Pipeline":
        parts, digests = map(_json, PARTS, packed[0]), packed[1]
        return Pipeline(dict(zip(PARTS, parts, strict=True)), dict(zip(PARTS, digests, strict=True)))

    def __getitem__(self, part: str) -> Any:
        return self.parts[part]

    def steps(self, stage: str) -> list[dict[str, Any]]:
        return steps_of(stage, self.parts[stage])

    @cached_property
    def byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in self.steps("pre_tokenizer"))

    @property
    def dropout(self) -> float | None:
        chance: float | None = self.parts["model_options"].get("dropout")
        return chance

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The ID of each entry in the model's own vocabulary, without the added tokens."""
        table = self.parts["vocabulary"]
        return table if isinstance(table, dict) else {entry[0]: index for index, entry in enumerate(table)}

    @cached_property
    def pieces(self) -> dict[int, str]:
        tables = self.vocabulary, self.parts["added_tokens"]
        return dict(chain.from_iterable(zip(each.values(), each, strict=True) for each in tables))

    def token_id(self, token: str) -> int | None:
        found: int | None = self.parts["added_tokens"].get(token, self.vocabulary.get(token))
        return found

    def differing_parts(self, other: "Pipeline") -> list[str]:
        differing = [part for part in PARTS if self.digests[part] != other.digests[part]]
        ours, theirs = self.parts["added_flags"], other.parts["added_flags"]
        if "added_flags" in differing and all(ours[token] == theirs[token] for token in ours.keys() & theirs):
            differing.remove("added_flags")
        return differing

    def with_parts_of(self, other: "Pipeline", parts: Iterable[str]) -> "Pipeline":
        key = tuple((part, other.digests[part]) for part in sorted(parts))
        if not key:
            return self
        if key not in self._hybrids:
            taken = {part: other.parts.held[part] for part, _ in key}
            first, last = (self, other) if "added_flags" in taken else (other, self)
            taken["added_flags"] = first["added_flags"] | last["added_flags"]
            self._hybrids[key] = Pipeline(self.parts.held | taken, self.digests | dict(key))
        return self._hybrids[key]

    def replacing(self, **parts: Any) -> "Pipeline":
        kept = {part: value for part, value in self.digests.items() if part not in parts}
        return self.with_parts_of(Pipeline(self.parts.held | parts, kept), parts)

    @once
    def by_merging(self) -> "Pipeline":
        """Returns this pipeline with `ignore_merges` off, so that every word is built by merges."""
        options = self.parts["model_options"]
        if not options.get("ignore_merges"):
            return self
        return self.replacing(model_options=options | {"ignore_merges": False})

    @cached_property
    def tokenizer(self) -> Any:
        """This pipeline as a `tokenizers.Tokenizer`."""
        import tokenizers

        stages = {stage: self.parts[stage] for stage in STAGES}
        tokenizer = _from_document({**stages, "model": _EMPTY_MODEL})
        tokenizer.model = self._model()
        flags = self.parts["added_flags"]
        added = sorted(self.parts["added_tokens"], key=self.parts["added_tokens"].get)
        tokenizer.add_tokens([tokenizers.AddedToken(token, **flags[token]) for token in added])
        return tokenizer

    def _model(self, built: Any = None) -> Any:
        # Building the model is the one slow step, and most hybrids share it.
        key = tuple(self.digests[part] for part in ("model_options", *TABLES))
        with _models_lock:
            if key not in _models:
                _models[key] = built or _from_document({"model": self._model_document()}).model
                if len(_models) > _KEPT_MODELS:
                    _models.popitem(last=False)
            _models.move_to_end(key)
            return _models[key]

    def _model_document(self) -> dict[str, Any]:
        options, known = self.parts["model_options"], self.vocabulary
        model = {**options, "vocab": self.parts["vocabulary"]}
        if options.get("type") == "BPE":
            # A hybrid may pair one side's merges with the other's vocabulary.
            skip = len(options.get("continuing_subword_prefix") or "")
            model["merges"] = [
                (left, right)
                for left, right in self.parts["merges"]
                if left in known and right in known and left + right[skip:] in known
            ]
        return model


@once
def as_written(model: Model) -> Pipeline | None:
    """Returns the pipeline in a model's tokenizer.json, or None if it has none that `tokenizers` reads."""
    packed = model.from_tokenizer_json(_read_pipeline, Packed, "tokenizers")
    return Pipeline.unpack(packed) if packed else None


def _read_pipeline(path: Path) -> Packed | None:
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except BaseException as error:  # It raises plain Exception, or panics.
        if isinstance(error, KeyboardInterrupt):
            raise
        return None
    packed = pack(tokenizer.to_str())
    Pipeline.unpack(packed)._model(tokenizer.model)
    return packed


def _from_document(document: dict[str, Any]) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_str(msgspec.json.encode(document).decode())
