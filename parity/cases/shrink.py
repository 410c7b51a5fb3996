"""Makes an input smaller for as long as it shows the same thing.

Each try may be a request to a server, so this is a small reducer of our own with a budget.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

Input = TypeVar("Input")
Items = TypeVar("Items", str, list[Any])
_MOST_TRIES = 3000
_MOST_BYTES = 3_000_000
"""The size of all tries together. Only an input that must stay long, to outrun a truncation, meets it."""


def fewer(items: Items, holds: Callable[[Items], bool]) -> Items:
    """Returns the fewest items, but at least one, for which `holds` is true.

    The end is cut first, so that the earliest difference is the one that stays.
    """
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(items[:middle]) else (middle, high)
    items = items[:high]
    size = len(items) // 2
    while size:
        start = 0
        while start < len(items):
            shorter = items[:start] + items[start + size :]
            if shorter and holds(shorter):
                items = shorter
            else:
                start += size if size > 4 else 1  # Small windows slide, to cut out a whole word.
        size = size - 1 if size <= 4 else size // 2
    return items


class Shrinker:
    """Holds the smallest input so far. An input's `simplify` method says what to try on it."""

    def __init__(self, probe: Any, shows: Callable[[Any], bool]) -> None:
        self.probe, self._shows = probe, shows
        self._refuted: set[bytes] = set()
        self._spent = 0

    @property
    def exhausted(self) -> bool:
        return len(self._refuted) > _MOST_TRIES or self._spent > _MOST_BYTES

    def attempt(self, **changes: Any) -> bool:
        if self.exhausted:
            return False
        candidate = replace(self.probe, **changes)
        key = msgspec.json.encode(candidate)
        if key in self._refuted or candidate == self.probe:
            return False
        self._spent += len(key)
        if self._shows(candidate):
            self.probe = candidate
            return True
        self._refuted.add(key)
        return False

    def reset(self, **plain_values: Any) -> None:
        """Tries to set each of these options, one by one."""
        for name, value in plain_values.items():
            self.attempt(**{name: value})

    def shorten(self, name: str) -> None:
        """Tries to drop characters or members of the field with this name."""
        fewer(getattr(self.probe, name), lambda items: self.attempt(**{name: items}))

    def shorten_with_members(self, name: str) -> None:
        """Tries to shorten a list of texts or of messages, and then each text or content that is left."""
        self.shorten(name)
        for index, member in enumerate(getattr(self.probe, name)):
            content = member.get("content") if isinstance(member, dict) else member
            if isinstance(content, str | list):
                fewer(cast("Any", content), partial(self._attempt_content, name, index))

    def _attempt_content(self, name: str, index: int, content: Any) -> bool:
        members = list(getattr(self.probe, name))
        member = members[index]
        members[index] = member | {"content": content} if isinstance(member, dict) else content
        return self.attempt(**{name: members})


def shrink(probe: Input, shows: Callable[[Any], bool]) -> Input:
    """Returns the smallest input found for which `shows` is true. `probe` is a case or a table probe."""
    shrinker, before = Shrinker(probe, shows), None
    while shrinker.probe != before and not shrinker.exhausted:
        before = shrinker.probe
        before.simplify(shrinker)
    smallest: Input = shrinker.probe
    return smallest
