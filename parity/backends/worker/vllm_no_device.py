"""Lets vLLM's front end start with no device and no model code. Import it before the rest of vLLM."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from vllm import platforms
from vllm.platforms.interface import UnspecifiedPlatform

# isort: split
from torch import nn  # Where both are missing, it is vLLM that has to be installed.


class NoDevice(UnspecifiedPlatform):  # type: ignore[misc]
    device_type = "cpu"


# Also where there is a GPU, which the check must neither need nor occupy.
platforms.current_platform = NoDevice()


class TokenizerOnly(nn.Module):  # type: ignore[misc]
    """Has the shape of a text model, and stands in for the code of every architecture."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None: ...
    def embed_input_ids(self, input_ids: Any) -> None: ...
    def forward(self, input_ids: Any, positions: Any) -> None: ...
    def compute_logits(self, hidden_states: Any) -> None: ...


class _Lenient:
    """An architecture's own adjustments to the config, as far as they can be made without its code.

    Nearly all concern the engine, and some assert what only the real model has. One picks a parser.
    """

    def __init__(self, hooks: Any) -> None:
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        def adjust(config: Any) -> None:
            with suppress(Exception):
                getattr(self._hooks, name)(config)

        return adjust


def skip_model_code(architectures: Iterable[str]) -> None:
    """Spares the 15 s in which vLLM imports an architecture's code to inspect it.

    vLLM picks the tokenizer mode and the renderer by the architecture's name, which stays the real one.
    As a text model it also refuses images, so a URL in a user's chat is never fetched.
    """
    from vllm import ModelRegistry
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    for name, hooks in MODELS_CONFIG_MAP.items():
        MODELS_CONFIG_MAP[name] = hooks if isinstance(hooks, _Lenient) else _Lenient(hooks)
    ModelRegistry.register_model(TokenizerOnly.__name__, TokenizerOnly)
    known = ModelRegistry.models
    known.update(dict.fromkeys([*known, *architectures], known[TokenizerOnly.__name__]))
