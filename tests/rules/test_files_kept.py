import pytest

from tests.findings import only_error
from tests.releases import adapter, tokenizer_alone, write_json
from tests.weights import INPUT, save_weights, vocab_size


@pytest.fixture
def whole(tiny):
    save_weights(tiny.path, {INPUT: vocab_size(tiny)})
    return tiny


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json"])
def test_a_lost_config_fails_with_no_baseline(check, whole, name):
    (whole / name).unlink()
    error = only_error(check(whole, backends=[], suites=["invariants"]))
    assert error.rule == "files-kept" and f" {name} " in error.fix


def test_a_flag_may_name_the_config(cli, whole, tiny_model):
    (whole / "config.json").unlink()
    check = ("check", whole, "--backend=hf", "--suite=invariants", "--base", tiny_model)
    assert cli.run(*check, f"--serve-args=--hf-config-path {tiny_model}") == 0, cli.output


def test_an_adapter_needs_its_config_and_a_tokenizer_needs_none(broken, tiny, tmp_path):
    (adapter(tmp_path / "adapter", tiny, tiny) / "adapter_config.json").unlink()
    assert broken("files-kept", tmp_path / "adapter") == {"adapter"}
    (tokenizer_alone(tiny, tmp_path / "alone") / "tokenizer_config.json").unlink()
    assert not broken("files-kept", tmp_path / "alone")


def test_a_model_that_never_had_these_files(broken, whole):
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        (whole / name).unlink()
    assert not broken("files-kept", whole)
    (whole / "config.json").unlink()
    write_json(whole / "params.json", dim=64)
    assert not broken("files-kept", whole)
