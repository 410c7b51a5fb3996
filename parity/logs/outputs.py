"""Tells whether a log's output IDs spell the text that it logged beside them."""

from collections.abc import Iterator

from parity.backends import Side
from parity.cases import Decode
from parity.cases.logged import LoggedOutput
from parity.compare.drift import has_markup, words_lost
from parity.turns.messages import calls_of


def plain_decode(output: LoggedOutput) -> Decode:
    return Decode(output.ids, True)


def is_spelled(output: LoggedOutput, side: Side, clean_up: bool = False) -> bool:
    return any(_spells(side.ask(each).text or "", output) for each in _decodings(output, clean_up))


def _decodings(output: LoggedOutput, clean_up: bool) -> Iterator[Decode]:
    """A parser switches skipping off by itself, and a server leaves out the token on which it stopped."""
    for ids in (output.ids, output.ids[:-1]):
        yield from (Decode(ids, skip, clean_up) for skip in (True, False))


def _bare(text: str) -> str:
    """Servers trim the ends, and hold back or replace the bytes of an unfinished character."""
    return text.replace("\ufffd", "").strip()


def _spells(decoded: str, output: LoggedOutput) -> bool:
    whole, text = _bare(decoded), _bare(output.text or "")
    if output.calls or output.reasoning:
        calls = calls_of({"tool_calls": output.calls})
        # A call that `tool_choice` forced is its arguments alone.
        arguments = " ".join(call._replace(name="").text for call in calls)
        return not words_lost(f"{_bare(output.reasoning)} {text} {arguments}", whole)
    if output.echo:
        return text.endswith(whole) or whole.endswith(text)
    rest = whole.removeprefix(text).lstrip()
    if whole.startswith(text) and (
        not rest or any(rest.startswith(each.lstrip()) for each in output.stop if each.strip())
    ):
        return True
    # The log may leave out the reasoning that a parser took from the content.
    return text in whole and has_markup(whole.replace(text, "", 1))
