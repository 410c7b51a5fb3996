"""The short form of the mutation test. `python -m tests.run.mutations` gives the full score."""

import pytest

from parity.gate import Policy, judge
from tests.run.mutations import CHANGES, EDITS, HARMLESS, outcome

SHORT_FORM = {
    "tinyllama": (
        "rename_an_entry",
        "move_an_early_merge_last",
        "replace_by_a_pattern",
        "another_bos_id",
        "no_byte_fallback",
    ),
    "mistral": (
        "flip_lstrip",
        "keep_the_first_space",
        "bake_in_padding",
        "a_rare_branch_in_the_template",
        "sorted_keys_and_escapes",
        "a_comment_in_the_template",
    ),
    "smollm3": ("drop_a_contraction",),
}


@pytest.mark.parametrize(
    ("model", "name"), [(model, name) for model, names in SHORT_FORM.items() for name in names]
)
def test_mutation(model_folder, tmp_path, pool, model, name):
    expected = {CHANGES: ["caught"], HARMLESS: ["passed"]}.get(EDITS[name][0], ["caught", "passed"])
    assert outcome(model_folder(model), name, 0, tmp_path, pool) in expected


def test_a_difference_with_no_example_and_no_proof_is_incomplete(diff, model_folder, copy_of):
    folder = copy_of("smollm2")
    folder.set_template("{% if messages[-1].content | reverse == 'arbez' %}!{% endif %}" + folder.template)
    report = diff(model_folder("smollm2"), folder)
    assert report.verdict == "incomplete" and "chat template" in report.not_run[0].reason


def test_a_base_model_adds_the_comparison_to_a_check(check, model_folder, copy_of):
    folder = copy_of("smollm2").set_template("{{ messages[0].content }}")
    assert check(folder, suites=["chat"]).verdict == "pass"
    report = check(folder, suites=["chat"], base=str(model_folder("smollm2")))
    assert report.verdict == "fail" and report.models[0].baseline.kind == "base-model"


def test_one_more_change_gives_another_id(diff, model_folder, copy_of):
    folder = copy_of("tinyllama").add_token("<aa>")
    first = diff(model_folder("tinyllama"), folder).findings[0]
    second = diff(model_folder("tinyllama"), folder.add_token("zebra crossing")).findings[0]
    assert first.cause == second.cause and first.id != second.id


def test_a_tokenizer_saved_alone_does_not_change_the_configs(diff, copy_of):
    base, alone = copy_of("smollm2").set("generation_config.json", eos_token_id=[0, 2]), copy_of("smollm2")
    for name in ("config.json", "generation_config.json"):
        (alone / name).unlink()
    assert diff(base, alone).verdict == "pass"


def test_a_folder_is_no_baseline_for_itself(check, model_folder):
    folder = str(model_folder("smollm2"))
    reasons = judge(check(folder, suites=[], base=folder), folder, ["baseline"], Policy()).reasons
    assert any("compared with itself" in reason.text for reason in reasons)


def test_a_pipeline_on_one_side_only_is_undecided(diff, copy_of):
    slow, fast = (
        copy_of("bert").set(tokenizer_class=name) for name in ("BertTokenizerLegacy", "BertTokenizer")
    )
    assert ("pipeline", "undecided") in [
        (each.part, each.outcome) for each in diff(slow, fast).models[0].differences
    ]
