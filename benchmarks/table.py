"""Formats the results as Markdown tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from benchmarks.cells import CELLS, FAMILIES
from benchmarks.engines import REFERENCE
from benchmarks.estimate import Ratio
from benchmarks.pages import markdown_table, number
from benchmarks.race import Entry

Results = dict[str, dict[str, list[Entry]]]
"""The runs of all engines, by model and then by cell."""

THREAD_GAIN, GROWTH = 1.7, 12


@dataclass
class Outcome:
    ours: Entry
    peer: Entry
    """The best engine other than ours."""

    @classmethod
    def of(cls, field: list[Entry]) -> "Outcome | None":
        peers = [entry for entry in field if entry.costs and not entry.is_ours]
        # One that left the race as too slow would be compared on its few rounds alone.
        rounds = max((len(peer.costs) for peer in peers), default=0)
        outcomes = (cls(_ours(field), peer) for peer in peers if len(peer.costs) == rounds)
        return min(outcomes, key=lambda each: each.ratio, default=None)

    @property
    def ratio(self) -> Ratio:
        return Ratio.of(self.peer.costs, self.ours.costs)


def _ours(field: list[Entry]) -> Entry:
    return next(entry for entry in field if entry.is_ours)


def _model_rows(model: str, cells: dict[str, list[Entry]]) -> Iterator[list[str]]:
    for name, field in cells.items():
        if (outcome := Outcome.of(field)) is None:
            continue
        cell, target = CELLS[name], CELLS[name].target(model)
        figures = {
            entry.engine + entry.method: number(cell.figure(median(entry.costs), entry.size))
            for entry in field
            if entry.costs
        }
        ours, peer = (figures[entry.engine + entry.method] for entry in (outcome.ours, outcome.peer))
        inexact = "" if outcome.peer.digest == field[0].digest else " (other result)"
        verdict = (
            ""
            if target is None
            else f"{target:g}× " + ("met" if outcome.ratio.value >= target else "**short**")
        )
        yield [
            f"{cell.title}, {cell.unit}",
            ours,
            f"{peer} {outcome.peer.engine}{inexact}",
            figures.get(REFERENCE + cell.job, ""),
            *outcome.ratio.cells(),
            verdict,
        ]


def _scaling_rows(results: Results) -> Iterator[list[str]]:
    def ratio(cells: dict[str, list[Entry]], slow: str, fast: str) -> float | None:
        return (
            Ratio.of(_ours(cells[slow]).costs, _ours(cells[fast]).costs).value
            if {slow, fast} <= cells.keys()
            else None
        )

    def shown(value: float | None, is_met: bool) -> str:
        return "" if value is None else f"{number(value)}×" + ("" if is_met else " **short**")

    for name in ("flat", "english"):
        gains = [ratio(cells, name, f"{name}-2") for cells in results.values()]
        if any(gains):
            title = f"{CELLS[name].title}: speed on two threads, at least {THREAD_GAIN}×"
            yield [title, *(shown(gain, (gain or 0) >= THREAD_GAIN) for gain in gains)]
    for name in CELLS:
        growths = [ratio(cells, name, f"{name}-tenth") for cells in results.values()]
        if any(growths):
            title = f"{CELLS[name].title}: time for ten times the input, at most {GROWTH}×"
            yield [title, *(shown(growth, (growth or 0) <= GROWTH) for growth in growths)]


def markdown(results: Results, not_run: list[str]) -> str:
    head = ["Cell", "Ours", "Best peer", REFERENCE, "Ratio", "Spread", "Target"]
    parts = [
        f"### {model}\n\n{markdown_table(head, *rows)}"
        for model, cells in results.items()
        if (rows := list(_model_rows(model, cells)))
    ]
    written = {
        model: cells
        for model, cells in results.items()
        if not model.endswith("rebuilt") and model not in FAMILIES
    }
    if scaling := list(_scaling_rows(written)):
        parts.append(f"### Threads and growth\n\n{markdown_table(['Ours against ours', *written], *scaling)}")
    ran = [
        (model, name, entry)
        for model, cells in results.items()
        for name, field in cells.items()
        for entry in field
    ]
    failures: dict[tuple[str, str], dict[str, None]] = {}
    for model, _, entry in ran:
        if entry.failure:
            failures.setdefault((entry.engine, entry.failure[:100]), {})[model] = None
    not_run = not_run + [
        f"{engine} on {'; '.join(models)}: `{why}`" for (engine, why), models in failures.items()
    ]
    if not_run:
        parts.append("### Not run\n\n" + "\n".join(f"- {line}" for line in not_run))
    versions = sorted(
        {
            f"{entry.engine.split()[0]} {entry.version}"
            for *_, entry in ran
            if entry.version and not entry.is_ours
        }
    )
    if versions:
        parts.append(f"Peers: {', '.join(versions)}.")
    return "\n\n".join(parts) + "\n"
