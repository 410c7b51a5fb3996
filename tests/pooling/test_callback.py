"""The callback takes a live model as the kind that it will be saved as."""

from pathlib import Path

import pytest

from parity.callback.batches import rows_of
from parity.callback.recorder import record_job
from parity.models import resolve_model
from parity.models.kind import model_kind
from tests.findings import errors
from tests.folders import Folder
from tests.pooling import libraries
from tests.pooling.models import SENTENCE_CONFIG, bert, embedder, reranker


def test_a_new_head_makes_a_classifier(oracle, tmp_path):
    taken = oracle.run(libraries.handed_over, bert(tmp_path / "base").path, tmp_path / "saved", False)
    assert model_kind(resolve_model(taken)) == "classification"


def test_an_embedders_prompts_and_pooling_are_taken(oracle, diff, tmp_path):
    saved = tmp_path / "saved"
    taken = oracle.run(libraries.handed_over, embedder(tmp_path / "base").path, saved, True)
    assert diff(taken, saved).verdict == "pass"
    edits = {SENTENCE_CONFIG: {"prompts": {"query": "q: "}}, "1_Pooling/config.json": {"pooling_mode": "cls"}}
    for number, (name, values) in enumerate(edits.items()):
        assert diff(taken, Folder(saved, tmp_path / str(number)).set(name, **values)).verdict == "fail"


@pytest.mark.parametrize(
    ("make", "prompts", "saved_prompts", "rows", "causes"),
    [
        (embedder, {"ask": "query: "}, {"query": "query: "}, 4, []),
        (embedder, {"ask": "query: "}, None, 4, ["embedding-prompt"]),
        (reranker, None, None, 2, []),
        (reranker, "query: ", None, 2, ["embedding-prompt"]),
    ],
)
def test_the_trainers_of_sentence_transformers_are_recorded(
    oracle, pool, cli, tmp_path, make, prompts, saved_prompts, rows, causes
):
    base, out = make(tmp_path / "base").path, tmp_path / "out"
    assert not oracle.run(libraries.trained, base, out, make is embedder, prompts, saved_prompts)
    found = record_job(Path(f"{out}-job"), pool, suites=["pooling"])
    assert [each.key for each in found if each.rule == "trained-input"] == ["prompt"] * len(causes)
    assert "zanzibar" not in (out / "parity_snapshot.jsonl").read_text()
    cli.release(out)
    assert [each.cause for each in errors(cli.report)] == causes, cli.output
    assert cli.report.models[0].compared("trained") == rows
    assert cli.run("gate", "report.json", "--model", out) == len(causes), cli.output


def test_a_batch_without_token_types_was_trained_on_zeros():
    import numpy as np

    (row,) = rows_of({"input_ids": np.array([[2, 5, 3]]), "labels": np.array([1.0])})
    assert row["token_type_ids"] == [0, 0, 0]
