"""Changes that are served, and that another file, finding or report could stand in front of."""

from pathlib import Path

import pytest

from parity.gate import Policy, judge
from parity.run import Runner, RunOptions, Target
from tests.findings import only_error
from tests.releases import POLICY, adapter, artifact, blocking_ids, tokenizer_alone, write_json

GENERATION = "generation_config.json"
PASS, FAIL, INCOMPLETE = (0, 0), (1, 1), (3, 3)


@pytest.fixture
def base(copy_of):
    return copy_of("tiny").set(GENERATION, eos_token_id=[1, 3])


def test_an_adapter_as_the_baseline_has_its_bases_stop_ids(cli, copy_of, base, tmp_path):
    checkpoint, merged = adapter(tmp_path / "checkpoint", base, base), copy_of("tiny")
    assert cli.diff(checkpoint, merged) == FAIL and only_error(cli.report).cause == "eos-pad-drift"
    assert cli.diff(checkpoint, merged.set(GENERATION, eos_token_id=[1, 3])) == PASS


def test_two_checkpoints_of_one_adapter_are_alike(cli, base, tmp_path):
    assert cli.diff(*(adapter(tmp_path / name, base, base) for name in ("early", "late"))) == PASS


def test_a_baseline_with_no_configs_says_so(cli, copy_of, base, tmp_path):
    alone, merged = tokenizer_alone(base, tmp_path / "alone"), copy_of("tiny")
    for baseline in (("--base", alone), ("--against", cli.record(alone, "--suite=invariants"))):
        assert cli.release(merged, *baseline) == PASS and "the baseline has no configs" in cli.output


def test_an_artifact_in_an_adapters_folder_is_held_against_the_served_base(cli, copy_of, base, tmp_path):
    tuned = copy_of("tiny").add_token("<plan>")
    assert cli.release(artifact(adapter(tmp_path / "tuned", base), tuned)) == FAIL
    assert only_error(cli.report).cause == "wrong-tokenizer-served"
    same = artifact(adapter(tmp_path / "same", base, base), base)
    assert cli.release(same) == PASS
    base.add_token("<plan>")
    assert cli.gate(same) == 1


@pytest.mark.parametrize("weights", ["gptq_model-4bit-128g.safetensors", "tides.safetensors"])
def test_weights_of_any_name_need_their_configs(cli, base, tmp_path, weights):
    folder = tokenizer_alone(base, tmp_path / "quantized")
    (folder / weights).touch()
    assert cli.diff(base, folder) == FAIL


def test_a_quantized_model_with_a_leftover_adapter_is_a_model(cli, copy_of, base):
    folder = adapter(copy_of("tiny").path, base)
    (folder / "value_head.safetensors").touch()
    assert cli.diff(base, folder) == PASS
    (folder / "gptq_model-4bit-128g.safetensors").touch()
    assert cli.diff(base, folder) == FAIL and only_error(cli.report).cause == "eos-pad-drift"


def test_the_same_template_with_another_token_in_it(cli, copy_of):
    def printing(token):
        folder = copy_of("tiny").set(extra_special_tokens={"turn_token": token})
        return folder.set_template(folder.template.replace("'<|turn|>", "turn_token + '"))

    assert cli.diff(printing("<|turn|>"), printing("<|turn|>")) == PASS
    assert cli.diff(printing("<|turn|>"), printing("<|pad|>")) == FAIL


@pytest.mark.parametrize(
    ("file", "changed"), [("chat_template.json", INCOMPLETE), ("processor_config.json", FAIL)]
)
def test_a_processors_template_is_not_passed_unread(cli, copy_of, file, changed):
    """Only the second file shows that there is a processor, whose template is then compared."""
    old, new = copy_of("tiny"), copy_of("tiny")
    assert cli.diff(old, new.set(file, chat_template=old.template)) == PASS
    assert cli.diff(old, new.set(file, chat_template="Chat" + old.template)) == changed


def test_another_file_for_mistral_common_is_not_passed_unread(cli, copy_of):
    old, new = copy_of("tiny"), copy_of("tiny")
    for folder, name in ((old, "tokenizer.model.v3"), (new, "tokenizer.model.v7")):
        (folder / "consolidated.safetensors").touch()
        (folder / name).write_text(name)
    assert cli.diff(old, new) == INCOMPLETE


def test_a_waiver_of_an_adapter_ends_when_the_served_base_changes(cli, copy_of, base, tmp_path):
    tuned = copy_of("tiny")
    folder = adapter(tmp_path / "adapter", base, tuned.set_template("Chat" + tuned.template))
    assert cli.release(folder) == FAIL
    cli.waive(*blocking_ids())
    assert cli.release(folder) == PASS
    base.set_template("{% if messages | length > 20 %}Long{% endif %}" + base.template)
    assert cli.release(folder) == FAIL


def test_a_scan_does_not_release_an_adapter(cli, copy_of, base, tmp_path):
    folder = adapter(tmp_path / "adapter", base, copy_of("tiny").add_token("<plan>"))
    write_json(Path("texts.jsonl"), text="The tide is high.")
    assert cli.run("scan", folder, "texts.jsonl", "--backend=rust", "--report=report.json") == 0, cli.output
    assert cli.gate(folder) == 3 and "base model" in cli.output


def test_a_diff_does_not_count_as_the_invariants(cli, copy_of):
    old, new = (copy_of("tiny").set("config.json", vocab_size=300) for _ in range(2))
    Path("pyproject.toml").write_text(POLICY.replace("suites = []", 'suites = ["invariants"]'))
    assert cli.diff(old, new) == (0, 3)
    assert cli.release(new) == FAIL


def test_a_waiver_ends_when_tokenizer_model_changes_again(cli, copy_of):
    from sentencepiece import sentencepiece_model_pb2 as proto

    def with_pieces(folder, letters):
        model, kinds = proto.ModelProto(), proto.ModelProto.SentencePiece
        model.pieces.add(piece="<unk>", type=kinds.UNKNOWN)
        for piece in [*letters, *(f"<{number}>" for number in range(420))]:
            model.pieces.add(piece=piece)
        (folder / "tokenizer.model").write_bytes(model.SerializeToString())
        return folder

    old, new = with_pieces(copy_of("tiny"), "▁ab潮"), with_pieces(copy_of("tiny"), "a▁b潮")
    assert cli.diff(old, new) == FAIL
    cli.waive(*blocking_ids())
    assert cli.diff(old, new) == PASS
    assert cli.diff(old, with_pieces(new, "a▁b汐")) == FAIL


def test_two_checks_of_one_model_add_up_at_the_gate(pool, copy_of):
    model = str(copy_of("tiny"))

    def exit_code(**second):
        runner = Runner(RunOptions(policy=Policy(require_operations={"hf": []})), pool)
        suites = ["tabular", "invariants"]
        runner.add(Target(model=model, backends=["rust"], suites=suites, require_suites=["invariants"]))
        runner.add(Target(model=model, backends=[], suites=["invariants"], **second))
        runner.run(runner.jobs())
        return judge(runner.report(), model, ["hf", "baseline"], Policy(), without=["trained"]).exit_code

    base = str(copy_of("tiny"))
    assert exit_code(base=base) == 0
    assert exit_code(base=model) == 1
    assert exit_code(base=base, require_suites=["chat"]) == 3
