"""Flags that several commands share, and the target that they describe."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from parity.backends.table import DEFAULT_BACKENDS, NAMES
from parity.cli.progress import say
from parity.data import FORMATS, ReadOptions
from parity.data.discovery import KINDS
from parity.records import MODES, ROUTES
from parity.records.options import DATE_ORDERS
from parity.run import Target
from parity.run.options import given, target_of

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]
PATH = click.Path(path_type=Path)
_POSITIVE = click.IntRange(min=1)


def group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _json_object(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise click.BadParameter(
            f'{error}. Give a JSON object, as in {{"enable_thinking": false}}.'
        ) from None


table_flags = group(
    click.option(
        "--mode",
        type=click.Choice(MODES),
        help="How the table is framed. By default, as its other flags imply.",
    ),
    click.option("--group-by", metavar="COLUMN", help="The column whose values make the groups."),
    click.option("--order-by", metavar="COLUMN", help="The order of rows inside a group."),
    click.option("--timestamp", metavar="COLUMN", help="The time column of a time series."),
    click.option(
        "--date-order", type=click.Choice(DATE_ORDERS), help="How to read a timestamp such as 01/02/2026."
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where that is in doubt."
    ),
    click.option(
        "--profile",
        metavar="NAME|FILE",
        help="tinyllama, mistral, smollm3 or a file. By default it is recognised.",
    ),
    click.option(
        "--context", type=_POSITIVE, metavar="N", help="The context length, in place of the profile's."
    ),
    click.option(
        "--max-sequences", type=_POSITIVE, metavar="N", help="The most records, or groups, in one example."
    ),
    click.option(
        "--route", type=click.Choice(ROUTES), help="How generation prompts are sent.  [default: ids]"
    ),
)
field_flag = click.option("--field", metavar="NAME", help="The column or key that holds the texts or chats.")
reading_flags = group(
    click.option(
        "--format", type=click.Choice(FORMATS), help="The data's format, where its name does not tell."
    ),
    click.option("--encoding", metavar="NAME", help="The data's encoding, if it is not UTF-8 or UTF-16."),
    click.option("--separator", metavar="CHAR", help="What separates the columns, where that is in doubt."),
    click.option(
        "--header-line",
        type=_POSITIVE,
        metavar="N",
        help="The line with the column names, where that is in doubt.",
    ),
)
table_flag = click.option(
    "--table", metavar="FILE", multiple=True, help="Your table: a file, folder or glob, or - for stdin."
)
data_flags = group(
    table_flag,
    click.option("--texts", metavar="FILE", multiple=True, help="Your texts."),
    click.option(
        "--chats", metavar="FILE", multiple=True, help="Your chats, as OpenAI messages or ShareGPT."
    ),
    click.option(
        "--trained", metavar="FILE", multiple=True, help="Rows as your trainer prepared them, with input_ids."
    ),
    click.option(
        "--served-as",
        type=click.Choice(["chat", "completions"]),
        help="What clients send, and so what trained rows must look like.  [default: chat, with a template]",
    ),
    table_flags,
    field_flag,
    reading_flags,
)
log_flags = group(
    click.option(
        "--requests",
        metavar="FILE",
        multiple=True,
        help="Logged OpenAI requests, with the server's token IDs.",
    ),
    click.option(
        "--rollouts", metavar="FILE", multiple=True, help="Multi-turn rollouts, with their token IDs."
    ),
)
reference_flag = click.option(
    "--reference", metavar="BACKEND", help="The backend that is right by definition.  [default: hf]"
)
remote_code_flag = click.option(
    "--trust-remote-code", is_flag=True, help="Let transformers run code from the model's folder."
)
serve_args_flag = click.option(
    "--serve-args", metavar='"ARGS"', help="What follows the model in your `vllm serve MODEL ARGS`."
)
backend_flags = group(
    click.option(
        "--backend",
        "backends",
        metavar="BACKEND",
        multiple=True,
        help=f"{', '.join(NAMES)}, NAME@PYTHON, gguf:FILE or a server's URL. May be repeated.  "
        f"[default: {', '.join(DEFAULT_BACKENDS)}]",
    ),
    reference_flag,
    serve_args_flag,
    click.option("--tokenizer-mode", metavar="MODE", help="As you give it to vLLM.  [default: auto]"),
    click.option(
        "--template-kwargs",
        metavar="JSON",
        callback=_json_object,
        help="What training passed to the chat template, as in '{\"enable_thinking\": false}'.",
    ),
    click.option(
        "--served-model-name", metavar="NAME", help="The model to ask a server for, if it has several."
    ),
    click.option(
        "--generate",
        is_flag=True,
        help="Let a server generate one token for a prompt, to see the IDs that its engine gets.",
    ),
    remote_code_flag,
)
suite_flags = group(
    click.option("--suite", "suites", metavar="NAME", multiple=True, help="Only these built-in suites."),
    click.option(
        "--depth",
        type=click.Choice(["quick", "full"]),
        help="`full` adds every Unicode scalar value.  [default: quick]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 1 << 62),
        metavar="N",
        help="For the tables and the fuzz suite.  [default: 0]",
    ),
)
output_flags = group(
    click.option("--report", type=PATH, metavar="FILE", help="Write the JSON report here."),
    click.option("--repro-dir", type=PATH, metavar="DIR", help="Write repro files here.  [default: .parity]"),
    click.option("--warnings-as-errors", is_flag=True, help="Fail on warnings too."),
    click.option("-v", "--verbose", is_flag=True, help="Show warnings in full."),
)


def target_from(model: str, flags: Flags, **fixed: Any) -> Target:
    if (reading := given(flags, ReadOptions.__struct_fields__)) and not any(map(flags.get, KINDS)):
        say(f"--{next(iter(reading)).replace('_', '-')} has no effect, since no data was given")
    return target_of(model, flags, **fixed)
