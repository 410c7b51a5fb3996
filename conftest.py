"""This repository's fixtures. The plugin itself is loaded through its entry point."""

import os
from functools import cache
from pathlib import Path

import pytest

from parity.errors import ModelUnavailableError

pytest_plugins = ["pytester", "tests.quick", "tests.skips"]

SHARED = Path(__file__).resolve().parent.parent / "shared"
HUB_IDS = {
    "tinyllama": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
    "mistral": "mistralai/Mistral-7B-Instruct-v0.3",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
}
SMALL_MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "bert": "google-bert/bert-base-uncased"}

if (SHARED / "models").is_dir():
    os.environ.setdefault("PARITY_MODEL_DIR", str(SHARED / "models"))


def pytest_configure(config):
    """A bare `pytest --parity` here means the three models' suites, and not the product's own tests."""
    if config.getoption("parity", False) and config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        config.args = ["suites"]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A healthy model folder that needs no download. To change it, take `copy_of("tiny")`."""
    from tests.tiny_model import write_tiny_model

    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def model_folder(tiny_model, tmp_path_factory):
    """Maps `tiny`, a short name or a hub id to its folder, and skips the test if it cannot be had.

    TinyLlama and Mistral are given as a tokenizer alone, whichever layout this machine has of them.
    """
    from parity.models import resolve_model
    from tests.hub_layout import MISTRAL, TINYLLAMA, tokenizer_layout

    @cache
    def in_one_layout(hub_id, folder):
        if hub_id not in (MISTRAL, TINYLLAMA) or not (folder / "config.json").exists():
            return folder
        return tokenizer_layout(folder, tmp_path_factory.mktemp("models") / hub_id).path

    def find(name):
        if name == "tiny":
            return tiny_model
        hub_id = (HUB_IDS | SMALL_MODELS).get(name, name)
        try:
            return in_one_layout(hub_id, resolve_model(hub_id).folder)
        except ModelUnavailableError as error:
            pytest.skip(str(error))

    return find


@pytest.fixture(scope="session")
def shared_file():
    """Maps a path to other people's test data beside the checkout, and skips the test without it."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"../shared/{relative} is not beside this checkout")
        return SHARED / relative

    return find
