import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from parity.report import read_report

TABLE = "when,who,what\n2,b,x\n1,b,y\n1,a,z\n"


def test_frames(command, model_folder, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    done = command(
        "frames", model_folder("smollm3"), "--table", "t.csv", "--group-by", "WHO", "--order-by", "when"
    )
    document = json.loads(done.stdout)
    assert document["frames_version"] == 1
    (example,) = document["examples"]
    assert example["sequences"] == [[2], [1, 0]]
    assert (
        example["input_ids"][: len(document["prompt_ids"])]
        == document["prompt_ids"]
        == document["generation"][0]["ids"]
    )
    assert len(example["labels"]) == len(example["attention_mask"]) == len(example["input_ids"])


def _cut(folder):
    (folder / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes()[:5000])


def _pointer(folder):
    (folder / "tokenizer.json").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    )


def _empty(folder):
    shutil.rmtree(folder)
    folder.path.mkdir()


def _unknown_component(folder):
    with folder.editing() as document:
        document["decoder"] = {"type": "Imaginary"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (_cut, "the JSON is cut short"),
        (_pointer, "git lfs pull"),
        (_empty, "holds no tokenizer"),
        (shutil.rmtree, "There is no folder"),
        (_unknown_component, "transformers cannot load"),
        (lambda folder: folder.set(clean_up_tokenization_spaces=[]), "wrong type"),
    ],
)
def test_a_bad_model_gets_one_message(command, copy_of, damage, words):
    folder = copy_of("smollm2")
    damage(folder)
    done = command("check", folder, "--backend", "rust")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr.splitlines()[-1] and str(folder) in done.stderr


def test_a_model_that_the_hub_does_not_give(command):
    done = command("check", "nobody/no-such-model", HF_HUB_OFFLINE="1")
    assert done.returncode == 2 and "PARITY_MODEL_DIR" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--table", "t.csv", "--group-by", "whom"), "no column 'whom'. Did you mean 'who'?"),
        (("--table", "t.csv", "--mode", "time-series"), "--timestamp"),
        (("--group-by", "who"), "Name one with --table"),
        (("--backend", "rsut"), "Did you mean `rust`?"),
        (("--backend", "hf@/no/python"), "there is no interpreter"),
        (("--backend", "http://me:secret@127.0.0.1:1"), "PARITY_API_KEY"),
        (("--suite", "egde"), "Did you mean `edge`?"),
        (("--against", "t.csv"), "not a parity snapshot"),
        (("--report", "t.csv/r.json"), "cannot be written"),
    ],
)
def test_bad_usage_gets_one_message(command, model_folder, tmp_path, arguments, words):
    (tmp_path / "t.csv").write_text(TABLE)
    done = command("check", model_folder("smollm2"), *arguments)
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1
    assert "secret" not in done.stderr


def test_an_oversized_record(command, model_folder, tmp_path):
    (tmp_path / "t.csv").write_text("a\nshort\n" + "word " * 300 + "\n")
    arguments = (model_folder("smollm2"), "--table", "t.csv", "--context", "100")
    framed = command("frames", *arguments)
    assert framed.returncode == 2 and "t.csv, line 3 takes 30" in framed.stderr
    checked = command("check", *arguments, "--backend", "rust", "--suite", "invariants")
    assert (
        checked.returncode == 1
        and "t.csv, line 3" in checked.stdout
        and "a record takes 30" in checked.stdout
    )


def test_redaction_keeps_the_users_text_out_of_everything(command, model_folder, tmp_path):
    (tmp_path / "texts.txt").write_text("  patient Zebulon Quimby\n")
    arguments = (
        "check",
        model_folder("tinyllama"),
        "--backend",
        "tokenizers",
        "--suite",
        "streaming",
        "--texts",
        "texts.txt",
    )
    done = command(*arguments, "--redact", "-v", "--report", "r.json")
    finding = read_report(tmp_path / "r.json").findings[0]
    assert done.returncode == 1 and finding.witness.origin == "texts.txt, line 1"
    assert finding.witness.text.strip().startswith("Example") and finding.repro is None
    assert not any(
        "Zebulon" in text
        for text in (done.stdout, done.stderr, *(each.read_text() for each in tmp_path.rglob("*.json")))
    )


def test_redaction_covers_errors_in_the_input(command, model_folder, tmp_path):
    (tmp_path / "t.csv").write_text("time,a\n2026-03-01,1\nZebulon,2\n")
    done = command("check", model_folder("smollm2"), "--table", "t.csv", "--timestamp", "time", "--redact")
    assert done.returncode == 2 and "t.csv, line 3" in done.stderr and "Zebulon" not in done.stderr


def test_nothing_is_written_into_the_model_folder(command, copy_of, tmp_path):
    shutil.copytree(copy_of("smollm2"), tmp_path, dirs_exist_ok=True)
    before = set(tmp_path.iterdir())
    cache = tmp_path.with_name(f"{tmp_path.name}-cache")
    assert command("check", ".", "--suite", "invariants", XDG_CACHE_HOME=str(cache)).returncode == 0
    assert set(tmp_path.iterdir()) == before and any(cache.rglob("*.json"))


def test_remote_code_does_not_run_unasked(command, copy_of, tmp_path):
    folder = copy_of("smollm2").set(
        auto_map={"AutoTokenizer": ["custom.Custom", "custom.Custom"]}, tokenizer_class="Custom"
    )
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    command("check", folder, "--suite", "invariants")
    assert not (tmp_path / "ran").exists()


def test_without_a_gpu_the_smoke_run_is_incomplete(command, model_folder, tmp_path, needs_vllm):
    arguments = (model_folder("smollm2"), "--backend", "rust", "--suite", "long", "--report", "r.json")
    done = command("smoke", *arguments, CUDA_VISIBLE_DEVICES="")
    report = read_report(tmp_path / "r.json")
    assert done.returncode == 3 and "no GPU" in report.not_run[0].reason and report.models[0].hardware is None


def test_a_device_is_written_to_and_not_replaced(command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    report = Path(__file__).parents[1] / "formats" / "report-1.json"
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        assert command("report", report, "-o", pipe).returncode == 0
        assert b"class-rebuilds-pipeline" in reader.stdout.read() and pipe.is_fifo()
