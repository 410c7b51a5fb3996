"""What is read from the headers of weights, in each layout. None of it loads a tokenizer."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from parity.models.locate import model_in_folder
from parity.models.weights import Weights, embedding_rows, misfit_with_config, read_weights
from tests.weights import INPUT, OUTPUT, matrix, save_shards, save_weights

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def read(folder):
    return read_weights(model_in_folder(folder))


def misfit(folder, tensors, name="model.safetensors", **config):
    (folder / "config.json").write_text(json.dumps({"vocab_size": 50} | config))
    save_weights(folder, tensors, name)
    return misfit_with_config(model_in_folder(folder), read(folder))


@pytest.mark.parametrize(
    ("tensors", "rows"),
    [
        ({INPUT: 50, OUTPUT: 51}, (50, 51)),
        ({"wte.weight": 50, "wpe.weight": 9}, (50, None)),
        ({"gpt_neox.embed_in.weight": 50, "embed_out.weight": 50}, (50, 50)),
        ({"bert.embeddings.word_embeddings.weight": 50, "cls.predictions.decoder.weight": 50}, (50, 50)),
        ({"embeddings.word_embeddings.weight": 50, "embeddings.position_embeddings.weight": 9}, (50, None)),
        ({"tok_embeddings.weight": 50, "output.weight": 50, "layers.0.output.weight": 9}, (50, 50)),
        (
            {f"language_model.{INPUT}": 50, f"talker.{INPUT}": 9, "vision_tower.embeddings.weight": 9},
            (50, None),
        ),
        ({INPUT: 50, "model.layers.61.embed_tokens.weight": 9}, (50, None)),
        (
            {INPUT: 50, "lm_head.qweight": matrix(8, 50, "int32"), "lm_head.scales": 1},
            (50, None),
        ),  # GPTQ, AWQ
        ({INPUT: 50, OUTPUT: matrix(100, 1, "uint8")}, (50, None)),  # bitsandbytes
        ({INPUT: 50, OUTPUT: matrix(50, 1)}, (50, None)),  # The same, with floats as its storage.
        ({INPUT: matrix(25, 4, "int32")}, (None, None)),
        ({"model.encoder.embed_tokens.weight": 50, "model.decoder.embed_tokens.weight": 9}, (None, None)),
    ],
)
def test_the_embeddings_of_each_layout(tmp_path, tensors, rows):
    save_weights(tmp_path, tensors)
    weights = read(tmp_path)
    assert (weights.input_rows, weights.output_rows) == rows and not weights.is_damaged
    assert embedding_rows(model_in_folder(tmp_path)) == rows[0] and bool(weights.unread) == (rows[0] is None)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({INPUT: 47, OUTPUT: 47}, {}, "input embedding has 47"),
        ({INPUT: 53}, {}, "input embedding has 53"),
        ({INPUT: 50, OUTPUT: 47}, {}, "output embedding has 47"),
        ({INPUT: 50}, {"text_config": {"vocab_size": 53}}, "vocab_size 53"),
        ({INPUT: 47}, {"pad_vocab_size_multiple": 8}, "input embedding has 47"),
        ({INPUT: 56}, {"pad_vocab_size_multiple": 8}, None),
        ({INPUT: 58, OUTPUT: 50}, {}, None),
        ({INPUT: 50, OUTPUT: 47}, {"tie_word_embeddings": True}, None),
        ({INPUT: 64}, {"text_config": {}}, None),
    ],
)
def test_rows_are_compared_with_the_config(tmp_path, tensors, config, words):
    found = misfit(tmp_path, tensors, **config)
    assert words in found if words else found is None


@pytest.mark.parametrize(
    ("name", "rows"), [("weight", 53), ("base_layer.weight", 53), ("lora_embedding_A", None)]
)
def test_an_adapter_is_not_compared_with_a_stray_config(tmp_path, name, rows):
    tensors = {f"base_model.model.model.embed_tokens.{name}": 53}
    assert misfit(tmp_path, tensors, "adapter_model.safetensors") is None
    assert read(tmp_path).input_rows == rows


def test_shards_are_those_of_the_index(tmp_path):
    shards = save_shards(tmp_path, {INPUT: 50, OUTPUT: 51})
    save_weights(tmp_path, {INPUT: 9}, "model-00001-of-00009.safetensors")
    assert read(tmp_path) == Weights(50, 51)
    listed = model_in_folder(tmp_path)
    shards[1].unlink()
    assert read(tmp_path).is_damaged and f"{shards[1].name} is missing" in read(tmp_path).unread
    assert read_weights(replace(listed, hub_id="a/b")) == Weights(
        unread=f"{shards[1].name} was not downloaded"
    )
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": ')
    assert read(tmp_path).is_damaged


@pytest.mark.parametrize("ending", ["safetensors", "bin"])
def test_with_no_index_the_names_show_a_lost_shard(tmp_path, ending):
    stem = "model" if ending == "safetensors" else "pytorch_model"
    save_weights(tmp_path, {INPUT: 50}, f"{stem}-00001-of-00002.{ending}")
    assert read(tmp_path).is_damaged and "1 of the 2 shards" in read(tmp_path).unread
    save_weights(tmp_path, {OUTPUT: 50}, f"{stem}-00002-of-00002.{ending}")
    assert not read(tmp_path).is_damaged


def test_an_index_of_other_shards_is_damage_as_it_is_to_vllm(tmp_path):
    for shard in save_shards(tmp_path, {INPUT: 50, OUTPUT: 50}):
        shard.unlink()
    save_weights(tmp_path, {INPUT: 50}, "consolidated.safetensors")
    assert read(tmp_path) == Weights(50)
    save_weights(tmp_path, {INPUT: 50})
    assert read(tmp_path).is_damaged


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.safetensors", b"", "empty"),
        ("model.safetensors", LFS_POINTER, "Git LFS pointer"),
        (
            "model.safetensors.index.json",
            b'{"weight_map": {"a": "model-1-of-2.safetensors"}}',
            "no safetensors",
        ),
        ("pytorch_model.bin", b"no pickle", "no safetensors"),
    ],
)
def test_what_is_not_there_is_said_and_is_no_damage(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    assert words in read(tmp_path).unread and not read(tmp_path).is_damaged


def test_every_truncation_is_damage_and_no_wrong_byte_raises(tmp_path):
    path, draw = save_weights(tmp_path, {INPUT: 3}), random.Random(0)
    whole = path.read_bytes()
    for length in range(len(whole) - 1, 0, -3):
        os.truncate(path, length)
        assert read(tmp_path).is_damaged
    for at in range(0, len(whole), 2):
        path.write_bytes(whole[:at] + draw.randbytes(1) + whole[at + 1 :])
        assert read(tmp_path).input_rows or read(tmp_path).unread


@pytest.mark.slow
def test_what_transformers_saves_fits_its_config(tmp_path):
    pytest.importorskip("torch")
    script = """
import sys, transformers as t
small = dict(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
for kind in ("llama", "gpt2", "bert", "gpt_neox"):
    model = t.AutoModelForCausalLM.from_config(t.AutoConfig.for_model(kind, **small))
    model.resize_token_embeddings(53, pad_to_multiple_of=64, mean_resizing=False)
    model.save_pretrained(f"{sys.argv[1]}/{kind}", max_shard_size="3KB")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    for kind in ("llama", "gpt2", "bert", "gpt_neox"):
        model = model_in_folder(tmp_path / kind)
        assert embedding_rows(model) == 64 and misfit_with_config(model, read_weights(model)) is None
