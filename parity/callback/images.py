"""What the callback takes of a vision model: its live processor, and no more of an image than its size."""

import inspect
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from parity.data.images import COLUMNS, MOST_PIXELS, drawn, orientation_of, with_media

_CHATS = ("messages", "conversations", "prompt", "completion")


def live_processor(given: Any, trainer: Any) -> Any:
    """Returns the processor with which the trainer turns images into tokens, if it has one."""
    return _processor_among((given, trainer.processing_class)) or processor_of(trainer.data_collator)


def processor_of(collator: Any) -> Any:
    """A script often gives the trainer only the tokenizer, and uses the processor in its own collator."""
    if isinstance(collator, partial):
        return _processor_among((*collator.args, *collator.keywords.values())) or processor_of(collator.func)
    held = [*getattr(getattr(collator, "__self__", collator), "__dict__", {}).values()]
    with suppress(TypeError, ValueError, AttributeError):
        function = collator if inspect.isroutine(collator) else type(collator).__call__
        named = inspect.getclosurevars(function)
        held += [*(function.__defaults__ or ()), *named.nonlocals.values(), *named.globals.values()]
    return _processor_among([getattr(collator, "processor", None), *held])


def _processor_among(values: Iterable[Any]) -> Any:
    return next((each for each in values if _is_a_processor(each)), None)


def _is_a_processor(value: Any) -> bool:
    return hasattr(type(value), "save_pretrained") and getattr(value, "image_processor", None) is not None


def without_pixels(example: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns an example with a drawn image of the same size and orientation in the place of each."""

    def part(own: dict[str, Any]) -> dict[str, Any]:
        if own.get("type") not in ("image", "image_url"):
            return {"type": own.get("type")}
        value = next(
            (own[key] for key in ("image", "image_url", "url", "path", "base64") if own.get(key)), None
        )
        return {"type": "image"} if value is None else {"type": "image", "url": _drawn_like(value)}

    changed: dict[str, Any] = {
        name: with_media(example[name], part) for name in _CHATS if isinstance(example.get(name), list)
    }
    for name in COLUMNS:
        if (given := example.get(name)) is not None:
            changed[name] = list(map(_drawn_like, given if isinstance(given, list) else [given]))
    return {**example, **changed}


def _drawn_like(image: Any) -> str:
    """Where the size cannot be had, it returns an empty data URL. The row is then judged by its IDs."""
    try:
        from PIL import Image

        if isinstance(image, Mapping):  # As `datasets` stores it, or as OpenAI's API takes it.
            image = image.get("bytes") or image.get("path") or image.get("url")
        if isinstance(image, str) and image.startswith("data:"):  # A noted row comes here a second time.
            image = b64decode(image.partition(",")[2])
        if isinstance(image, bytes) or (isinstance(image, str | Path) and Path(image).is_file()):
            with Image.open(BytesIO(image) if isinstance(image, bytes) else image) as opened:
                return _drawn_like(opened)
        if image.width * image.height <= MOST_PIXELS:
            return str(drawn(image.width, image.height, orientation_of(image))["url"])
    except (ImportError, AttributeError, OSError, ValueError):
        pass
    return "data:,"
