"""`parity frames -o FILE.parquet` holds the examples that the JSON form has."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from parity.records import build_frames
from parity.records.frames import DoesNotFitError
from parity.run import TableFile, Target
from parity.run.rows.frames import write_frames
from parity.run.rows.streaming import ScanOptions
from parity.run.session import Session
from tests.scan.corpora import csv, visits

SAMPLES = Path(__file__).parent / "samples"
COLUMNS = ("input_ids", "labels", "attention_mask")


@pytest.fixture
def frames(pool, model_folder):
    """The examples as built in memory, and a way to stream them."""

    def both(context, **table):
        data = TableFile(file="data.csv", **table)
        session = Session(Target(model=str(model_folder("tinyllama")), tables=[data], context=context), pool)

        def in_memory():
            built = build_frames(
                session.suites.layout("table:data"), session.sides.profile(), session.sides.reference().encode
            )
            return [{name: getattr(example, name) for name in COLUMNS} for example in built.examples]

        def streamed(batch_bytes):
            write_frames(session, data, Path("out.parquet"), ScanOptions(workers=1, batch_bytes=batch_bytes))
            return pq.read_table("out.parquet").to_pylist()

        return in_memory, streamed

    return both


@pytest.mark.parametrize(
    ("context", "table"),
    [
        (2048, {}),
        (200, {"max_sequences": 50}),
        (900, {"group_by": "customer", "order_by": "visit"}),
        (5000, {"group_by": "customer", "max_sequences": 3}),
        (300, {"group_by": "customer", "timestamp": "visit"}),
        (700, {"timestamp": "visit"}),
    ],
)
def test_examples_do_not_depend_on_the_batches(frames, context, table):
    csv(visits(400))
    in_memory, streamed = frames(context, **table)
    expected = in_memory()
    assert len(expected) > 5
    for batch_bytes in (300, 3000, 1 << 20):
        assert streamed(batch_bytes) == expected


@pytest.mark.parametrize(("context", "table"), [(20, {}), (150, {}), (600, {"group_by": "customer"})])
def test_what_does_not_fit_is_refused_and_the_old_file_stays(frames, context, table):
    csv(visits(400, {390: "tide " * 200}, groups=2))
    Path("out.parquet").write_text("old")
    in_memory, streamed = frames(context, **table)
    with pytest.raises(DoesNotFitError) as whole:
        in_memory()
    with pytest.raises(DoesNotFitError) as chunked:
        streamed(1000)
    assert str(chunked.value) == str(whole.value)
    assert Path("out.parquet").read_text() == "old" and not list(Path().glob(".*.tmp"))


def test_frames_reuse_a_scans_ids(frames, scan, asked):
    scan(csv(visits(400)))
    asked.clear()
    in_memory, streamed = frames(None)
    assert streamed(4096) == in_memory() and asked == []


def test_the_command_still_writes_the_first_format(command, model_folder):
    arguments = (
        "frames",
        model_folder("smollm3"),
        "--table",
        SAMPLES / "visits.csv",
        "--group-by",
        "customer",
    )
    assert command(*arguments, "--max-sequences", 2, "-o", "new.parquet").returncode == 0
    new, sample = pq.read_table("new.parquet"), pq.read_table(SAMPLES / "frames-1.parquet")
    assert new.equals(sample) and len(new) == 2
    described, before = (json.loads(each.schema.metadata[b"parity"]) for each in (new, sample))
    assert described.keys() >= before.keys()
    assert all(
        described[key] == before[key] for key in ("frames_version", "prompt_ids", "columns", "profile")
    )
