import json

import pytest

from parity.errors import InputError
from parity.models.locate import model_in_folder
from parity.run import Target
from parity.run.session import Session
from tests.agents import as_adapter

CUSTOM = """
template = "{instruction}{schema}:{prefill}"
add_bos = false
add_eos = true
bos_token = "<|im_start|>"
bos_id = 1
eos_token = "<|im_end|>"
eos_id = 2
context = 512
pad_id = 0
"""


def profile_of(pool, folder, **target):
    return Session(Target(model=str(folder), **target), pool).sides.profile()


@pytest.mark.parametrize(("name", "pad"), [("tinyllama", 2), ("mistral", 2), ("smollm3", 128012)])
def test_a_profile_is_recognised_whatever_the_folder_is_called(pool, copy_of, name, pad):
    profile = profile_of(pool, copy_of(name))
    assert (profile.name, profile.pad_id) == (name, pad)


def test_any_other_model_gets_its_own_delimiters(pool, model_folder):
    profile = profile_of(pool, model_folder("smollm2"))
    assert (profile.name, profile.bos_token, profile.eos_token, profile.context) == (
        "generic",
        "<|im_start|>",
        "<|im_end|>",
        8192,
    )


def test_an_adapter_has_the_context_of_its_base_model(pool, copy_of, model_folder):
    assert profile_of(pool, as_adapter(copy_of("smollm2"), model_folder("smollm2"))).context == 8192


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{schema}", "{schema}{schema}", "2 times"),
        ("bos_id = 1", "bos_id = 5", "gives it 1"),
        ("context", "contxt", "contxt"),
    ],
)
def test_a_profile_file(pool, model_folder, tmp_path, old, new, message):
    path = tmp_path / "profile.toml"
    path.write_text(CUSTOM)
    assert profile_of(pool, model_folder("smollm2"), profile=str(path)).pad_id == 0
    path.write_text(CUSTOM.replace(old, new))
    with pytest.raises(InputError, match=message):
        profile_of(pool, model_folder("smollm2"), profile=str(path))


def test_a_relative_of_tinyllama_keeps_its_longer_context(pool, copy_of):
    folder = copy_of("tinyllama").set("config.json", model_type="llama", max_position_embeddings=4096)
    assert (profile_of(pool, folder).name, profile_of(pool, folder).context) == ("tinyllama", 4096)


@pytest.mark.parametrize(
    ("config", "length"),
    [
        ({"max_position_embeddings": 4096, "n_positions": 1024}, 4096),
        ({"text_config": {"max_position_embeddings": 8192}}, 8192),
        ({"max_position_embeddings": -1, "n_positions": 1024}, 1024),
        ({"max_position_embeddings": "long"}, None),
    ],
)
def test_a_model_knows_its_own_context_length(tmp_path, config, length):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert model_in_folder(tmp_path).context_length() == length
