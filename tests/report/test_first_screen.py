"""The first screen alone leads from a broken release to its fix."""

import json
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from msgspec.structs import replace

from parity.repair.repairing import Repairer
from parity.report import github, read_report
from parity.report.html import render_html
from parity.report.markdown import render_markdown
from parity.report.problems import LAST_REPORT
from parity.report.terminal import render_terminal
from tests.agents import agent_model, record, row
from tests.findings import errors
from tests.releases import adapter
from tests.report.test_views import SAMPLE, in_chromium
from tests.trained.rows import write_rows
from tests.weights import INPUT, save_weights

LINES, COLUMNS = 24, 120
QUICK = ("--backend=rust", "--suite=invariants")
BASE_TOKENIZER = "This folder has the base model's tokenizer. Run `parity fix`."


def first_screen(output):
    """Returns the lines that fit, whole, in a terminal. Progress goes to stderr, and is wiped."""
    lines, used = [], 0
    for line in (each for each in output.splitlines() if not each.startswith("parity: ")):
        used += len(textwrap.wrap(line, COLUMNS)) or 1
        lines += [line] * (used <= LINES)
    return "\n".join(lines)


def labelled(screen, label):
    return re.search(rf"(?m)^ *{label}  +(.*)", screen)[1]


@pytest.fixture
def cli(cli, pool, monkeypatch):
    monkeypatch.setattr("parity.cli.fix.Pool", lambda: pool)
    return cli


@pytest.fixture
def failing(cli):
    """Checks a broken release, and returns the first screen of its one problem."""

    def check(model, *flags):
        assert cli.run("check", model, *flags) == 1, cli.output
        screen = first_screen(cli.output)
        assert re.match("FAIL  .*: 1 problem to fix", screen), cli.output
        return screen

    return check


def follow(cli, screen, label="next"):
    program, *words = shlex.split(labelled(screen, label))
    assert program == "parity" and cli.run(*words) != 2, cli.output
    if words[0] == "fix":
        for command in re.search("(?m)^  ((?:cp|rm) .*)", cli.output)[1].split(" && "):
            subprocess.run(shlex.split(command), check=True)


@pytest.fixture
def trained(cli, copy_of):
    """A fine-tune with a new EOS, two more tokens and a template that uses them, with its snapshot."""
    folder = copy_of("tiny").add_token("<|eot|>", special=True).add_token("<plan>").add_token("</plan>")
    eos = folder.read("tokenizer.json")["added_tokens"][-3]["id"]
    folder.set(eos_token="<|eot|>").set("generation_config.json", eos_token_id=eos)
    folder.set("config.json", eos_token_id=eos)
    folder.set_template(folder.template.replace("{{- eos_token }}", "{{- '<|eot|>' }}"))
    checkpoint = shutil.copytree(folder.path, Path("checkpoint").absolute())
    (checkpoint / "trainer_state.json").write_text("{}")
    rows = write_rows(Path("rows.jsonl"), [row(folder)])
    flags = ("--trained", rows, "--suite=chat", "--suite=added-tokens")
    assert cli.run("record", checkpoint, "-o", folder / "parity_snapshot.jsonl", *flags) == 0, cli.output
    return folder


def save_tokenizer_over(source, folder):
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(source / name, folder / name)


@pytest.fixture
def merged(trained, tiny_model):
    save_tokenizer_over(tiny_model, trained)
    return trained


@pytest.mark.parametrize("given", ["nothing", "the base", "the rows"])
def test_a_merge_with_the_base_tokenizer_is_one_problem(cli, failing, merged, tiny_model, given):
    flags = {"nothing": (), "the base": ("--base", tiny_model), "the rows": ("--trained=rows.jsonl",)}[given]
    screen = failing(merged, *QUICK, *flags)
    assert f"error: {BASE_TOKENIZER}" in screen and labelled(screen, "next") == "parity fix"
    assert 'lost "<|eot|>"' in screen and labelled(screen, "example") and "accept" not in cli.output
    report = read_report(LAST_REPORT)
    assert len(errors(report)) >= 4 and {each.id for each in errors(report)} == {
        *report.models[0].repairs.clears
    }
    assert all(each.fix.startswith("Run `parity fix`") for each in errors(report))
    follow(cli, screen)
    assert given == "the base" or ("0 left" in cli.output and "accept" not in cli.output)
    if given == "the base":  # Now the fine-tune's own changes show, and are not undone.
        screen = failing(merged, *QUICK, *flags)
        assert "looks intended" in screen and "parity fix" not in cli.output
        follow(cli, screen)
    assert cli.run("check", merged, *QUICK, *flags) == 0, cli.output


