"""`parity scan` as users type it."""

import gzip
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from parity.backends import LoadOptions
from parity.data import ReadOptions
from parity.data.discovery import find_sources
from parity.data.kinds import guess_kind
from parity.engine.parallel import ParallelBackend, map_in_order
from parity.errors import InputError
from parity.models import resolve_model
from parity.report import read_report
from tests.findings import faulty, only_error
from tests.scan.corpora import DIFFERS, chat, csv, jsonl, visits


@pytest.mark.parametrize(
    ("name", "content", "field", "kind"),
    [
        ("a.txt", "one\ntwo\n", None, "texts"),
        ("a.jsonl", '{"id": 1, "text": "one"}\n', None, "texts"),
        ("a.jsonl", '"one"\n"two"\n', None, "texts"),
        ("a.jsonl", '{"id": 1, "body": "one"}\n', "Body", "texts"),
        ("a.csv", "prompt\none\n", None, "texts"),
        ("a.jsonl", '{"id": 1, "body": "one"}\n', None, "table"),
        ("a.csv", "id,text\n1,one\n", None, "table"),
        ("export", "id,age\n1,2\n", None, "table"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "Hi"}]}\n', None, "chats"),
        ("a.json", '[{"conversations": [{"from": "human", "value": "Hi"}]}]', None, "chats"),
        ("a.jsonl", '{"text": "Hi", "log": [{"role": "user", "content": "Hi"}]}\n', "text", "texts"),
    ],
)
def test_the_first_records_tell_the_kind(name, content, field, kind):
    Path(name).write_text(content)
    options = ReadOptions(field=field)
    assert guess_kind(find_sources([name], options), options) == kind


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to scan"),
        (["missing.csv"], "missing.csv does not exist"),
        (["data.csv", "--group-by", "custome"], "Did you mean 'customer'"),
        (["data.csv", "--mode", "grouped"], "--group-by"),
        (["--table", "data.csv", "--texts", "data.csv"], "one kind of data"),
    ],
)
def test_bad_usage_exits_with_2(command, model_folder, arguments, words):
    csv(visits(3))
    done = command("scan", model_folder("tinyllama"), "--backend", "tokenizers", *arguments)
    assert done.returncode == 2 and words in done.stderr


def test_compressed_standard_input_with_a_bar_on_a_terminal(model_folder):
    content = gzip.compress(Path(jsonl([{"text": "tide"}, {"text": DIFFERS}])).read_bytes())
    screen, terminal = pty.openpty()
    arguments = ["scan", model_folder("tinyllama"), "-", "--backend", "tokenizers", "--report", "r.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "parity", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(terminal)
        process.stdin.write(content)
        process.stdin.close()
        shown = b""
        with suppress(OSError):
            while piece := os.read(screen, 1 << 16):
                shown += piece
    os.close(screen)
    assert process.returncode == 1 and "━" in shown.decode() and b"as texts" in shown
    assert only_error(read_report(Path("r.json"))).witness.origin == "standard input, line 2"


def test_chats_need_a_template(command, copy_of):
    folder = copy_of("tinyllama").set(chat_template=None)
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    done = command("scan", folder, jsonl([chat("Hi")]), "--backend", "tokenizers")
    assert done.returncode == 2 and "no chat template" in done.stderr


def test_a_busy_backend_gets_more_workers_and_none_sees_the_switches(
    pool, plug_in, model_folder, monkeypatch
):
    monkeypatch.setenv("PARITY_USE_RUST", "1")
    name = plug_in("tells", faulty('time.sleep(0.5); ids = [os.getpid(), "PARITY_USE_RUST" in os.environ]'))
    first = pool.load(name, resolve_model(model_folder("tinyllama")), LoadOptions(), reference=True)
    backend = ParallelBackend(first, LoadOptions(), 3, reference=True)

    def work(number):
        with backend.worker(0) as side:
            return number, *side.encode([str(number)])[0]

    try:
        numbers, processes, switches = zip(*map_in_order(work, range(18), 3), strict=True)
    finally:
        backend.close()
    assert numbers == tuple(range(18)) and len(set(processes)) == 3 and not any(switches)


@pytest.mark.parametrize(("idle_seconds", "progress"), [(2, 0), (0, 1)], ids=["after idling", "near the end"])
def test_one_stall_starts_no_worker(pool, model_folder, idle_seconds, progress):
    first = pool.load("tokenizers", resolve_model(model_folder("tinyllama")), LoadOptions())
    backend = ParallelBackend(first, LoadOptions(), 2)
    time.sleep(idle_seconds)

    def work(seconds):
        with backend.worker(progress) as side:
            time.sleep(seconds)
            return side

    try:
        assert list(map_in_order(work, [0.7, 0.0], 1)) == [backend.first] * 2 and not backend._pools
    finally:
        backend.close()


@pytest.mark.parametrize("content", ["High tide\nLow tide\n", "Well, now\nLow tide\nOne, two, three\nA, b\n"])
def test_plain_text_with_no_suffix_is_not_taken_for_a_table(content):
    Path("corpus").write_text(content)
    with pytest.raises(InputError, match="--format"):
        guess_kind(find_sources(["corpus"], ReadOptions()), ReadOptions())


@pytest.mark.parametrize("ids", [{"input_ids": [5, 6]}, {"prompt_token_ids": [5, 6]}])
def test_ids_behind_records_that_have_none_are_not_passed_over(run_cli, tiny_model, ids):
    row = {"messages": [{"role": "user", "content": "Tide?" * 200}]}
    for files in (
        [jsonl([row], "a.jsonl"), jsonl([row | ids], "b.jsonl")],
        [jsonl([row] * 2000 + [row | ids], "b.jsonl")],
    ):
        done = run_cli("scan", tiny_model, *files, "--backend=rust")
        assert done.exit_code == 2 and "b.jsonl holds token IDs" in done.output


@pytest.mark.parametrize("columns", [("prompt_ids", "completion_ids"), ("chosen_input_ids", "labels")])
def test_other_trainers_ids_are_taken_for_trained_rows(columns):
    files = find_sources([jsonl([dict.fromkeys(columns, (5, 6))])], ReadOptions())
    assert guess_kind(files, ReadOptions()) == "trained"


def test_ids_beside_a_text_are_not_passed_over_under_another_name():
    def kind(*columns):
        files = find_sources([jsonl([{"text": "Tide?" * 200} | each for each in columns])], ReadOptions())
        return guess_kind(files, ReadOptions())

    assert kind({"tokens": [5, 6]}) == "trained"
    assert kind({"tokens": ["Tide", "?"], "ner_tags": [5, 6]}) == kind({"tokens": 2}) == "texts"
    for columns in ([{"ids": [5, 6]}], [{"tokenized_text": [5, 6]}], [*[{}] * 200, {"tokens": [5, 6]}]):
        with pytest.raises(InputError, match="token IDs"):
            kind(*columns)
