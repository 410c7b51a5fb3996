"""What a model is given of a chat's images, and transformers' processor, which stands for training."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Iterable, Mapping
from functools import cached_property
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any

from .adapter import Json, Rendered, Unavailable

CHAT_WITH_IMAGES = "chat:image"
_BANDS, _STRIPES, _LONGEST_ERROR = 12, 4, 200
_FLAT = 0.1
"""Neighbouring pixels that differ by much less than this may do so only by rounding to 16 bits."""
_NO_PROCESSOR = (
    "AutoProcessor cannot load this vision model's processor. Save it beside the model, and install what it "
    "needs, such as torchvision. If no images are served, pass --serve-args=--language-model-only"
)


def has_images(case: Json) -> bool:
    """Tells whether a chat holds an image, as a client sends one."""
    return any(isinstance(part, dict) and "image_url" in part for part in _parts(case))


def _parts(case: Json) -> list[Any]:
    contents = (message.get("content") for message in case["messages"])
    return [part for each in contents if isinstance(each, list) for part in each]


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image" and str(part.get("url")).startswith("data:")


def spans_of(positions: Iterable[int]) -> list[list[int]]:
    runs = (list(run) for _, run in groupby(enumerate(positions), lambda each: each[1] - each[0]))
    return [[run[0][1], run[-1][1] + 1] for run in runs]


def served_spans(reply: Json) -> Json | None:
    """Returns the positions that take an image's embeddings, if a reply of the render route tells them."""
    places = ((reply.get("features") or {}).get("mm_placeholders") or {}).get("image")
    if not places or any("is_embed" not in each for each in places):
        return None
    marks = ((each["offset"], each["is_embed"] or [True] * each["length"]) for each in places)
    return {"spans": spans_of(at for start, bits in marks for at, bit in enumerate(bits, start) if bit)}


def tiles_and_pixels(each_image: list[Mapping[str, Any]]) -> Json:
    """Sums up each image's tensors: their shape and grid, the means of some bands, and their sharpness."""
    import numpy as np

    tiles, pixels, sharpness = [], [], []
    for tensors in each_image:
        values: Any = tensors.get("pixel_values")
        while isinstance(values, list) and len(values) == 1:
            (values,) = values
        if not hasattr(values, "shape"):
            return {}
        values = np.asarray(values.float() if hasattr(values, "float") else values, np.float32).squeeze()
        grid = np.asarray(tensors.get("image_grid_thw", [])).ravel().tolist()
        across = values.reshape(-1, values.shape[-1]).mean(0, dtype=np.float64)
        bands = [*np.array_split(values.ravel(), _BANDS), *np.array_split(across, _STRIPES)]
        tiles.append([*values.shape, *grid])
        pixels.append([round(float(each.mean()), 3) for each in bands if each.size])
        # Another way to resize keeps every mean. As a logarithm, this is compared by its ratio.
        steps = np.square(np.diff(values)).mean(dtype=np.float64)
        sharpness.append([round(float(np.log(steps + _FLAT**2)) / 2, 3)])
    return {"tiles": tiles, "pixels": pixels, "sharpness": sharpness}


def _has_own_processor(model: Json) -> bool:
    return any(name.endswith("processor_config.json") for name in model["files"])


def is_for_a_processor(model: Json) -> bool:
    """Tells whether a model is trained through a processor, even if it is served no images."""
    return bool(model["kind"] == "vision" or _has_own_processor(model))


def with_texts_in_parts(chat: Json) -> Json:
    """TRL gives a processor each text as a list of one part, and so does vLLM if the template wants that."""
    messages = [
        {**each, "content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each.get("content"), str) and each.get("role") != "tool"
        else each
        for each in chat["messages"]
    ]
    return {**chat, "messages": messages}


def processors_template(model: Json) -> Any:
    """Returns the chat template that a vision model's processor reads and its tokenizer does not."""
    if not is_for_a_processor(model):
        return None
    holders = (_settings(model["folder"], name) for name in ("processor_config.json", "chat_template.json"))
    return next(filter(None, (each.get("chat_template") for each in holders)), None)


def _settings(folder: str, name: str) -> Json:
    path = Path(folder, name)
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _opened(part: Json) -> Any:
    from PIL import Image, ImageOps
    from transformers.image_utils import load_image

    if "opened_by" not in part:
        return load_image(part["url"])
    image: Any = Image.open(BytesIO(b64decode(part["url"].partition(",")[2])))
    if part["opened_by"] == "datasets":
        image = ImageOps.exif_transpose(image)
    return image if image.has_transparency_data else image.convert("RGB")


class Processor:
    """It is given opened images and a rendered prompt, so it has nothing to fetch."""

    def __init__(self, model: Json, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        model = self._model
        has_own = _has_own_processor(model)
        source = (model["source"], model["revision"]) if has_own else (model["config_folder"], None)
        try:
            processor = AutoProcessor.from_pretrained(
                source[0], revision=source[1], trust_remote_code=model["trust_remote_code"]
            )
            if getattr(processor, "image_processor", None) is None:
                raise LookupError("it has no image processor")
        except Exception as error:  # Otherwise each image would be refused, and the rest would pass.
            raise Unavailable(_NO_PROCESSOR, " ".join(str(error).split())[:_LONGEST_ERROR]) from None
        if not has_own:  # An adapter may have been saved with its tokenizer alone.
            processor.tokenizer, processor.chat_template = self._tokenizer, self._tokenizer.chat_template
        return processor

    @cached_property
    def _image_token(self) -> Any:
        config = _settings(self._model["config_folder"], "config.json")
        return config.get("image_token_id", config.get("image_token_index"))

    def is_needed_for(self, case: Json) -> bool:
        return any(map(_is_image, _parts(case)))

    def chat(self, case: Json) -> Rendered | str:
        import PIL  # noqa: F401 (without it, transformers would fail in words of its own)

        parts, messages = [], []
        for message in case["messages"]:
            if isinstance(content := message.get("content"), list):
                parts += list(filter(_is_image, content))
                content = [{"type": "image"} if _is_image(each) else each for each in content]
            messages.append({**message, "content": content})
        options = {name: case[name] for name in ("tools", "add_generation_prompt", "continue_final_message")}
        options = {**case["template_kwargs"], **options, "chat_template": case["template"], "tokenize": False}
        text = str(self._processor.apply_chat_template(messages, **options))
        if case.get("text_only"):
            return text
        images = list(map(_opened, parts))
        made = self._processor(text=[text], images=[images], add_special_tokens=False)
        ids = list(map(int, made["input_ids"][0]))
        # Several images are padded to one size together, and vLLM keeps each apart.
        alone = [self._processor.image_processor(images=[each]) for each in images] if images[1:] else [made]
        spans = spans_of(at for at, token in enumerate(ids) if token == self._image_token)
        given = {**({} if self._image_token is None else {"spans": spans}), **tiles_and_pixels(alone)}
        return Rendered(ids, text, given)
