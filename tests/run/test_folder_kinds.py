"""No kind of folder is a shortcut around the baseline."""

import pytest

from parity.report.terminal import render_terminal
from tests.findings import errors, finding_of, only_error
from tests.releases import adapter, artifact, tokenizer_alone, training_run, write_json

GENERATION = "generation_config.json"
PASS, FAIL = (0, 0), (1, 1)


@pytest.fixture
def base(copy_of):
    return copy_of("tiny").set(GENERATION, eos_token_id=[1, 3])


def retemplated(folder):
    return folder.set_template(folder.template.replace("{{- bos_token }}", "{{- bos_token + 'Chat' }}"))


@pytest.mark.parametrize("weights", [["model.safetensors"], ["model.safetensors", "adapter_model.bin"], []])
def test_a_merged_model_with_leftovers_is_a_model(cli, copy_of, base, weights):
    merged = copy_of("tiny").set("adapter_config.json", base_model_name_or_path=str(base))
    for name in weights:
        (merged / name).touch()
    assert cli.release(merged, "--base", base) == FAIL and only_error(cli.report).cause == "eos-pad-drift"
    # With no weights it may be an adapter yet, so the base model that it names is its baseline.
    assert cli.release(merged) == (PASS if weights else FAIL)
    assert cli.release(merged.set(GENERATION, eos_token_id=[1, 3]), "--base", base) == PASS


def test_a_run_that_is_left_in_a_models_folder_does_not_stand_in_for_it(cli, copy_of, base):
    merged = training_run(copy_of("tiny").path, base, base)
    assert cli.release(merged, "--base", base) == FAIL and only_error(cli.report).cause == "eos-pad-drift"


def test_the_gate_notices_an_adapter_that_became_a_model(cli, copy_of, base):
    folder = adapter(copy_of("tiny").path, base)
    assert cli.release(folder) == PASS
    (folder / "model.safetensors").touch()
    assert cli.gate(folder) == 1


def test_each_change_of_an_adapter_has_a_finding(cli, copy_of, base, tmp_path):
    folder = adapter(tmp_path / "adapter", base, retemplated(copy_of("tiny").add_token("<plan>")))
    assert cli.release(folder) == FAIL
    tokens, template = errors(cli.report)
    assert {tokens.cause, template.cause} == {"wrong-tokenizer-served"}
    assert tokens.witness.text == "<plan>" and "template" in template.summary
    for waived in (tokens.id, template.id):
        cli.waive(waived)
        assert cli.release(folder) == FAIL
    cli.waive(tokens.id, template.id)
    assert cli.release(folder) == PASS


def test_an_adapter_is_held_to_the_invariants_that_its_base_kept(cli, copy_of, base, tmp_path):
    tuned = copy_of("tiny").set(pad_token="<|end|>")
    assert cli.release(adapter(tmp_path / "padded", base, tuned)) == PASS
    tuned.set_template(tuned.template.replace("in messages %}", "in messages if message.role != 'system' %}"))
    assert cli.diff(base, adapter(tmp_path / "drops", base, tuned)) == FAIL
    assert finding_of(cli.report, "template-drops-content").severity == "error"


def test_an_adapters_files_are_compared_as_written(cli, copy_of, base, tmp_path):
    tuned = copy_of("tiny")
    with tuned.editing() as document:
        document["truncation"] = {
            "max_length": 8,
            "stride": 0,
            "strategy": "LongestFirst",
            "direction": "Right",
        }
    assert cli.diff(base, adapter(tmp_path / "adapter", base, tuned)) == PASS
    assert finding_of(cli.report, "baked-truncation-padding").severity == "warning"
    (base / "tekken.json").write_text("{}")
    (tmp_path / "adapter" / "tekken.json").write_text('{"vocab": []}')
    assert cli.diff(base, tmp_path / "adapter") == (3, 3)


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_an_adapter_stops_on_its_bases_ids(cli, base, tmp_path, has_tokenizer):
    folder = adapter(tmp_path / "adapter", base, base if has_tokenizer else None)
    snapshot = cli.record(folder, "--suite=invariants")
    assert cli.release(folder, "--against", snapshot) == PASS
    write_json(folder / GENERATION, eos_token_id=[1, 3, 5])
    assert cli.release(folder) == FAIL and only_error(cli.report).cause == "wrong-tokenizer-served"
    write_json(folder / GENERATION, eos_token_id=[1, 3])
    base.set(GENERATION, eos_token_id=1)
    assert cli.release(folder, "--against", snapshot) == FAIL and finding_of(cli.report, "eos-pad-drift")


