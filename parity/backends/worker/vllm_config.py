"""What vLLM's front ends need to start on a folder that has no weights, and perhaps no config."""

from __future__ import annotations

import json
import shutil
import tempfile
from pathlib import Path

from .adapter import Json

STAND_IN_ARCHITECTURE = "TokenizerOnly"
POOLING_TASKS = {"embedding": "embed", "reranking": "classify", "classification": "classify"}
"""vLLM's task for each kind of model that does not generate."""
_ROOM = 1 << 20
"""For a vocabulary of unknown size."""
_NO_CONTEXT = _ROOM + 7
"""Leaves room for our long probes. It is no round number, so that no real length is taken for it."""
_BESIDE_THE_CONFIG = ("generation_config.json", "modules.json", "config_sentence_transformers.json")
_NO_TENSORS = (2).to_bytes(8, "little") + b"{}"


def stand_in(model: Json) -> Json:
    return {"vocab_size": model["config"]["vocab_size"] or _ROOM, "max_position_embeddings": _NO_CONTEXT}


def runner_flags(model: Json) -> list[str]:
    """vLLM would tell the runner from the model's class, which is not imported."""
    task = POOLING_TASKS.get(model.get("kind", ""))
    return ["--runner", "pooling", "--convert", task] if task else ["--runner", "generate"]


def unless_stand_in(max_model_len: int | None) -> int | None:
    """Returns None for the length that stands in where neither a config nor a flag gives one."""
    return None if max_model_len == _NO_CONTEXT else max_model_len


def own_config(model: Json) -> Json:
    path = Path(model["folder"], "config.json")
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def architectures(model: Json) -> list[str]:
    named = own_config(model).get("architectures")
    return [str(name) for name in named] if isinstance(named, list) else []


def _own_config_completed(model: Json) -> Json:
    """A config that gives no vocabulary size would get its class's default, which is not this model's."""
    own = own_config(model)
    return {
        **own,
        "model_type": own.get("model_type") or "llama",
        "architectures": architectures(model) or [STAND_IN_ARCHITECTURE],
        **({} if model["config"]["vocab_size"] else {"vocab_size": _ROOM}),
    }


def own_config_folder(model: Json) -> str | None:
    """Returns a folder with the model's own config, unless that says too little to start a server on."""
    completed = _own_config_completed(model)
    if completed == own_config(model):
        return folder_as_served(model)
    return _folder_of(model, completed) if model["states_context"] else None


def stand_in_folder(model: Json, model_type: str, named: list[str]) -> str:
    """Returns a folder whose config keeps only what vLLM picks a tokenizer and a renderer by."""
    return _folder_of(model, {"model_type": model_type, "architectures": named, **stand_in(model)})


def _folder_of(model: Json, config: Json) -> str:
    folder = Path(tempfile.mkdtemp(prefix="config-"))
    (folder / "config.json").write_text(json.dumps(config))
    # vLLM reads these from the folder of the config, and not from that of the tokenizer.
    for name in model["files"]:
        if name in _BESIDE_THE_CONFIG or name.startswith("sentence_") or name.endswith("Pooling/config.json"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(model["folder"], name), folder / name)
    return str(folder)


def folder_with_config(model: Json) -> str:
    """Returns one folder with the model's files and a whole config."""
    served, completed = folder_as_served(model), _own_config_completed(model)
    if completed == own_config(model):
        return served
    folder = _folder_of(model, completed if model["states_context"] else stand_in(model) | completed)
    for file in Path(served).iterdir():
        if not Path(folder, file.name).exists():
            Path(folder, file.name).symlink_to(file.absolute())
    return folder


def folder_as_served(model: Json) -> str:
    """The model's folder, with empty weights in place of those that were listed and not downloaded.

    vLLM chooses mistral-common by the names of the weights files.
    """
    source = Path(model["folder"])
    if all((source / name).exists() for name in model["files"]):
        return str(source)
    folder = Path(tempfile.mkdtemp(prefix="served-"))
    for name in model["files"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (source / name).exists():
            (folder / name).symlink_to(source / name)
        else:
            (folder / name).write_bytes(_NO_TENSORS)
    return str(folder)
