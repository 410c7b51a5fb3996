"""Seeded CSV tables with what real ones hold: nulls, decimals, times, several scripts."""

import csv
import io
from collections.abc import Sequence
from datetime import datetime, timedelta
from random import Random

_PEOPLE = (
    "Maya Okafor", "José Núñez", "Søren Kjær", "Иван Петров", "田中 美咲", "李伟", "김민준",
    "محمد علي", "प्रिया शर्मा", "Ελένη Παππά", "Nguyễn Thị Hoa", "O'Brien, Siobhán", "สมชาย ใจดี",
)  # fmt: skip
_CITIES = ("Lagos", "São Paulo", "Zürich", "Київ", "東京", "תל אביב", "New York", "", "Łódź")
_NOTES = (
    "", "", "paid in full", "call back on 03/14", 'asked for the "large" one', "two\nlines", "👍🏽 great",
    "C:\\exports\\q3.csv", "  padded  ", "tab\tinside", "https://example.org/a?b=1&c=%20", "50% off – €12,50",
    "e\u0301 and é", "line\u2028separator", "{\"nested\": [1, 2]}", "it's N/A, isn't it?", "▁under▁score",
)  # fmt: skip
_START = datetime(2026, 3, 1)


def _csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def _sometimes(random: Random, value: object) -> object:
    return "" if random.random() < 0.15 else value


def _amount(random: Random) -> str:
    digits = random.choice((0, 2, 2, 2, 4, 12))
    return f"{random.choice((1, 1, 1, -1)) * random.lognormvariate(3, 2.5):.{digits}f}"


def _notes(random: Random, count: int, special: Sequence[str]) -> list[str]:
    quoted = [form.format(token) for token in special for form in ("{}", "quoted {} in a note")]
    notes = [*quoted, *_NOTES, *random.choices(_NOTES, k=count)][:count]
    random.shuffle(notes)
    return notes


def customers(random: Random, special: Sequence[str]) -> str:
    rows = [
        (
            10_000 + row * 37,
            random.choice(_PEOPLE),
            random.choice(_CITIES),
            _sometimes(random, random.randint(18, 95)),
            _sometimes(random, _amount(random)),
            random.random() < 0.7,
            (_START - timedelta(seconds=random.randrange(10**8))).isoformat(),
            note,
        )
        for row, note in enumerate(_notes(random, 60, special))
    ]
    return _csv(("id", "full name", "city", "age", "balance", "active", "créé_le", "note"), rows)


def visits(random: Random, special: Sequence[str]) -> str:
    keys = [(person, visit) for person in _PEOPLE for visit in range(1, random.randint(2, 6))]
    rows = [
        (_amount(random), person, visit, _sometimes(random, random.choice(("card", "cash", "送金"))), note)
        for (person, visit), note in zip(keys, _notes(random, len(keys), special), strict=True)
    ]
    random.shuffle(rows)
    return _csv(("amount", "customer", "visit", "method", "memo"), rows)


def readings(random: Random, special: Sequence[str]) -> str:
    keys = [(sensor, step) for sensor in ("north", "süd-2", "東_03", "roof/west") for step in range(12)]
    rows = [
        (
            _sometimes(random, round(random.gauss(12, 9), 3)),
            sensor,
            _START + timedelta(minutes=15 * step),
            f"{random.uniform(0, 1e-4):.3e}",
            note,
        )
        for (sensor, step), note in zip(keys, _notes(random, len(keys), special), strict=True)
    ]
    random.shuffle(rows)
    return _csv(("temp", "sensor", "time", "drift", "status"), rows)
