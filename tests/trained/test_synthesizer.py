"""Safe-Synthesizer's own examples, passed through `--trained`."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest

from parity.models.profiles import PROFILES
from tests.folders import Folder
from tests.trained.rows import seen

pytestmark = pytest.mark.xdist_group("synthesizer")
FAMILIES = {"tinyllama": "TinyLlama", "mistral": "Mistral", "smollm3": "SmolLM3"}
MODES = ("tabular", "grouped", "time-series")
QUIET = {"NEMO_TELEMETRY_ENABLED": "false", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def assembled(other_python, needs_vllm, model_folder, tmp_path_factory):
    """Runs the assembler once, for all the models and modes. It needs the torch that comes with vLLM."""
    python, root, arguments = other_python("synthesizer"), tmp_path_factory.mktemp("witness"), []
    for name, family in FAMILIES.items():
        copy = Folder(model_folder(name), root / family)
        if not copy.read("config.json"):  # It reads only the context length there.
            copy.set("config.json", model_type="llama", max_position_embeddings=PROFILES[name].context)
        arguments += [copy, root / name]
    done = subprocess.run(
        [
            python,
            "-P",
            Path(__file__).with_name("in_synthesizer.py"),
            Path(find_spec("torch").origin).parents[1],
            *arguments,
        ],
        env=os.environ | QUIET | {"HF_HOME": str(root / "home")},
        cwd=root,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return root


@pytest.mark.parametrize("name", FAMILIES)
def test_its_examples_start_with_the_prompts_that_we_serve(assembled, check, model_folder, name):
    trained = [{"file": str(assembled / name / mode)} for mode in MODES]
    report = check(model_folder(name), suites=[], trained=trained)
    assert seen(report) == ("pass", []), report.findings
    assert len(report.models[0].trained) == len(MODES)
    assert all(each.prompts == each.rows > 0 for each in report.models[0].trained)


def test_its_examples_fail_on_another_model_or_without_their_eos(assembled, judged, model_folder):
    grouped = assembled / "tinyllama" / "grouped"
    assert seen(judged(grouped, model_folder("mistral"))) == ("fail", [("error", "stale-token-ids")])
    (file,) = json.loads((grouped / "state.json").read_text())["_data_files"]
    row = pa.ipc.open_stream((grouped / file["filename"]).read_bytes()).read_all().to_pylist()[0]
    row["labels"][-1] = -100
    assert seen(judged([row], model_folder("tinyllama"))) == ("fail", [("error", "loss-mask")])
