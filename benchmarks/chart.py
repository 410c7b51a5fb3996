"""Draws the README's chart as SVG: our speed beside that of the best peer and of the reference."""

from collections.abc import Iterator
from html import escape
from statistics import median

from benchmarks.cells import CELLS
from benchmarks.engines import REFERENCE
from benchmarks.pages import number
from benchmarks.table import Outcome, Results

_MODELS = ("TinyLlama", "Mistral", "SmolLM3")
_CELLS = ("lists", "flat", "english", "code", "chinese")
_COLOURS = ("#0b6e4f", "#8d99a6", "#c9d0d8")
_LEFT, _TOP, _PANEL, _ROW, _BAR, _LONGEST = 200, 76, 250, 58, 14, 170


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _shapes(results: Results) -> Iterator[str]:
    yield _text(
        12,
        24,
        "Encoding on one thread, first pass over new text, in MB/s",
        'font-size="15" font-weight="600"',
    )
    for row, name in enumerate(_CELLS):
        yield _text(12, _TOP + row * _ROW + 26, CELLS[name].title, 'font-size="12"')
    bars = []
    for column, model in enumerate(model for model in _MODELS if model in results):
        yield _text(_LEFT + column * _PANEL, _TOP - 14, model, 'font-size="13" font-weight="600"')
        for row, name in enumerate(_CELLS):
            if outcome := Outcome.of(field := results[model].get(name, [])):
                reference = next(entry for entry in field if entry.engine == REFERENCE)
                for place, entry in enumerate([outcome.ours, outcome.peer, reference]):
                    speed = CELLS[name].figure(median(entry.costs), entry.size)
                    bars.append(
                        (_LEFT + column * _PANEL, _TOP + row * _ROW + place * (_BAR + 1), place, speed, entry)
                    )
    fastest = max((speed for *_, speed, _ in bars), default=1)
    for x, y, place, speed, entry in bars:
        width = max(speed / fastest * _LONGEST, 1)
        yield f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{_BAR}" fill="{_COLOURS[place]}"/>'
        yield _text(
            x + width + 4,
            y + 11,
            f"{number(speed)} {entry.engine}",
            'font-weight="600"' if place == 0 else "",
        )


def svg(results: Results) -> str:
    width, height = _LEFT + _PANEL * len(_MODELS), _TOP + _ROW * len(_CELLS)
    frame = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#1f2328"'
    background = f'<rect width="{width}" height="{height}" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *_shapes(results), "</svg>\n"]
    )
