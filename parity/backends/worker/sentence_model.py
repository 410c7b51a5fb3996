"""Runs a sentence-transformers model's own `encode` or `predict` with no weights, to see its input."""

from __future__ import annotations

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from .adapter import Adapter, Json, NotInstalled, Unavailable
from .introspect import facts_of, pipeline_of
from .pooled_input import pooled_answer
from .templates import WatchedClock, template_clock

_OF_TEXT = ("text", "message")
_LONGEST_ERROR = 300
_MISSERVED = (("CrossEncoder", "embedding"), ("SentenceTransformer", "reranking"))


class _Tokenized(Exception):
    """Carries the model's input out of the call that would run the model."""


def _stop_before_the_model(features: Json, **_: Any) -> NoReturn:
    raise _Tokenized(features)


def _without_weights(cls: Any, /, *_: Any, config: Any, **__: Any) -> Any:
    """Stands in for `from_pretrained`. The model has its real class, and tensors of no size."""
    import torch

    with torch.device("meta"):
        model = cls(config)
    return model._apply(lambda tensor: torch.empty(0, dtype=tensor.dtype))


def _is_own(module: Json, name: str) -> bool:
    return bool(module["type"].startswith("sentence_transformers.") and module["type"].endswith(f".{name}"))


def _demand_poolers(source: Path) -> None:
    """Without their settings sentence-transformers does not load, and vLLM pools by its own default."""
    for each in json.loads((source / "modules.json").read_bytes()):
        if _is_own(each, "Pooling") and not (source / each["path"] / "config.json").is_file():
            raise Unavailable(
                "modules.json names a pooling module whose config.json is missing. Copy the model again, "
                "with its subfolders, such as 1_Pooling"
            )


def _input_folder(model: Json) -> Path:
    """Returns the model's files with only the module that tokenizes, so that no other one is imported."""
    source, folder = Path(model["folder"]), Path(tempfile.mkdtemp(prefix="sentence-"))
    for name in model["files"]:
        is_left_out = name in ("modules.json", "adapter_config.json")
        if not is_left_out and (model["trust_remote_code"] or not name.endswith(".py")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(source / name)
    if "config.json" not in model["files"]:  # An adapter is loaded with its base model's.
        (folder / "config.json").symlink_to(Path(model["config_folder"], "config.json").absolute())
    if "modules.json" in model["files"]:
        first = json.loads((source / "modules.json").read_bytes())[0]
        _demand_poolers(source)
        if not _is_own(first, "Transformer"):
            raise Unavailable(
                f"its input is made by the module {first['type']} of modules.json, and only "
                "sentence-transformers' own Transformer module is run"
            )
        (folder / "modules.json").write_text(json.dumps([first]))
    return folder


def _class_name(model: Json) -> str:
    if "modules.json" not in model["files"]:
        return "CrossEncoder"
    path = Path(model["folder"], "config_sentence_transformers.json")
    name = json.loads(path.read_bytes()).get("model_type") if path.is_file() else None
    if name not in (None, "SentenceTransformer", "CrossEncoder"):
        raise Unavailable(f"the input of a {name} model cannot be compared")
    return name or "SentenceTransformer"


class SentenceModel(Adapter):
    operations = ("pooled",)
    packages = ("sentence-transformers", "transformers", "tokenizers")
    reads = "transformers"
    independent = False

    def __init__(self, model: Json) -> None:
        folder, self._class = _input_folder(model), _class_name(model)
        if (self._class, model["kind"]) in _MISSERVED:
            raise Unavailable(
                f"it was trained as a {self._class}, and would be served for {model['kind']}. Check "
                "--convert, --hf-overrides and the architecture in config.json"
            )
        if find_spec("sentence_transformers") is None:
            raise NotInstalled("sentence_transformers")
        import sentence_transformers
        import torch
        from transformers import PreTrainedModel

        # A cross-encoder would otherwise import and call the function that its config names.
        options = {"activation_fn": torch.nn.Identity()} if self._class == "CrossEncoder" else {}
        options.update(device="cpu", local_files_only=True, trust_remote_code=model["trust_remote_code"])
        try:
            with patch.object(PreTrainedModel, "from_pretrained", classmethod(_without_weights)):
                self._model = getattr(sentence_transformers, self._class)(str(folder), **options)
            self._model.forward = _stop_before_the_model
            formatter = self._model[0].input_formatter
            self._media = [each for each in formatter.supported_modalities if each not in _OF_TEXT]
            # A model that takes images would fetch a text that looks like an image's URL.
            formatter.supported_modalities = [
                each for each in formatter.supported_modalities if each in _OF_TEXT
            ]
            document = "b" if self._class == "CrossEncoder" else None
            self.pooled({"text": "a", "document": document, "prompt_name": None})
        except Exception as error:
            problem = " ".join(f"{type(error).__name__}: {error}".split()).replace(str(folder), "MODEL")
            raise Unavailable(
                f"sentence-transformers {sentence_transformers.__version__} cannot load the model here "
                f"({problem[:_LONGEST_ERROR]})"
            ) from None

    def details(self) -> Json:
        notes = ["only text was compared, and the model takes other media too"] if self._media else []
        return {"tokenizer_class": type(self._model.tokenizer).__name__, "notes": notes}

    def facts(self) -> Json:
        return facts_of(self._model.tokenizer)

    def pipeline(self) -> str | None:
        return pipeline_of(self._model.tokenizer)

    def pooled(self, case: Json) -> Json:
        name = case["prompt_name"]
        given = case["text"] if case["document"] is None else (case["text"], case["document"])
        method = {"query": "encode_query", "document": "encode_document"}.get(name, "encode")
        run = getattr(self._model, "predict" if self._class == "CrossEncoder" else method)
        try:
            with template_clock(WatchedClock):
                run([given], prompt_name=name, show_progress_bar=False)
        except _Tokenized as tokenized:
            (features,) = tokenized.args
        else:
            raise Unavailable("this sentence-transformers does not show its model's input. Upgrade it")
        mask = features.get("attention_mask")
        attended = slice(None) if mask is None else mask[0].bool()
        parts = (
            features[key][0][attended].tolist() for key in ("input_ids", "token_type_ids") if key in features
        )
        return pooled_answer(*parts)
