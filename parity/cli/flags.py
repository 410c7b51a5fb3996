"""Flags that several commands share, and the target that they describe."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from parity.backends.table import DEFAULT_BACKENDS, NAMES
from parity.cli.running import say
from parity.data import FORMATS, ReadOptions
from parity.data.discovery import KINDS
from parity.records import MODES, ROUTES
from parity.records.options import DATE_ORDERS
from parity.run import Target
from parity.run.options import given, target_of

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]
PATH = click.Path(path_type=Path)
_files = partial(click.option, metavar="FILE", multiple=True)
_number = partial(click.option, metavar="N", type=click.IntRange(min=1))


def group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _choice(flag: str, values: Sequence[str], **settings: Any) -> Callable[[Command], Command]:
    return click.option(flag, type=click.Choice(values), **settings)


def _json_object(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise click.BadParameter(
            f'{error}. Give a JSON object, as in {{"enable_thinking": false}}.'
        ) from None


table_flags = group(
    _choice(
        "--mode",
        MODES,
        help="How the table's rows become training examples. By default, --group-by and --timestamp decide.",
    ),
    click.option("--group-by", metavar="COLUMN", help="The column whose values make the groups."),
    click.option("--order-by", metavar="COLUMN", help="The column that orders the rows of a group."),
    click.option("--timestamp", metavar="COLUMN", help="The time column of a time series."),
    _choice("--date-order", DATE_ORDERS, help="How to read a timestamp such as 01/02/2026."),
    _choice("--decimal", [".", ","], help="The decimal mark of a CSV file, if it cannot be detected."),
    click.option(
        "--profile",
        metavar="NAME|FILE",
        help="A table's prompt format: tinyllama, mistral, smollm3 or a file. By default it is detected.",
    ),
    _number("--context", help="The context length in tokens, to override the profile's."),
    _number("--max-sequences", help="The most table rows, or groups, in one training example."),
    _choice(
        "--route",
        ROUTES,
        help="How a table's prompt is sent to the server: as token IDs or as text.  [default: ids]",
    ),
)
field_flag = click.option("--field", metavar="NAME", help="The column or key that holds the texts or chats.")
reading_flags = group(
    _choice("--format", FORMATS, help="The data's format, if its file name does not show it."),
    click.option("--encoding", metavar="NAME", help="The data's encoding, if it is not UTF-8 or UTF-16."),
    click.option("--separator", metavar="CHAR", help="The CSV separator, if it cannot be detected."),
    _number("--header-line", help="The CSV line with the column names, if it cannot be detected."),
)
cut_flags = group(
    _number(
        "--max-length",
        type=click.IntRange(min=0),
        help="The max_length of DPO or KTO, or 0 for none.  [default: as the model's folder records it]",
    ),
    _choice("--truncation-mode", ["keep_start", "keep_end"], help="DPO's truncation_mode, likewise."),
)
table_flag = _files(
    "--table", help="A table to train on (CSV, JSONL or Parquet): a file, folder or glob, or - for stdin."
)
data_flags = group(
    table_flag,
    _files("--texts", help="Your own texts, or prompts with completions."),
    _files("--chats", help="Your own chats, as OpenAI messages or ShareGPT."),
    _files("--trained", help="The tokenized data set that your trainer used, with input_ids and labels."),
    _choice(
        "--served-as",
        ["chat", "completions"],
        help=(
            "Whether clients send chats or plain completions. --trained rows are compared with that.  "
            "[default: chat, if there is a chat template]"
        ),
    ),
    cut_flags,
    table_flags,
    field_flag,
    reading_flags,
)
log_flags = group(
    _files("--requests", help="A log of OpenAI API requests, with the token IDs that the server returned."),
    _files("--rollouts", help="Multi-turn RL rollouts, with their token IDs."),
)
api_flag = click.option(
    "--api",
    "apis",
    type=click.Choice(["chat", "responses", "messages"]),
    multiple=True,
    help="The API by which clients send chats. May be repeated.  [default: chat]",
)
reference_flag = click.option(
    "--reference",
    metavar="BACKEND",
    help="The library that training used, to compare with. `hf` is transformers.  [default: hf]",
)
remote_code_flag = click.option(
    "--trust-remote-code", is_flag=True, help="Let transformers run code from the model's folder."
)
serve_args_flag = click.option(
    "--serve-args", metavar='"ARGS"', help="The flags of your `vllm serve MODEL ARGS` command."
)
template_kwargs_flag = click.option(
    "--template-kwargs",
    metavar="JSON",
    callback=_json_object,
    help="The chat_template_kwargs that training used, as in '{\"enable_thinking\": false}'.",
)
backend_flags = group(
    click.option(
        "--backend",
        "backends",
        metavar="BACKEND",
        multiple=True,
        help=(
            f"A library or server to compare: {', '.join(NAMES)}, hf==VERSION, vllm==VERSION, NAME@PYTHON, "
            f"gguf:FILE or a server's URL. May be repeated.  [default: {', '.join(DEFAULT_BACKENDS)}]"
        ),
    ),
    reference_flag,
    serve_args_flag,
    click.option("--sglang-args", metavar='"ARGS"', help="The flags of your `sglang serve` command."),
    click.option("--tokenizer-mode", metavar="MODE", help="vLLM's --tokenizer-mode.  [default: auto]"),
    template_kwargs_flag,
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
    click.option(
        "--suite",
        "suites",
        metavar="NAME",
        multiple=True,
        help="Run only this built-in set of test inputs, such as chat. May be repeated.",
    ),
    _choice(
        "--depth", ["quick", "full"], help="`full` also tests every Unicode character.  [default: quick]"
    ),
    _number(
        "--seed", type=click.IntRange(0, 1 << 62), help="The seed of the random test inputs.  [default: 0]"
    ),
)
output_flags = group(
    click.option("--report", type=PATH, metavar="FILE", help="Write the JSON report here."),
    click.option(
        "--repro-dir",
        type=PATH,
        metavar="DIR",
        help="Where to write the files that `parity repro` replays.  [default: .parity]",
    ),
    click.option("--warnings-as-errors", is_flag=True, help="Fail on warnings too."),
    click.option("-v", "--verbose", is_flag=True, help="Show every finding in full, and what was checked."),
)


def target_from(model: str, flags: Flags, **fixed: Any) -> Target:
    if (reading := given(flags, ReadOptions.__struct_fields__)) and not any(map(flags.get, KINDS)):
        say(f"--{next(iter(reading)).replace('_', '-')} has no effect, since no data was given")
    return target_of(model, flags, **fixed)
