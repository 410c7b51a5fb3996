"""`parity train`."""

import shlex
import warnings
from pathlib import Path
from typing import Any

import click

from parity.cli import flags as shared
from parity.cli.running import progress_bar, say
from parity.text import plural, visible
from parity.training import BPETokenizer
from parity.training.folder import assign_roles, check_folder

_MAX_TOKENS = 2_000_000


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--vocab-size",
    type=click.IntRange(256, _MAX_TOKENS),
    required=True,
    metavar="N",
    help="The vocabulary size, counting the 256 bytes and the special tokens.",
)
@click.option("-o", "--output", type=shared.PATH, required=True, metavar="FOLDER", help="Where to save it.")
@click.option(
    "--split",
    type=click.Choice(["default", "gpt2", "llama3"]),
    default="default",
    help="The pre-tokenizer's regex, which splits text into words.",
)
@click.option(
    "--special-token",
    "special",
    metavar="TOKEN",
    multiple=True,
    help="A special token to add. May be repeated.",
)
@click.option(
    "--eos-token", metavar="TOKEN", help="The special token that ends a text, such as <|endoftext|>."
)
@click.option("--bos-token", metavar="TOKEN", help="The special token that starts a text.")
@click.option("--pad-token", metavar="TOKEN", help="The special token that pads a batch.")
@shared.field_flag
@shared.reading_flags
def train(
    files: tuple[str, ...], vocab_size: int, output: Path, split: Any, special: tuple[str, ...], **flags: Any
) -> None:
    """Train a byte-level BPE tokenizer, and save it for transformers and vLLM.

    Each FILE is a file, a folder or a glob, or - for standard input. A plain file is one text, and so is
    each record of JSONL, CSV or Parquet.
    """
    roles = {role: flags.pop(role) for role in ("bos_token", "eos_token", "pad_token")}
    tokens = list(dict.fromkeys([*special, *(token for token in roles.values() if token is not None)]))
    tokenizer = BPETokenizer(split=split, special_tokens=tokens)
    check_folder(output)
    with warnings.catch_warnings(action="always", category=UserWarning), progress_bar() as advance:
        warnings.showwarning = lambda message, *_, **__: say(message)
        tokenizer.train_from_files(
            files, vocab_size, progress_bar=lambda share, step: advance(step, share), **flags
        )
    tokenizer.save_pretrained(output, **roles)
    if len(tokenizer) < vocab_size:
        say(f"no pair was left after {plural(tokenizer.merges_len, 'merge')}. More text would give more.")
    if "eos_token" not in assign_roles(tokens, roles):
        say("the tokenizer has no EOS token, with which a model ends its answer. --eos-token names one.")
    click.echo(f"Saved {plural(len(tokenizer), 'token')} in {visible(str(output))}")
    click.echo(f"Check it with: parity check {visible(shlex.quote(str(output)))}")
