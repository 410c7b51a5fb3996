"""Puts waivers into a policy file's text, and leaves every other byte of it as it was.

TOML can spell one table in many ways. So each edit is tried where it might fit, and kept only where the text
then parses to the old document with just that edit.
"""

import fcntl
import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from parity.errors import InputError
from parity.gate.policy import PROJECT_FILE
from parity.report.finding import Waiver
from parity.storage import draft_of, read_bytes, read_text

_ITEMS_IN_A_LINE = 5
_ORDER = ("finding", "name", "reason")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes other writers wait. The lock is on the folder, since the file is replaced or is not there yet."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, folder := os.open(path.resolve().parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(
                f"The folder of {path} cannot be locked: {error.strerror}. Check its rights."
            ) from None
        yield


class PolicyText:
    """Edits are held in memory until they are saved."""

    def __init__(self, path: Path) -> None:
        self._path, self._table = path, ["tool", "parity"] if path.name == PROJECT_FILE else []
        self._encoding = json.detect_encoding(read_bytes(path)) if path.exists() else "utf-8"
        self._text = self._saved = read_text(path) if path.exists() else ""
        self._newline = "\r\n" if "\r\n" in self._text else "\n"

    def add(self, waiver: Waiver, comment: str) -> None:
        keys, header = _keys(waiver), ".".join([*self._table, "waivers"])
        block = f"[[{header}]]\n# {comment}\n{_lines(keys)}\n"
        wanted, listed = self._document(block)
        listed.append(keys)
        self._keep_first(self._with_entry(block, f"    {{ {_inline(keys)} }},  # {comment}\n"), wanted, block)

    def rewrite(self, old_id: str, waiver: Waiver) -> None:
        """Points waivers at another finding. Each keeps its place, its comments and its other keys."""
        keys = _keys(waiver)
        by_hand = f"# in place of the waiver of {old_id}\n{_lines(keys)}\n"
        for at in range(len(self._document(by_hand)[1])):
            wanted, listed = self._document(by_hand)
            if listed[at].get("finding") == old_id:
                more = {key: keys[key] for key in keys if key not in (*listed[at], "expires")}
                listed[at] |= more | {"finding": waiver.finding}
                self._keep_first(self._with_id(old_id, waiver.finding, more), wanted, by_hand)

    def save(self) -> None:
        if self._text != self._saved:
            with draft_of(self._path.resolve()) as draft:
                draft.write_bytes(self._text.encode(self._encoding))
                if self._path.exists():
                    shutil.copymode(self._path, draft)

    def _document(self, by_hand: str) -> tuple[dict[str, Any], list[Any]]:
        """Returns the parsed text, and the list of waivers in it."""
        with suppress(AttributeError, tomllib.TOMLDecodeError):
            table = document = _parsed(self._text)
            for key in self._table:
                table = table.setdefault(key, {})
            if isinstance(listed := table.setdefault("waivers", []), list):
                return document, listed
        raise self._refusal(by_hand)

    def _with_entry(self, block: str, entry: str) -> Iterator[str]:
        text = self._text
        yield self._spliced(
            text, len(text), ("\n" if text.endswith("\n") else "\n\n" if text else "") + block
        )
        # A list or a table that is written inline can grow only before its closing bracket.
        inline = re.search(r"""(waivers|parity|tool)["']?\s*=\s*[\[{]""", text)
        for end in re.compile(r" *([\]}])").finditer(text, inline.end()) if inline else ():
            if end[1] == "]":
                additions = [entry if text[end.start() - 1] == "\n" else f"\n{entry}"]
            else:
                additions = [f" {key} = [\n{entry}]" for key in ("waivers", "parity.waivers")]
            for addition in additions:
                yield from (self._spliced(text, end.start(), comma + addition) for comma in ("", ","))

    def _with_id(self, old_id: str, new_id: str, more: dict[str, Any]) -> Iterator[str]:
        for found in re.finditer(rf"""{old_id}(["']+)[^\r\n]*""", self._text):
            text = self._text[: found.start()] + new_id + self._text[found.start() + len(old_id) :]
            yield self._spliced(text, found.end(), f"\n{_lines(more)}" if more else "")
            yield self._spliced(text, found.end(1), f", {_inline(more)}")

    def _spliced(self, text: str, at: int, addition: str) -> str:
        return text[:at] + addition.replace("\n", self._newline) + text[at:]

    def _keep_first(self, texts: Iterable[str], wanted: dict[str, Any], by_hand: str) -> None:
        for text in texts:
            with suppress(tomllib.TOMLDecodeError):
                if _parsed(text) == wanted:
                    self._text = text
                    return
        raise self._refusal(by_hand)

    def _refusal(self, by_hand: str) -> InputError:
        return InputError(
            f"{self._path} cannot take a waiver without a change to its other keys, so nothing was written. "
            f"Make `waivers` a list of tables there, and paste these lines:\n\n{by_hand}"
        )


def _parsed(text: str) -> dict[str, Any]:
    return tomllib.loads(text, parse_float=str)  # As a float, `nan` would not equal itself.


def _keys(waiver: Waiver) -> dict[str, Any]:
    keys = msgspec.structs.asdict(waiver)
    ordered = {key: keys[key] for key in (*_ORDER, *keys) if keys[key]}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in ordered.items()}


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{_items(value)}]"
    # JSON escapes all that TOML does, apart from DEL.
    return (
        json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f") if type(value) is str else str(value)
    )


def _items(values: Sequence[Any]) -> str:
    return ", ".join(map(_value, values))


def _inline(keys: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {_value(value)}" for key, value in keys.items())


def _lines(keys: dict[str, Any]) -> str:
    def wrapped(value: Any) -> str:
        if not isinstance(value, list) or len(value) <= _ITEMS_IN_A_LINE:
            return _value(value)
        rows = (value[at : at + _ITEMS_IN_A_LINE] for at in range(0, len(value), _ITEMS_IN_A_LINE))
        return "[\n{}]".format("".join(f"    {_items(row)},\n" for row in rows))

    return "\n".join(f"{key} = {wrapped(value)}" for key, value in keys.items())
