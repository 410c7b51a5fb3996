"""Edits of sentence-transformers' files, against a base model and against a snapshot."""

import json

import pytest
from tokenizers import Tokenizer

from tests.findings import errors
from tests.folders import Folder
from tests.pooling import libraries
from tests.pooling.models import (
    INPUT_CONFIG,
    as_embedder,
    bert,
    classifier,
    embedder,
    reranker,
    set_modules,
    with_default_prompt,
)

EDITS = {
    "length": (lambda folder: folder.set(INPUT_CONFIG, max_seq_length=16), "truncation"),
    "no length": (lambda folder: (folder / INPUT_CONFIG).unlink(), "truncation"),
    "prompt": (with_default_prompt, "embedding-prompt"),
    "lowercase": (lambda folder: folder.set(INPUT_CONFIG, do_lower_case=True), "lowercasing"),
    "pooler": (lambda folder: folder.set("1_Pooling/config.json", include_prompt=False), "embedding-prompt"),
    "arguments": (lambda folder: folder.set(INPUT_CONFIG, tokenizer_args={"legacy": True}), "loader-routing"),
}


@pytest.fixture
def base(tmp_path):
    return embedder(tmp_path / "base", lowercase=False)


@pytest.fixture
def copy(base, tmp_path):
    return Folder(base.path, tmp_path / "copy")


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_an_error_against_the_base_and_the_snapshot(diff, cli, base, copy, name):
    edit, cause = EDITS[name]
    snapshot = cli.record(base, "--suite=pooling")
    edit(copy)
    assert {each.cause for each in errors(diff(base, copy))} == {cause}
    assert cli.release(copy, f"--against={snapshot}") == (1, 1)
    assert {each.cause for each in errors(cli.report)} == {cause}


@pytest.mark.parametrize(
    ("labels", "verdict"), [("flood ebb slack", "fail"), ("out in slack", "pass"), ("flood ebb", "pass")]
)
def test_a_classifiers_labels_may_be_renamed_and_not_moved(diff, tmp_path, labels, verdict):
    base = classifier(tmp_path / "base")
    new = Folder(base.path, tmp_path / "new").set("config.json", id2label=dict(enumerate(labels.split())))
    assert diff(base, new).verdict == verdict


def test_a_classifier_must_keep_its_head(diff, cli, tmp_path):
    old = classifier(tmp_path / "old")
    headless = Folder(old.path, tmp_path / "headless").set("config.json", architectures=["BertModel"])
    unlabelled = Folder(old.path, tmp_path / "unlabelled").set("config.json", id2label=None)
    assert (diff(old, headless).verdict, diff(headless, old).verdict) == ("fail", "pass")
    snapshot = cli.record(old, "--suite=pooling")
    for folder in (headless, unlabelled):
        assert cli.release(folder, f"--against={snapshot}") == (1, 1)
        assert [each.summary for each in errors(cli.report)] == ["size of the classification head changed"]


def test_training_may_set_the_configs_pad_to_the_tokenizers(diff, base, copy):
    copy.set("config.json", pad_token_id=1)
    assert (diff(copy, base).verdict, diff(base, copy).verdict) == ("pass", "fail")


def test_the_padding_and_truncation_of_the_last_batch_may_be_saved(diff, base, copy):
    tokenizer = Tokenizer.from_file(str(copy / "tokenizer.json"))
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding()
    tokenizer.save(str(copy / "tokenizer.json"))
    report = diff(base, copy)
    assert report.verdict == "pass" and "baked-truncation-padding" in {each.cause for each in report.findings}


def test_minilm_with_a_shorter_length_or_a_default_prompt(diff, copy_of):
    base, shorter, prompted = (copy_of("sentence-transformers/all-MiniLM-L6-v2") for _ in range(3))
    (finding,) = errors(diff(base, shorter.set(INPUT_CONFIG, max_seq_length=64)))
    assert (finding.cause, list(finding.witness.values.values())) == ("truncation", [256, 64])
    assert {each.cause for each in errors(diff(base, with_default_prompt(prompted)))} == {"embedding-prompt"}


def test_fix_writes_no_such_setting_into_the_tokenizers_files(cli, base, copy, tmp_path):
    assert cli.diff(base, with_default_prompt(copy.set(INPUT_CONFIG, max_seq_length=16))) == (1, 1)
    assert cli.run("fix", "report.json", "--model", copy, "-o", "fixed") == 1, cli.output
    assert not (tmp_path / "fixed").exists()


def test_the_gate_sees_a_prompt_that_came_after_the_check(cli, base):
    assert cli.release(base, f"--against={cli.record(base, '--suite=pooling')}") == (0, 0)
    assert cli.gate(with_default_prompt(base)) == 1 and "config_sentence_transformers.json" in cli.output


