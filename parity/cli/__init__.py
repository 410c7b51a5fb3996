"""The `parity` command. Each subcommand is imported only when it is used, so that the gate starts fast."""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import click

from parity import __version__
from parity.backends.worker.collector import collect_seldom
from parity.cli.privacy import PRIVACY_OPTIONS
from parity.errors import NotRunError, ParityError
from parity.redaction import traceback_of

_COMMANDS = (
    "check", "diff", "repro", "record", "gate", "accept", "fix", "report", "rules", "frames", "scan", "cache",
    "train", "smoke", "render-server", "serve-config", "versions",
)  # fmt: skip
_WITHOUT_USERS_TEXT = ("rules", "cache", "render-server")
_WITH_A_VERDICT = ("check", "diff", "gate", "scan", "smoke", "versions")
_BAD_INPUT, _NOT_RUN, _INTERRUPTED = 2, 3, 130


def _withdraw_older_report(command: click.Command, arguments: list[str]) -> None:
    """This comes before the arguments are checked, since a mistyped flag ends a run without a report too."""
    if any("--report" in parameter.opts for parameter in command.params):
        from parity.report.files import withdraw_report

        lenient = click.Context(command, resilient_parsing=True, ignore_unknown_options=True)
        given = command.make_parser(lenient).parse_args(list(arguments))[0].get("report")
        if isinstance(given, str):
            withdraw_report(Path(given))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        function = cmd_name.replace("-", "_")
        module = "check" if function == "diff" else function
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), function)
        if cmd_name not in _WITHOUT_USERS_TEXT and PRIVACY_OPTIONS[0] not in command.params:
            command.params += PRIVACY_OPTIONS
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing and {"-h", "--help"}.isdisjoint(rest):
            _withdraw_older_report(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except ParityError as error:
            from parity.text import visible

            click.echo(f"parity: {visible(str(error))}", err=True)
            if ctx.invoked_subcommand in _WITH_A_VERDICT:
                from parity.report.github import publish_stopped

                for line in publish_stopped(str(error)):
                    click.echo(line)
            ctx.exit(_NOT_RUN if isinstance(error, NotRunError) else _BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("parity: interrupted", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="parity")
def commands() -> None:
    """Prove that a model is served the token IDs it was trained on.

    Exits with 0 for pass, 1 for fail, 2 for bad usage or input, and 3 if something did not run.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "" if sys.stderr.isatty() else "1")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # `nohup` must keep working.
            signal.signal(ending, signal.default_int_handler)  # A scan then saves its progress.
    collect_seldom()
    atexit.register(gc.freeze)  # Otherwise Python walks every vocabulary once more before it exits.
    with ExitStack() as until_the_end:
        try:
            commands(prog_name="parity", obj=until_the_end)
        except Exception as error:
            # Python would exit with 1, which means that a tokenizer differs.
            click.echo(traceback_of(error), err=True, nl=False)
            click.echo("parity: this is a fault in tokenizer-parity, and nothing was decided", err=True)
            sys.exit(_NOT_RUN)
