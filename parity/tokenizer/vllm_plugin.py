"""The hook that vLLM calls in each of its processes. Unless the core is asked for, it only adds a mode."""

import os
from typing import Any

from parity.tokenizer.patching import USE_RUST, maybe_patch
from parity.tokenizer.swapping import swap_unshared

MODE = "parity"


class Loader:
    """Loads a tokenizer for vLLM's `--tokenizer-mode parity`."""

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], *args: Any, **options: Any) -> Any:
        from vllm.tokenizers import get_tokenizer

        # vLLM's `hf` mode makes choices of its own, so load just as that does. The result is still a
        # `TokenizersBackend`, without which vLLM would stream through its slow detokenizer.
        return swap_unshared(get_tokenizer(name, *args, tokenizer_mode="hf", **options))


def register() -> None:
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry

    if MODE not in TokenizerRegistry.tokenizers:
        TokenizerRegistry.register(MODE, __name__, Loader.__name__)
        RENDERER_REGISTRY.register(MODE, "vllm.renderers.hf", "HfRenderer")
    if os.environ.get(USE_RUST) == "1":
        maybe_patch(True)
