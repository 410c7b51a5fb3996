"""Puts a faster engine under every tokenizer that transformers loads from now on."""

import functools
import logging
import os
import threading
from contextlib import suppress
from typing import Any, Literal

from parity.errors import InputError
from parity.tokenizer.swapping import swap_in_place

USE_RUST = "PARITY_USE_RUST"
_RAY_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"

logger = logging.getLogger("parity")

_lock = threading.RLock()
_stock_loader: Any = None
_warned: set[str] = set()
_exported = False
_fastokens_patched = False


def patch_transformers() -> None:
    """Makes `from_pretrained` give tokenizers that run on the Rust core. Calling it again does nothing.

    A tokenizer that the core cannot run is left as it is, with one warning.
    """
    global _stock_loader
    from transformers import PreTrainedTokenizerBase

    with _lock:
        if _stock_loader is not None:
            return
        stock = PreTrainedTokenizerBase.__dict__["from_pretrained"]

        @functools.wraps(stock.__func__)
        def from_pretrained(cls: type, *args: Any, **options: Any) -> Any:
            tokenizer = stock.__func__(cls, *args, **options)
            try:
                swap_in_place(tokenizer)
            except InputError as error:
                if str(error) not in _warned:
                    _warned.add(str(error))
                    logger.warning("This tokenizer stays on its own engine. %s", error)
            return tokenizer

        PreTrainedTokenizerBase.from_pretrained = classmethod(from_pretrained)
        _stock_loader = stock


def unpatch_transformers() -> None:
    """Undoes `patch_transformers` for later loads. Tokenizers that are loaded stay as they are."""
    global _stock_loader, _exported
    with _lock:
        if _stock_loader is not None:
            from transformers import PreTrainedTokenizerBase

            PreTrainedTokenizerBase.from_pretrained, _stock_loader = _stock_loader, None
        if _exported:
            os.environ.pop(USE_RUST, None)
            _exported = False


def maybe_patch(enabled: bool, engine: Literal["parity", "fastokens"] = "parity") -> bool:
    """Patches transformers if a config or the environment asks for it, and says whether it is patched.

    `PARITY_USE_RUST`, or `NRL_USE_FASTOKENS` for fastokens, overrides `enabled`: `1` is on, and anything
    else is off. Off never undoes a patch. A failure is logged, and leaves transformers as it was.
    """
    if engine not in ("parity", "fastokens"):
        raise InputError(f"There is no engine {engine!r}. Use 'parity' or 'fastokens'.")
    with _lock:
        return _maybe_patch_rust(enabled) if engine == "parity" else _maybe_patch_fastokens(enabled)


def _maybe_patch_rust(enabled: bool) -> bool:
    global _exported
    override = os.environ.get(USE_RUST)
    if not (enabled if override is None else override == "1"):
        logger.info(
            "The Rust core was not asked for%s.", "" if override is None else f": {USE_RUST} is not 1"
        )
        return _stock_loader is not None
    if _stock_loader is None:
        try:
            patch_transformers()
        except Exception:
            logger.exception("Could not put the Rust core under transformers, which stays unpatched.")
            return False
        logger.info("Tokenizers that transformers loads from now on run on the Rust core.")
    # vLLM's workers inherit the variable, and its Ray workers get those that it is told to copy.
    _exported = _exported or override is None
    os.environ[USE_RUST] = "1"
    copied = [name.strip() for name in os.environ.get(_RAY_COPIES, "").split(",") if name.strip()]
    os.environ[_RAY_COPIES] = ",".join(dict.fromkeys([*copied, USE_RUST]))
    return True


def _maybe_patch_fastokens(enabled: bool) -> bool:
    global _fastokens_patched
    if (override := os.environ.get("NRL_USE_FASTOKENS")) is not None:
        enabled = override == "1"
        os.environ["VLLM_USE_FASTOKENS"] = "1" if enabled else "0"
    if not enabled:
        logger.info("fastokens was not asked for.")
    if _fastokens_patched or not enabled:
        return _fastokens_patched
    try:
        import fastokens
    except ImportError:
        logger.warning("fastokens was asked for, but is not installed. Run `pip install fastokens`.")
        return False
    try:
        fastokens.patch_transformers()
    except Exception:
        logger.exception("Could not put fastokens under transformers, which stays unpatched.")
        with suppress(Exception):  # It may have got half way.
            fastokens.unpatch_transformers()
        return False
    logger.info("Tokenizers that transformers loads from now on run on fastokens.")
    _fastokens_patched = True
    return True
