"""The ways in which training data could have spelled a logged chat."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from parity.cases import Chat
from parity.cases.logged import LoggedPrompt
from parity.compare.chats import as_plain_text
from parity.data import BadRecordError
from parity.data.json_records import parse_value

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4}")
_DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y")
_MOST_DATES = 4


def training_form(chat: Chat) -> Chat:
    """Undoes what the API demands of a client: arguments as text, a null content, and text in parts."""
    return replace(chat, messages=as_plain_text(list(map(_as_trained, chat.messages))))


def _as_trained(message: dict[str, Any]) -> dict[str, Any]:
    message = dict(message)
    if message.get("content") is None:
        message["content"] = ""
    if isinstance(calls := message.pop("tool_calls", None), list) and calls:
        message["tool_calls"] = list(map(_with_arguments_parsed, calls))
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        message |= {"reasoning": reasoning, "reasoning_content": reasoning}
    return message


def _with_arguments_parsed(call: Any) -> Any:
    function = call.get("function") if isinstance(call, dict) else None
    if isinstance(function, dict) and isinstance(arguments := function.get("arguments"), str):
        with suppress(BadRecordError):
            return call | {"function": function | {"arguments": parse_value(arguments or "{}")}}
    return call


def other_forms(prompt: LoggedPrompt, served_text: str, prints_date: bool) -> Iterator[Chat]:
    """Yields the other chats that a log cannot tell from the training form. `served_text` spells its IDs."""
    logged = prompt.case
    assert isinstance(logged, Chat)
    forms = [training_form(logged), replace(logged, messages=list(map(_as_trained, logged.messages)))]
    if prompt.hides_tools:
        forms += [replace(each, tools=None) for each in forms]
    for day in [logged.date, *(_possible_dates(logged.date, served_text) if prints_date else ())]:
        yield from (replace(each, date=day) for each in forms)


def _possible_dates(logged: str, served_text: str) -> Iterator[str]:
    """A server prints the date of its own time zone, and a log need not say when it was written."""
    for found in _DATE.findall(served_text)[:_MOST_DATES]:
        for spelling in _DATE_FORMATS:
            with suppress(ValueError):
                yield datetime.strptime(found, spelling).date().isoformat()
    with suppress(OverflowError):
        yield from (str(date.fromisoformat(logged) + timedelta(days)) for days in (-1, 1))
