"""Picks a row of each kind that training has, since the serving contract is derived from the recorded rows.

Rows differ in kind by their template arguments, their system prompt, their tools, whether they have tool
calls or reasoning, the token that ends them, and their untrained tokens. The longest row is a kind too.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parity.callback.batches import Row, spellings
from parity.cases.trained_row import REJECTED

MOST_VALUES = 32
"""This many system prompts are kept, as many sets of tools, and as many combinations of the rest."""
MOST_SEARCHED_BYTES, _MOST_SEARCHED_ROWS = 128 << 20, 500_000
_TURNS = ("messages", "conversations", "prompt", "completion", "chosen", "rejected")
_SETTINGS = {
    "system": "system",
    "tools": "tools",
    "environment": "tools",
    "chat_template_kwargs": "arguments",
}
"""What each of these columns decides. GRPO takes a prompt's tools from its environment."""
_SYSTEM_ROLES, _REASONING_KEYS = "system|developer", "reasoning|reasoning_content|thinking"
_SIGNS = (
    (r'"tool_calls"\s*:\s*\[\s*\{', "tool_calls"),
    (rf'think\w*>|THINK\]|"({_REASONING_KEYS})"\s*:\s*"[^"]', _REASONING_KEYS),
    (r"<think>(\s|\\n)*<", "(?!)"),
)
"""For calls, reasoning and empty reasoning: a pattern for a text or for JSON, and one for a message's key."""
_LAST_TOKENS = 2
"""A template may write a newline after the stop token."""
_Leaf = tuple[tuple[str, ...], Any, Any]


@dataclass
class Variety:
    """Remembers the kinds of the rows that it was shown."""

    added_ids: frozenset[int]
    untrained: frozenset[int] = frozenset()
    """The new tokens whose embedding rows are not trained or saved."""
    longest: int = 0
    _seen: dict[str, set[int]] = field(default_factory=dict)

    @property
    def mixed(self) -> list[str]:
        return [name for name in ("system", "tools") if len(self._seen.get(name, ())) > 1]

    def add(self, row: Row) -> bool:
        """Tells whether the row is of a new kind, or the longest so far."""
        before, self.longest = self.longest, max(self.longest, length_of(row))
        return self.is_new(row) or self.longest > before

    def is_new(self, row: Row) -> bool:
        turns = [_decoded(row[name]) for name in _TURNS if row.get(name)]
        first = turns[0][0] if turns and isinstance(turns[0], list) and isinstance(turns[0][0], dict) else {}
        is_system = re.fullmatch(_SYSTEM_ROLES, str(first.get("role") or first.get("from")))
        system, tools = first if is_system else row.get("system"), _decoded(row.get("tools"))
        text = msgspec.json.encode([turns, row.get("text")]).decode()
        signs = [bool(re.search(pattern, text)) for pattern, _ in _SIGNS]
        ending = [token if token in self.added_ids else None for token in spellings(row)[-1][-_LAST_TOKENS:]]
        rest = [row.get("chat_template_kwargs"), bool(system), bool(tools), signs, ending]
        # These decide the parsers, so neither a rejected answer nor a full list may hide one.
        learned = [each and not row.get(REJECTED) for each in signs]
        untrained = sorted(self.untrained.intersection(row["input_ids"])) if self.untrained else []
        kinds = {"system": system, "tools": tools, "rest": rest, "learned": learned, "untrained": untrained}
        is_new = False
        for name, value in kinds.items():
            seen, key = self._seen.setdefault(name, set()), hash(msgspec.json.encode(value))
            if key not in seen and len(seen) < MOST_VALUES:
                seen.add(key)
                is_new = True
        return is_new


def length_of(row: Row) -> int:
    mask = row.get("attention_mask")
    return len(row["input_ids"]) - (mask.count(0) if mask else 0)


def _decoded(cell: Any) -> Any:
    try:
        return msgspec.json.decode(cell) if isinstance(cell, str) and cell.startswith("[{") else cell
    except msgspec.DecodeError:
        return cell


def search_step(table: Any, sources: Sequence[str]) -> int:
    """Of this many blocks of a table, one is searched."""
    return math.ceil(
        max(table.select(sources).nbytes / MOST_SEARCHED_BYTES, len(table) / _MOST_SEARCHED_ROWS)
    )


def _searched(table: Any, sources: Sequence[str]) -> tuple[Any, Any]:
    """Returns the places of the records to search, and a table of them."""
    batches = table.to_batches(1000)
    step = search_step(table, sources)
    starts = np.cumsum([0, *map(len, batches)])
    places = np.concatenate([np.arange(*starts[at : at + 2]) for at in range(0, len(batches), step)])
    return places, pa.Table.from_batches(batches[::step])


def mixed_in(table: Any, used: Any, sources: Sequence[str]) -> list[str]:
    """Tells in which of "system", "tools" and "arguments" the records whose places are in `used` differ."""
    places, searched = _searched(table, sources)
    rows, is_used, mixed = np.arange(len(places)), np.isin(places, used), set()
    for name in sources:
        column = searched[name].combine_chunks()
        if name in _SETTINGS or _is_list(column):
            keys = _keys(_leaves(column, rows), len(rows)) if name in _SETTINGS else _system_prompts(column)
            if len(np.unique(keys[is_used])) > 1:
                mixed.add(_SETTINGS.get(name, "system"))
    return sorted(mixed)


