"""A few rows of one group, small enough to store, shrink and frame again without pandas."""

import json

import msgspec

from parity.models import Profile
from parity.records import Layout, TableOptions
from parity.records.layout import Group


class TableProbe(msgspec.Struct, frozen=True, tag_field="operation", tag="table"):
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


def _cells(record: str) -> list[str]:
    decoder, cells, start = json.JSONDecoder(), [], 1
    while record[start : start + 1] == '"':
        _, colon = decoder.raw_decode(record, start)
        _, end = decoder.raw_decode(record, colon + 1)
        cells.append(record[start:end])
        start = end + 1
    return cells
