"""What the callback says while training runs, and when it stops a run."""

import pytest

from parity.callback.recorder import record_job
from parity.cases.contract import UNSOURCED
from parity.run.baseline.snapshot_file import Trained, read_snapshot
from tests.callback.outputs import SECRET, SNAPSHOT, read
from tests.findings import errors

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("callback")]


def test_a_masked_eos_is_said_once_with_its_fix_and_the_run_goes_on_unchanged(trainings):
    out = trainings / "told of a masked EOS"
    (said,) = read(out, "warnings")
    assert "at the first step" in said and "error: the <|end|> after an answer is masked as padding" in said
    assert "fix: Append EOS" in said and SECRET not in said
    assert read(out, "seen") == read(trainings / "told of a masked EOS alone", "seen")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a second BOS", "start with <|start|> twice"),
        ("TRL's template", "chat_template = trainer.chat_template"),
        ("TRL's template for later turns", "other prompts than the one that will be saved"),
        ("TRL's template for later turns", "with no flags, this model fails"),
        ("TRL's template for later turns", "`parity serve-config` writes the flag"),
        ("completions", "served_as='completions'"),
    ],
)
def test_raise_ends_the_run_before_anything_is_saved(trainings, name, words):
    out = trainings / f"stopped by {name}"
    stopped = read(out, "stopped 0")
    assert stopped["steps"] == 1 and words in stopped["error"] and not list(out.glob("checkpoint-*"))


def test_ids_that_hide_whether_thinking_was_off_are_a_warning(trainings):
    (said,) = read(trainings / "told of an empty think block", "warnings")
    assert "at the first step" in said and "warning: the trained answers open with an empty think" in said
    assert "--default-chat-template-kwargs" in said


@pytest.mark.parametrize("name", ["completions", "a truncated text"])
def test_raise_leaves_a_correct_run_alone(trainings, name):
    assert read(trainings / f"not stopped by {name}", "warnings") == []


@pytest.mark.parametrize(
    "name", ["packed", "wrapped", "split", "stream", "truncated texts", "wrapped stream"]
)
def test_the_few_rows_of_a_first_step_raise_no_false_alarm(trainings, pool, name):
    assert record_job(trainings / name / "first job", pool) == []


def test_raise_stops_both_ranks(trainings):
    first, second = (read(trainings / "two ranks, stopped", f"stopped {rank}") for rank in range(2))
    assert first["error"] == second["error"] and "masked as padding" in first["error"]
    assert (first["steps"], second["steps"], second["warnings"]) == (1, 1, [])


@pytest.mark.parametrize("name", ["two ranks", "two ranks, one failing"])
def test_two_ranks_train_as_without_it_even_if_it_fails_on_one(trainings, name):
    for seen in ("seen", "seen 1"):
        assert read(trainings / name, seen) == read(trainings / "two ranks alone", seen)


def test_the_record_of_two_ranks_passes(release):
    assert not release("two ranks")[1]


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("frozen", ["input embedding is not trained", "output embedding is not trained"]),
        ("rare token", ["input embedding is not trained", "output embedding is not trained"]),
        ("input only", ["output embedding is not trained"]),
        ("other indices", ["input embedding is not trained", "output embedding is not trained"]),
        ("unsaved", ["input embedding is trained, but", "output embedding is trained, but"]),
        ("own optimizer", ["input embedding is not trained", "output embedding is not trained"]),
        ("reward model", ["input embedding is not trained"]),
        ("base in a subfolder", ["input embedding is not trained", "output embedding is not trained"]),
        ("both layers", []),
        ("tied indices", []),
        ("unfrozen and resized", []),
        ("new padding", []),
    ],
)
def test_new_tokens_need_embedding_rows_that_are_trained_and_saved(trainings, name, faults):
    said = "".join(read(trainings / f"LoRA, {name}", "warnings"))
    assert said.count("fix:") - said.count("(adapter-loads)") == len(faults)
    assert said.count("error: the rows use <|new|>") == len(faults) and all(each in said for each in faults)


@pytest.mark.parametrize(
    ("name", "obstacle"),
    [
        ("LoRA, both layers", "modules_to_save"),
        ("LoRA, tied indices", "trainable_token_indices"),
        ("LoRA, new padding", "resized embedding"),
        ("DoRA", "use_dora"),
        ("DoRA as a second adapter", "use_dora"),
        ("LoRA, unsaved", None),
        ("LoRA, reward model", None),
    ],
)
def test_an_adapter_that_must_be_merged_is_told_so_at_once(trainings, name, obstacle):
    said = "".join(read(trainings / name, "warnings"))
    assert said.count("merge_and_unload()") == bool(obstacle)
    assert not obstacle or f"warning: vLLM will not load this adapter, because of its {obstacle}" in said


