"""`--redact` and `--show-text`, which hold until the command ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from parity.redaction import is_redacting, redacting


@contextmanager
def _applied(redact: bool, show_text: bool) -> Iterator[None]:
    with redacting(redact, show_text):
        before = logging.root.manager.disable
        # A library's log line may quote a cell.
        logging.disable(logging.CRITICAL if is_redacting() else before)
        try:
            yield
        finally:
            logging.disable(before)


def _choose(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    context.meta[str(option.name)] = is_given
    if {"redact", "show_text"} <= context.meta.keys():
        root, choice = context.find_root(), _applied(context.meta["redact"], context.meta["show_text"])
        # `main` holds the choice for longer, since it may have a traceback to print.
        (root.obj.enter_context if root.obj else root.with_resource)(choice)


PRIVACY_OPTIONS = [
    click.Option([flag], is_flag=True, is_eager=True, expose_value=False, callback=_choose, help=text)
    for flag, text in (
        ("--redact", "Keep your own text out of the log and the report. This is the default in CI."),
        ("--show-text", "Show your own text even in CI."),
    )
]
