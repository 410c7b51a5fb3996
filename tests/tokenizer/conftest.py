import functools
import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.tokenizer import families
from tests.tokenizer.support import Pair

HUB = {
    "gpt2": "openai-community/gpt2",
    "roberta-base": "FacebookAI/roberta-base",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert-cased": "google-bert/bert-base-cased",
    "t5": "google-t5/t5-small",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


@pytest.fixture(scope="session")
def folder(model_folder, tmp_path_factory):
    """Like `model_folder`. `sentencepiece` is a byte-fallback model that needs neither hub nor ../shared."""

    @functools.cache
    def find(name):
        if not name.startswith("sentencepiece"):
            return model_folder(HUB.get(name, name))
        made = tmp_path_factory.mktemp("sentencepiece")
        if name == "sentencepiece":
            from transformers import LlamaTokenizerFast

            LlamaTokenizerFast.from_pretrained(find("sentencepiece source")).save_pretrained(made)
        elif given := os.environ.get("PARITY_TEST_SENTENCEPIECE"):
            return Path(given)
        elif package := find_spec("mistral_common"):
            shutil.copy(Path(package.origin).parent / "data" / "tokenizer.model.v1", made / "tokenizer.model")
        else:
            pytest.skip("mistral-common is not installed")
        return made

    return find


@pytest.fixture(scope="session")
def load(folder):
    """A real model by name, or `family NAME`.

    `NAME rebuilt` is the pipeline that transformers makes, and `NAME whole` neither truncates nor pads.
    """

    @functools.cache
    def pair(name):
        match name.split():
            case ["family", family]:
                return Pair(families.trained(family))
            case [model, "whole"]:
                written = json.loads((folder(model) / "tokenizer.json").read_text("utf-8"))
                return Pair(json.dumps(written | {"truncation": None, "padding": None}))
            case [model, "rebuilt"]:
                from transformers import AutoTokenizer

                return Pair(AutoTokenizer.from_pretrained(folder(model)).backend_tokenizer.to_str())
        return Pair((folder(name) / "tokenizer.json").read_text("utf-8"))

    return pair
