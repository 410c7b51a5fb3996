"""Reads TOML settings into a struct, with messages that name the key at fault."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from parity.errors import InputError
from parity.names import did_you_mean
from parity.storage import MAX_NESTING, read_text

Settings = TypeVar("Settings")
_UNKNOWN_KEY = re.compile(
    r"Object contains unknown field `(?P<key>.*?)`(?: - at `\$\.(?P<table>\w+).*)?", re.DOTALL
)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    except RecursionError:
        raise InputError(f"{path} is nested over {MAX_NESTING} deep. Flatten it.") from None


def convert(document: object, kind: type[Settings], where: object) -> Settings:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        unknown = _UNKNOWN_KEY.fullmatch(str(error))
        if unknown is None:
            raise InputError(f"{where}: {str(error).replace('$.', '')}. Mend that key.") from None
    keys = _keys(kind, unknown["table"])
    place = f" in [[{unknown['table']}]]" if unknown["table"] else ""
    hint = did_you_mean(unknown["key"], keys)
    raise InputError(
        f"{where}: there is no key `{unknown['key']}`{place}.{hint} The keys are {', '.join(keys)}."
    )


def _keys(kind: Any, table: str | None) -> list[str]:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    return list(fields) if table is None else _keys(fields[table].type.__args__[0], None)