def test_peft_saves_the_embeddings_just_where_the_rule_expects_it(trainings):
    for name, is_saved in (("unsaved", False), ("unfrozen and resized", True)):
        weights = (trainings / f"LoRA, {name}" / "model" / "adapter_model.safetensors").read_bytes()
        assert (b"embed_tokens" in weights) == is_saved


@pytest.mark.parametrize(("name", "count"), [("frozen", 2), ("rare token", 2), ("both layers", 0)])
def test_the_release_is_blocked_for_frozen_rows_too(release, name, count):
    report, _ = release(f"LoRA, {name}")
    assert len([each for each in errors(report) if each.rule == "trained-embeddings"]) == count


def test_a_resumed_run_adds_to_the_record(trainings, release):
    report, _ = release("resumed")
    assert report.verdict == "pass" and read(trainings / "resumed", "warnings") == []
    before = [line.row for line in read_snapshot(trainings / "begun" / SNAPSHOT).of_kind(Trained)]
    after = [line.row for line in read_snapshot(trainings / "resumed" / SNAPSHOT).of_kind(Trained)]
    assert len(after) > len(before) and after[-len(before) :] == before
    assert len(report.models[0].trained) == 2


@pytest.mark.parametrize("name", ["resumed with another template", "resumed twice"])
def test_a_change_on_resuming_is_an_error_whichever_template_is_shipped(trainings, release, name):
    assert "resumed with another chat template" in read(trainings / name, "warnings")[0]
    for model in (None, trainings / "begun" / "model"):
        report, reasons = release(name, model)
        assert reasons and "trained-resume" in {each.rule for each in errors(report)}
    first = (trainings / "begun" / SNAPSHOT).read_bytes()
    assert (trainings / name / "_parity_snapshot.1.jsonl").read_bytes() == first


def test_to_spell_out_a_default_on_resuming_is_no_change(trainings, release):
    name = "resumed with the default spelled out"
    assert read(trainings / name, "warnings") == [] and release(name)[0].verdict == "pass"


def test_another_value_that_the_template_only_prints_is_a_change(trainings):
    assert "resumed with other chat template arguments" in read(trainings / "other effort", "warnings")[0]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a stream with other arguments", "other chat template arguments"),
        ("a stream with other tools", "other tools"),
        ("reasoning lost", "another kind of answer"),
        ("a swapped tool", "other tools"),
        ("all tools swapped", "other tools"),
        ("GRPO with another system prompt", "another system prompt"),
    ],
)
def test_other_data_on_resuming_is_said_at_once_and_blocks_the_release(trainings, release, name, change):
    (said,) = read(trainings / name, "warnings")
    assert "at the first step" in said and f"resumed with {change}" in said
    assert "trained-resume" in {each.rule for each in errors(release(name)[0])}


@pytest.mark.parametrize(
    "name",
    [
        "a stream as it was",
        "a stream that goes on otherwise",
        "a stream that meets other tools",
        "more tools",
        "reasoning that ends",
        "GRPO whose stream meets another system prompt",
        "GRPO that meets another system prompt",
        "GRPO whose transform meets another system prompt",
    ],
)
def test_to_meet_more_kinds_of_rows_after_resuming_is_no_change(trainings, name):
    assert read(trainings / name, "warnings") == []
    lines = read_snapshot(trainings / name / SNAPSHOT).of_kind(Trained)
    assert not any(line.row.run_faults or line.contract.values_of(UNSOURCED) for line in lines)


def test_a_data_set_that_cannot_be_searched_shows_a_change_only_if_it_is_shuffled(trainings):
    assert "resumed with" not in "".join(read(trainings / "a sorted torch Dataset", "warnings"))
    assert "another system prompt" in "".join(read(trainings / "a shuffled torch Dataset", "warnings"))


def test_white_space_that_is_added_to_the_system_prompt_is_a_change(trainings):
    assert "resumed with another system prompt" in read(trainings / "respaced", "stopped 0")["error"]


@pytest.mark.parametrize(
    "change", ["another tokenizer", "other arguments", "another system prompt", "other tools"]
)
def test_raise_stops_a_changed_run_and_leaves_the_first_record_in_place(trainings, change):
    out = trainings / f"resumed with {change}"
    error = read(out, "stopped 0")["error"]
    assert error.count("trained-resume") == 1 and change.split()[1] in error
    assert (out / SNAPSHOT).read_bytes() == (trainings / "begun" / SNAPSHOT).read_bytes()
