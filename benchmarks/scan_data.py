"""A seeded table of orders for the scan's benchmark: a million rows in about 100 MB of CSV."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

ROWS_IN_A_MEGABYTE = 10_000
PLANTED_ROW, PLANTED_NOTE = 777_776, "sent <unk> twice"
"""On TinyLlama, `tokenizers` gives this note other IDs than transformers does."""

_PART = 100_000
_SYLLABLES = (
    "al an ar bel ber bro car chen da del do er fer gar gon ham ja ka kim ko la lee lin ma mo ne ov ri"
)
_CITIES = """Austin Berlin Bogotá Boston Cairo Delhi Dublin Kraków Lagos Lima Osaka Oslo Seoul Zürich
北京 Москва"""
WORDS = """account address after again arrived asked back before billing box broken called cancel card
changed customer damaged delayed delivery discount door early email fee follow gift invoice item late left
missing new order package paid payment pending plan please price refund renewed replaced request return
sent shipped size"""


def _part(first: int, rows: int, planted: int) -> pa.Table:
    rng = np.random.default_rng(first)

    def drawn(choices: str, count: int, between: str) -> pa.Array:
        pool = pa.array(choices.split())
        picks = [pool.take(rng.integers(len(pool), size=rows)) for _ in range(count)]
        return pc.binary_join_element_wise(*picks, between)

    numbers = np.arange(first, first + rows)
    return pa.table(
        {
            "id": numbers,
            "customer": pc.utf8_capitalize(drawn(_SYLLABLES, 4, "")),
            "city": drawn(_CITIES, 1, ""),
            "amount": pa.array(rng.lognormal(4, 1.5, rows).round(2), mask=rng.random(rows) < 0.05),
            "created": pa.array(rng.integers(1_600_000_000, 1_750_000_000, rows), pa.timestamp("s")),
            "note": pc.if_else(numbers == planted, PLANTED_NOTE, drawn(WORDS, 7, " ")),
        }
    )


def write_table(path: Path, rows: int) -> int:
    """Writes the table, and returns the line number of the row that holds `PLANTED_NOTE`."""
    planted = PLANTED_ROW % rows
    with pyarrow.csv.CSVWriter(
        path, _part(0, 1, planted).schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
    ) as writer:
        for first in range(0, rows, _PART):
            writer.write_table(_part(first, min(_PART, rows - first), planted))
    return planted + 2
