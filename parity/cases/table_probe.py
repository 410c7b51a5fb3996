"""A few rows of one group, small enough to store, shrink and frame again without pandas."""

import json

from parity.cases.operations.base import StoredInput
from parity.cases.shrink import Shrinker, fewer
from parity.models import Profile
from parity.records import Layout, TableOptions
from parity.records.layout import Group
from parity.text import quoted


class TableProbe(StoredInput, frozen=True, tag="table"):
    profile: Profile
    options: TableOptions
    columns: list[str]
    rows: list[list[str]]
    """Each cell as it stands in its record: `"name":value`."""
    leading: int = 0
    """In a time series, how many cells generation is given."""

    @staticmethod
    def of(layout: Layout, profile: Profile, records: list[int], opening: str | None = None) -> "TableProbe":
        rows = [_cells(layout.records[record]) for record in records]
        leading = len(_cells(opening.removesuffix(',"') + "}")) if opening else 0
        return TableProbe(profile, layout.options, layout.columns, rows, leading)

    def layout(self) -> Layout:
        records = ["{" + ",".join(row) + "}\n" for row in self.rows]
        positions = list(range(len(records)))
        opening = "{" + ",".join(self.rows[0][: self.leading]) + ',"' if self.leading and self.rows else None
        groups = [Group(None, positions, opening)]
        return Layout(
            "the table", self.options, self.columns, records, positions, groups, lambda row: f"row {row + 1}"
        )

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.shorten("rows")
        table: TableProbe = shrinker.probe

        def shows_with(columns: list[int]) -> bool:
            kept = [*range(table.leading), *columns]
            rows = [[row[index] for index in kept] for row in table.rows]
            return shrinker.attempt(columns=[table.columns[index] for index in kept], rows=rows)

        fewer(list(range(table.leading, len(table.columns))), shows_with)

    def describe(self) -> str:
        return f"{self.options.mode} table {quoted(''.join(self.layout().records))}"


def _cells(record: str) -> list[str]:
    decoder, cells, start = json.JSONDecoder(), [], 1
    while record[start : start + 1] == '"':
        _, colon = decoder.raw_decode(record, start)
        _, end = decoder.raw_decode(record, colon + 1)
        cells.append(record[start:end])
        start = end + 1
    return cells