def another_template(folder):
    folder.set_template(folder.template.replace("{{- bos_token }}", "{{- bos_token }}Plan first."))
    return "chat template"


def the_bases_stop_token(folder):
    folder.set("generation_config.json", eos_token_id=1)
    return "eos_token_id"


def a_normalizer(folder):
    folder.set("tokenizer.json", normalizer={"type": "Lowercase"})
    return "normalizer"


@pytest.mark.parametrize("damage", [another_template, the_bases_stop_token, a_normalizer])
def test_an_edit_after_training_is_undone(cli, failing, trained, damage):
    words = damage(trained)
    screen = failing(trained, *QUICK, "--report=r.json")
    assert words in labelled(screen, "changed") and labelled(screen, "next") == "parity fix r.json"
    assert "base model" not in screen and "Run `parity fix r.json`." in screen
    follow(cli, screen)
    assert "accept" not in cli.output
    assert cli.run("check", trained, *QUICK) == 0, cli.output


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_template_that_the_base_model_lacks_is_one_change(cli, failing, copy_of, is_lost):
    """It writes BOS, which a completion then gets twice. The base model broke no such rule."""
    base, folder = copy_of("tiny"), copy_of("tiny")
    (base / "chat_template.jinja").unlink()
    check = (folder, *QUICK, "--base", base)
    if is_lost:
        flags = ("--trained", write_rows(Path("rows.jsonl"), [row(folder)]), "--suite=chat")
        (checkpoint := copy_of("tiny")).set("trainer_state.json")
        assert cli.run("record", checkpoint, "-o", folder / "parity_snapshot.jsonl", *flags) == 0, cli.output
        (folder / "chat_template.jinja").unlink()
        follow(cli, failing(*check))
    follow(cli, failing(*check))
    assert cli.run("check", *check) == 0 and folder.template, cli.output


def test_with_no_baseline_a_pass_says_that_there_is_no_template(cli, copy_of):
    check = ("check", folder := copy_of("tiny"), *QUICK, "--suite=chat")
    assert cli.run(*check) == 0 and "no chat template" not in cli.output
    (folder / "chat_template.jinja").unlink()
    assert cli.run(*check) == 0 and "no chat template" in labelled(first_screen(cli.output), "not proven")
    assert cli.run(*check, "--served-as=completions") == 0 and "no chat template" not in cli.output


def test_a_missing_tokenizer_config_is_written_in_one_round(cli, failing, trained):
    (trained / "tokenizer_config.json").unlink()
    follow(cli, failing(trained, *QUICK))
    assert cli.run("check", trained, *QUICK) == 0, cli.output


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_the_repair_is_not_written_through_a_link(cli, failing, trained, link, monkeypatch):
    another_template(trained)
    shared = (trained / "chat_template.jinja").rename(Path("shared.jinja").absolute())
    link(trained / "chat_template.jinja", shared)
    monkeypatch.chdir(trained)  # The copy must then go beside the model.
    follow(cli, failing(".", *QUICK))
    assert "Plan first." in shared.read_text() and "Plan first." not in trained.template


def test_the_job_summary_opens_with_a_gate_that_blocks_a_passed_check(cli, tiny_model, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := Path("summary.md")))
    assert cli.run("check", tiny_model, *QUICK, "--gate", "--without=baseline,trained") == 0, cli.output
    assert "blocked" not in summary.read_text() and "::error" not in cli.output
    assert (
        cli.run("check", tiny_model, *QUICK, "--gate") == 1 and "::error title=parity%3A gate" in cli.output
    )
    top = summary.read_text().partition("# Tokenizer parity: pass")[0]
    assert "is blocked" in top and "found no snapshot" in top


def test_the_job_summary_says_why_a_folder_cannot_be_read(cli, pytester, copy_of, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := Path("summary.md").absolute()))
    ((folder := copy_of("tiny")) / "generation_config.json").write_text('{"eos_token_id": [1,],}')
    assert cli.run("check", folder, *QUICK) == 2 and "::error title=parity%3A stopped" in cli.output
    result = pytester.runpytest_subprocess("--parity", f"--parity-model={folder}", "--parity-backend=rust")
    assert result.ret != 0 and "::error title=parity%3A stopped" in result.stdout.str()
    assert len(re.findall("generation_config.json, line 1.*Copy that file again", summary.read_text())) == 2


