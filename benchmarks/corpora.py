"""Makes the benchmark's texts. Records and worst cases are seeded; prose and code come from packages."""

import gzip
import html
import json
import os
import random
import re
import string
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.environments import ENVIRONMENTS
from parity.storage import write_atomically

DATA = ENVIRONMENTS / "bench-data"
DOCUMENT_BYTES = 5_000_000
RECORDS = 30_000

_GIVEN = """Ada Ahmed Aiko Alan Amara Ana Björn Carlos Chen Chloé David Elena Emma Fatima Grace Hans
Ines Ivan James José Julia Kofi Lars Leila Liam Linda Maria Mei Michael Nia Noah Olga Omar Priya
Rahul Rosa Sara Sofia Tom Yusuf"""
_SYLLABLES = """al an ar bel ber bro car chen da del do er fer gar gon ham har in ja ka kim ko la
lee lin ma man mar mo na ne ov pa ra ri ro sa sen ski son ster ta ton va wen wil ya zu"""
_CITIES = """Austin Berlin Bogotá Boston Cairo Chicago Delhi Denver Dublin Houston Jakarta Kraków
Lagos Lima Lisbon London Madrid Manila Milan Mumbai Nairobi Osaka Oslo Paris Perth Prague Seattle
Seoul Sydney Toronto Vienna Zürich 北京 Москва"""
_WORDS = """account address after again arrived asked back before billing box broken called cancel
card changed charged customer damaged delayed delivery discount door early email fee follow gift
invoice item late left missing monthly new not order package paid payment pending plan please price
refund renewed replaced request return sent service shipped size support the twice update urgent was
week will with wrong"""


def _records() -> str:
    rng = random.Random(1)
    given, syllables, cities, words = (text.split() for text in (_GIVEN, _SYLLABLES, _CITIES, _WORDS))

    def record(number: int) -> str:
        family = "".join(rng.choices(syllables, k=rng.choice([2, 2, 3])))
        row = {
            "id": 100_000 + number,
            "name": f"{rng.choice(given)} {family.title()}",
            "city": rng.choice(cities),
            "age": rng.randrange(18, 90),
            "amount": None if rng.random() < 0.05 else round(rng.lognormvariate(4, 1.5), 2),
            "created": (datetime(2020, 1, 1) + timedelta(seconds=rng.randrange(150_000_000))).isoformat(),
            "order": rng.randbytes(4).hex(),
            "status": rng.choice(["open", "closed", "on_hold", "escalated"]),
            "active": rng.random() < 0.7,
            "note": " ".join(rng.choices(words, k=rng.randrange(2, 8))).capitalize() + ".",
        }
        return json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n"

    return "".join(map(record, range(RECORDS)))


def _debian_files(package: str, pattern: str) -> Iterator[str]:
    """Yields the text of a Debian package's matching files. The package is unpacked, and not installed."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", package], cwd=folder, check=True, capture_output=True)
        subprocess.run(["dpkg-deb", "-x", next(Path(folder).glob("*.deb")), folder], check=True)
        for path in sorted(Path(folder).glob(pattern)):
            if not path.is_symlink():
                content = path.read_bytes()
                yield (gzip.decompress(content) if path.suffix == ".gz" else content).decode(errors="ignore")


def _handbook(language: str) -> Iterator[str]:
    for page in _debian_files("debian-handbook", f"**/html/{language}/*.html"):
        for paragraph in re.findall(r'<div class="para">(.*?)</div>', page, re.DOTALL):
            yield " ".join(html.unescape(re.sub("<[^>]*>", "", paragraph)).split())


def _english() -> Iterator[str]:
    yield from _handbook("en-US")
    for page in _debian_files("python3.11-doc", "**/_sources/**/*.txt"):
        for paragraph in page.split("\n\n"):
            if re.match(r"\s*[A-Z][a-z]* [a-z]", paragraph):
                yield " ".join(paragraph.split())


def _chinese() -> Iterator[str]:
    yield from _handbook("zh-CN")
    for page in _debian_files("fortunes-zh", "**/fortunes/chinese"):
        yield from re.sub(r"\x1b\[[\d;]*m", "", page).splitlines()
    yield from _handbook("zh-TW")
    for page in _debian_files("manpages-zh", "**/man/zh_*/*/*.gz"):
        yield from page.splitlines()


def _document(lines: Iterable[str]) -> str:
    """Joins lines into one document, and drops repeated lines, which would flatter every cache."""
    return _cut("\n".join(dict.fromkeys(line.strip() for line in lines)))


def _cut(text: str) -> str:
    return text.encode()[:DOCUMENT_BYTES].decode(errors="ignore")


def _code() -> str:
    library = Path(os.__file__).parent
    modules = [
        *sorted(library.glob("*.py")),
        *sorted(library.glob("asyncio/*.py")),
        *sorted(library.glob("email/*.py")),
    ]
    return _cut("".join(module.read_text("utf-8") for module in modules))


_MAKERS: dict[str, Callable[[], str]] = {
    "records": _records,
    "english": lambda: _document(_english()),
    "code": _code,
    "chinese": lambda: _document(line for line in _chinese() if re.search("[一-龥]", line)),
    "letter": lambda: "a" * 1_000_000,
    "spaces": lambda: " " * 1_000_000,
    "letter10": lambda: "a" * 10_000_000,
    "spaces10": lambda: " " * 10_000_000,
    "random": lambda: "".join(random.Random(1).choices(string.ascii_lowercase, k=1_000_000)),
}


def corpus(name: str) -> Path:
    """Returns the file of a corpus, made on first use. `english` and `chinese` need Debian's `apt-get`."""
    path = DATA / f"{name}.txt"
    if not path.exists():
        write_atomically(path, _MAKERS[name]().encode())
    return path
