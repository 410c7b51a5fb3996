"""The process-wide switches."""

import logging
import os
import subprocess
import sys

import pytest
import tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import parity
from parity.errors import InputError
from parity.tokenizer import core_calls, patching

SWITCHES = ["PARITY_USE_RUST", "NRL_USE_FASTOKENS", "VLLM_USE_FASTOKENS", "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"]


@pytest.fixture(autouse=True)
def clean_process(monkeypatch, caplog):
    for name in SWITCHES:
        monkeypatch.setenv(name, "")  # So that it is put back, whoever sets it.
        monkeypatch.delenv(name)
    caplog.set_level(logging.INFO, "parity")
    yield
    parity.unpatch_transformers()


@pytest.fixture
def is_patched(load, tmp_path):
    PreTrainedTokenizerFast(tokenizer_object=load("family llama3").reference).save_pretrained(tmp_path)
    return lambda: core_calls(AutoTokenizer.from_pretrained(tmp_path)) is not None


def test_later_loads_are_swapped_until_it_is_undone(folder):
    stock = AutoTokenizer.from_pretrained(folder("sentencepiece"))
    parity.patch_transformers()
    parity.patch_transformers()
    patched = AutoTokenizer.from_pretrained(folder("sentencepiece"))
    parity.unpatch_transformers()
    assert core_calls(stock) is None
    assert core_calls(AutoTokenizer.from_pretrained(folder("sentencepiece"))) is None
    before = core_calls(patched)["encode"]
    assert patched(" a</s>b") == stock(" a</s>b")
    assert core_calls(patched)["encode"] == before + 1


def test_another_algorithm_is_left_as_it_is_with_one_warning(tmp_path, caplog):
    model = tokenizers.models.WordLevel({"a": 0, "[UNK]": 1}, "[UNK]")
    PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(model)).save_pretrained(tmp_path)
    parity.patch_transformers()
    for _ in range(2):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path)
        assert (core_calls(tokenizer), tokenizer.encode("a")) == (None, [0])
    (warning,) = [record for record in caplog.records if record.name == "parity"]
    assert warning.levelname == "WARNING"
    assert "WordLevel" in warning.message


@pytest.mark.parametrize(
    ("enabled", "variable", "expected"),
    [
        (True, None, True),
        (False, None, False),
        (False, "1", True),
        (True, "0", False),
        (True, "true", False),
        (True, "", False),
    ],
)
def test_the_variable_overrides_the_argument(monkeypatch, caplog, is_patched, enabled, variable, expected):
    if variable is not None:
        monkeypatch.setenv("PARITY_USE_RUST", variable)
    assert parity.maybe_patch(enabled) is parity.maybe_patch(enabled) is is_patched() is expected
    assert caplog.text.count("run on the Rust core") == expected
    assert ("not asked for" in caplog.text) != expected
    assert (os.environ.get("PARITY_USE_RUST") == "1") == expected
    assert os.environ.get("VLLM_RAY_EXTRA_ENV_VARS_TO_COPY") == ("PARITY_USE_RUST" if expected else None)
    parity.unpatch_transformers()
    assert os.environ.get("PARITY_USE_RUST") == variable


def test_a_failure_is_logged_and_changes_nothing(monkeypatch, caplog, is_patched):
    with monkeypatch.context() as broken:
        broken.setitem(sys.modules, "transformers", None)
        assert parity.maybe_patch(True) is False
    assert "stays unpatched" in caplog.text
    assert not is_patched()
    assert "PARITY_USE_RUST" not in os.environ


def test_an_unknown_engine():
    with pytest.raises(InputError, match="no engine 'fast'"):
        parity.maybe_patch(True, engine="fast")


@pytest.mark.parametrize(
    ("enabled", "variables", "asked", "mirrored"),
    [
        (True, {}, True, None),
        (False, {"NRL_USE_FASTOKENS": "1"}, True, "1"),
        (True, {"NRL_USE_FASTOKENS": "yes", "VLLM_USE_FASTOKENS": "1"}, False, "0"),
        (False, {"VLLM_USE_FASTOKENS": "1"}, False, "1"),
    ],
)
def test_the_switches_of_fastokens_when_it_is_missing(
    monkeypatch, caplog, enabled, variables, asked, mirrored
):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert patching.maybe_patch(enabled, engine="fastokens") is False
    assert ("not installed" in caplog.text) == asked
    assert os.environ.get("VLLM_USE_FASTOKENS") == mirrored


@pytest.mark.slow
def test_the_real_fastokens(is_patched, tmp_path):
    pytest.importorskip("fastokens")
    script = """
import sys
sys.modules["torch"] = None
import parity, transformers
assert parity.maybe_patch(True, engine="fastokens") and parity.maybe_patch(True, engine="fastokens")
backend = transformers.AutoTokenizer.from_pretrained(sys.argv[1])._tokenizer
assert type(backend).__module__.startswith("fastokens")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=120)