def test_a_tokenizer_with_its_own_code_is_not_called_damaged(cli, copy_of):
    folder = copy_of("tiny").set(tokenizer_class="Own", auto_map={"AutoTokenizer": [None, "own.Own"]})
    assert cli.run("check", folder, *QUICK) == 2
    assert "give parity --trust-remote-code" in cli.output and "Copy that file" not in cli.output


def test_truncation_that_was_saved_into_the_file(cli, failing, copy_of):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    check = (
        copy_of("tiny").set("tokenizer.json", truncation=truncation),
        "--backend=tokenizers",
        "--suite=edge",
    )
    screen = failing(*check)
    assert "truncat" in screen
    follow(cli, screen)
    assert cli.run("check", *check) == 0, cli.output


def test_lost_merges_come_back_only_from_the_checkpoint(cli, failing, trained):
    with trained.editing() as document:
        del document["model"]["merges"][5:]
    screen = failing(trained, *QUICK)
    assert "training's checkpoint" in labelled(screen, "fix") and "parity fix" not in screen
    save_tokenizer_over(Path("checkpoint"), trained)
    assert cli.run("check", trained, *QUICK) == 0, cli.output


def test_another_models_tokenizer_is_replaced_and_not_patched(cli, failing, trained):
    with trained.editing() as document:
        vocabulary = document["model"]["vocab"]
        one, other = list(vocabulary)[-2:]
        vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]
    another_template(trained.set(eos_token="<|end|>").add_token("<other>"))
    screen = failing(trained, *QUICK)
    assert "training's checkpoint" in labelled(screen, "fix") and "parity fix" not in cli.output
    assert cli.run("fix") == 1 and "no copy was written" in cli.output


@pytest.mark.parametrize("damage", ["no template", "no room", "smaller"])
def test_another_models_tokenizer_with_no_snapshot_is_one_problem(cli, failing, copy_of, tiny_model, damage):
    with (folder := copy_of("tiny")).editing() as document:
        vocabulary = document["model"]["vocab"]
        one, other = list(vocabulary)[-2:]
        vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]
        if damage == "smaller":
            kept = {token: at for token, at in vocabulary.items() if at < 200}
            one, other = list(kept)[-2:]
            kept[one], kept[other] = kept[other], kept[one]
            document["model"] |= {"vocab": kept, "merges": []}
            document["added_tokens"] = [each for each in document["added_tokens"] if each["id"] < 200]
    if damage == "smaller":
        folder.add_token("<other>").set("config.json", vocab_size=450)
    elif damage == "no template":
        (folder / "chat_template.jinja").unlink()
    else:
        folder.set("config.json", vocab_size=400)
    screen = failing(folder, *QUICK, "--base", tiny_model)
    assert labelled(screen, "fix").startswith("Copy the tokenizer files") and "intended" not in cli.output
    assert ("parity accept" in cli.output) == (damage == "smaller")


def test_the_base_tokenizer_with_no_snapshot_leaves_the_configs_alone(cli, failing, merged, tiny_model):
    (merged / "parity_snapshot.jsonl").unlink()
    screen = failing(
        merged.set("config.json", vocab_size=451), *QUICK, "--base", tiny_model, "--report=r.json"
    )
    assert "has the base model's tokenizer" in screen and "training's checkpoint" in labelled(screen, "fix")
    assert "parity fix" not in cli.output and "accept" not in cli.output
    assert cli.run("fix", "r.json") == 1 and "no copy was written" in cli.output


@pytest.mark.parametrize("has_base", [True, False])
def test_the_base_tokenizer_over_spare_rows_is_not_intended(cli, failing, trained, tiny_model, has_base):
    (trained / "parity_snapshot.jsonl").unlink()
    save_weights(trained.path, {INPUT: 448})
    trained.set("generation_config.json", eos_token_id=422)  # A loader gives the lost EOS the ID 420.
    shutil.copyfile(tiny_model / "tokenizer.json", trained / "tokenizer.json")
    screen = failing(trained, *QUICK, *["--base", tiny_model] * has_base)
    assert "training's checkpoint" in labelled(screen, "fix")
    assert "intended" not in cli.output and "accept" not in cli.output and "parity fix" not in cli.output


