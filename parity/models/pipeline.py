"""Takes a tokenizer's JSON apart, so that its parts can be compared, exchanged and run."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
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
_models_lock, _reading_lock = threading.Lock(), threading.Lock()
_STAGE_NAMES = {
    "added_flags": "added tokens' flags",
    "pre_tokenizer": "pre-tokenizer",
    "post_processor": "post-processor",
}


def stage_name(part: str) -> str:
    return _STAGE_NAMES.get(part, part.replace("_", " "))


class Pipeline:
    """A tokenizer as separate parts, with one entry in `parts` for each name in `PARTS`. It never changes."""

    def __init__(self, parts: Mapping[str, Any], digests: Mapping[str, str] | None = None) -> None:
        self.parts = dict(parts)
        self.digests = {part: (digests or {}).get(part) or digest(parts[part]) for part in PARTS}
        self._hybrids: dict[tuple[tuple[str, str], ...], Pipeline] = {}

    @staticmethod
    @lru_cache(maxsize=8)
    def parse(serialized: str) -> "Pipeline":
        """Parses JSON that `tokenizers` itself wrote, in which equal pipelines are spelled alike."""
        document = msgspec.json.decode(serialized)
        options = dict(document["model"])
        added = document.get("added_tokens") or []
        merges = options.pop("merges", [])
        if merges and isinstance(merges[0], str):
            merges = [pair.split(" ") for pair in merges]
        return Pipeline(
            {
                **{stage: document.get(stage) for stage in STAGES},
                "vocabulary": options.pop("vocab"),
                "merges": list(map(tuple, merges)),
                "model_options": options,
                "added_tokens": {token["content"]: token["id"] for token in added},
                "added_flags": {token["content"]: {flag: token[flag] for flag in FLAGS} for token in added},
            }
        )

    def __getitem__(self, part: str) -> Any:
        return self.parts[part]

    def steps(self, stage: str) -> list[dict[str, Any]]:
        """Returns a stage's components in order, with sequences flattened."""

        def flatten(component: dict[str, Any] | None) -> list[dict[str, Any]]:
            if component is None:
                return []
            if component["type"] != "Sequence":
                return [component]
            return [step for member in component[_MEMBERS[stage]] for step in flatten(member)]

        return flatten(self.parts[stage])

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
        entries = (*self.vocabulary.items(), *self.parts["added_tokens"].items())
        return {token_id: token for token, token_id in entries}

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
            taken = {part: other.parts[part] for part, _ in key}
            first, last = (self, other) if "added_flags" in taken else (other, self)
            taken["added_flags"] = first["added_flags"] | last["added_flags"]
            self._hybrids[key] = Pipeline(self.parts | taken, self.digests | dict(key))
        return self._hybrids[key]

    def replacing(self, **parts: Any) -> "Pipeline":
        kept = {part: value for part, value in self.digests.items() if part not in parts}
        return self.with_parts_of(Pipeline(self.parts | parts, kept), parts)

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


def as_written(model: Model) -> Pipeline | None:
    """Returns the pipeline in a model's tokenizer.json, or None if it has none that `tokenizers` reads."""
    with _reading_lock:  # A second thread that asks waits for the first, and does not read the file too.
        return _as_written(model)


@lru_cache(maxsize=8)
def _as_written(model: Model) -> Pipeline | None:
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    except BaseException as error:  # It raises plain Exception, or panics.
        if isinstance(error, KeyboardInterrupt):
            raise
        return None
    pipeline = Pipeline.parse(tokenizer.to_str())
    pipeline._model(tokenizer.model)
    return pipeline


def _from_document(document: dict[str, Any]) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_str(msgspec.json.encode(document).decode())
