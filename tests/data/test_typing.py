"""Chunks must serialize as pandas' reading of the whole table does, wherever they are cut."""

import csv
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parity.data import ReadOptions, open_table, read_table
from parity.errors import InputError
from parity.records import records_to_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

CSV_CELLS = [
    ["1", "42", "007", "+3", " 5", "6 ", "123456789012345678", "9007199254740993"],
    ["-1", "-0", "-250", "-9223372036854775808"],
    ["1234567890123456789", "9223372036854775807"],
    ["9223372036854775808", "18446744073709551615"],
    ["18446744073709551616", "1" + "0" * 30, "-" + "9" * 25],
    ["1.5", "-0.25", "2.", ".5", "1e3", "1E-7", "0.12345678901234567", "1e400", "1" * 25 + ".5"],
    ["-", "-x", "-0.25", "9223372036854775808"],
    ["inf", "-Infinity", "1e300"],
    ["", "NA", "null", "n/a", "#N/A", "nan"],
    ["True", "false", "TRUE"],
    [
        "x",
        "é/雪",
        "two\nlines",
        "cr\r\nlf",
        'a "b"',
        "a, b",
        "a\u2028b",
        " ",
        "1_000",
        "２",
        "\ufeffa",
        "NAN",
    ],
]
JSON_VALUES = [
    [1, 0, 42, 2**53 + 1],
    [-1, -7],
    [2**63 + 5],
    [1_700_000_000, 1_800_000_000],
    [1_700_000_000_000, 1_700_000_000_000_000],
    [1.0, 2.0],
    [1.5, 0.12345678901234567, 1e-7],
    [None],
    [...],
    [True, False],
    ["1", "007"],
    ["1.5", "2.0", "nan"],
    ["x", "é/雪", "a\u2028b", ""],
    ["2026-03-01", "2026-03-02"],
    ["2026-03-01 10:00:00", "01/02/2026", "13/02/2026"],
    [[1, None], {"k": 1.5}, []],
]
ARROW_VALUES = [
    (pa.int64(), [1, -2, 2**62]),
    (pa.uint64(), [1, 2**63 + 1]),
    (pa.int8(), [1, 2]),
    (pa.float32(), [0.1, 2.0]),
    (pa.bool_(), [True, False]),
    (pa.string(), ["a", "é/雪", ""]),
    (pa.dictionary(pa.int32(), pa.string()), ["a", "b", "c"]),
    (pa.decimal128(6, 2), [Decimal("1.10"), Decimal("-3.00")]),
    (pa.timestamp("us"), [datetime(2026, 3, 1, 1, 2, 3, 456789)]),
    (pa.timestamp("ms", "Europe/Berlin"), [datetime(2026, 3, 1, tzinfo=UTC)]),
    (pa.date32(), [date(2026, 3, 1)]),
    (pa.list_(pa.int64()), [[1, 2], [], [3], [4, 5], [6, None]]),
    (pa.struct([("n", pa.int64()), ("s", pa.string())]), [{"n": 1, "s": "a"}] * 5 + [{"n": None, "s": "b"}]),
    (pa.map_(pa.string(), pa.int64()), [[("a", 1)]] * 5 + [[("b", None)]]),
]


def draw_column(random, pools, height):
    """One usual kind of value, and a few strays anywhere."""
    column = random.choices(random.choice(pools), k=height)
    for _ in range(random.randrange(4)):
        column[random.randrange(height)] = random.choice(random.choice(pools))
    return column


def streamed(names, chunk_bytes):
    with open_table(names, ReadOptions(header_line=1, separator=","), chunk_bytes) as stream:
        chunks = list(stream)
    assert len(chunks) > 2
    assert not any(chunk.bad_lines for chunk in chunks)
    return "".join(records_to_jsonl(chunk.items) for chunk in chunks)


