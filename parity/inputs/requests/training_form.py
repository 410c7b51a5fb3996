"""The ways in which training data could have spelled a logged chat."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from parity.cases import Answer, Chat, Decode, Encode
from parity.cases.logged import LoggedPrompt, Request
from parity.compare.chats import as_plain_text
from parity.compare.inspected import InspectedModel
from parity.data import BadRecordError
from parity.data.json_records import parse_value
from parity.sequences import first_difference

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4}")
_DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y")
_MOST_DATES = 4


def usual_form(case: Request) -> Request:
    """Undoes what the API demands of a client: arguments as text, a null content, and text in parts."""
    if not isinstance(case, Chat):
        return case
    return replace(case, messages=as_plain_text(list(map(_as_trained, case.messages))))


def closest_form(inspected: InspectedModel, prompt: LoggedPrompt) -> Request:
    """Returns the form that gives the logged IDs. If none does, it is the one that differs last."""
    side, logged = inspected.side, prompt.ids

    def with_options(case: Request) -> Request:
        # A server renders a chat and then encodes it, so such a chat's options are those of its text.
        has_options = isinstance(case, Chat) and (prompt.add_special_tokens or prompt.truncate)
        text = side.ask(case).text if has_options else None
        return case if text is None else Encode(text, prompt.add_special_tokens, truncate=prompt.truncate)

    first = with_options(usual_form(prompt.case))
    if logged is None or not isinstance(prompt.case, Chat) or side.ask(first).ids == logged:
        return first
    dates = [prompt.case.date]
    if inspected.facts.prints_date:
        dates += _possible_dates(prompt.case.date, side.ask(Decode(logged)).text or "")
    forms = [first, *map(with_options, _other_forms(prompt.case, prompt.hides_tools, dates))]
    return max(forms, key=lambda form: _closeness(side.ask(form), logged))


def _closeness(answer: Answer, logged: list[int]) -> tuple[bool, int]:
    return answer.ids == logged, -1 if answer.ids is None else first_difference(answer.ids, logged)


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


def _other_forms(logged: Chat, hides_tools: bool, dates: list[str]) -> Iterator[Chat]:
    """Yields the chats that a log cannot tell from the usual form."""
    messages = list(map(_as_trained, logged.messages))
    for day in dates:
        for tools in [logged.tools, None] if hides_tools else [logged.tools]:
            for each in (as_plain_text(messages), messages):
                yield replace(logged, messages=each, tools=tools, date=day)


def _possible_dates(logged: str, served_text: str) -> Iterator[str]:
    """A server prints the date of its own time zone, and a log need not say when it was written."""
    for found in _DATE.findall(served_text)[:_MOST_DATES]:
        for spelling in _DATE_FORMATS:
            with suppress(ValueError):
                yield datetime.strptime(found, spelling).date().isoformat()
    with suppress(OverflowError):
        yield from (str(date.fromisoformat(logged) + timedelta(days)) for days in (-1, 1))
