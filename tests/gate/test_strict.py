"""What the gate demands when it is given no option, as a command of its own and as `check --gate`."""

import json
import os
from pathlib import Path

import pytest

import parity
from tests.agents import row
from tests.findings import only_error
from tests.trained.rows import write_rows
from tests.weights import INPUT, save_weights, vocab_size

QUICK = ("--backend=hf", "--suite=invariants")
UNTRAINED = "--without=baseline,trained"


def test_a_damaged_folder_with_no_baseline_passes_the_check_and_not_the_gate(cli, copy_of):
    folder = copy_of("tiny")
    folder.set_template(folder.template.replace("assistant", "model"))
    assert cli.run("check", folder, *QUICK, "--report=report.json") == 0
    assert cli.output.count("cannot show that training used this tokenizer") == 1
    gate = ("gate", "report.json", "--model", folder)
    assert cli.run(*gate) == 1 and cli.output.count("reason: ") == 1
    assert "copy its parity_snapshot.jsonl" in cli.output and "give --without baseline,trained" in cli.output
    assert cli.run(*gate, "--without=trained") == 1 and "a baseline is required" in cli.output
    assert cli.run(*gate, "--without=baseline") == 1 and "trained rows are required" in cli.output
    assert cli.run(*gate, UNTRAINED) == 0
    assert "without baseline:" in cli.output and "without trained:" in cli.output

    report = parity.load_report("report.json")
    report.gate(folder, without=["baseline", "trained"])
    with pytest.raises(parity.ParityError, match="a baseline is required"):
        report.gate(folder, without="trained")

    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text().replace('"hf"]', '"hf", "trained"]'))
    assert cli.run(*gate, UNTRAINED) == 1 and "does not override" in cli.output


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gate --without=traned", "Did you mean `trained`?"),
        ("--gate --without=vllm", "use --require"),
        ("--gate --without=trained --require=hf,trained", "in both"),
        ("--gate --require=rsut", "rsut"),
        ("--without=trained", "Add --gate"),
    ],
)
def test_bad_usage_is_refused_before_the_check(cli, flags, words):
    assert cli.run("check", "./absent", *flags.split()) == 2 and words in cli.output


def shown(cli):
    """Returns the lines of the result, without those of the progress."""
    return [each for each in cli.output.splitlines() if not each.startswith("parity: ")]


def test_one_command_checks_and_gates(cli, copy_of):
    folder, base = copy_of("tiny"), copy_of("tiny")
    command = ("check", folder, *QUICK, "--base", base, "--gate")
    assert cli.run(*command, "--report=blocked.json") == 1 and parity.load_report("blocked.json")
    assert shown(cli)[0].startswith("BLOCKED") and shown(cli)[-1].startswith("BLOCKED")
    assert "trained rows are required" in shown(cli)[2]
    assert cli.run(*command, "--without=trained") == 0 and "without baseline" not in cli.output
    assert shown(cli)[0].startswith("PASS") and "BLOCKED" not in cli.output
    assert cli.run(*command, "--without=trained", "--require=vllm") == 3
    assert shown(cli)[0].startswith("BLOCKED")
    assert "Check with --backend vllm" in cli.output and "--require hf" in cli.output
    folder.add_token("<plan>")
    assert cli.run(*command, "--without=trained", "--report=report.json") == 1
    assert not parity.load_report("report.json") and shown(cli)[0].startswith("FAIL")


def test_rows_that_could_not_be_compared_are_one_reason(cli, tiny_model):
    bos, *_, eos = row(tiny_model)["input_ids"]
    rows = write_rows(Path("rows.jsonl"), [{"input_ids": [bos, 70, eos]}])
    command = ("check", tiny_model, *QUICK, "--trained", rows, "--gate")
    assert cli.run(*command, "--without=baseline") == 1 and cli.output.count("reason: not run") == 1
    assert shown(cli)[0].startswith("BLOCKED") and "trained rows are required" not in cli.output
    assert cli.run(*command, UNTRAINED) == 3 and shown(cli)[0].startswith("INCOMPLETE")


def test_the_flags_of_the_check_must_be_given_to_the_gate(cli, copy_of):
    folder = copy_of("tiny")
    flags = f"--serve-args=--generation-config {copy_of('tiny')}"
    assert cli.run("check", folder, *QUICK, flags, "--gate", UNTRAINED, "--report=report.json") == 0
    assert cli.gate(folder) == 1 and "with --serve-args" in cli.output
    assert cli.gate(folder, flags) == 0
    assert cli.run("check", folder, *QUICK, "--tokenizer-mode=hf", "--gate", UNTRAINED) == 0


def test_weights_that_cannot_be_loaded_block(cli, copy_of):
    folder = copy_of("tiny")
    save_weights(folder, {INPUT: vocab_size(folder) - 3})
    assert cli.release(folder) == (1, 1) and only_error(cli.report).rule == "weights-fit"


def test_the_gate_reads_the_weights_again(cli, copy_of):
    folder = copy_of("tiny")
    rows = vocab_size(folder)
    (folder / "model.safetensors").touch()
    assert cli.release(folder) == (0, 0) and "not read here: model.safetensors is empty" in cli.output
    save_weights(folder, {INPUT: rows - 3})
    assert cli.gate(folder) == 1 and "did not see these weights" in cli.output
    path = save_weights(folder, {INPUT: rows})
    assert cli.gate(folder) == 0 and cli.release(folder) == (0, 0)
    os.truncate(path, 400)
    assert cli.gate(folder) == 1 and "cut short" in cli.output
    save_weights(folder, {INPUT: rows + 3})
    assert cli.gate(folder) == 1 and f"had {rows} rows at the check" in cli.output

    of_an_earlier_release = json.loads(Path("report.json").read_text())
    del of_an_earlier_release["models"][0]["weights"]
    Path("report.json").write_text(json.dumps(of_an_earlier_release))
    assert cli.gate(folder) == 0


def test_only_a_passing_report_is_true(cli, copy_of):
    folder, base = copy_of("tiny"), copy_of("tiny")
    assert parity.diff(base, folder)
    failed = parity.diff(base, folder.add_token("<plan>"))
    incomplete = parity.check(base, backends=[], suites=[])
    assert (failed.verdict, incomplete.verdict) == ("fail", "incomplete") and not failed and not incomplete
    assert "&lt;plan&gt;" in failed._repr_html_()


def test_the_gate_says_that_only_completions_were_checked(cli, tiny_model):
    assert cli.release(tiny_model, "--served-as=completions") == (0, 0) and "serve it no chats" in cli.output