def test_a_token_that_was_added_again_misspelt_is_not_intended(cli, failing, trained):
    save_weights(trained.set("config.json", vocab_size=423).path, {INPUT: 423})
    with trained.editing() as document:
        document["added_tokens"][-1]["content"] = "[/plan]"
    screen = failing(trained, *QUICK)
    assert "intended" not in cli.output and "accept" not in cli.output
    follow(cli, screen)
    assert cli.run("check", trained, *QUICK) == 0, cli.output


@pytest.mark.parametrize("change", ["a normalizer", "a token with no row"])
def test_rows_that_never_meet_a_later_change_do_not_make_it_intended(cli, failing, trained, change):
    if change == "a normalizer":
        trained.set("tokenizer.json", normalizer={"type": "NFKC"})
    else:
        trained.set("config.json", vocab_size=423).add_token("[PAD]", special=True)
    screen = failing(*(check := (trained, *QUICK, "--trained=rows.jsonl")))
    assert "intended" not in cli.output and ("parity accept" in screen) == (change == "a normalizer")
    follow(cli, screen, "to undo")
    assert cli.run("check", *check) == 0, cli.output


def test_an_adapter_with_the_base_tokenizer_is_one_problem(failing, trained, tiny_model):
    folder = adapter(Path("adapter"), tiny_model, tiny_model)
    screen = failing(folder, *QUICK, "--against", trained / "parity_snapshot.jsonl")
    assert "training's checkpoint" in labelled(screen, "fix")


def test_a_lost_template_is_not_taken_to_be_the_base_models(failing, copy_of, tiny_model):
    ((folder := copy_of("tiny")) / "chat_template.jinja").unlink()
    screen = failing(folder, *QUICK, "--base", tiny_model)
    assert labelled(screen, "fix").startswith("Copy the chat template from the training's checkpoint")


def test_the_fine_tunes_changes_are_not_counted_beside_a_mistake(cli, failing, copy_of, tiny_model):
    folder = copy_of("tiny").add_token("<plan>").set("config.json", vocab_size=449)
    (folder / "chat_template.jinja").unlink()
    screen = failing(folder, *QUICK, "--base", tiny_model)
    assert "and then the fine-tune's changes to accept" in screen
    assert len(set(re.findall("(?m)^error: .*", cli.output))) == 2
    assert cli.run("fix") == 1
    program, *words = shlex.split(re.search("run: (.*)", cli.output)[1])
    assert program == "parity" and cli.run(*words) == 0 and "Wrote 1 waiver" in cli.output


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("chat_template.jinja", None, "has no chat template"),
        ("chat_template.jinja", "{% for each in messages %}", "renders no plain chat"),
        ("tokenizer_config.json", None, "has no tokenizer_config.json"),
    ],
)
def test_a_damaged_file_is_neither_accepted_nor_undone(cli, failing, copy_of, tiny_model, name, text, words):
    """The embedding has spare rows, so nothing shows that the token is intended. An undo would remove it."""
    path = (folder := copy_of("tiny").add_token("<plan>")) / name
    path.write_text(text) if text else path.unlink()
    screen = failing(folder, *QUICK, "--base", tiny_model)
    assert words in re.search("(?m)^error: .*", screen)[0]
    assert "training's checkpoint" in labelled(screen, "fix")
    assert "parity accept" not in cli.output and "parity fix" not in cli.output


def test_a_lost_config_is_no_change_to_accept(cli, failing, trained):
    save_weights(trained.path, {INPUT: 448})
    (trained / "config.json").unlink()
    screen = failing(trained, *QUICK, "--report=r.json")
    assert labelled(screen, "fix").startswith("Put config.json back") and "accept" not in cli.output
    cli.run("accept", "r.json", "--reason=trained so")
    assert "nothing new to accept" in cli.output


def test_rows_with_no_text_do_not_vouch_for_a_changed_tokenizer(cli, failing, trained):
    assert cli.run("check", trained, *QUICK) == 0 and "1 agreed" in labelled(cli.output, "rows")
    (trained / "chat_template.jinja").unlink()
    failing(trained, *QUICK)
    assert "agreed" not in cli.output and "not tokenized again" in labelled(cli.output, "rows")


