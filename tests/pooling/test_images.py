"""An embedder's images are not compared, and no report may read as if they were."""

import pytest

from parity.data.images import drawn
from tests.folders import Folder
from tests.pooling.models import embedder, write_rows

PROCESSOR = "preprocessor_config.json"


@pytest.fixture
def model(tmp_path):
    return embedder(tmp_path / "model").set("config.json", vision_config={}).set(PROCESSOR, image_mean=[0.5])


def test_a_pass_says_that_images_are_not_proven(cli, model):
    for flags, is_said in (([], True), (["--serve-args=--language-model-only"], False)):
        assert cli.run("check", model, "--suite=edge", "--backend=rust", *flags) == 0, cli.output
        assert ("given of an image" in " ".join(cli.output.split())) == is_said


def test_asking_for_images_is_incomplete(check, model, tmp_path):
    assert check(model, backends=["rust"], suites=["edge", "images"]).verdict == "incomplete"
    model.set(chat_template="{{ messages[0].role }}")
    rows = write_rows(tmp_path / "rows.jsonl", {"messages": [{"role": "user", "content": [drawn(8, 8)]}]})
    assert check(model, backends=["rust"], suites=["edge"], chats=rows).verdict == "incomplete"


def test_a_changed_or_lost_processor_is_incomplete(diff, model, tmp_path):
    shipped = Folder(model.path, tmp_path / "shipped")
    assert diff(model, shipped).verdict == "pass"
    assert diff(model, shipped.set(PROCESSOR, image_mean=[0.4])).verdict == "incomplete"
    (shipped / PROCESSOR).unlink()
    assert diff(model, shipped).verdict == "incomplete"
