"""Seeded files to scan."""

import json
import random
from pathlib import Path

import pandas as pd

WORDS = ["tide", "harbour", "Zürich", "北京", "a/b", "line\u2028break", "noon", "rope", "12", "ship"]
DIFFERS = "<unk>,"
"""On TinyLlama, `tokenizers` gives this other IDs than transformers does."""


def visits(rows, notes=None, groups=40):
    """`notes` replaces the note of some rows. Row N stands on line N + 2."""
    rng = random.Random(rows)
    table = pd.DataFrame(
        {
            "visit": [rng.randrange(50) for _ in range(rows)],
            "customer": [f"c{rng.randrange(groups)}" for _ in range(rows)],
            "note": [" ".join(rng.choices(WORDS, k=rng.randrange(1, 6))) for _ in range(rows)],
        }
    )
    for row, note in (notes or {}).items():
        table.loc[row, "note"] = note
    return table


def csv(table, name="data.csv"):
    table.to_csv(name, index=False)
    return name


def jsonl(records, name="data.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def chat(*turns):
    roles = ["system"] * (len(turns) == 3) + ["user", "assistant"]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]}