def test_a_snapshot_with_only_the_files_digest_shows_an_edit(cli, base, copy, tmp_path):
    path = tmp_path / cli.record(base, "--suite=pooling")
    lines = list(map(json.loads, path.read_text().splitlines()))
    for line in lines:
        line.get("settings", {}).pop("max_seq_length", None)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert cli.release(copy, f"--against={path}") == (0, 0), cli.output
    assert cli.release(copy.set(INPUT_CONFIG, max_seq_length=16), f"--against={path}") == (1, 1)


@pytest.mark.parametrize(
    ("switch", "mode"), [("cls_token", "cls"), ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens")]
)
def test_a_pooling_mode_is_the_same_in_either_spelling(diff, base, copy, switch, mode):
    (base / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{switch}": True}))
    (copy / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": mode}))
    assert diff(base, copy).verdict == "pass"


def test_a_reranker_that_gains_a_prompt(diff, tmp_path):
    new = with_default_prompt(set_modules(reranker(tmp_path / "new"), ("Transformer", "")))
    assert {each.cause for each in errors(diff(reranker(tmp_path / "old"), new))} == {"embedding-prompt"}


@pytest.mark.parametrize(
    "edit", [{"model_input_names": ["input_ids"]}, {"tokenizer_class": "PreTrainedTokenizerFast"}]
)
def test_a_reranker_that_loses_its_token_types(diff, cli, tmp_path, edit):
    old = reranker(tmp_path / "old").set("config.json", type_vocab_size=2)
    new, snapshot = Folder(old.path, tmp_path / "new"), cli.record(old, "--suite=pooling")
    assert cli.release(new, f"--against={snapshot}") == (0, 0), cli.output
    assert "pair-encoding" in {each.cause for each in errors(diff(old, new.set(**edit)))}
    assert cli.release(new, f"--against={snapshot}") == (1, 1)
    assert "pair-encoding" in {each.cause for each in errors(cli.report)}


def test_an_embedder_needs_no_token_types(diff, base, copy):
    for folder in (base, copy):
        folder.set("config.json", type_vocab_size=2)
    assert diff(base, copy.set(model_input_names=["input_ids"])).verdict == "pass"


def test_lost_modules_are_not_said_to_change_prompts_that_the_model_never_had(diff, base, copy):
    (copy / "modules.json").unlink()
    assert sorted(each.summary for each in errors(diff(base, copy))) == [
        f"{name} changed" for name in ("first module", "max_seq_length", "pooling_mode")
    ]


@pytest.mark.parametrize("module", ["Dense", "Normalize"])
def test_a_fine_tune_may_gain_a_module_and_must_not_lose_one(diff, base, copy, module):
    set_modules(copy, ("Transformer", ""), ("Pooling", "1_Pooling"), (module, f"2_{module}"))
    assert diff(base, copy).verdict == "pass"
    assert [each.summary for each in errors(diff(copy, base))] == [f"{module} modules changed"]


def test_a_fine_tune_for_another_use_has_its_own_length_and_modules(diff, tmp_path):
    embeds = embedder(tmp_path / "embedder").set(model_max_length=32)
    assert diff(bert(tmp_path / "bert"), embeds).verdict == "pass"
    for make in (classifier, reranker):
        assert diff(with_default_prompt(embeds), make(tmp_path / make.__name__)).verdict == "pass"


def test_an_edit_of_a_tokenizer_in_a_subfolder_is_undecided(diff, base, copy):
    for folder, content in ((base, "a\n"), (copy, "b\n")):
        (folder / "query_0_Transformer").mkdir()
        (folder / "query_0_Transformer/vocab.txt").write_text(content)
    assert diff(base, copy).verdict == "incomplete"


def test_an_embedder_needs_none_of_its_base_models_stop_ids(diff, copy_of):
    generates, embeds = copy_of("tiny").set("generation_config.json", eos_token_id=[1, 3]), copy_of("tiny")
    (embeds / "generation_config.json").unlink()
    assert diff(generates, as_embedder(embeds)).verdict == "pass"


def test_saving_again_moves_the_length_and_changes_nothing(oracle, diff, base, tmp_path):
    before, after = oracle.run(libraries.saved_again, base, tmp_path / "saved", ["Tide", "tide " * 99])
    assert before == after and "max_seq_length" not in (tmp_path / "saved" / INPUT_CONFIG).read_text()
    assert diff(base, tmp_path / "saved").verdict == "pass"


def test_a_cased_tokenizer_loses_its_lowercasing_when_it_is_saved_again(oracle, check, base, tmp_path):
    base.set(INPUT_CONFIG, do_lower_case=True)
    trained, loaded = oracle.run(libraries.saved_again, base, tmp_path / "saved", ["Tide", "tide"])
    assert trained[0] == trained[1] and loaded[0] != loaded[1]
    report = check(tmp_path / "saved", base=str(base), backends=["vllm"], suites=["pooling"])
    assert "lowercasing" in {each.cause for each in errors(report)}
