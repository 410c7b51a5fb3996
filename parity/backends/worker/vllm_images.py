"""What we use of vLLM's internals to start it on a vision model, and to see the pixels that it makes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

import vllm

from .adapter import Json
from .images import tiles_and_pixels
from .vllm_config import STAND_IN_ARCHITECTURE


@contextmanager
def taking_images(args: Namespace, architectures: Iterable[str]) -> Iterator[None]:
    """Use it within `with_model_code`. None of this changes an ID."""
    # Only data URLs are sent. This is a second lock, since without a list vLLM fetches from any host.
    args.allowed_media_domains = ["no host"]
    args.mm_processor_cache_gb = 0  # For an image that it has seen, vLLM would make no pixels.
    args.mm_device_do_normalize = False  # The same step would then be left to the GPU.
    registry = vllm.ModelRegistry
    for name in set(architectures).intersection(registry.models):
        with suppress(Exception):  # vLLM then says what is wrong, after 30 s in a process of its own.
            registry.register_model(name, registry.models[name].load_model_cls())
    # vLLM remembers a folder's class, which was our stand-in if it was served as a text model before.
    known = import_module("vllm.model_executor.model_loader.utils")._MODEL_ARCH_BY_HASH
    for key in [key for key, (found, _) in known.items() if found.__name__ == STAND_IN_ARCHITECTURE]:
        del known[key]
    # The warm-up runs the processor on the largest image that it takes.
    with patch.object(import_module("vllm.renderers.base").BaseRenderer, "warmup_mm", create=True):
        yield


def served_pixels(engine_input: Any) -> Json:
    """The render route would give them too, as 40 MB of text for each image."""
    return tiles_and_pixels([item.get_data() for item in engine_input["mm_kwargs"]["image"]])