@pytest.mark.parametrize(("rows", "ship"), [(448, "the config.json"), (300, "the weights and the configs")])
def test_a_config_from_before_the_resize_costs_no_token(failing, copy_of, rows, ship):
    save_weights((folder := copy_of("tiny").set("config.json", vocab_size=300)).path, {INPUT: rows})
    assert f"hip {ship}" in labelled(failing(folder, *QUICK), "fix")


def as_before_the_resize(folder, rows, config):
    """The tiny model has 420 tokens, and its generation stops on ID 1."""
    save_weights(folder.path, {INPUT: rows})
    return folder.set("config.json", vocab_size=config, eos_token_id=1).set(
        "generation_config.json", eos_token_id=1
    )


@pytest.mark.parametrize("also", ["nothing", "its config", "its config and tokenizer"])
def test_the_base_models_weights_are_one_problem(cli, failing, trained, tiny_model, also):
    as_before_the_resize(trained, rows=420, config=448 if also == "nothing" else 420)
    if "tokenizer" in also:
        save_tokenizer_over(tiny_model, trained)
    screen = failing(trained, *QUICK)
    assert "not the weights that training saved" in screen and "parity fix" not in cli.output
    assert labelled(screen, "fix").startswith("Ship the weights, the configs and the tokenizer")


def test_the_base_models_weights_are_no_change_to_accept(cli, failing, trained, tiny_model):
    (as_before_the_resize(trained, rows=420, config=420) / "parity_snapshot.jsonl").unlink()
    screen = failing(trained, *QUICK, "--base", tiny_model)
    assert "ship the weights and the configs" in labelled(screen, "fix") and "accept" not in cli.output
    assert "config.json has vocab_size 420" in cli.output and "embedding has" not in cli.output


def test_the_base_models_configs_are_one_problem_that_a_copy_proves(cli, failing, trained):
    screen = failing(as_before_the_resize(trained, rows=423, config=420), *QUICK)
    report = read_report(LAST_REPORT)
    assert {"weights-fit", "in-embedding", "stops"} <= {each.rule for each in errors(report)}
    assert {each.id for each in errors(report)} == {*report.models[0].repairs.clears}
    follow(cli, screen)
    assert trained.read("config.json")["vocab_size"] == 423
    assert cli.run("check", trained, *QUICK) == 0, cli.output


def test_the_base_models_configs_and_tokenizer_are_one_problem(failing, merged):
    screen = failing(as_before_the_resize(merged, rows=423, config=420), *QUICK)
    assert labelled(screen, "fix").startswith("Copy the tokenizer files and configs")


def test_repairing_the_base_models_configs_keeps_the_new_tokens(cli, trained, copy_of):
    (as_before_the_resize(trained, rows=423, config=420) / "parity_snapshot.jsonl").unlink()
    check = ("check", trained, *QUICK, "--base", copy_of("tiny").set("config.json", vocab_size=420))
    for command in ("parity fix", "parity accept"):
        assert cli.run(*check) == 1 and labelled(cli.output, "next").startswith(command), cli.output
        follow(cli, cli.output)
    assert cli.run(*check) == 0 and "<|eot|>" in trained.template, cli.output


@pytest.mark.parametrize("eos", ["<|eot|>", "<|end|>"])
def test_the_bases_generation_config_is_a_fault_that_no_acceptance_covers(cli, trained, tiny_model, eos):
    (
        trained.set(eos_token=eos).set("generation_config.json", eos_token_id=1) / "parity_snapshot.jsonl"
    ).unlink()
    check = ("check", trained, *QUICK, "--base", tiny_model)
    assert cli.run(*check) == 1
    (fault,) = (each for each in errors(read_report(LAST_REPORT)) if not each.is_change)
    first = cli.output.split("\nerror: ")[1]
    assert fault.rule == "stops" and "<|eot|>" in first and "intended" not in first
    assert "parity accept" not in cli.output
    follow(cli, first)
    assert trained.read("generation_config.json")["eos_token_id"] == [420, 1]
    assert cli.run(*check) == 1
    follow(cli, cli.output)
    assert cli.run(*check) == 0, cli.output


