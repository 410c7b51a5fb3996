"""Makes an input smaller for as long as it shows the same thing.

Each try may be a request to a server, so this is a small reducer of our own with a budget.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from parity.cases import Batch, Chat, Decode, Encode, Pad, Stream, TokenPrompt
from parity.cases.table_probe import TableProbe
from parity.compare.invariants import Probe

Items = TypeVar("Items", str, list[Any])
_MOST_TRIES = 3000
_MOST_BYTES = 3_000_000
"""Of all tries together. Only an input that must stay long, to outrun a truncation, meets it."""

_PLAIN_OPTIONS: dict[type, dict[str, Any]] = {
    Encode: {
        "route": "default",
        "pair": None,
        "truncate": None,
        "split_special_tokens": False,
        "add_special_tokens": False,
    },
    Decode: {"skip_special_tokens": False},
    Stream: {"stop": [], "slow": False},
    Chat: {"route": "default", "tools": None, "template_kwargs": {}},
}
_SEQUENCES: dict[type, tuple[str, ...]] = {
    Encode: ("text",),
    Decode: ("ids",),
    TokenPrompt: ("ids",),
    Stream: ("output", "prompt"),
    Chat: ("messages",),
    Batch: ("texts",),
    Pad: ("texts",),
    TableProbe: ("rows",),
}


def fewer(items: Items, holds: Callable[[Items], bool]) -> Items:
    """Never empty. The end goes first, so that the earliest difference is the one that stays."""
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


class _Shrinker:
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

    def one_pass(self) -> None:
        kind = type(self.probe)
        for name, plain in _PLAIN_OPTIONS.get(kind, {}).items():
            self.attempt(**{name: plain})
        for name in _SEQUENCES[kind]:
            fewer(getattr(self.probe, name), lambda items, name=name: self.attempt(**{name: items}))  # type: ignore[misc]
        if isinstance(self.probe, Chat):
            self._shorten(
                "messages",
                lambda message: message.get("content"),
                lambda message, text: message | {"content": text},
            )
        elif isinstance(self.probe, Batch | Pad):
            self._shorten("texts", lambda text: text, lambda _, text: text)
        elif isinstance(self.probe, TableProbe):
            self._drop_columns()

    def _shorten(self, name: str, read: Callable[[Any], Any], write: Callable[[Any, Any], Any]) -> None:
        for index, member in enumerate(getattr(self.probe, name)):

            def holds(content: Any, index: int = index, member: Any = member) -> bool:
                members: Sequence[Any] = getattr(self.probe, name)
                return self.attempt(
                    **{name: [*members[:index], write(member, content), *members[index + 1 :]]}
                )

            if isinstance(read(member), str | list):
                fewer(read(member), holds)

    def _drop_columns(self) -> None:
        table: TableProbe = self.probe

        def holds(kept: list[int]) -> bool:
            indexes = [*range(table.leading), *kept]
            rows = [[row[index] for index in indexes] for row in table.rows]
            return self.attempt(columns=[table.columns[index] for index in indexes], rows=rows)

        fewer(list(range(table.leading, len(table.columns))), holds)


def shrink(probe: Probe, shows: Callable[[Any], bool]) -> Probe:
    shrinker, before = _Shrinker(probe, shows), None
    while shrinker.probe != before and not shrinker.exhausted:
        before = shrinker.probe
        shrinker.one_pass()
    smallest: Probe = shrinker.probe
    return smallest
