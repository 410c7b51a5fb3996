import json
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.findings import finding_of, only_error


@pytest.fixture
def broken(check, copy_of):
    folder = copy_of("tinyllama")
    return folder, Path(only_error(check(folder, backends=["tokenizers"], suites=["tabular"])).repro)


def test_a_repro_fails_until_it_is_fixed(command, broken):
    folder, path = broken
    done = command("repro", path)
    assert done.returncode == 1 and all(
        text in done.stdout for text in ("29892 ,", "1919 ▁,", "202c", "as recorded")
    )
    folder.set(tokenizer_class="PreTrainedTokenizerFast")
    done = command("repro", path)
    assert done.returncode == 0 and "not as recorded: tokenizer_config.json" in done.stdout
    with folder.editing() as document:
        document["model"]["vocab"] = 5
    assert command("repro", path).returncode == 3


def test_on_another_machine(command, broken, tmp_path):
    folder, path = broken
    document = json.loads(path.read_text())
    document["sides"][0]["backend"]["versions"]["transformers"] = "5.0.0"
    document["sides"][1]["backend"]["name"] = f"tokenizers@{tmp_path / 'python'}"
    path.write_text(json.dumps(document))
    (tmp_path / "python").write_text(f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n")
    (tmp_path / "python").chmod(0o755)
    moved = folder.path.rename(tmp_path / "moved")

    assert command("repro", path).returncode == 3
    done = command("repro", path, "--model", moved)
    assert (
        done.returncode == 1
        and "tokenizers (recorded)" in done.stdout
        and "transformers was 5.0.0" in done.stdout
    )
    assert not (tmp_path / "ran").exists()


def test_the_snippet_runs_by_itself(command, broken):
    snippet = command("repro", broken[1], "--snippet").stdout
    printed = subprocess.run(
        [sys.executable, "-c", snippet], capture_output=True, text=True, check=True
    ).stdout
    assert "import parity" not in snippet and printed.splitlines() == ["[0, 29892]", "[0, 1919]"]


def test_a_saved_case_is_collected_by_pytest(command, broken, pytester):
    folder, path = broken
    command("repro", path, "--save", pytester.path / "cases")
    pytester.runpytest_subprocess("--parity").assert_outcomes(failed=1)
    # It is one of our probes, and so no text of the user's.
    assert "<unk>," in pytester.runpytest_subprocess("--parity", "--parity-redact").stdout.str()
    folder.set(tokenizer_class="PreTrainedTokenizerFast")
    pytester.runpytest_subprocess("--parity").assert_outcomes(passed=1)


def test_every_finding_of_a_diff_replays(command, diff, model_folder, copy_of):
    folder = copy_of("smollm2").set("generation_config.json", eos_token_id=0).add_token("<plan>")
    folder.set("config.json", vocab_size=49153)
    paths = [each.repro for each in diff(model_folder("smollm2"), folder).findings]
    assert len(paths) == 2
    assert [command("repro", path).returncode for path in paths] == [1, 1]
    assert [command("repro", path, "--model", model_folder("smollm2")).returncode for path in paths] == [0, 0]


def test_a_template_that_now_raises_is_no_fix(command, check, copy_of):
    folder = copy_of("smollm2").set_template("{{ messages[-1].content }}")
    path = finding_of(check(folder, suites=["invariants"]), "template-drops-content", "system").repro
    assert command("repro", path).returncode == 1
    folder.set_template("{{ raise_exception('no') }}")
    assert command("repro", path).returncode == 3


def test_from_a_string(command, model_folder):
    arguments = ("repro", "--model", model_folder("tinyllama"), "--backend", "tokenizers", "--text")
    assert command(*arguments, "Ship it").returncode == 0
    done = command(*arguments, "done</s>\u200bNext")
    assert done.returncode == 1 and "class-rebuilds-pipeline" in done.stdout and "\\u200b" in done.stdout


@pytest.mark.parametrize("cause", [None, "bos-eos-count", "retokenization-drift"])
def test_from_a_logged_request(command, model_folder, tmp_path, cause):
    tokenizer, messages = (
        AutoTokenizer.from_pretrained(model_folder("mistral")),
        [{"role": "user", "content": "Hello"}],
    )
    ids = tokenizer.apply_chat_template(messages, return_dict=False)
    logged = {
        None: ids,
        "bos-eos-count": [1, *ids],
        "retokenization-drift": [1, 3, *tokenizer.convert_tokens_to_ids(["▁Hel", "lo"]), 4],
    }
    entry = {"request": {"model": "m", "messages": messages}, "response": {"prompt_token_ids": logged[cause]}}
    (tmp_path / "log.json").write_text(json.dumps(entry))
    done = command("repro", "log.json", "--model", model_folder("mistral"), "--backend", "rust")
    assert done.returncode == bool(cause) and (f"{cause} (proven)" if cause else "AGREE") in done.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"parity_repro": 99}', "Upgrade"),
        ('{"parity_repro": 1}', "not a whole repro"),
        ("{}", "neither"),
        ('{"a', "cut short"),
    ],
)
def test_a_bad_file(command, tmp_path, content, words):
    (tmp_path / "r.json").write_text(content)
    done = command("repro", "r.json", "--model", "x")
    assert done.returncode == 2 and words in done.stderr