def no_bos(folder):
    with folder.editing() as document:
        del document["post_processor"]["single"][0]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (no_bos, 'was TemplateProcessing(single="<|start|> $A"), is TemplateProcessing(single="$A")'),
        (lambda folder: folder.set(pad_token="[PAD]"), "pads a batch with another pad_token"),
        (lambda folder: (folder / "chat_template.jinja").unlink(), "chat template: it is missing"),
        (
            lambda folder: folder.set("generation_config.json", eos_token_id=[420, 3]),
            "folder's config differs",
        ),
    ],
)
def test_a_change_is_said_in_words(cli, failing, trained, damage, words):
    assert cli.run("record", "checkpoint", "-o", "edge.jsonl", "--suite=edge", "--suite=chat") == 0
    damage(trained)
    assert words in failing(trained, *QUICK, "--against=edge.jsonl") and "[unknown]" not in cli.output


def test_an_export_may_move_the_padding_to_the_left_and_not_back(cli, failing, trained):
    assert cli.run("record", "checkpoint", "-o", "right.jsonl", "--suite=edge") == 0
    trained.set(padding_side="left")
    assert cli.run("check", trained, *QUICK, "--against=right.jsonl") == 0, cli.output
    assert cli.run("check", trained, *QUICK) == 0, cli.output
    assert cli.run("record", trained, "-o", "left.jsonl", "--suite=edge") == 0
    assert "padding_side" in failing(trained.set(padding_side="right"), *QUICK, "--against=left.jsonl")


def test_an_export_may_change_how_a_decoders_batches_are_padded_and_cut(cli, failing, trained):
    assert cli.run("record", "checkpoint", "-o", "edge.jsonl", "--suite=edge") == 0
    assert cli.run("record", trained, "-o", "pinned.jsonl", "--suite=edge") == 0
    trained.set(pad_token="<|eot|>", model_max_length=512, truncation_side="left")
    trained.set("generation_config.json", pad_token_id=420)
    for against in ((), ("--against=edge.jsonl",)):
        assert cli.run("check", trained, *QUICK, *against) == 0, cli.output
    assert "model_max_length" in failing(trained, *QUICK, "--against=pinned.jsonl")


def test_a_stage_is_undone_from_a_snapshot_that_saw_no_file(cli, failing, trained):
    """ParityCallback records the live tokenizer, and so has no digests of tokenizer.json as written."""
    snapshot = trained / "parity_snapshot.jsonl"
    text, count = re.subn(r'"written_digests":\{.*?\}', '"written_digests":{}', snapshot.read_text())
    assert count == 1
    snapshot.write_text(text)
    a_normalizer(trained)
    follow(cli, failing(trained, *QUICK))
    assert cli.run("check", trained, *QUICK) == 0, cli.output


def test_new_tokens_are_accepted_and_then_lost_in_a_merge(cli, failing, copy_of, tiny_model):
    folder = copy_of("tiny").add_token("<plan>").set("config.json", vocab_size=449)
    check = (folder, *QUICK, "--base", tiny_model)
    screen = failing(*check)
    assert "looks intended" in screen and "parity fix" not in screen
    follow(cli, screen)
    assert cli.run("check", *check) == 0, cli.output
    save_tokenizer_over(tiny_model, folder)
    screen = failing(*check)
    assert "This folder has the base model's tokenizer." in screen
    assert labelled(screen, "fix").startswith("Ship the tokenizer and the configs that training used")


@pytest.mark.parametrize("choice", ["to accept", "to undo"])
def test_where_only_the_user_knows_both_ways_are_given(cli, failing, copy_of, tiny_model, choice):
    another_template(folder := copy_of("tiny"))
    follow(cli, failing(folder, *QUICK, "--base", tiny_model), choice)
    assert cli.run("check", folder, *QUICK, "--base", tiny_model) == 0, cli.output


def test_a_stop_token_that_was_masked_in_training(failing, tiny_model):
    masked = row(tiny_model)
    masked["labels"][-1] = -100
    screen = failing(tiny_model, *QUICK, "--trained", write_rows(Path("rows.jsonl"), [masked]))
    assert "[loss-mask]" in screen and "rows.jsonl, line 1" in screen and "parity fix" not in screen
    assert re.search("(?i)mask|train", labelled(screen, "fix")) and labelled(screen, "replay")


