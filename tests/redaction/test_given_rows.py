"""The Python functions take rows as well as files, and no rows are no pass."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parity
from tests.redaction.canaries import WORD
from tests.redaction.test_defaults import CHAT, mode_of, row_with_masked_stop
from tests.trained.rows import chat_row, tokenizer_of

pytestmark = pytest.mark.usefixtures("cli")


def causes_and_places(report):
    return [(each.cause, each.witness.origin) for each in report.findings if each.blocks]


@pytest.fixture
def rows(tiny_model):
    return [chat_row(tokenizer_of(tiny_model)), row_with_masked_stop(tiny_model)]


def test_any_iterable_gives_what_its_file_gives(tiny_model, rows):
    def check(trained):
        return parity.check(tiny_model, [], suites=[], trained=trained)

    pd.DataFrame(rows).to_json("rows.jsonl", orient="records", lines=True)
    ((cause, place),) = causes_and_places(check(Path().glob("rows.*")))
    assert place == "rows.jsonl, line 2" and check(rows[:1]).verdict == "pass"
    arrays = ({**row, "input_ids": np.array(row["input_ids"])} for row in rows)
    for given in (rows, arrays, pd.DataFrame(rows)):
        assert causes_and_places(check(given)) == [(cause, "<dataset>, line 2")]


@pytest.mark.slow
def test_a_dataset_and_an_iterable_dataset(tiny_model, rows):
    dataset = pytest.importorskip("datasets").Dataset.from_list(rows)
    for given in (dataset, dataset.to_iterable_dataset(), dataset.with_format("numpy")):
        report = parity.check(tiny_model, [], suites=[], trained=given)
        assert [place for _, place in causes_and_places(report)] == ["<dataset>, line 2"]


def test_each_kind_of_data_and_a_scan(tiny_model, tokenizer, rows):
    ids = tokenizer.encode("Ebb").ids
    turns = [{"prompt_token_ids": each, "token_ids": ids[1:]} for each in (ids, ids + ids[1:])]
    data = {
        "table": [{"port": "Brest", "height": 3}],
        "texts": [{"text": "Ebb"}],
        "chats": [{"messages": CHAT}],
        "requests": [{"prompt": "Ebb", "prompt_token_ids": ids}],
        "rollouts": [{"turns": turns}],
    }
    (model,) = parity.check(tiny_model, ["rust"], suites=[], served_as="completions", **data).models
    assert {cell.data for cell in model.cells if cell.counts.compared} >= data.keys()
    report = parity.scan(tiny_model, iter(rows), "trained", backends=["rust"], workers=1, report="r.json")
    assert (report.kind, report.verdict, report.models[0].scan.rows) == ("scan", "fail", 2)
    assert parity.load_report("r.json").models == report.models
    Path("t.txt").write_text("Ebb\n")
    assert parity.scan(tiny_model, "t.txt", backends=["rust"], workers=1).verdict == "pass"


@pytest.mark.parametrize("kind", ["trained", "texts", "chats", "table", "requests", "rollouts"])
def test_no_rows_are_no_pass(tiny_model, kind):
    for nothing in ([], (), iter([]), pd.DataFrame()):
        with pytest.raises(parity.InputError, match=f"`{kind}` holds no rows"):
            parity.check(tiny_model, **{kind: nothing})


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([f"{WORD} is a text"], "Strings are always file names"),
        ({"train": [{"text": WORD}]}, "is of type dict"),
        ([{"text": WORD}, {"text": object()}], "Row 2 of `texts` cannot be written as JSON"),
        ([{"text": f"{WORD}\ud800"}], "Row 1 of `texts` cannot be written as JSON"),
    ],
)
def test_what_is_no_row_is_refused_without_its_text(tiny_model, monkeypatch, texts, words):
    monkeypatch.setenv("CI", "true")
    with pytest.raises(parity.InputError, match=words) as refused:
        parity.check(tiny_model, texts=texts)
    assert WORD not in str(refused.value)


def test_rows_are_streamed_to_a_private_file_that_is_then_gone(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def rows():
        yield {"text": WORD}
        (file,) = tmp_path.glob("parity-*/*")
        assert WORD in file.read_text() and (mode_of(file), mode_of(file.parent)) == (0o600, 0o700)
        raise LookupError

    with pytest.raises(LookupError):
        parity.check(tiny_model, texts=rows())
    assert not list(tmp_path.glob("parity-*"))
