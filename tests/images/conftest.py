import json
import shutil
from pathlib import Path

import pytest

from tests.folders import Folder

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="session")
def small_source(model_folder, tmp_path_factory):
    """SmolVLM with tiles of 32 pixels in place of 512. It gives the same IDs in a fraction of the time."""
    folder = Folder(model_folder(SMOLVLM), tmp_path_factory.mktemp("vision") / "small")
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    return folder.set("preprocessor_config.json", **sizes).path


@pytest.fixture
def small(small_source, tmp_path):
    """A copy of it to change."""
    return Folder(small_source, tmp_path / "small")


@pytest.fixture
def data(tmp_path):
    """Writes rows into a folder that holds stroke.png and turned.jpg, and returns them as a suite's key."""
    folder = Path(shutil.copytree(Path(__file__).with_name("inputs"), tmp_path / "data"))

    def write(*rows):
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return [{"file": str(folder / "rows.jsonl")}]

    write.folder = folder
    return write