@pytest.mark.parametrize("lay_out", [adapter, training_run])
def test_another_base_than_the_one_that_is_named(cli, copy_of, base, tmp_path, lay_out):
    folder, same = lay_out(tmp_path / "tuned", base), copy_of("tiny").set(GENERATION, eos_token_id=[1, 3])
    assert cli.diff(same, folder) == PASS
    assert cli.diff(copy_of("tiny"), folder) == FAIL
    assert cli.release(folder, "--base", same.add_token("<plan>")) == FAIL
    base.path.rename(tmp_path / "moved")
    assert cli.diff(same, folder) == (3, 3)
    assert cli.release(folder, "--base", same) == PASS and cli.gate(folder, "--require=baseline") == 1


def test_a_legacy_runs_own_tokenizer_is_held_against_the_served_one(cli, copy_of, base, tmp_path):
    folder = training_run(tmp_path / "run", base)
    tokenizer_alone(base, folder / "train" / "adapter")
    assert cli.release(folder) == PASS
    tokenizer_alone(copy_of("tiny").add_token("<plan>"), folder / "train" / "adapter")
    assert cli.release(folder) == FAIL and only_error(cli.report).cause == "wrong-tokenizer-served"


@pytest.mark.parametrize("kind", ["artifact", "run"])
def test_a_saved_tokenizer_is_held_against_a_base(cli, copy_of, base, tmp_path, kind):
    def lay_out(name, tokenizer):
        folder = tmp_path / name
        return artifact(folder, tokenizer) if kind == "artifact" else training_run(folder, base, tokenizer)

    assert cli.diff(base, lay_out("same", base)) == PASS
    assert cli.release(lay_out("other", retemplated(copy_of("tiny"))), "--base", base) == FAIL
    assert finding_of(cli.report, "template-source").severity == "error"


def test_an_artifact_does_not_stand_in_for_the_model_beside_it(cli, copy_of, base):
    folder = copy_of("tiny")
    artifact(folder.path, base)
    assert cli.diff(base, folder) == FAIL and only_error(cli.report).cause == "eos-pad-drift"
    assert cli.diff(base, folder.set(GENERATION, eos_token_id=[1, 3])) == PASS
    assert cli.diff(base, folder.add_token("<plan>")) == FAIL
    assert "beside the artifact" in only_error(cli.report).summary


def test_no_kind_hides_a_model_that_lost_its_configs(cli, copy_of, tmp_path):
    base, broken = copy_of("tiny"), tokenizer_alone(copy_of("tiny"), tmp_path / "broken")
    (broken / "model.safetensors").touch()
    assert cli.release(adapter(tmp_path / "adapter", base), "--base", broken) == FAIL
    assert cli.release(adapter(broken, base), "--base", base) == FAIL
    assert {each.cause for each in errors(cli.report)} == {"loader-routing"}
    assert "1 problem to fix" in render_terminal(cli.report)


def test_half_a_tokenizer_beside_an_artifact_is_refused(cli, copy_of, base):
    folder = artifact(copy_of("tiny").path, base)
    (folder / "tokenizer.json").unlink()
    assert cli.run("check", folder, "--backend=hf") == 2 and "no vocabulary" in cli.output
