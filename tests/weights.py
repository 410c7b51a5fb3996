"""Writes safetensors files of zeros, with the library itself."""

import json

import numpy as np
from safetensors.numpy import save_file

INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def matrix(rows, columns=4, dtype="float16"):
    return np.zeros((rows, columns), dtype)


def save_weights(folder, tensors, name="model.safetensors"):
    """A number stands for a matrix with that many rows."""
    arrays = {key: matrix(each) if isinstance(each, int) else each for key, each in tensors.items()}
    save_file(arrays, str(folder / name), metadata={"format": "pt"})
    return folder / name


def save_shards(folder, tensors):
    names = {key: f"model-{at:05}-of-{len(tensors):05}.safetensors" for at, key in enumerate(tensors, 1)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return [save_weights(folder, {key: tensors[key]}, name) for key, name in names.items()]


def vocab_size(folder):
    return json.loads((folder / "config.json").read_text())["vocab_size"]
