"""The nulls with which Parquet and Arrow give every object the keys of all the others."""

from typing import Any

from parity.data.chunks import BadRecordError


class JsonObject(dict[str, Any]):
    """An object that the file stores as JSON, so that each of its nulls is meant."""


class StructObject(dict[str, Any]):
    """An object of a log that the file stores as a struct, whose keys have one order for all rows."""


def without_padding(value: Any) -> Any:
    """Drops every null but a message's content."""
    if isinstance(value, JsonObject):
        return dict(value)
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # An image, as `datasets` stores it.
        return value
    if isinstance(value, dict):
        is_message = value.get("role") is not None
        return {
            key: without_padding(item)
            for key, item in value.items()
            if item is not None or (is_message and key == "content")
        }
    if isinstance(value, list):
        return [without_padding(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise BadRecordError(f"a value of type {type(value).__name__}, which a chat request cannot hold")


def log_without_padding(value: Any) -> Any:
    """A log's row may hold any type, such as a time. pydantic means the null `default` beside an `anyOf`."""
    if isinstance(value, list):
        is_flat = value and type(value[0]) in (int, float)
        return value if is_flat else list(map(log_without_padding, value))
    if not isinstance(value, dict) or isinstance(value, JsonObject):
        return value
    meant = ("content" if value.get("role") else None, "default" if value.get("anyOf") else None)
    kept = (key for key, item in value.items() if item is not None or key in meant)
    return StructObject({key: log_without_padding(value[key]) for key in kept})
