"""Training from users' files, in Python and with `parity train`."""

import gzip
import json

import pandas as pd
import pytest
from click.testing import CliRunner

from parity import BPETokenizer
from parity.cli import commands
from parity.errors import InputError


def merges_of(files, **options):
    tokenizer = BPETokenizer()
    tokenizer.train_from_files(files, 400, **options)
    return tokenizer.merges


def merges_of_texts(*texts):
    tokenizer = BPETokenizer()
    tokenizer.train_from_iterator(texts, 400)
    return tokenizer.merges


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.txt", str.encode),
        ("a.py", str.encode),
        ("a.txt.gz", lambda text: gzip.compress(text.encode(), 1)),
        ("a.txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", lambda text: text.replace("\n", "\r").encode("utf-16")),
    ],
)
def test_a_plain_file_is_one_text_with_its_line_breaks(corpus, tmp_path, name, save):
    text = corpus * 150
    (tmp_path / name).write_bytes(save(text))
    assert len(text.encode()) > 2 << 20
    assert merges_of(tmp_path / name) == merges_of_texts(text) != merges_of_texts(*text.split("\n"))


def test_no_word_spans_two_files(tmp_path):
    (tmp_path / "1.txt").write_text("xya")
    (tmp_path / "2.txt").write_text("b")
    assert merges_of([tmp_path]) == merges_of(str(tmp_path / "*.txt")) == [(120, 121), (256, 97)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_each_record_is_a_text(corpus, tmp_path, name):
    frame, path = pd.DataFrame({"title": "other words", "body": corpus.split("\n\n")}), tmp_path / name
    if name == "a.jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    assert merges_of(path, field="body") == merges_of_texts(*frame["body"])
    with pytest.raises(InputError, match="--field"):
        merges_of(path)


def test_what_is_left_out_is_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("привет\n\nмир\n".encode() + b"bad \xff\nend")
    with pytest.warns(UserWarning, match=r"left out .*a\.txt, line 4"):
        assert merges_of(tmp_path / "a.txt") == merges_of_texts("привет\n\nмир\n\nend")


def test_a_prompt_and_its_completion_are_one_text_and_an_empty_file_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "prompt": "ti", "completion": "de"}')
    (tmp_path / "b.jsonl").write_text('{"text": ""}')
    with pytest.warns(UserWarning) as caught:
        assert merges_of(tmp_path) == merges_of_texts("tide")
    assert [str(warning.message) for warning in caught] == [f"{tmp_path}/b.jsonl: it holds no records."]
    with pytest.raises(InputError, match="holds no text"):
        merges_of(tmp_path / "b.jsonl")


def test_a_damaged_line_far_into_a_file_is_found(tmp_path):
    correct = "привет, мир\r\n" * 60_000
    (tmp_path / "a.txt").write_bytes(correct.encode() + b"bad \xff\r\nbad \xfe\r\n" + correct.encode())
    with pytest.warns(UserWarning) as caught:
        merges = merges_of(tmp_path / "a.txt")
    assert [str(warning.message).split(": ")[0][-10:] for warning in caught] == ["line 60001", "line 60002"]
    assert merges == merges_of_texts(f"{correct}\n\n{correct}".replace("\r", ""))


def test_a_legacy_encoding_must_be_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("привет\nмир\n".encode("cp1251"))
    with pytest.raises(InputError, match=r"a\.txt, line 1: not UTF-8"):
        merges_of(tmp_path / "a.txt")
    assert merges_of(tmp_path / "a.txt", encoding="cp1251") == merges_of_texts("привет\nмир\n")


@pytest.fixture
def train(tmp_path, monkeypatch, corpus):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.txt").write_bytes(corpus.encode())
    return lambda line, **more: CliRunner().invoke(commands, f"train {line}", catch_exceptions=False, **more)


def test_the_command_writes_what_the_library_learns(train, corpus, tmp_path):
    result = train("- --vocab-size 400 -o out", input=corpus.encode())
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Saved 400 tokens in out")
    assert "no EOS token" in result.stderr
    assert BPETokenizer.load("out").merges == merges_of_texts(corpus)

    result = train(
        "corpus.txt --vocab-size 9000 -o out --split llama3 --special-token <s> --eos-token <stop>"
    )
    assert "no pair was left" in result.stderr
    config = json.loads((tmp_path / "out" / "tokenizer_config.json").read_text())
    assert (config["bos_token"], config["eos_token"]) == ("<s>", "<stop>")
    assert BPETokenizer.load("out").split == "llama3"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("corpus.txt --vocab-size 255 -o out", "256<=x"),
        ("corpus.txt --vocab-size 256 --eos-token </s> -o out", "at least 257"),
        ("absent.txt --vocab-size 300 -o out", "absent.txt"),
        ("empty.txt --vocab-size 300 -o out", "empty.txt holds no text"),
        ("corpus.txt archive --vocab-size 300 -o out", "archive is a spreadsheet or a zip"),
        ("corpus.txt --vocab-size 300 -o corpus.txt", "not a writable folder"),
        ("corpus.txt --vocab-size 300 -o .", "tokenizer.json is another tokenizer's"),
    ],
)
def test_bad_usage_is_one_message_and_writes_nothing(train, tmp_path, line, message):
    for name, content in {"empty.txt": b"", "archive": b"PK\x03\x04", "tokenizer.json": b"{}"}.items():
        (tmp_path / name).write_bytes(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = train(line)
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
