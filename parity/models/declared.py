"""Reads the special IDs that a model's config files declare."""

from typing import Any

from parity.models.locate import Model


def as_ids(value: Any) -> list[int]:
    return [each for each in (value if isinstance(value, list) else [value]) if type(each) is int]


def declared(model: Model, key: str) -> dict[str, list[int]]:
    """Returns the IDs that each config file gives for `key`.

    `generation_config.json` comes first, since generation obeys it first.
    """
    values = {
        "generation_config.json": model.settings("generation_config.json").get(key),
        "config.json": model.config_value(key),
    }
    return {file: ids for file, value in values.items() if (ids := as_ids(value))}