def test_a_config_that_does_not_fit_the_weights(cli, failing, copy_of):
    save_weights((folder := copy_of("tiny")).path, {INPUT: 440})
    screen = failing(folder, *QUICK)
    assert "440" in screen and "448" in screen and "resize_token_embeddings" in labelled(screen, "fix")
    assert cli.run("check", folder.set("config.json", vocab_size=440), *QUICK) == 0, cli.output


def test_a_template_flag_that_overrides_the_trained_one(cli, failing, tiny_model, needs_vllm):
    (other := Path("other.jinja").absolute()).write_text("{{ messages[0].content }}")
    check = (tiny_model, "--backend=vllm", "--suite=chat")
    screen = failing(*check, f"--serve-args=--chat-template {other}")
    assert labelled(screen, "fix").startswith("Serve without --chat-template")
    assert cli.run("check", *check) == 0, cli.output


def test_a_tokenizer_flag_is_blamed_for_its_template(failing, trained, tiny_model, needs_vllm):
    screen = failing(trained, "--backend=vllm", "--suite=chat", f"--serve-args=--tokenizer {tiny_model}")
    assert labelled(screen, "fix").startswith("Serve without --tokenizer")


def test_a_mode_that_cannot_load_the_folder_is_blamed(failing, tiny_model, needs_vllm):
    screen = failing(tiny_model, "--backend=vllm", "--suite=chat", "--serve-args=--tokenizer-mode mistral")
    assert labelled(screen, "fix") == "Serve without --tokenizer-mode."


@pytest.mark.parametrize("has_rows", [True, False])
def test_a_context_that_holds_no_chat_is_one_problem(failing, trained, tiny_model, needs_vllm, has_rows):
    flags = ("--backend=vllm", "--suite=chat", "--suite=turns", "--serve-args=--max-model-len 4")
    screen = failing(trained if has_rows else tiny_model, *flags)
    assert "--max-model-len" in labelled(screen, "fix")
    assert all("--max-model-len" in each for each in re.findall("(?m)^not run: .*", screen))


def test_a_template_argument_that_the_server_lacks(cli, failing, tiny_model, tmp_path, needs_vllm):
    model = agent_model(tiny_model, tmp_path / "agent")
    check = (record(cli, model, [row(model, effort="high")]), "--backend=vllm", "--suite=invariants")
    screen = failing(*check)
    flag = re.search("Serve with (--default-chat-template-kwargs '.*?')", labelled(screen, "fix"))[1]
    assert labelled(screen, "next").startswith("parity serve-config")
    assert cli.run("check", *check, "--report=r.json") == 1
    report = read_report(Path("r.json"))
    reworded = replace(report, findings=[replace(each, fix="Other words.") for each in report.findings])
    assert labelled(render_terminal(reworded), "next").startswith("parity serve-config")
    assert cli.run("check", *check, f"--serve-args={flag}") == 0, cli.output
    # `fix` repeats the whole check, with the comparison of the flags.
    model.set("generation_config.json", eos_token_id=[1, 9])
    assert cli.run("check", *check, f"--serve-args={flag}") == 1 and cli.run("fix") == 0, cli.output


def test_a_fault_that_the_repair_leaves_is_a_problem_of_its_own(cli, merged):
    save_weights(merged.path, {INPUT: 440})
    assert cli.run("check", merged, *QUICK) == 1 and "2 problems to fix" in cli.output
    first, second = cli.output.split("\nerror: ")[1:]
    assert (
        first.startswith(BASE_TOKENIZER) and "weights-mismatch" in second and "weights-mismatch" not in first
    )


def test_no_repair_adds_tokens_that_the_embedding_has_no_rows_for(cli, merged):
    size = 1 + max(merged.read("tokenizer.json")["model"]["vocab"].values())
    size = max(size, *(1 + each["id"] for each in merged.read("tokenizer.json")["added_tokens"]))
    assert cli.run("check", merged.set("config.json", vocab_size=size), *QUICK, "--report=r.json") == 1
    assert "parity fix" not in cli.output and "training's checkpoint" in first_screen(cli.output)
    assert cli.run("fix", "r.json") == 1 and "added_tokens: added" not in cli.output


