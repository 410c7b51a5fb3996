import json
import subprocess

import pytest

from tests.findings import errors, only_error

LIST = "Steps:\n\n1. Look"
ENCODE = (
    "import sys, transformers as t; print(t.AutoTokenizer.from_pretrained(sys.argv[1]).encode(sys.argv[2]))"
)


@pytest.fixture
def smolvlm(model_folder):
    """Its config.json was written by transformers 4.46."""
    return model_folder("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture
def data(tmp_path):
    def write(text, kind="chats"):
        parts = [{"type": "text", "text": text}]
        row = {"text": text} if kind == "texts" else {"messages": [{"role": "user", "content": parts}]}
        (tmp_path / "own.jsonl").write_text(json.dumps(row))
        return {kind: [{"file": str(tmp_path / "own.jsonl")}], "backends": [], "suites": []}

    return write


def of_the_rule(report):
    return [each for each in report.findings if each.rule == "version-kept"]


def test_a_numbered_list_is_an_error_with_the_ids_of_the_real_version_4(check, smolvlm, data, other_python):
    found = only_error(check(smolvlm, **data(LIST)))
    assert (found.rule, found.cause) == ("version-kept", "class-rebuilds-pipeline")
    assert "transformers 4.46" in found.summary and found.witness.text == "\n\n1"
    command = [other_python("transformers4"), "-c", ENCODE, smolvlm, found.witness.text]
    assert found.witness.sides[0].ids == json.loads(subprocess.check_output(command))


def test_data_that_both_versions_tokenize_alike_passes(check, smolvlm, data):
    report = check(smolvlm, **data("Step 1. Look"))
    assert report.verdict == "pass" and not of_the_rule(report)


def test_with_no_data_it_is_an_unfolded_warning_with_an_everyday_example(check, smolvlm):
    report = check(smolvlm, backends=[], suites=["invariants"])
    (found,) = of_the_rule(report)
    assert (found.severity, found.concerns, found.witness.text) == ("warning", "model", "\n\n1")


def test_the_error_replays_and_its_fix_works(check, copy_of, data, run_cli):
    folder = copy_of("smollm2")
    repro = only_error(check(folder, **data(LIST, "texts"))).repro
    assert run_cli("repro", repro).exit_code == 1
    folder.set(tokenizer_class="PreTrainedTokenizerFast")
    assert not errors(check(folder, **data(LIST, "texts")))


def test_a_logged_request_is_judged_too(check, model_folder, tmp_path):
    log = {"request": {"prompt": "\n\n1"}, "response": {"choices": [{"prompt_token_ids": [198, 198, 33]}]}}
    (tmp_path / "log.jsonl").write_text(json.dumps(log))
    requests = [{"file": str(tmp_path / "log.jsonl")}]
    assert (
        only_error(check(model_folder("smollm2"), backends=[], suites=[], requests=requests)).rule
        == "version-kept"
    )


def test_it_is_silent_where_training_used_version_5(check, copy_of, data, run_cli):
    saved_by_5 = copy_of("smollm2").set("config.json", transformers_version="5.2.0")
    assert not of_the_rule(check(saved_by_5, **data(LIST, "texts")))
    folder = copy_of("smollm2")
    assert run_cli("record", folder, "-o", folder / "parity_snapshot.jsonl", "--suite=chat").exit_code == 0
    assert not of_the_rule(check(folder, **data(LIST, "texts")))


def test_it_is_silent_where_version_4_does_not_run_the_file_as_written(check, copy_of, data):
    assert not of_the_rule(check(copy_of("smollm2").set(add_prefix_space=True), **data(LIST, "texts")))
