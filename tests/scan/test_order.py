"""A table that is sorted on disk comes out as `arrange` lays it out in memory."""

import datetime
import random
from decimal import Decimal

import pandas as pd
import pytest

from parity.data import ReadOptions, read_table
from parity.data.discovery import find_sources
from parity.engine.corpus import Corpus
from parity.errors import InputError
from parity.records import TableOptions, arrange
from parity.store import Store
from tests.scan.corpora import csv, visits

START = datetime.datetime(2026, 1, 1)
KEYS = {
    "integers": lambda n: n * 7 - 20,
    "floats": lambda n: n / 3 - 1,
    "texts": lambda n: ["b", "B", "é", "\U0001f600", "\uffee", "10", "9", " a", "a"][n],
    "booleans": lambda n: n % 2 == 0,
    "unsigned": lambda n: 2**63 + 4 - n,
    "decimals": lambda n: Decimal(
        ["-10.50", "-1.25", "-1.20", "0.00", "0.05", "1.10", "1.15", "9.00", "10.00"][n]
    ),
    "dates": lambda n: datetime.date(1965 + n, 1, 1),
    "instants": lambda n: pd.Timestamp("1969-12-31 23:59:59.999999996", tz="UTC") + pd.Timedelta(n, "ns"),
    "durations": lambda n: pd.Timedelta(n - 4, "h"),
}


def streamed(files, options, size):
    with Corpus(
        "table", find_sources(files, ReadOptions()), ReadOptions(), options, Store(None), batch_bytes=size
    ) as corpus:
        groups = []
        for batch in corpus.batches():
            openings = dict(zip(batch.openings, batch.texts[batch.rows :], strict=True))
            assert len(batch.starts) == 1 or not (batch.continues or batch.unfinished)
            for rows, key in zip(batch.groups, batch.keys, strict=True):
                if not batch.continues:
                    groups.append((key, openings.get(rows.start), []))
                groups[-1][2].extend((batch.texts[row], batch.place(row)) for row in rows)
        return corpus.contents.columns, groups


def in_memory(files, options):
    table = read_table(files, ReadOptions())
    layout = arrange(table.items, options, table.name, table.place)
    return layout.columns, [
        (group.key, group.opening, [(layout.records[at], layout.place(at)) for at in group.records])
        for group in layout.groups
    ]


def same_both_ways(files, options):
    expected = in_memory(files, options)
    for size in (300, 2000):
        assert streamed(files, options, size) == expected
    return expected


@pytest.mark.parametrize("kind", [*KEYS, "categories"])
def test_groups_and_their_rows_are_in_pandas_order(kind):
    rng, make = random.Random(kind), KEYS.get(kind, KEYS["texts"])
    table = visits(150).assign(
        customer=[make(rng.randrange(9)) for _ in range(150)],
        visit=[
            None if kind != "unsigned" and rng.random() < 0.1 else make(rng.randrange(9)) for _ in range(150)
        ],
    )
    if kind == "categories":
        table = table.astype(
            dict.fromkeys(("customer", "visit"), pd.CategoricalDtype([*map(make, range(9))]))
        )
    table.to_parquet("data.parquet", row_group_size=20)
    _, groups = same_both_ways(["data.parquet"], TableOptions("grouped", "Customer", "visit"))
    assert len(groups) > 1


def test_a_group_may_span_files():
    files = [csv(visits(90), "a.csv"), csv(visits(70), "b.csv")]
    _, groups = same_both_ways(files, TableOptions("grouped", "customer"))
    assert any(len({place[0] for _, place in rows}) == 2 for _, _, rows in groups)


def series(written, sensors=3, steps=40):
    rows = [
        {"value": step / 7, "time": written(step), "sensor": f"s{sensor}", "ok": True}
        for sensor in range(sensors)
        for step in range(steps)
    ]
    random.Random(1).shuffle(rows)
    return pd.DataFrame(rows)


def days(pattern):
    return lambda step: (START + datetime.timedelta(step)).strftime(pattern)


@pytest.mark.parametrize(
    "written", [days("%Y-%m-%d"), days("%d/%m/%Y"), days("%m/%d/%y %I:%M %p"), lambda step: step / 10, int]
)
@pytest.mark.parametrize("shape", ["even", "gap", "alone"])
def test_a_time_series_has_the_columns_that_all_its_groups_decide(written, shape):
    table = series(written, sensors=1 if shape == "alone" else 3)
    options = TableOptions("time-series", None if shape == "alone" else "sensor", timestamp="time")
    columns, _ = same_both_ways([csv(table[:-1] if shape == "gap" else table)], options)
    assert ("_time_idx" in columns) == (shape == "gap")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (series(days("%d/%m/%Y"), 30, 12), "reads both day first and month first"),
        (
            series(days("%d/%m/%Y")).assign(time=lambda table: [*table["time"][:-1], "soon"]),
            "line 121: 'soon'",
        ),
        (
            series(int).assign(sensor=lambda table: [*table["sensor"][:-1], None]),
            "line 121: 'sensor' is empty",
        ),
        (
            series(days("%d/%m/%Y"), 1).assign(
                time=["01/01/2026", "01/13/2026", *(f"{day}/01/2026" for day in [13, 14] * 19)]
            ),
            "is not a time in the format",
        ),
        (series(int)[:-1].assign(_time_idx=1), "needs the name '_time_idx'"),
        (series(int).rename(columns={"time": "times"}), "Did you mean 'times'"),
    ],
)
def test_errors_are_those_of_the_whole_table(table, words):
    files, options = [csv(table)], TableOptions("time-series", "sensor", timestamp="time")
    with pytest.raises(InputError, match=words) as whole:
        in_memory(files, options)
    with pytest.raises(InputError) as chunked:
        streamed(files, options, 300)
    assert str(chunked.value) == str(whole.value)
