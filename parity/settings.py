"""Reads TOML settings into a struct, with messages that name the key at fault."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from parity.errors import InputError
from parity.names import did_you_mean
from parity.storage import MAX_NESTING, read_text

Settings = TypeVar("Settings")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    except RecursionError:
        raise InputError(f"{path} is nested over {MAX_NESTING} deep. Flatten it.") from None


def convert(document: object, kind: type[Settings], where: object) -> Settings:
    _refuse_unknown_keys(document, kind, where, "")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {str(error).replace('$.', '')}. Fix that key.") from None


def _refuse_unknown_keys(document: object, kind: Any, where: object, place: str) -> None:
    """Refuses an unknown key as msgspec would, and adds the keys that the user may have meant."""
    is_struct = isinstance(kind, type) and issubclass(kind, msgspec.Struct)
    if not (is_struct and isinstance(document, dict) and kind.__struct_config__.forbid_unknown_fields):
        return
    types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    for key, value in document.items():
        if key not in types:
            hint = did_you_mean(key, types)
            raise InputError(
                f"{where}: there is no key `{key}`{place}.{hint} The keys are {', '.join(types)}."
            )
        if isinstance(value, list) and get_origin(types[key]) is list:
            for table in value:
                _refuse_unknown_keys(table, get_args(types[key])[0], where, f" in [[{key}]]")
