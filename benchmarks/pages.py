"""Writes figures and tables, and puts them into the docs."""

from collections.abc import Iterable

from benchmarks.environments import ROOT
from parity.storage import write_atomically

DOCS = ROOT / "docs"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def markdown_table(*rows: Iterable[str]) -> str:
    head, *body = [list(row) for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])


def publish_tables(page: str, mark: str, tables: str) -> None:
    """Puts the tables into a page of the docs, between the two comments that bear `mark`."""
    path, start, end = DOCS / page, f"<!-- {mark}: start -->\n", f"<!-- {mark}: end -->\n"
    before, rest = path.read_text("utf-8").split(start)
    write_atomically(path, (before + start + tables + rest[rest.index(end) :]).encode())
