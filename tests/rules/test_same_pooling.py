import json

import pytest

from tests.findings import errors
from tests.pooling.models import SENTENCE_CONFIG, bert, embedder, reranker

pytestmark = pytest.mark.usefixtures("needs_vllm")


@pytest.fixture
def faults(check):
    def run(folder, **pooler):
        flags = ["--pooler-config", json.dumps(pooler)] if pooler else []
        report = check(folder, backends=["vllm"], suites=["pooling"], serve_args=flags)
        assert report.verdict == ("fail" if errors(report) else "pass")
        return [(each.rule, each.cause) for each in errors(report)]

    return run


OTHER_TYPE = [("same-pooling", "input-handling")]


def test_a_flag_must_name_the_pooling_of_the_folder(faults, tmp_path):
    folder = embedder(tmp_path / "model")
    assert faults(folder, pooling_type="CLS") == OTHER_TYPE
    assert faults(folder, seq_pooling_type="MEAN") == []
    assert faults(bert(tmp_path / "plain"), pooling_type="MEAN") == []


def test_a_head_is_given_the_token_that_it_was_trained_on(faults, tmp_path):
    folder = reranker(tmp_path / "model")
    assert (faults(folder, pooling_type="CLS"), faults(folder, pooling_type="LAST")) == ([], OTHER_TYPE)


def test_a_pooling_that_vllm_lacks(faults, tmp_path):
    folder = embedder(tmp_path / "model").set("1_Pooling/config.json", pooling_mode_max_tokens=True)
    assert faults(folder) == OTHER_TYPE
    folder = embedder(tmp_path / "other").set("1_Pooling/config.json", include_prompt=False)
    assert faults(folder.set(SENTENCE_CONFIG, prompts={"query": "query: "})) == [
        ("same-pooling", "embedding-prompt")
    ]