def rare_records(
    table: Any, used: Any, sources: Sequence[str], layouts: Sequence[Sequence[str]], added_ids: frozenset[int]
) -> list[int]:
    """Finds a record of each kind in an Arrow table, among those whose places are in `used`.

    It tells kinds apart as `Variety` does, a column at a time, which is a hundred times as fast. Of a table
    that is too large, it searches evenly spaced blocks.
    """
    places, searched = _searched(table, sources)
    columns = {name: searched[name].combine_chunks() for name in sources}
    rows = np.arange(len(places))
    system, tools, arguments = (
        _keys(_leaves(columns[name], rows), len(rows)) if name in columns else np.zeros(len(rows), np.uint64)
        for name in ("system", "tools", "chat_template_kwargs")
    )
    turns = {
        name: each
        for name, each in columns.items()
        if name not in ("system", "tools", "chat_template_kwargs")
    }
    rejected = [turns.pop("rejected")] if "rejected" in turns else []
    signs = [_has(list(turns.values()), *sign, len(rows)) for sign in _SIGNS]
    rest = [
        arguments,
        *(has | _has(rejected, *sign, len(rows)) for has, sign in zip(signs, _SIGNS, strict=True)),
    ]
    if "label" in searched.column_names and ("prompt_ids", "completion_ids") in layouts:  # As KTO has it.
        signs = [has & searched["label"].to_numpy().astype(bool) for has in signs]
    for column in filter(_is_list, (*turns.values(), *rejected)):
        system = system + _system_prompts(column)
    for *_, name in layouts:
        rest += list(np.concatenate([_endings(each, added_ids) for each in searched[name].chunks]).T)
    combined = (
        _keys((((), pa.array(each), rows) for each in traits), len(rows))
        for traits in ([*rest, system != 0, tools != 0], signs)
    )
    is_used = np.isin(places, used)
    firsts = (
        np.sort(np.unique(keys[is_used], return_index=True)[1])[:MOST_VALUES]
        for keys in (*combined, system, tools)
    )
    return list(dict.fromkeys(places[is_used][np.concatenate(list(firsts))].tolist()))


def records_with(table: Any, used: Any, names: Iterable[str], tokens: frozenset[int], most: int) -> list[int]:
    """Finds the first record with each of some tokens, among those in `used`. It searches `most` IDs."""
    found, first = dict[int, int](), 0
    is_used = np.bincount(used, minlength=len(table)) > 0
    for batch in table.select(sorted(names)).to_batches(1000) if tokens else ():
        for lists in batch.columns:
            ids = lists.flatten().to_numpy()
            if len(hits := np.flatnonzero(np.isin(ids, list(tokens)))):
                places = first + _parents(lists)[hits]
                hit, at = np.unique(ids[hits][is_used[places]], return_index=True)
                found = dict(zip(hit.tolist(), places[is_used[places]][at].tolist(), strict=True)) | found
            most -= len(ids)
        first += len(batch)
        if most < 0 or len(found) >= min(len(tokens), MOST_VALUES):
            break
    return list(found.values())[:MOST_VALUES]


def _is_list(array: Any) -> bool:
    return bool(pa.types.is_list(array.type) or pa.types.is_large_list(array.type))


def lengths_of(lists: Any) -> Any:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _parents(lists: Any) -> Any:
    return np.repeat(np.arange(len(lists)), lengths_of(lists))


def _leaves(array: Any, rows: Any, path: tuple[str, ...] = ()) -> Iterator[_Leaf]:
    """Yields each array of plain values that is nested in a column, with its keys and each value's row."""
    if isinstance(array, pa.ExtensionArray):  # It holds JSON.
        yield from _leaves(array.storage, rows, path)
    elif _is_list(array):
        yield from _leaves(array.flatten(), rows[_parents(array)], path)
    elif pa.types.is_struct(array.type):
        for member, values in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(values, rows, (*path, member.name))
    elif array.null_count < len(array) and not pa.types.is_nested(array.type):
        yield path, array, rows


def _keys(leaves: Iterator[_Leaf], count: int) -> Any:
    """Returns a number for each row, which is the same for equal rows, and 0 for one with no value."""
    keys = np.zeros(count, np.uint64)
    for number, (_, values, rows) in enumerate(leaves):
        codes = (pc.dictionary_encode(values).indices.fill_null(-1).to_numpy() + 1).astype(np.uint64)
        mixed = (codes + np.uint64(number << 32)) * np.uint64(0x9E3779B97F4A7C15)
        np.add.at(keys, rows, (mixed ^ (mixed >> np.uint64(29))) * mixed * (codes != 0))
    return keys


def _matching(values: Any, pattern: str) -> Any:
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return np.zeros(len(values), bool)
    return pc.match_substring_regex(values, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _has(columns: Sequence[Any], pattern: str, key: str, count: int) -> Any:
    found = np.zeros(count, bool)
    for column in columns:
        for path, values, rows in _leaves(column, np.arange(count)):
            found[rows[_matching(values, "." if path and re.fullmatch(key, path[0]) else pattern)]] = True
    return found


def _system_prompts(turns: Any) -> Any:
    rows, firsts = np.unique(_parents(turns), return_index=True)
    leaves, is_system = list(_leaves(turns.flatten().take(firsts), rows)), np.zeros(len(turns), bool)
    for path, values, places in leaves:
        if path in ((), ("role",), ("from",)):
            pattern = f"^({_SYSTEM_ROLES})$" if path else rf'"(role|from)"\s*:\s*"({_SYSTEM_ROLES})"'
            is_system[places[_matching(values, pattern)]] = True
    return _keys(iter(leaves), len(turns)) * is_system


def _endings(ids: Any, added_ids: frozenset[int]) -> Any:
    values, ends = ids.flatten().to_numpy(), np.cumsum(lengths_of(ids))
    last = (values if len(values) else np.array([-1])).take(ends[:, None] - [2, 1], mode="clip")
    return np.where(np.isin(last, list(added_ids)), last, -1)
