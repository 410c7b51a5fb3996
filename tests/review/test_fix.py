"""`parity fix`."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from transformers import AutoTokenizer, GenerationConfig

from parity.models import resolve_model
from parity.report import read_report
from tests.findings import only_error
from tests.hub_layout import MISTRAL
from tests.run import mutations

ONLY = ("--suite", "edge", "--suite", "invariants", "--report", "r.json")


def fix(parity_cli, model):
    before = resolve_model(model).digests()
    done = parity_cli("fix", "r.json", "--model", model, "-o", "fixed")
    assert resolve_model(model).digests() == before
    return done


@pytest.mark.parametrize("kind", ["base", "against"])
def test_it_undoes_what_was_not_accepted_and_nothing_else(parity_cli, tiny_model, fine_tune, kind):
    parity_cli("record", tiny_model, "-o", "s.jsonl")
    check = ("--backend", "rust", f"--{kind}", tiny_model if kind == "base" else "s.jsonl", *ONLY)
    parity_cli("check", fine_tune, *check)
    parity_cli("accept", "r.json", "--reason", "trained so")
    fine_tune.set("generation_config.json", eos_token_id=[9], temperature=0.3)
    with fine_tune.editing() as document:
        document["normalizer"] = {"type": "Lowercase"}
    assert parity_cli("check", fine_tune, *check).exit_code == 1
    done = fix(parity_cli, fine_tune)
    assert done.exit_code == 0 and "edit: tokenizer.json: normalizer" in done.stdout, done.stdout
    assert parity_cli("check", "fixed", *check).exit_code == 0
    assert (
        "Plan first." in Path("fixed/chat_template.jinja").read_text()
        and "<plan>" in Path("fixed/tokenizer.json").read_text()
    )
    assert "0.3" in Path("fixed/generation_config.json").read_text()


def test_what_a_snapshot_cannot_give_back_is_left(parity_cli, tiny_model, copy_of):
    parity_cli("record", tiny_model, "-o", "s.jsonl")
    folder = copy_of("tiny").set("generation_config.json", eos_token_id=[9])
    with folder.editing() as document:
        del document["model"]["merges"][-5:]
    parity_cli("check", folder, "--backend", "rust", "--against", "s.jsonl", *ONLY)
    done = fix(parity_cli, folder)
    assert (
        done.exit_code == 1
        and "repaired: eos-pad-drift" in done.stdout
        and "left: merges-changed" in done.stdout
    )


def test_with_no_baseline_it_repairs_only_what_needs_none(parity_cli, copy_of):
    folder = copy_of("tinyllama")
    parity_cli("check", folder, "--backend", "tokenizers", *ONLY)
    done = fix(parity_cli, folder)
    assert (
        done.exit_code == 1
        and "how the model was trained" in done.stdout
        and done.stdout.count("choice") == 2
    )
    assert not Path("fixed").exists()
    folder = copy_of("tiny")
    with folder.editing() as document:
        document["truncation"] = {
            "direction": "Right",
            "max_length": 4,
            "strategy": "LongestFirst",
            "stride": 0,
        }
    assert parity_cli("check", folder, "--backend", "tokenizers", *ONLY).exit_code == 1
    assert fix(parity_cli, folder).exit_code == 0


def test_with_a_baseline_it_ships_the_pipeline_that_training_built(parity_cli, model_folder, copy_of):
    folder = copy_of("tinyllama")
    check = ("--backend", "tokenizers", "--base", model_folder("tinyllama"), *ONLY)
    assert parity_cli("check", folder, *check).exit_code == 1
    assert fix(parity_cli, folder).exit_code == 0 and parity_cli("check", "fixed", *check).exit_code == 0


def test_a_serve_flag_is_printed(parity_cli, tiny_model, needs_vllm):
    Path("other.jinja").write_text("{{ messages[0].content }}")
    parity_cli(
        "check",
        tiny_model,
        "--suite",
        "chat",
        "--serve-args",
        f"--chat-template {Path('other.jinja').absolute()}",
        "--report",
        "r.json",
    )
    done = fix(parity_cli, tiny_model)
    assert done.exit_code == 1 and "flag  Serve without --chat-template" in done.stdout


def test_it_refuses_a_stale_report_and_a_folder_in_use(parity_cli, tiny_model, fine_tune):
    parity_cli("diff", tiny_model, fine_tune, "--report", "r.json")
    for output in (fine_tune, fine_tune / "fixed", tiny_model / "fixed", "."):
        assert parity_cli("fix", "r.json", "--model", fine_tune, "-o", output).exit_code == 2
    done = fix(parity_cli, fine_tune.set(model_max_length=77))
    assert done.exit_code == 2 and "as it is now" in done.stderr


@pytest.mark.parametrize(
    "edit",
    [
        "swap_two_ids",
        "cut_the_merges_short",
        "flip_lstrip",
        "a_token_in_the_config_only",
        "another_eos_token",
        "no_template",
    ],
)
def test_damaged_folders_are_repaired(model_folder, edit, tmp_path, pool):
    assert mutations.repaired(str(model_folder(MISTRAL)), edit, 0, tmp_path, pool) == "repaired"


def kept_by_fix(parity_cli, base, folder, *flags):
    """Returns the causes of the changes that `fix` calls intended. It must have nothing else to undo."""
    assert parity_cli("check", folder, "--base", base, "--backend=rust", *ONLY[2:], *flags).exit_code == 1
    done = fix(parity_cli, folder)
    assert done.exit_code == 1 and not Path("fixed").exists(), done.stdout
    findings = read_report(Path("r.json")).findings
    return {each.cause for each in findings if f"parity accept r.json {each.id}" in done.stdout}


@pytest.mark.parametrize("shown_by", ["config.json", "the weights", "the template"])
def test_new_tokens_with_their_template_and_eos_are_kept(parity_cli, copy_of, shown_by):
    base, folder = copy_of("tiny"), copy_of("tiny").add_token("<|eot|>", special=True)
    size = len(base.read("tokenizer.json")["model"]["vocab"])
    folder.set(eos_token="<|eot|>").set("generation_config.json", eos_token_id=size)
    if shown_by == "the template":
        (base / "chat_template.jinja").unlink()
    else:
        folder.set_template(folder.template.replace("{{- eos_token }}", "{{- '<|eot|>' }}"))
        base.set("config.json", vocab_size=size)
        folder.set("config.json", vocab_size=size + (shown_by == "config.json"))
    if shown_by == "the weights":
        with folder.editing("config.json") as config:
            del config["vocab_size"]
        save_file({"model.embed_tokens.weight": np.zeros((size + 1, 2), "f4")}, folder / "model.safetensors")
    # A base with no template wrote no second BOS, so that comes with the template.
    kept = {"added-token-drift", "template-source", "eos-pad-drift"}
    kept |= {"bos-eos-count"} if shown_by == "the template" else set()
    assert kept_by_fix(parity_cli, base, folder) == kept


def trained_row(folder):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "The tide is high."}]
    ids = AutoTokenizer.from_pretrained(str(folder)).apply_chat_template(messages, return_dict=False)
    Path("rows.jsonl").write_text(json.dumps({"input_ids": ids, "messages": messages}) + "\n")
    return "--trained=rows.jsonl"


def test_a_template_that_the_trained_rows_match_is_kept(parity_cli, copy_of, tiny_model):
    folder = copy_of("tiny")
    folder.set_template(folder.template.replace("{{- bos_token }}", "{{- bos_token }}Plan first."))
    assert kept_by_fix(parity_cli, tiny_model, folder, trained_row(folder)) == {"template-source"}


def test_what_the_trainings_snapshot_has_too_is_kept(parity_cli, copy_of, tiny_model):
    folder = copy_of("tiny").add_token("<plan>")
    assert parity_cli("record", folder, "--suite=added-tokens", "-o", "s.jsonl").exit_code == 0
    assert kept_by_fix(parity_cli, tiny_model, folder, "--against=s.jsonl") == {"added-token-drift"}


def test_a_stray_token_is_undone_into_a_folder_that_stays(parity_cli, copy_of, tiny_model):
    folder = copy_of("tiny").add_token("<plan>")
    parity_cli("diff", tiny_model, folder, "--report=r.json")
    Path("fixed/lost+found").mkdir(parents=True)
    inode = Path("fixed").stat().st_ino  # A mount point cannot be replaced.
    assert fix(parity_cli, folder).exit_code == 0 and Path("fixed").stat().st_ino == inode
    assert "<plan>" not in Path("fixed/tokenizer.json").read_text() and not list(Path("fixed").glob(".*"))


@pytest.mark.parametrize("declared_in_training", [True, False])
def test_a_stop_token_that_generate_lost(parity_cli, copy_of, declared_in_training):
    trained = copy_of("tiny").add_token("<|eot|>", special=True).set(eos_token="<|eot|>")
    eos = trained.read("tokenizer.json")["added_tokens"][-1]["id"]
    trained.set("generation_config.json", eos_token_id=[eos, 1] if declared_in_training else 1)
    rows = () if declared_in_training else (trained_row(trained),)
    assert parity_cli("record", trained, "--suite=added-tokens", *rows, "-o", "s.jsonl").exit_code == 0
    check = ("--backend=rust", "--against=s.jsonl", *ONLY[2:])
    assert parity_cli("check", trained.set("generation_config.json", eos_token_id=1), *check).exit_code == 1
    finding = only_error(read_report(Path("r.json")))
    assert "generate() does not" in finding.summary and not finding.is_change
    assert fix(parity_cli, trained).exit_code == 0 and parity_cli("check", "fixed", *check).exit_code == 0
    assert GenerationConfig.from_pretrained("fixed").eos_token_id == [eos, 1]