def test_grouping_decides_nothing_and_costs_a_pass_nothing(cli, check, trained, tiny_model, monkeypatch):
    copies, check_copy = [], Repairer._check
    monkeypatch.setattr(Repairer, "_check", lambda *each: copies.append(each[-1]) or check_copy(*each))
    assert cli.run("check", trained, *QUICK) == 0 and not copies and not LAST_REPORT.exists()
    save_tokenizer_over(tiny_model, trained)
    assert cli.run("check", trained, *QUICK, "--suite=edge") == 1
    (repeated,) = copies
    assert ("edge", "rust") not in repeated
    reports = read_report(LAST_REPORT), check(trained, suites=["invariants", "edge"])
    grouped, plain = ([(each.id, each.severity) for each in report.findings] for report in reports)
    assert grouped == plain and reports[1].models[0].repairs is None


def test_fix_without_a_report_says_what_to_do(cli):
    assert cli.run("fix") == 2 and "Run `parity check`" in cli.output


def test_pytest_and_the_job_summary(pytester, merged, monkeypatch):
    (pytester.path / "m.parity.toml").write_text(
        f'model = "{merged}"\nbackends = ["rust"]\nsuites = ["invariants"]'
    )
    pytester.chdir()
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    result = pytester.runpytest_subprocess("--parity")
    assert result.parseoutcomes()["failed"] == 3 and len(result.outlines) < 60
    assert sum(line.startswith("::error") for line in result.outlines) == 1
    summary = (pytester.path / "summary.md").read_text().partition("<details>")[0]
    for screen in map(first_screen, (result.stdout.str(), summary)):
        assert "fail" in screen.lower() and BASE_TOKENIZER in screen
        assert labelled(screen, "next") == "parity fix" and labelled(screen, "example")
    assert "Ship the" not in result.stdout.str() and (pytester.path / LAST_REPORT).exists()


MEASURE = """<script>
const bottom = (selector) => document.querySelector(selector).getBoundingClientRect().bottom;
document.title = JSON.stringify({
  width: innerWidth, bottoms: ["#verdict", ".cause", ".command", ".example", ".tokens"].map(bottom),
  open: document.querySelectorAll("details[open]").length});
</script>"""


@pytest.mark.slow
def test_the_first_screen_of_the_page(cli, merged, tmp_path):
    assert cli.run("check", merged, *QUICK) == 1
    page = render_html(read_report(LAST_REPORT), "report.json")
    assert "parity fix report.json" in page and page.count('class="cause"') == 1
    # The page forbids scripts, so the one that measures it has to be let in.
    page = page.replace("default-src 'none'", "script-src 'unsafe-inline'").replace("</body>", MEASURE)
    seen = json.loads(re.search("<title>(.*?)</title>", in_chromium(page, tmp_path))[1])
    assert seen["width"] == 1280 and seen["open"] == 0
    assert all(0 < each <= 720 for each in seen["bottoms"]), seen


def test_at_most_three_warnings_and_the_users_own_first():
    stored = read_report(SAMPLE)
    kinds = ["unchosen", "upstream", "model", "model", "model", "yours", "yours"]
    findings = [
        replace(
            stored.findings[0], id=str(at), severity="warning", concerns=each, summary=f"case {at} of {each}"
        )
        for at, each in enumerate(kinds)
    ]
    report = replace(
        stored, verdict="pass", models=[replace(stored.models[0], verdict="pass")], findings=findings
    )
    views = [
        render_terminal(report),
        render_markdown(report).partition("<details>")[0],
        render_html(report).partition("<h2>Details")[0],
        "".join(github.annotations(report)),
    ]
    for view in views:
        assert re.findall(r"case (\d) of", view) == ["5", "6", "2"]
    for view in (render_terminal(report, verbose=True), render_markdown(report), render_html(report)):
        assert set(re.findall(r"case (\d) of", view)) == set("0123456")
    all_yours = replace(report, findings=[replace(each, concerns="yours") for each in findings])
    assert "4 more warnings about your data or flags" in render_terminal(all_yours)


def test_a_warning_that_the_users_texts_meet_is_shown_and_a_tables_is_not(cli, tiny_model):
    Path("texts.txt").write_text("The tide <|end|> is high.\n")
    flags = ("--suite=tabular", "--texts=texts.txt", "--report=r.json")
    assert cli.run("check", tiny_model, *QUICK, *flags) == 0
    concerns = {each.cause: each.concerns for each in read_report(Path("r.json")).findings}
    assert concerns["special-text-in-content"] == "yours" and "unchosen" in concerns.values()
    assert "[special-text-in-content]" in re.findall("warning: .*", cli.output)[0]
    assert "training prompt" not in cli.output