def as_csv(rows, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("seed", range(40))
def test_csv_chunks_equal_the_whole(save, seed):
    random = Random(seed)
    header = ["id", *(f"c{number}" for number in range(25))]
    rows = list(zip(range(12), *(draw_column(random, CSV_CELLS, 12) for _ in header[1:]), strict=True))
    cut = random.randrange(1, 12)
    names = [
        save("a.csv", as_csv([header, *rows[:cut]])),
        save("b.csv", as_csv([row[::-1] for row in [header, *rows[cut:]]], csv.QUOTE_ALL)),
    ]
    whole = pd.read_csv(io.StringIO(as_csv([header, *rows]), newline=""))
    assert streamed(names, random.choice((50, 500))) == records_to_jsonl(whole)


@pytest.mark.parametrize("seed", range(30))
def test_jsonl_chunks_equal_the_whole(save, seed):
    random = Random(seed)
    columns = {key: draw_column(random, JSON_VALUES, 10) for key in ("a", "b", "c", "timestamp", "made_at")}
    for key in ("timestamp", "made_at"):
        # The manual lists this limit: pandas picks the unit of time of numbers among dates chunk by chunk.
        if any(isinstance(cell, str) and "2026" in cell for cell in columns[key]):
            columns[key] = [None if type(cell) is int and cell > 2**40 else cell for cell in columns[key]]
    records = [
        {key: cells[row] for key, cells in columns.items() if cells[row] is not ...} for row in range(10)
    ]
    lines = [json.dumps({"id": row, **record}) + "\n" for row, record in enumerate(records)]
    names = [save("a.jsonl", "".join(lines[:6])), save("b.json", f"[{','.join(lines[6:])}]")]
    whole = pd.read_json(io.StringIO("".join(lines)), lines=True)
    assert streamed(names, 150) == records_to_jsonl(whole)


@pytest.mark.parametrize("seed", range(10))
def test_parquet_chunks_equal_the_whole(save, seed):
    random = Random(seed)
    arrays = [pa.array(draw_column(random, [pool, pool, [None]], 12), kind) for kind, pool in ARROW_VALUES]
    table = pa.table(arrays, names=[f"c{number}" for number in range(len(arrays))])
    pq.write_table(table, "whole.parquet")
    pq.write_table(table[:5], "a.parquet", row_group_size=2)
    pq.write_table(table[5:], "b.parquet")
    assert streamed(["a.parquet", "b.parquet"], 300) == records_to_jsonl(pd.read_parquet("whole.parquet"))


@pytest.mark.parametrize(("width", "height"), [(3, 6000), (250, 30)])
def test_long_and_wide_csv_chunks_equal_the_whole(save, width, height):
    random = Random(width)
    rows = zip(
        range(height), *(draw_column(random, CSV_CELLS[:9], height) for _ in range(width)), strict=True
    )
    content = as_csv([[f"c{number}" for number in range(width + 1)], *rows])
    whole = pd.read_csv(save("a.csv", content), low_memory=False)
    assert streamed(["a.csv"], len(content) // 3) == records_to_jsonl(whole)


def test_a_late_null_makes_the_first_chunk_floats(save):
    content = "n,s\n" + "1,a\n" * 50 + ",a\n"
    assert streamed([save("a.csv", content)], 40).startswith('{"n":1.0,')
    # Typed alone, as it must not be, that chunk has integers.
    assert records_to_jsonl(pd.read_csv(io.StringIO(content[:40]))).startswith('{"n":1,')


def test_a_late_cell_can_make_an_earlier_chunk_decide(save):
    cells = [*["1"] * 30, "-1", *["1"] * 30, str(2**63), *["1"] * 30]
    name = save("a.csv", "n,s\n" + "".join(f"{cell},a\n" for cell in cells))
    assert streamed([name], 40) == records_to_jsonl(pd.read_csv(name))


def test_parquet_keeps_the_types_and_the_index_that_pandas_stored(save):
    frame = pd.DataFrame({"n": pd.array([1, 2, 3, None], "Int64"), "key": list("abcd")}).set_index("key")
    frame.to_parquet("a.parquet")
    assert streamed(["a.parquet"], 16) == '{"n":1}\n{"n":2}\n{"n":3}\n{"n":null}\n'


def test_parquet_files_with_integers_and_floats_are_one_table(save):
    pq.write_table(pa.table({"n": [1], "s": [None]}), "a.parquet")
    pq.write_table(pa.table({"s": ["x"], "n": [1.5]}), "b.parquet")
    table = read_table(["*.parquet"], ReadOptions())
    assert records_to_jsonl(table.items) == '{"n":1.0,"s":null}\n{"n":1.5,"s":"x"}\n'
    assert table.place(1) == "b.parquet, row 1"
    pq.write_table(pa.table({"s": ["x"], "n": ["text"]}), "c.parquet")
    with pytest.raises(InputError, match=r"c\.parquet and a\.parquet are not one table"):
        read_table(["*.parquet"], ReadOptions())


@pytest.mark.parametrize("name", ["tabular", "grouped", "timeseries", "timeseries_ragged"])
def test_a_clean_csv_is_what_pandas_reads(shared_file, name):
    path = shared_file(f"goldens/tables/{name}.csv")
    table = read_table([str(path)], ReadOptions())
    pd.testing.assert_frame_equal(table.items, pd.read_csv(path))
    assert (table.notes, table.bad_lines.count) == ([], 0)
