"""The snapshot is found with no flag, says where it came from, holds no text, and is never overwritten."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from parity.callback.folders import put, set_aside
from parity.errors import InputError
from parity.gate import Policy, judge
from parity.models.snapshot_place import is_left_over
from parity.run import Runner, RunOptions, Target
from parity.run.baseline.snapshot_file import Trained, read_snapshot
from parity.run.model_files import ModelFiles
from tests.findings import errors, finding_of
from tests.releases import write_json
from tests.tiny_model import TEMPLATE
from tests.trained.rows import CHAT, chat_row, pair_row, rendered, tokenizer_of, write_rows

NAME, SECRET = "parity_snapshot.jsonl", "zanzibar"
SHAPE = {"hidden_size": 8, "num_hidden_layers": 1}
DROPS_TOOLS = """
from transformers import AutoTokenizer


class Backend:
    operations = ("chat",)

    def __init__(self, model):
        self.tokenizer = AutoTokenizer.from_pretrained(model["folder"])

    def chat(self, case):
        return self.tokenizer.apply_chat_template(case["messages"], add_generation_prompt=True)["input_ids"]
"""


@pytest.fixture
def training(cli, copy_of, tmp_path):
    """A checkpoint with a new token, its snapshot in out/, and the model that was made of it."""
    checkpoint = copy_of("tiny").add_token(SECRET).set("config.json", **SHAPE)
    model = shutil.copytree(checkpoint.path, tmp_path / "out" / "model")
    write_json(checkpoint / "trainer_state.json")
    tokenizer = tokenizer_of(checkpoint.path)
    chat = [{"role": "user", "content": f"Where is the harbour of {SECRET}?"}, CHAT[1]]
    tools = [{"type": "function", "function": {"name": "harbour", "parameters": {"harbour": 1}}}]
    rows = write_rows(tmp_path / "rows.jsonl", [chat_row(tokenizer, chat, tools=tools) | {"tools": tools}])
    snapshot = model.parent / NAME
    flags = "--suite=added-tokens", "--trained", rows
    assert cli.run("record", checkpoint, *flags, "-o", snapshot) == 0, cli.output
    return SimpleNamespace(checkpoint=checkpoint, model=model, snapshot=snapshot, flags=flags, chat=chat)


def blocks(report, model):
    policy = Policy(require_suites=[], require_operations={"hf": []})
    reasons = judge(report, str(model), ["hf", "baseline", "trained"], policy).reasons
    return " ".join(each.text for each in reasons)


@pytest.fixture
def checked(check):
    return lambda model, **target: check(model, **{"suites": ["invariants"], "backends": [], **target})


def test_it_is_found_in_the_parent_and_first_in_the_folder(training, checked):
    for place in (training.snapshot, training.model / NAME):
        place.write_bytes(training.snapshot.read_bytes())
        report = checked(training.model)
        assert not blocks(report, training.model) and f"found the snapshot {place}" in report.models[0].notes
        assert NAME not in report.models[0].files


def test_it_is_found_on_the_hub(training, checked, monkeypatch, tmp_path):
    commit = "0" * 40
    cached, siblings = tmp_path / "hub" / "snapshots" / commit, [*training.model.iterdir(), training.snapshot]
    cached.mkdir(parents=True)
    info = SimpleNamespace(sha=commit, siblings=[SimpleNamespace(rfilename=each.name) for each in siblings])
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: info)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, file, revision: shutil.copy(next(each for each in siblings if each.name == file), cached),
    )
    found = ModelFiles(Target(model="org/tuned"), finds_snapshot=True).snapshot()
    assert found.path.read_bytes() == training.snapshot.read_bytes()
    assert not blocks(checked(training.model, against=found.name), training.model)


def test_the_bases_tokenizer_fails_though_it_equals_the_base(training, checked, tiny_model):
    shutil.copyfile(tiny_model / "tokenizer.json", training.model / "tokenizer.json")
    shutil.copyfile(tiny_model / "tokenizer_config.json", training.model / "tokenizer_config.json")
    assert finding_of(
        checked(training.model, base=str(tiny_model)), "stale-token-ids", "does not have"
    ).blocks
    training.snapshot.unlink()
    assert checked(training.model, base=str(tiny_model)).verdict == "pass"


def test_the_base_is_compared_beside_it(training, checked, tiny_model):
    report = checked(training.model, base=str(tiny_model))
    assert report.verdict == "fail" and report.models[0].baseline.snapshot == str(training.snapshot)


def test_a_parents_snapshot_of_another_model_is_refused(training, checked):
    write_json(training.model / "config.json", hidden_size=16)
    with pytest.raises(InputError, match="another model: its `hidden_size` is 8"):
        checked(training.model)


def test_one_that_a_later_runs_weights_have_outlived_is_refused(training, checked):
    shutil.copy(training.snapshot, training.model)
    (weights := training.model / "pytorch_model.bin").touch()
    os.utime(weights, (0, 0))
    training.snapshot.rename(training.snapshot.with_name("_parity_snapshot.1.jsonl"))
    assert checked(training.model).verdict == "pass"
    os.utime(weights, (time.time() + 60,) * 2)
    with pytest.raises(InputError, match="from an earlier run"):
        checked(training.model)


def test_the_gate_sees_a_swap_but_lets_it_be_left_behind(training, checked):
    report = checked(training.model)
    moved = training.snapshot.rename(training.model / NAME)
    assert not blocks(report, training.model)
    moved.write_text("another")
    assert f"{NAME} was changed after the check" in blocks(report, training.model)
    moved.unlink()
    assert not blocks(report, training.model)


def test_one_of_the_shipped_folder_or_of_its_copy_is_no_baseline(training, checked, cli, tmp_path):
    assert cli.run("record", training.model, *training.flags, "-o", "own.jsonl") == 0
    copy = shutil.copytree(training.model, tmp_path / "copy")
    write_json(training.model / "generation_config.json", temperature=0.5)
    for model, snapshot in ((training.model, "own.jsonl"), (copy, "own.jsonl")):
        assert "itself" in blocks(checked(model, against=snapshot), model)
    assert checked(training.checkpoint, against=str(training.snapshot)).models[0].baseline.is_itself
    assert not blocks(checked(copy, against=str(training.snapshot)), copy)


def test_nothing_overwrites_it(training, cli, pool):
    before = training.snapshot.read_bytes()
    assert cli.run("record", training.model, "--suite=invariants", "-o", training.snapshot) == 2
    assert "not overwritten" in cli.output
    runner = Runner(RunOptions(update_snapshots=True), pool)
    target = {"model": str(training.model), "suites": ["invariants"], "backends": []}
    runner.add(Target(**target))
    assert runner.report().verdict == "pass"
    runner.add(Target(**target, against=str(training.snapshot)))
    with pytest.raises(InputError, match="not overwritten"):
        runner.report()
    assert training.snapshot.read_bytes() == before


def test_it_holds_no_text_no_word_that_is_a_token_and_no_path(training, tmp_path):
    text = training.snapshot.read_text()
    assert "harbour" not in text and str(tmp_path) not in text
    (line,) = read_snapshot(training.snapshot).of_kind(Trained)
    word = tokenizer_of(training.checkpoint.path).convert_tokens_to_ids(SECRET)
    assert word in rendered(tokenizer_of(training.checkpoint.path), training.chat)
    assert set(line.row.ids) == {-1, 0, 1, 3} and line.place == "rows.jsonl, line 1"


def test_stand_ins_show_a_template_and_a_backend_that_differ_on_the_rows(training, checked, plug_in):
    backend = plug_in("toolless", DROPS_TOOLS)
    assert backend in {
        name for each in errors(checked(training.model, backends=[backend])) for name in each.backends
    }
    (training.model / "chat_template.jinja").write_text(TEMPLATE.replace("tools\\n", "functions\\n"))
    assert "template-source" in {each.cause for each in errors(checked(training.model))}


def test_a_template_that_came_only_after_training_fails_the_rows(cli, checked, copy_of, tiny_model, tmp_path):
    (bare := copy_of("tiny")).path.joinpath("chat_template.jinja").unlink()
    ids = [*tokenizer_of(tiny_model).encode("The tide is low"), 1]
    rows = write_rows(tmp_path / "rows.jsonl", [pair_row(ids[:3], ids[3:])])
    snapshot = cli.record(bare, "--suite=invariants", "--trained", rows)
    assert checked(bare, against=snapshot).verdict == "pass"
    assert finding_of(checked(tiny_model, against=snapshot), "template-source", "trained prompts").blocks


@pytest.mark.parametrize("asked", [("--texts", "t.txt"), ("--trained", "rows.jsonl", "--keep-text")])
def test_text_that_was_asked_for_is_private_and_never_beside_a_model(training, cli, asked):
    Path("t.txt").write_text("the harbour\n")
    record = "record", training.model, "--suite=invariants", *asked, "-o"
    for path in (training.model / "s.jsonl", Path(NAME)):
        assert cli.run(*record, path) == 2 and "would be published" in cli.output and not path.exists()
    assert cli.run(*record, "s.jsonl") == 0
    assert "harbour" in Path("s.jsonl").read_text() and Path("s.jsonl").stat().st_mode & 0o077 == 0


def test_a_second_run_that_records_the_same_bytes_leaves_no_stale_snapshot(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for _ in range(2):
        set_aside(tmp_path)
        time.sleep(0.02)
        (folder / "model.safetensors").write_bytes(b"weights")
        time.sleep(0.02)
        for each in (tmp_path, folder):
            put(b"snapshot", each)
    assert not is_left_over(folder / NAME, SimpleNamespace(folder=folder, weights=["model.safetensors"]))
