"""Makes a target from the options that the command line and the Python functions share."""

from collections.abc import Mapping
from typing import Any

from parity.data import ReadOptions
from parity.data.discovery import KINDS
from parity.errors import InputError
from parity.run.target import DATA_KEYS, Target
from parity.settings import convert

TABLE_KEYS = ("mode", "group_by", "order_by", "timestamp", "date_order", "max_sequences")


def given(options: Mapping[str, Any], names: Any) -> dict[str, Any]:
    values = {name: options.get(name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }


def target_of(model: str, options: Mapping[str, Any], **fixed: Any) -> Target:
    """`options` has the names of the flags. A kind of data is a list of files, folders or globs."""
    reading, framing = given(options, ReadOptions.__struct_fields__), given(options, TABLE_KEYS)
    convert(reading, ReadOptions, "The options").validate()
    if framing and not options.get("table"):
        raise InputError(
            f"--{next(iter(framing)).replace('_', '-')} describes a table. Name one with --table."
        )
    data = {
        DATA_KEYS[kind]: [{"file": list(options[kind]), **reading, **(framing if kind == "table" else {})}]
        if options.get(kind)
        else []
        for kind in KINDS
    }
    target = convert(
        {**given(options, Target.__struct_fields__), **data, "model": model, **fixed}, Target, "The options"
    )
    target.check()
    return target
