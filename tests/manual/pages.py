"""Reads the manual: its fenced blocks, the commands in them, its links and its anchors."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_FIRST_LINE = re.compile(r"# (From )?(\S+\.(?:py|toml))\n")


class Command(NamedTuple):
    words: tuple[str, ...]
    line: str
    exit_code: int


class Block(NamedTuple):
    language: str
    text: str
    saved_as: str | None
    quoted_from: str | None

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [
            Command(words, line, int((re.findall(r"# exits (\d)", line) or [0])[0]))
            for line in lines
            if (words := tuple(shlex.split(line, comments=True)))
        ]


def blocks(page):
    found = []
    for language, text in _FENCED.findall(page.read_text()):
        is_quoted, name = named.groups() if (named := _FIRST_LINE.match(text)) else (None, None)
        found.append(Block(language, text, None if is_quoted else name, name if is_quoted else None))
    return found


def commands(page):
    return [command for block in blocks(page) for command in block.commands]


def prose(page):
    return _FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken
