"""Rows with images as TRL's collator makes them, and a training run with the callback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from parity.run.baseline.snapshot_file import Answered, Trained, read_snapshot
from tests.findings import only_error
from tests.folders import Folder
from tests.images.chats import answered, cell
from tests.skips import only_in_long_runs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("images")]
MESSAGES = answered({"type": "image"})
SOURCE = {"messages": MESSAGES, "images": ["turned.jpg"]}
IMAGE = 49190


@pytest.fixture(scope="module")
def out(small_source, tmp_path_factory):
    only_in_long_runs()
    folder = tmp_path_factory.mktemp("training")
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PARITY_CACHE_DIR": str(folder / "cache"),
    }
    done = subprocess.run(
        [sys.executable, "-m", "tests.images.training", small_source, folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | quiet,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "ParityCallback" not in done.stderr, done.stderr[-3000:]
    return folder


@pytest.fixture(scope="module")
def rows():
    return json.loads(Path(__file__).with_name("inputs").joinpath("rows.json").read_text())


def test_the_stored_rows_are_what_trl_makes(rows, out):
    assert json.loads((out / "rows.json").read_text()) == rows


@pytest.fixture
def judged(check, small_source, data):
    return lambda *given, **keys: check(small_source, suites=[], trained=data(*given), **keys)


def test_correct_rows_pass_with_their_source_and_without(judged, rows, needs_vllm):
    masked = rows["whole"] | {"labels": [-100 if each == IMAGE else each for each in rows["whole"]["labels"]]}
    given = [
        rows["whole"] | SOURCE,
        masked | SOURCE,
        rows["split"] | {"prompt": MESSAGES[:1], "completion": MESSAGES[1:], "image": "turned.jpg"},
        rows["whole"] | {"messages": MESSAGES},
        *(rows[name] for name in ("whole", "split", "two")),
    ]
    report = judged(*given, backends=["vllm"])
    assert (report.verdict, report.findings) == ("pass", [])
    assert [cell(report, each).counts.agreed for each in ("hf", "vllm")] == [len(given)] * 2


@pytest.mark.parametrize("source", [SOURCE, {}], ids=["with its source", "IDs alone"])
def test_a_row_at_another_image_size_is_an_error(judged, rows, source):
    assert only_error(judged(rows["smaller"] | source)).cause == "image-processing"


def test_a_photo_that_was_not_turned_is_an_error(judged, rows):
    finding = only_error(judged(rows["not turned"] | SOURCE))
    assert (finding.cause, finding.proven) == ("image-loading", True)


def test_ids_alone_prove_nothing_where_they_depend_on_the_size(check, small, data, rows):
    small.set("preprocessor_config.json", do_resize=False, max_image_size={"longest_edge": 2048})
    report = check(small, suites=[], trained=data(rows["whole"]))
    assert report.verdict == "incomplete"
    assert "cannot be read back" in next(iter(cell(report, "hf").counts.not_compared))


def test_a_row_with_sound_is_not_compared(judged, rows):
    report = judged(rows["whole"] | {"messages": answered({"type": "audio", "path": "a.wav"})})
    assert report.verdict == "incomplete"
    assert "audio" in next(iter(cell(report, "hf").counts.not_compared))


def test_the_callback_records_the_live_processor(check, out, small_source, tmp_path):
    shipped = Folder(out / "model", tmp_path / "shipped")
    keys = {"against": str(out / "parity_snapshot.jsonl"), "suites": [], "backends": []}
    assert check(shipped, **keys).verdict == "pass"
    for name in ("processor_config.json", "preprocessor_config.json"):  # The base model's are shipped.
        shutil.copyfile(small_source / name, shipped / name)
    assert only_error(check(shipped, **keys)).cause == "image-processing"


def test_the_snapshot_does_not_hold_up_a_server_that_takes_no_images(check, out):
    assert check(out / "model", suites=[], backends=[], serve_args="--language-model-only").verdict == "pass"


def test_the_snapshot_holds_none_of_the_users_images(out):
    file = out / "parity_snapshot.jsonl"
    snapshot = read_snapshot(file)
    (line,) = snapshot.of_kind(Trained)
    assert (line.row.source, line.row.withheld, IMAGE in line.row.ids) == (None, [], True)
    recorded = [each for each in snapshot.of_kind(Answered) if "data:image" in str(each.case)]
    assert {each.suite for each in recorded} == {"images"}
    assert file.read_text().count("data:image") == sum(
        str(each.case).count("data:image") for each in recorded
    )
