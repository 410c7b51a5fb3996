"""Strings that a component's literals and patterns match. They are guesses, so a rough parse will do."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_ATOM = re.compile(
    r"(?P<atom>\[(?:\\.|[^\]])+\]|\\[pPx]\{[^}]*\}|\\u\w{4}|\\x\w\w|\\.|[^()|^$])"
    r"(?:\{(?P<least>\d+)(?:,(?P<most>\d*))?\}|[*+?])?[?+]?",
    re.DOTALL,
)
_GROUP_MARKS = re.compile(r"\(\?<?[!=][^)]*\)|\(\?[a-z]*[:>)]")
_MEMBERS = "aA1 .\n\t\r'é雪\u0301_-"
_LONGEST_RUN = 5000


def texts_for(steps: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(filter(None, (text for step in steps for text in _in_value(step)))))


def _in_value(value: Any) -> Iterator[str]:
    for key, member in value.items() if isinstance(value, dict) else ():
        if key == "Regex":
            yield from _matches(member)
        elif isinstance(member, str) and key not in ("type", "behavior", "precompiled_charsmap"):
            yield from (member, member.replace("▁", " "))
        else:
            yield from _in_value(member)


def _matches(pattern: str) -> Iterator[str]:
    stripped = _GROUP_MARKS.sub("", pattern)
    branches = re.split(r"(?<!\\)\|", stripped)
    # Each branch alone, and as a choice inside a group that the first and last branch surround.
    head, tail = branches[0].rpartition("(")[0], branches[-1].partition(")")[2]
    for branch in (
        *branches,
        *(head + each.rpartition("(")[2].partition(")")[0] + tail for each in branches),
    ):
        atoms = list(_ATOM.finditer(branch))
        members = [_members(atom["atom"]) for atom in atoms]
        for turn in range(max(map(len, members), default=0)):
            for extra in (0, 1):
                yield "".join(
                    options[turn % len(options)] * _count(atom, extra)
                    for atom, options in zip(atoms, members, strict=True)
                    if options
                )


def _count(atom: re.Match[str], extra: int) -> int:
    if atom["least"] is None:
        return 1 + extra * atom[0].endswith(("+", "*"))
    return min(int(atom["most"] or atom["least"]) + extra, _LONGEST_RUN)


def _members(atom: str) -> list[str]:
    from tokenizers import Regex, normalizers

    coded = re.findall(r"\\(?:x\{(\w+)\}|u(\w{4})|x(\w\w))", atom)
    named = ""
    with suppress(ValueError, OverflowError):
        named = "".join(chr(int("".join(digits), 16)) for digits in coded)
    try:
        erase = normalizers.Replace(Regex(atom), "").normalize_str
        return [each for each in dict.fromkeys(named + _MEMBERS + atom) if not erase(each)][:8]
    except Exception:  # `tokenizers` raises plain Exception for a pattern that it cannot compile.
        return []
