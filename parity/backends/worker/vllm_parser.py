"""Reads the user's `--serve-args` with the parser of `vllm serve`."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from vllm.entrypoints.cli import launch

from .adapter import BadUsage


class _Parser(launch.FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            # What follows a mistyped flag may be a key.
            message = " ".join(["it has no flag", *re.findall(r"(?<=\s)-[\w.-]+", message)[:1]])
        raise ValueError(message)

    def print_help(self, file: Any = None) -> NoReturn:
        raise ValueError("--help starts no server")


def parse_serve_args(
    model: str, flags: Sequence[str], is_dropped: Callable[[str], bool], defaults: Mapping[str, Any] = {}
) -> Namespace:
    """Returns the arguments of `vllm serve`. A flag that is dropped is parsed, and then gets its default."""
    # A new parser each time, since vLLM writes into the objects that are its defaults.
    parser = _Parser(prog="vllm")
    serve = launch.make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))
    serve.set_defaults(**defaults)
    try:
        args: Namespace = parser.parse_args(["serve", model, *flags])
        for name in filter(is_dropped, vars(args)):
            setattr(args, name, serve.get_default(name))
        launch.validate_parsed_serve_args(args)
    except Exception as error:
        raise BadUsage(f"vLLM does not take these --serve-args: {error}") from None
    return args
