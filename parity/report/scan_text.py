"""What a scan adds to every view of a report."""

from typing import NamedTuple

from parity.report.finding import Finding
from parity.report.schema import ModelReport, ScanSummary
from parity.text import plural, visible

_MOST_SPECIAL_TEXTS = 8
_TALLEST = 100
_UNITS = {
    "grouped": "group", "texts": "text", "chats": "chat", "trained": "document", "requests": "request",
    "rollouts": "rollout",
}  # fmt: skip


class Bar(NamedTuple):
    label: str
    amount: str
    title: str
    height: float
    over: bool


def _unit(scan: ScanSummary) -> str:
    return _UNITS.get(scan.data, "record")


def scan_facts(scan: ScanSummary) -> list[tuple[str, str]]:
    read = plural(scan.rows, "row") + (f" in {plural(scan.groups, 'group')}" if scan.groups else "")
    left_out = f"; {plural(scan.bad_lines, 'bad line')} left out" if scan.bad_lines else ""
    fit = (
        "the model states no context, so give --context"
        if scan.room is None
        else f"{scan.too_long:,} over the room of {scan.room:,} in a context of {scan.context or 0:,}"
    )
    rows = [
        ("scanned", f"{read}, {plural(scan.tokens, 'token')} ({scan.data}), from {scan.source}{left_out}"),
        ("lengths", f"the longest {_unit(scan)} has {plural(scan.longest, 'token')}; {fit}"),
    ]
    if scan.data == "requests":  # Their lengths are not measured.
        rows = [("scanned", f"{read} ({scan.data}), from {scan.source}{left_out}")]
    rows += [
        ("special text", f"{each.text} in {plural(each.rows, 'row')}, first at {each.first}")
        for each in scan.special_texts[:_MOST_SPECIAL_TEXTS]
    ]
    if more := scan.special_texts[_MOST_SPECIAL_TEXTS:]:
        rows.append(("special text", f"{len(more):,} more are in the JSON report"))
    return rows


def place_rows(model: ModelReport, finding: Finding) -> list[tuple[str, str]]:
    return [("" if at else "first at", visible(place)) for at, place in enumerate(model.places_of(finding))]


def histogram_caption(scan: ScanSummary) -> str:
    over = f"; those over {scan.room or 0:,} do not fit" if scan.too_long else ""
    return f"Tokens in a {_unit(scan)}, by the start of each bin{over}"


def _short(number: int) -> str:
    for scale, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= 10 * scale:
            return f"{number // scale}{suffix}"
    return str(number)


def bars(scan: ScanSummary) -> list[Bar]:
    most = max([1, *(each.count for each in scan.lengths)])
    return [
        Bar(
            _short(each.least),
            _short(each.count) if each.count > 0 else "",
            f"{each.least:,} to {each.most:,} tokens: {plural(each.count, _unit(scan))}",
            # A single long row must still be seen.
            round(max(_TALLEST * each.count / most, 3 if each.count else 0), 1),
            scan.room is not None and each.least > scan.room,
        )
        for each in scan.lengths
    ]
