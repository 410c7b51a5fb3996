"""Command lines for `vllm serve`. They are the only way in which we configure vLLM."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

from . import vllm_internals as internals
from .adapter import BadUsage, Json
from .vllm_flags import CONFIG, MODEL, grouped, plain_name, spelled
from .vllm_releases import driving


def _new_parser() -> Any:
    class Parser(internals.parser_class()):  # type: ignore[misc]
        def error(self, message: str) -> NoReturn:
            if message.startswith("unrecognized arguments"):
                # What follows a mistyped flag may be a key.
                message = " ".join(["it has no flag", *re.findall(r"(?<=\s)-[\w.-]+", message)[:1]])
            raise ValueError(message)

        def print_help(self, file: Any = None) -> NoReturn:
            raise ValueError("--help starts no server")

    return internals.with_serve_flags(Parser(prog="vllm serve"))


_shared_parser = cache(_new_parser)


def _parse(parser: Any, model: str, words: Sequence[str]) -> Namespace:
    # The `vllm` command copies its positional argument to --model, which is the one that vLLM reads.
    args: Namespace = parser.parse_args([model, *words, MODEL, model])
    internals.validate(args)
    return args


def parse(model: str, words: Sequence[str]) -> Namespace:
    """Returns the arguments of `vllm serve MODEL WORDS`, to start a server with."""
    # A new parser each time, since a server writes into the objects that are its defaults.
    with driving():
        return _parse(_new_parser(), model, words)


def flags_of_our_options(model: Json) -> list[str]:
    """Returns the flags that stand for parity's own `--tokenizer-mode` and `--trust-remote-code`."""
    mode = [] if model["tokenizer_mode"] == "auto" else ["--tokenizer-mode", model["tokenizer_mode"]]
    return [*mode, "--trust-remote-code"] if model["trust_remote_code"] else mode


class GivenFlags:
    """The user's `--serve-args`, which vLLM's parser has accepted. `args` is what it made of them."""

    def __init__(self, model: Json) -> None:
        words = model.get("serve_args", ())
        with driving():
            parser = _shared_parser()
        try:
            self.args = _parse(parser, model["name"], words)
        except Exception as error:
            raise BadUsage(f"vLLM does not take these --serve-args: {error}") from None
        given = list(grouped(words))
        if other := model.get("other_model"):
            raise BadUsage(
                f"--serve-args names another model, {other}, which is no folder with this one's tokenizer "
                f"files. Check that one, or take `{MODEL}` out of the flags and `model` out of their config"
            )
        if self.args.tokens_only or self.args.skip_tokenizer_init:
            raise BadUsage(
                "With --tokens-only or --skip-tokenizer-init, vLLM has no tokenizer to check. Give "
                "--serve-args the flags of the server that tokenizes for it"
            )
        with driving():
            in_config = [
                internals.config_words(parser, values[0]) for flag, values in given if flag == CONFIG
            ]
        self._flags = [*(each for config in in_config for each in grouped(config)), *given]

    def has(self, name: str) -> bool:
        return any(plain_name(self._in_full(flag)) == name for flag, _ in self._flags)

    def changed(self) -> Json:
        """Returns the parsed value of each flag that is not at its default."""
        with driving():
            defaults = vars(_parse(_shared_parser(), self.args.model, []))
        return {
            f"--{name.replace('_', '-')}": value
            for name, value in vars(self.args).items()
            if value != defaults.get(name)
        }

    def words(self, is_left_out: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Returns a command line with the same meaning that needs no config file, less some flags."""
        kept = (
            (flag, values)
            for flag, values in self._flags
            if not (self._in_full(flag) in (CONFIG, MODEL) or is_left_out(self._in_full(flag)))
        )
        return [word for flag, values in kept for word in spelled(flag, values)]

    def _in_full(self, flag: str) -> str:
        """vLLM takes any unambiguous start of a flag's name."""
        names = [f"--{name.replace('_', '-')}" for name in vars(self.args)]
        if any(plain_name(name) == plain_name(flag) for name in names):
            return flag.partition(".")[0]
        start = re.sub("^--no-", "--", flag.partition(".")[0])
        return next((name for name in names if name.startswith(start)), flag)
