"""From real trainers, through the callback's snapshot, to the gate."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from parity.errors import InputError
from parity.gate import Policy, judge
from parity.run.baseline.snapshot_file import read_snapshot
from tests.callback.outputs import (
    REQUIRED,
    ROOT,
    SECRET,
    SNAPSHOT,
    on_the_training_machine,
    read,
    recorded_rows,
)
from tests.findings import errors

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("callback")]

LAYOUTS = [
    "padded",
    "padding-free",
    "workers",
    "stream",
    "stream in a worker",
    "padded beforehand",
    "tokenizing collator",
    "packed",
    "wrapped",
]


def test_importing_parity_loads_no_trainer():
    code = "import parity, sys; assert not {'torch', 'transformers', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_correct_fine_tune_goes_from_the_callback_to_a_green_gate(trainings, command):
    out = trainings / "published"
    assert len(recorded_rows(out)) in (4, 5) and not (out / "job").exists()
    checked = command("check", out / "model", "--backend=rust", "--report=r.json")
    assert checked.returncode == 0, checked.stdout
    gated = command("gate", "r.json", "--model", out / "model", "--require", ",".join(REQUIRED))
    assert gated.returncode == 0, gated.stdout


@pytest.mark.parametrize("name", LAYOUTS)
def test_training_is_the_same_bit_for_bit(trainings, name):
    seen = read(trainings / name, "seen")
    assert len(seen["steps"]) == 4 and seen == read(trainings / f"{name} alone", "seen")


def test_documents_that_packing_split_are_recorded_whole(trained):
    rows = recorded_rows(trained("wrapped"))
    assert len(rows) == 32 and all(row.source and row.ids[-1] == 1 for row in rows)


def test_a_callback_that_was_added_later_records_the_pieces_in_their_order(trained):
    out = trained("wrapped, and told later")
    fed = [row for step in read(out, "seen")["steps"] for row in step["batch"]["input_ids"]]
    rows = [row.ids for row in recorded_rows(out)]
    assert rows[0][:2] == [0, 3] and all(any(each[: len(row)] == row for row in rows) for each in fed)


@pytest.mark.parametrize("name", LAYOUTS[:-1])
def test_the_snapshot_holds_what_the_steps_were_given(trained, name):
    out = trained(name)
    batches = [step["batch"] for step in read(out, "seen")["steps"]]
    fed = [label for batch in batches for row in batch["labels"] for label in row if label != -100]
    rows = recorded_rows(out)[: 5 if name == "padded" else None]  # The longest row follows those asked for.
    stored = [token for row in rows for token, bit in zip(row.ids, row.mask, strict=True) if bit]
    assert stored and stored == (fed[: len(stored)] if name == "padded" else fed)
    assert all(row.source is not None for row in rows)


@pytest.mark.parametrize(
    "name",
    [
        *LAYOUTS[1:],
        "texts",
        "completions",
        "chat completions",
        "substituted alike",
        "substituted with another end",
        "JSON tools",
        "a prompt of its own",
        "edited",
        "redacted",
        "truncated texts",
        "wrapped and redacted",
        "wrapped stream",
        "wrapped, and told later",
        "split",
        "shift_labels",
    ],
)
def test_a_correct_fine_tune_passes(release, name):
    report, reasons = release(name)
    assert not reasons and report.models[0].trained[0].rows >= 8


@pytest.mark.parametrize(
    ("name", "causes", "words"),
    [
        ("rendered", ["bos-eos-count"], "twice"),
        ("rendered on mistral", ["bos-eos-count"], "<s> twice"),
        ("rendered on smollm2", ["bos-eos-count"], "a second <|im_end|>"),
        ("rendered on tinyllama", ["bos-eos-count"], "a second </s> | start with <s>, and the served"),
        ("prompt ends in a space", ["boundary-merge"], "one token"),
        ("redacted fault", ["boundary-merge"], "one token"),
        ("substituted", ["template-source"], "not the prompt"),
        ("substituted and packed", ["template-source"], "different chat templates"),
        ("padded tools", ["template-source"], "not the prompt"),
        ("truncated", ["loss-mask"], "cut off"),
        ("pad is EOS", ["loss-mask"], "masked as padding"),
        ("LLaMA-Factory's smollm2", ["template-source"], "not the prompt"),
        ("LLaMA-Factory's mistral", ["template-source"], "not the prompt"),
        ("LLaMA-Factory's zephyr", ["template-source"], "not the prompt"),
    ],
)
def test_a_fault_of_training_is_blocked(release, name, causes, words):
    report, reasons = release(name)
    found = [(each.cause, each.summary) for each in errors(report)]
    assert sorted({cause for cause, _ in found}) == causes, found
    for part in words.split(" | "):
        assert any(part in reason.text and not reason.only_not_run for reason in reasons), found


def test_an_edit_that_is_lost_on_loading_is_blocked(release):
    report, reasons = release("edit that is lost on loading")
    assert reasons and {each.cause for each in errors(report)} & {
        "normalizer-changed",
        "class-rebuilds-pipeline",
    }


def test_merged_weights_with_the_base_tokenizer_are_blocked(release, trained, model_folder, tmp_path):
    merged = shutil.copytree(trained("edited") / "model", tmp_path / "merged")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(model_folder("tiny") / name, merged / name)
    report, reasons = release("edited", merged)
    assert reasons and {"stale-token-ids", "template-source"} <= {each.cause for each in errors(report)}


@pytest.mark.parametrize("name", ["padded", "not redacted"])
def test_kept_rows_lie_outside_the_output_folder_and_are_used_there(trained, release, name):
    out = trained(name)
    assert SECRET not in (out / SNAPSHOT).read_text()
    assert release(name)[0].models[0].trained[0].with_source == 0
    with on_the_training_machine(out):
        (kept,) = Path(os.environ["PARITY_CACHE_DIR"]).rglob("*.jsonl")
        report, reasons = release(name)
    assert SECRET in kept.read_text() and kept.stat().st_mode & 0o077 == 0
    assert not reasons and report.models[0].trained[0].with_source >= 5


def test_a_push_uploads_the_snapshot_and_none_of_the_text(trainings):
    uploaded = [each for each in (trainings / "hub").rglob("*") if each.is_file()]
    assert not [each for each in uploaded if SECRET.encode() in each.read_bytes()]
    text = (trainings / "hub" / SNAPSHOT).read_text()
    assert not [each for each in (trainings, tempfile.gettempdir(), ROOT) if f"{each}/" in text]
    assert max(token for row in recorded_rows(trainings / "hub") for token in row.ids) <= 3


def test_every_saved_folder_has_the_snapshot_and_the_earlier_one_is_kept(trainings):
    out = trainings / "published"
    for folder in (out / "checkpoint-2", out / "checkpoint-4", out / "model", trainings / "elsewhere"):
        assert (folder / SNAPSHOT).read_bytes() == (out / SNAPSHOT).read_bytes()
    assert read_snapshot(out / SNAPSHOT).header.origin.kind == "callback"
    assert (out / "_parity_snapshot.1.jsonl").read_text().startswith("an earlier run")


def test_after_a_failure_no_snapshot_in_the_parent_stands_for_the_run(trainings, check):
    with pytest.raises(InputError, match="failed to record"):
        check(trainings / "another run" / "model", suites=[])


def test_the_trainers_own_template_may_be_shipped(release, trained, tmp_path):
    out = trained("substituted")
    shipped = shutil.copytree(out / "model", tmp_path / "shipped")
    (shipped / "chat_template.jinja").write_text(json.loads((out / "job/job.json").read_text())["template"])
    assert release("substituted")[1] and not release("substituted", shipped)[1]


@pytest.mark.parametrize("name", ["texts", "redacted", "JSON tools"])
def test_a_snapshot_holds_neither_the_text_nor_its_ids(trained, name):
    out = trained(name)
    assert SECRET not in (out / SNAPSHOT).read_text()
    assert max(token for row in recorded_rows(out) for token in row.ids) <= 3  # Only special tokens are left.


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fails on a batch", "RuntimeError"),
        ("fails to hand over", "No space left"),
        ("recorder fails", "FileNotFoundError"),
        ("no tokenizer", "ParityCallback(tokenizer=tokenizer)"),
    ],
)
def test_its_own_failure_ends_no_run_and_leaves_no_older_snapshot(trainings, name, words):
    *others, warning = read(trainings / name, "warnings")
    assert "wrote no snapshot" in warning and words in warning and SECRET not in str([warning, others])
    for folder in (trainings / name, trainings / name / "model"):
        assert not (folder / SNAPSHOT).exists()
        assert (folder / "_parity_snapshot.1.jsonl").read_text() == "from an earlier run"
    alone = "tokenizing collator alone" if name == "no tokenizer" else "padded alone"
    assert read(trainings / name, "seen") == read(trainings / alone, "seen")


def test_only_the_main_process_touches_the_snapshot(trainings):
    out = trainings / "second rank"
    assert (out / SNAPSHOT).read_text() == "from an earlier run" and not (out / "job").exists()


def test_it_records_no_later_than_the_first_checkpoint(release, trainings):
    report, reasons = release("checkpointed", trainings / "checkpointed" / "checkpoint-4")
    assert not reasons and report.models[0].trained[0].rows in (2, 3)  # The longest row may come later.


def test_a_number_of_rows_that_is_none_is_refused():
    code = "import parity; parity.ParityCallback(rows=0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError: ParityCallback was given rows=0" in done.stderr


def test_the_gate_can_demand_trained_rows(check, model_folder):
    model = str(model_folder("tiny"))
    report, policy = check(model, suites=["edge", "invariants"]), Policy(require_suites=[])
    assert not judge(report, model, ["hf", "rust"], policy, without=["baseline", "trained"]).reasons
    for required, carried in ((["hf", "rust", "trained"], []), (["hf", "rust"], ["trained"])):
        decision = judge(
            report, model, required, policy.joined(Policy(require=carried)), without=["baseline"]
        )
        assert decision.exit_code == 1 and "trained rows are required" in decision.reasons[0].text
