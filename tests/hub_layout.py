"""TinyLlama and Mistral come in two layouts: as the hub has them, and as a re-saved tokenizer alone.

A config changes which class loads them, so a test says which layout it means.
`python -m tests.hub_layout FOLDER` writes the hub's layout of both, to be given as PARITY_MODEL_DIR.
"""

import json
import shutil
import sys
from pathlib import Path

from tests.folders import Folder

TINYLLAMA, MISTRAL = "TinyLlama/TinyLlama-1.1B-Chat-v1.0", "mistralai/Mistral-7B-Instruct-v0.3"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json")
_NO_TENSORS = (2).to_bytes(8, "little") + b"{}"  # vLLM reads the header of a weights file.
_IDS = {"bos_token_id": 1, "eos_token_id": 2}
_SHARED = _IDS | {"num_attention_heads": 32, "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16"}
_CONFIGS = {
    TINYLLAMA: {
        "config.json": _SHARED
        | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "transformers_version": "4.35.0"}
        | {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
        | {"max_position_embeddings": 2048, "vocab_size": 32000},
        "generation_config.json": _IDS | {"pad_token_id": 0, "max_length": 2048},
    },
    MISTRAL: {
        "config.json": _SHARED
        | {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": None}
        | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_key_value_heads": 8}
        | {"max_position_embeddings": 32768, "vocab_size": 32768, "transformers_version": "4.42.0.dev0"},
        "generation_config.json": _IDS | {"_from_model_config": True},
        "params.json": {"dim": 4096, "n_layers": 32, "head_dim": 128, "hidden_dim": 14336, "n_heads": 32}
        | {"n_kv_heads": 8, "norm_eps": 1e-5, "vocab_size": 32768, "rope_theta": 1e6},
    },
}


def tokenizer_layout(source: Path, path: Path) -> Folder:
    """Copies a model in either layout as a tokenizer alone, with its template in a file of its own."""
    folder = Folder(source, path)
    template = folder.template
    for file in path.iterdir():
        if file.name not in _TOKENIZER_FILES:
            file.unlink()
    return folder.set_template(template)


def hub_layout(hub_id: str, source: Path, path: Path) -> Folder:
    folder = tokenizer_layout(source, path)
    folder.set(chat_template=folder.template)
    (folder / "chat_template.jinja").unlink()
    for name, document in _CONFIGS[hub_id].items():
        (folder / name).write_text(json.dumps(document, indent=2))
    (folder / "model.safetensors").write_bytes(_NO_TENSORS)
    if hub_id == MISTRAL:
        shutil.copyfile(folder / "tokenizer.model", folder / "tokenizer.model.v3")
        (folder / "consolidated.safetensors").write_bytes(_NO_TENSORS)
    return folder


if __name__ == "__main__":
    from parity.models import resolve_model

    for name in _CONFIGS:
        hub_layout(name, resolve_model(name).folder, Path(sys.argv[1]) / name)
