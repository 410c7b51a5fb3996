import pytest
from tokenizers import Tokenizer

from parity.callback.recorder import _rows
from parity.run import Target
from parity.run.session import Session
from tests.findings import only_error
from tests.pooling.models import POSITIONS, SENTENCE_CONFIG, bert, classifier, embedder, reranker, write_rows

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


@pytest.fixture
def row(model):
    """Returns what a plain call of the tokenizer gives, with the record's other columns."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def make(*texts, **columns):
        made = tokenizer.encode(*texts)
        masks = {"token_type_ids": made.type_ids, "attention_mask": made.attention_mask}
        return {"input_ids": made.ids, **masks, "label": 1, **columns}

    return make


@pytest.fixture
def expect(judged):
    def run(folder, correct, *broken):
        report = judged(*correct, folder=folder)
        assert (report.verdict, report.findings) == ("pass", [])
        assert report.models[0].compared("trained") == len(correct)
        for record, severity, key in broken:
            found = [(each.severity, each.name) for each in judged(record, folder=folder).findings]
            assert len(found) == 1 and found[0][0] == severity and key in found[0][1], (record, found)

    return run


def test_a_rerankers_rows_are_pairs(expect, row, tmp_path):
    both = {"query": "tide", "passage": "far quay"}
    pair = row("tide", "far quay", **both)
    padded = pair | {name: [*pair[name], 0] for name in ("input_ids", "token_type_ids", "attention_mask")}
    correct = [
        *(pair, padded, row("tide", "far quay"), row("tide", "", query="tide", document="")),
        row("tide", "ship", query="tide", positive="quay", negative="ship", id="a"),
        row("tide", "quay", ask="tide", reply="quay", title="Port"),
        row("a [SEP] b", "c", query="a [SEP] b", document="c") | {"token_type_ids": [0] * 5 + [1] * 2},
    ]
    expect(
        reranker(tmp_path / "reranker"),
        correct,
        (pair | {"token_type_ids": [0] * 6}, "error", "token-types"),
        (row("tide [SEP] far quay", text="tide [SEP] far quay"), "error", "token-types"),
        (pair | {"token_type_ids": [0, 1]}, "error", "columns"),
        (pair | {"attention_mask": [1, 1, 0, 1, 1, 1]}, "error", "columns"),
        (padded | {"attention_mask": [1] * 7}, "error", "padding"),
        (pair | {"token_type_ids": None}, "warning", "no-token-types"),
        (row("tide far quay", **both), "error", "one-text"),
        (row("tide far quay"), "error", "one-text"),
        (row("tidequay", prompt="tide", completion="quay"), "error", "one-text"),
        (row("far quay", "tide", **both), "error", "swapped"),
        (row("quay", "tide", question="tide", passage="quay"), "error", "swapped"),
        (row("tide", "ship", **both), "error", "other-text"),
        (row("tide", "far", **both), "warning", "cut"),
        (row("query: tide", "far quay", **both), "error", "prompt"),
    )


def test_a_model_with_one_label_may_score_one_text(expect, row, tmp_path):
    expect(
        bert(tmp_path / "scorer", "BertForSequenceClassification", num_labels=1),
        [row("tide", "quay", sentence1="tide", sentence2="quay")],
        (row("tide", sentence="tide"), "warning", "no-pair"),
        (row("tide quay", sentence1="tide", sentence2="quay"), "error", "one-text"),
    )


def test_a_row_is_compared_with_the_usual_columns(expect, row, model):
    correct = [
        row(TEXT, sentence=TEXT, idx="7", label_text="ebb"),
        row(TEXT, own_name=TEXT, title="Port"),
        row(TEXT, source="a port"),
        row("tide [SEP] quay", premise="tide", hypothesis="quay"),
    ]
    expect(
        model,
        correct,
        *((row(TEXT, **{name: "quay"}), "error", "other-text") for name in ("sentence", "Review", "text_a")),
        (row("tide", "ship", premise="tide", hypothesis="quay", token_type_ids=None), "error", "other-text"),
        (row("", sentence="quay"), "error", "other-text"),
        (row("port: far quay", title="port", content="far quay"), "warning", "more-text"),
        (row("tide", "quay"), "warning", "pair-not-served"),
        (row("tide", token_type_ids=[1, 1, 1]), "error", "token-types"),
    )


def test_an_embedders_prompt_must_be_saved_with_it(expect, row, tmp_path):
    expect(
        embedder(tmp_path / "embedder").set(SENTENCE_CONFIG, prompts={"query": "query: "}),
        [row("query: tide", anchor="tide", positive="quay"), row("quay", anchor="tide", positive="quay")],
        (row("ship: tide", text="tide"), "error", "prompt"),
    )


def test_a_text_that_only_training_lowercased_is_an_error(judged, row, model, pool, tmp_path):
    cased = bert(tmp_path / "cased", "BertForSequenceClassification", lowercase=False)
    lowered = row(TEXT.lower(), text=TEXT)
    assert judged(lowered, folder=model).verdict == "pass"
    assert only_error(judged(lowered, folder=cased)).cause == "lowercasing"
    # The callback forgets a text that does not explain its row, and must keep this one.
    session = Session(Target(model=str(cased.path), backends=[]), pool)
    assert _rows(session, tmp_path / "rows.jsonl")[0].source.text == TEXT
