"""Reads a pickle of plain data, without the unpickler.

Even with its `find_class` shut, a few bytes can make that allocate gigabytes or overflow the stack. Here
`pickletools` only names the instructions, and those that build plain values are carried out.
"""

import pickletools
from dataclasses import dataclass
from typing import Any

from parity.errors import InputError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES"),
}
_ARITY = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "REDUCE": 2}
_TO_THE_MARK = {"TUPLE", "LIST", "DICT", "APPENDS", "SETITEMS"}
_LONGEST_KEY = 8


@dataclass
class _Latin1:
    """A placeholder for `_codecs.encode`, with which protocols 0 to 2 spell bytes."""


def read_plain_pickle(content: bytes) -> object:
    try:
        return _run(content)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, DeprecationWarning):
        raise InputError("The pickle is damaged or cut short. Copy it again.") from None


def _run(content: bytes) -> object:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, position in pickletools.genops(content):
        name = opcode.name
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in _ARITY or name in _TO_THE_MARK:
            start = -_ARITY[name] if name in _ARITY else marks.pop()
            items = stack[start:]
            del stack[start:]
            _build(name, items, stack)
        elif (name, argument) == ("GLOBAL", "_codecs encode"):
            stack.append(_Latin1())
        elif name not in ("PROTO", "FRAME", "STOP"):
            what = f"the instruction {name}"
            if name in ("GLOBAL", "STACK_GLOBAL"):
                path = str(argument).split() if name == "GLOBAL" else stack[-2:]
                what = f"the class or function {'.'.join(path)[:80]!r}"
            raise InputError(
                f"The pickle has {what} at byte {position}, which is never loaded. "
                "Save it again as plain dicts, tuples, ints and bytes."
            )
    [value] = stack
    return value


def _build(name: str, items: list[Any], stack: list[Any]) -> None:
    if name in ("DICT", "LIST"):
        stack.append({} if name == "DICT" else [])
    if name.startswith("TUPLE"):
        stack.append(tuple(items))
    elif name in ("LIST", "APPEND", "APPENDS"):
        stack[-1].extend(items)
    elif name == "REDUCE":
        function, (text, codec) = items
        if not isinstance(function, _Latin1) or codec != "latin1" or len(text) > 1 << 16:
            raise ValueError
        stack.append(text.encode("latin1"))
    elif all(map(_is_flat, items[::2])):
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    else:
        raise ValueError


def _is_flat(key: object) -> bool:
    """Returns whether a key is safe to hash. A nested tuple can take any time, and overflow the stack."""
    return type(key) is not tuple or (len(key) <= _LONGEST_KEY and tuple not in map(type, key))
