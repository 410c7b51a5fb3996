"""Looks for a chat that two templates render differently, by following their branches.

The search is seeded and bounded by a count, so its result is the same on every machine.
"""

# ruff: noqa: B905 (a worker may run on Python 3.9, whose `zip` has no `strict`)
from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from .adapter import Json
from .template_branches import EFFECT, Traced, Way
from .template_chats import MOST_MESSAGES, ChatMaker, rich_chats
from .template_edits import Edit

_LEAST_TRIES, _MOST_TRIES, _ROUND = 1_500, 20_000, 500
_ENOUGH_DIFFERENCES = 5
_MOST_CONSTANTS = 60
_SMALL_CHAT = 4_000

Render = Callable[[Json, str], Any]
"""Renders a chat with a template as transformers does, which tidies the messages first."""


class _Search:
    def __init__(self, environment: Any, sources: list[str], tokens: Json, render: Render) -> None:
        self._sources, self._render_really = sources, render
        self.templates, self._tokens = [Traced(environment, each) for each in sources], tokens
        self.edit = Edit(*(each.tree for each in self.templates))
        self.maker = ChatMaker(environment, sources)
        self.untaken: list[set[Way]] = [
            {(number, way) for number, site in enumerate(each.sites) for way in site.ways}
            for each in self.templates
        ]
        self._touched = [
            {number for number, site in enumerate(each.sites) if self.edit.touches(site)}
            for each in self.templates
        ]
        self.tries = 0
        self.kept: list[Json] = []
        """Each of these chats took a way that no earlier one did."""
        self.differing: list[Json] = []

    def _render(self, traced: Traced, chat: Json) -> tuple[str | None, bool]:
        """Returns the text, if any, and whether the template ended as it meant to."""
        traced.taken = set()
        request = {name: chat[name] for name in ("messages", "tools", "add_generation_prompt")}
        variables = {"documents": None, **self._tokens, **chat["template_kwargs"], **request}
        try:
            return traced.template.render(variables), True
        except Exception as error:
            return None, type(error) is TemplateError  # `raise_exception` raises this very class.

    def _really_differs(self, chat: Json) -> bool:
        texts = []
        for source in self._sources:
            with suppress(Exception):
                texts.append(self._render_really(chat, source))
        return len(texts) == 1 or len(set(texts)) == 2

    def attempt(self, chats: Iterable[Json], well_formed: bool = True) -> None:
        """A chat that breaks the old template shows nothing. Nor does a malformed one that breaks the new."""
        for chat in chats:
            if len(self.differing) >= _ENOUGH_DIFFERENCES:
                return
            self.tries += 1
            (was, old_is_correct), (now, new_is_correct) = (
                self._render(each, chat) for each in self.templates
            )
            left = [untaken - each.taken for untaken, each in zip(self.untaken, self.templates)]
            if was != now and old_is_correct and (new_is_correct or well_formed):
                self.differing += [chat] if self._really_differs(chat) else []
            elif old_is_correct and new_is_correct and left != self.untaken:
                self.untaken = left
                self.kept.append(chat)

    def open_ways(self) -> list[list[Way]]:
        """Returns each template's untaken ways that the edit may touch, and that a rare input may take."""
        return [
            [
                (number, way)
                for number, way in sorted(left)
                if number in touched
                and not (number in each.reached and each.sites[number].needs_nothing_rare(way))
            ]
            for each, left, touched in zip(self.templates, self.untaken, self._touched)
        ]


def search(environment: Any, sources: list[str], tokens: Json, seeds: list[Json], render: Render) -> Json:
    found = _Search(environment, sources, tokens, render)
    maker, constants = found.maker, found.edit.constants()
    words = [each for each in constants if isinstance(each, str) and each.strip()]
    numbers = [each for each in constants if type(each) is int]
    found.attempt(seeds)
    for number in list(dict.fromkeys([*numbers, 50, *maker.numbers]))[:_MOST_CONSTANTS]:
        found.attempt(maker.as_large_as(number))
    for word in sorted(words, key=lambda each: each not in maker.words)[:_MOST_CONSTANTS]:
        found.attempt(maker.holding(word))
    found.attempt(rich := [*rich_chats(), *maker.around_a_call()], well_formed=False)
    small = rich + [each for each in seeds if len(json.dumps(each)) < _SMALL_CHAT]
    for tries in range(0, _MOST_TRIES, _ROUND):
        if found.differing or (tries >= _LEAST_TRIES and not any(found.open_ways())):
            break
        chats = small + [each for each in found.kept if len(json.dumps(each)) < _SMALL_CHAT] * 4
        found.attempt((maker.varied(maker.pick(chats)) for _ in range(_ROUND)), well_formed=False)
    ways = [
        [(number, way) for number, site in enumerate(each.sites) if site.kind != EFFECT for way in site.ways]
        for each in found.templates
    ]
    return {
        "differing": sorted(found.differing, key=lambda each: len(json.dumps(each))),
        "kept": found.kept,
        "chats": found.tries,
        "branches": sum(map(len, ways)),
        "exercised": sum(len(set(each) - left) for each, left in zip(ways, found.untaken)),
        "open_lines": [
            sorted({each.sites[number].node.lineno for number, _ in left})
            for each, left in zip(found.templates, found.open_ways())
        ],
        "untried_numbers": [each for each in numbers if each > MOST_MESSAGES],
    }
