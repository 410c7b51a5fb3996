"""The figures about a data set that a report gives beside its counts."""

from typing import TypeVar

from parity.data.discovery import LOG_KINDS
from parity.engine import lengths
from parity.engine.checker import SPECIAL_TEXTS
from parity.records.frames import NO_LIMIT
from parity.redaction import private
from parity.report.schema import Break, LengthBin, LogSummary, ScanSummary, SpecialText, TrainedSummary
from parity.run.outcome import Outcome
from parity.run.rows.streaming import Rows

Summary = TypeVar("Summary", LogSummary, TrainedSummary)


def add_summary(rows: Rows, outcome: Outcome) -> None:
    if rows.kind == "trained":
        outcome.trained.append(_filled(TrainedSummary, rows))
    elif rows.kind in LOG_KINDS:
        breaks = [Break(*each) for each in rows.tally.breaks]
        outcome.logs.append(_filled(LogSummary, rows, kind=rows.kind, breaks=breaks))


def _filled(summary: type[Summary], rows: Rows, **given: object) -> Summary:
    figures = {name: rows.tally.figures.get(name, 0) for name in summary.__struct_fields__}
    return summary(**figures | {"name": rows.name, "rows": rows.tally.rows} | given)  # type: ignore[arg-type]


def scan_summary(rows: Rows) -> ScanSummary | None:
    if rows.settings is None:
        return None
    tally, context, room = rows.tally, rows.settings.use.context, rows.settings.room
    bins = [LengthBin(*each) for each in lengths.bins(tally, room)]
    return ScanSummary(
        source=rows.name,
        data=rows.table.mode if rows.table else rows.kind,  # type: ignore[arg-type]
        rows=tally.rows,
        groups=tally.figures.get("groups", 0),
        bad_lines=rows.bad_lines.count,
        tokens=tally.figures.get(lengths.ALL_TOKENS, 0),
        context=None if context == NO_LIMIT else context,
        room=None if context == NO_LIMIT else room,
        longest=tally.longest,
        too_long=sum(each.count for each in bins if each.least > room),
        lengths=bins,
        special_texts=[
            SpecialText(private(text), bucket.fingerprints.count, bucket.first_place)
            for text, bucket in tally.found(SPECIAL_TEXTS).kinds.items()
        ],
    )
