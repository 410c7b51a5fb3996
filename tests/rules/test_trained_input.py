import pytest
from tokenizers import Tokenizer

from tests.findings import only_error
from tests.pooling.models import POSITIONS, classifier, write_rows

TEXT = "I do not sail, high tide!"


@pytest.fixture
def model(tmp_path):
    return classifier(tmp_path / "model")


@pytest.fixture
def ids(model):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    return lambda *texts: tokenizer.encode(*texts).ids


@pytest.fixture
def judged(check, model, tmp_path):
    def run(*rows, folder=model):
        return check(folder, trained=write_rows(tmp_path / "rows.jsonl", *rows), backends=[], suites=[])

    return run


def test_a_classifiers_labels_are_no_loss_mask(judged, ids):
    row, pair = ids(TEXT), ids("tide", "quay")
    labels = [{"label": 1}, {"labels": 2}, {"labels": 0.25}, {"labels": [0, 1, 0]}, {"labels": [0.2, 0.8]}]
    report = judged(
        *({"input_ids": row, **each} for each in labels),
        {"input_ids": row, "labels": [-100, *[1] * (len(row) - 2), -100], "text": TEXT},
        {"input_ids": [*row, 0, 0], "label": "flood"},
        {"input_ids": pair, "label": 0},
        {"input_ids": pair, "label": 0, "text": "tide"},
    )
    assert report.verdict == "pass" and not report.findings and report.models[0].compared("trained") == 9


def test_a_text_may_be_either_half_of_a_pair(judged, ids):
    row = {"input_ids": ids("tide", "quay"), "label": 1, "query": "tide"}
    report = judged(row | {"text": "quay"})
    assert (report.verdict, report.findings) == ("pass", [])
    assert only_error(judged(row | {"text": "ship"})).cause == "stale-token-ids"


def test_a_number_as_labels_marks_a_classifiers_row_on_any_model(judged, tiny_model):
    row = Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode("The tide").ids
    assert judged({"input_ids": row, "labels": 1}, folder=tiny_model).verdict == "pass"
    assert judged({"input_ids": row, "label": 1}, folder=tiny_model).verdict != "pass"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda row: {"input_ids": row[1:-1]}, "bos-eos-count"),
        (lambda row: {"input_ids": [row[0], *row, row[-1]]}, "bos-eos-count"),
        (lambda row: {"input_ids": row, "text": "quay"}, "stale-token-ids"),
        (lambda row: {"input_ids": [row[0], 99_999, row[-1]]}, "stale-token-ids"),
        (lambda row: {"input_ids": [row[0], *[row[1]] * POSITIONS, row[-1]]}, "input-handling"),
    ],
)
def test_a_wrong_row_is_an_error(judged, ids, damage, cause):
    finding = only_error(judged({**damage(ids(TEXT)), "labels": 1}))
    assert (finding.rule, finding.cause) == ("trained-input", cause)


def test_a_row_that_was_cut_is_a_warning(judged, ids):
    row = ids(TEXT)
    report = judged({"input_ids": [*row[:4], row[-1]], "text": TEXT, "label": 1})
    assert report.verdict == "pass" and [each.cause for each in report.findings] == ["truncation"]


def test_ids_that_spell_no_text_are_not_compared(judged, ids):
    start, _, ending, end = ids("ab")
    assert judged({"input_ids": [start, ending, end], "label": 1}).verdict == "incomplete"


@pytest.mark.parametrize(("kept", "code"), [(slice(None), 0), (slice(1, None), 1)])
def test_a_snapshot_keeps_the_verdict_without_the_text(cli, model, ids, tmp_path, kept, code):
    write_rows(tmp_path / "rows.jsonl", {"input_ids": ids(TEXT)[kept], "text": TEXT, "labels": 1})
    snapshot = cli.record(model, "--suite=pooling", "--trained=rows.jsonl")
    assert "sail" not in (tmp_path / snapshot).read_text()
    assert cli.release(model, f"--against={snapshot}") == (code, code), cli.output
