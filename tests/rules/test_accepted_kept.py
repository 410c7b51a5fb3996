"""An accepted change that has vanished is an error, and nothing else is taken for that."""

import shutil
from pathlib import Path

import pytest

from tests.findings import errors
from tests.releases import POLICY

PASS, FAIL = (0, 0), (1, 1)


def accepted(cli, base, folder):
    assert cli.diff(base, folder) == FAIL
    assert cli.run("accept", "report.json", "--reason=trained so") == 0
    assert cli.diff(base, folder) == PASS


@pytest.fixture
def tuned(cli, copy_of, tiny_model):
    folder = copy_of("tiny").add_token("<plan>").set("config.json", vocab_size=449)
    accepted(cli, tiny_model, folder)
    return folder


def test_a_merge_that_dropped_the_new_tokens(cli, copy_of, tiny_model, tuned):
    shutil.copy(tiny_model / "tokenizer.json", tuned / "tokenizer.json")
    for merged in (tuned, copy_of("tiny").set("config.json", vocab_size=449)):
        assert cli.release(merged, "--base", tiny_model) == FAIL
        (finding,) = (each for each in errors(cli.report) if each.rule != "resized-for-tokens")
        assert finding.rule == "accepted-kept" and finding.fix.startswith("Ship the tokenizer")
        assert "is gone" in cli.output and "Remove it" not in cli.output
    assert cli.run("accept", "report.json", "--reason=meant") == 0 and f"left {finding.id}" in cli.output


def test_it_is_no_change_to_accept_against_the_trainings_snapshot(cli, tiny_model, tuned):
    snapshot = cli.record(tuned, "--suite=added-tokens")
    shutil.copy(tiny_model / "tokenizer.json", tuned / "tokenizer.json")
    for more in ((), ("--base", tiny_model)):
        assert cli.release(tuned, "--against", snapshot, *more) == FAIL
        assert [each.rule for each in errors(cli.report) if not each.is_change] == ["accepted-kept"]
    assert cli.run("fix", "report.json", "--model", tuned, "-o", "fixed") == 0, cli.output
    assert "<plan>" in Path("fixed/tokenizer.json").read_text()


def test_the_gate_sees_it_though_the_check_had_no_policy(cli, tiny_model, tuned):
    shutil.copy(tiny_model / "tokenizer.json", tuned / "tokenizer.json")
    policy, merged = Path("pyproject.toml").read_text(), tuned.set("config.json", vocab_size=448)
    Path("pyproject.toml").write_text(POLICY)
    assert cli.diff(tiny_model, merged) == PASS
    Path("pyproject.toml").write_text(policy)
    assert cli.gate(merged) == 1 and "is gone" in cli.output


def test_other_models_and_other_baselines_pass(cli, copy_of, tiny_model, tuned):
    assert cli.diff(tiny_model, copy_of("tiny")) == PASS and "Remove it" not in cli.output
    assert cli.release(tuned, "--against", cli.record(tuned)) == PASS and "Remove it" not in cli.output
    assert cli.release(tuned) == PASS
    accepted(cli, tiny_model, tuned.add_token("<act>"))


def test_each_model_with_the_same_change_is_watched(cli, copy_of, tiny_model):
    first, second = (copy_of("tiny").set(model_max_length=77) for _ in range(2))
    accepted(cli, tiny_model, first)
    assert cli.diff(tiny_model, second) == PASS
    assert cli.run("accept", "report.json", errors(cli.report)[0].id, "--reason=trained so") == 0
    assert cli.diff(tiny_model, second.set(model_max_length=2048)) == FAIL
    assert cli.diff(tiny_model, first) == PASS
