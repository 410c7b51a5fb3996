"""GGUF files with a model's tokenizer and tiny weights, written by llama.cpp's own `gguf` library."""

import json
import os
import shutil
from pathlib import Path

import gguf
import numpy as np

_WIDTH = 32
_IN_ENVIRONMENT = Path(__file__).parents[1] / ".envs" / "llama.cpp" / "bin"
LLAMA_SERVER = shutil.which("llama-server", path=f"{_IN_ENVIRONMENT}{os.pathsep}{os.environ['PATH']}")


def _byte_level(writer, folder, pre, retype):
    document = json.loads((folder / "tokenizer.json").read_bytes())
    pieces = {token_id: token for token, token_id in document["model"]["vocab"].items()}
    types = dict.fromkeys(pieces, gguf.TokenType.NORMAL)
    for token in document["added_tokens"]:
        pieces[token["id"]] = token["content"]
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        types[token["id"]] = retype.get(token["content"], kind)
    writer.add_tokenizer_model("gpt2")
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list([pieces[each] for each in range(len(pieces))])
    writer.add_token_types([types[each] for each in range(len(pieces))])
    return len(pieces)


def _sentencepiece(writer, folder):
    tokens, scores, types = zip(*gguf.vocab.SentencePieceVocab(folder).all_tokens(), strict=True)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_scores(list(scores))
    writer.add_token_types(list(types))
    return len(tokens)


def write_gguf(path, folder, pre=None, *, retype=None, add_bos=None, template=None, weight=0.01):
    """`pre` names the split pattern of a byte-level model. `retype` gives added tokens other types."""
    folder, writer = Path(folder), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_context_length(4096)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(_WIDTH)
    is_byte_level = not (folder / "tokenizer.model").exists()
    size = _byte_level(writer, folder, pre, retype or {}) if is_byte_level else _sentencepiece(writer, folder)
    special = gguf.SpecialVocab(folder, load_merges=is_byte_level)
    special.chat_template = template or special.chat_template
    if add_bos is not None:
        special.add_special_token["bos"] = add_bos
    special.add_to_gguf(writer, quiet=True)
    shapes = {"token_embd": (size, _WIDTH), "output_norm": (_WIDTH,)}
    shapes |= {f"blk.0.{name}_norm": (_WIDTH,) for name in ("attn", "ffn")}
    shapes |= {f"blk.0.attn_{name}": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (_WIDTH, _WIDTH) for name in ("gate", "up", "down")}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.full(shape, weight, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)
