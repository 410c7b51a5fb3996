"""The callback takes a live model as the kind that it will be saved as."""

from parity.models import resolve_model
from parity.models.kind import model_kind
from tests.folders import Folder
from tests.pooling import libraries
from tests.pooling.models import SENTENCE_CONFIG, bert, embedder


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
