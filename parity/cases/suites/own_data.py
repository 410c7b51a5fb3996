"""The user's own texts and chats, and a table in the shape of a training run's."""

import json
from typing import TYPE_CHECKING, Any

from parity.cases import Case, Chat, Decode, Encode, case_key
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.data import Conversation, Dataset

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS, _GROUPS = 12, 3


def texts_suite(texts: Dataset[list[str]], inputs: SuiteInputs) -> Suite:
    origins = {
        case_key(Encode(text, added)): texts.place(index)
        for index, text in reversed(list(enumerate(texts.items)))
        for added in (False, True)
    }
    return Suite(unique(inputs.round_trips(texts.items)), True, origins=origins)


def as_chat(conversation: Conversation) -> Chat:
    """A conversation that the assistant ends is a training example; any other is a prompt."""
    answered = conversation.messages[-1].get("role") == "assistant"
    return Chat(
        conversation.messages,
        not answered,
        tools=conversation.tools,
        template_kwargs=conversation.template_kwargs,
    )


def chats_suite(conversations: Dataset[list[Conversation]], inputs: SuiteInputs) -> Suite:
    chats = list(map(as_chat, conversations.items))
    origins = {case_key(chat): conversations.place(index) for index, chat in reversed(list(enumerate(chats)))}
    cases: list[Case] = list(chats)
    cases += [
        Decode(answer.ids, skip) for answer in inputs.render(chats) if answer.ids for skip in (False, True)
    ]
    return Suite(unique(cases), True, origins=origins)


def table_like(
    columns: dict[str, dict[str, Any]], group_by: str | None, ordering: list[str | None]
) -> "DataFrame":
    """Makes up rows for a training run that kept its columns' schema and none of its data."""
    import pandas as pd

    def cell(name: str, schema: dict[str, Any], row: int) -> Any:
        turn = row % _GROUPS if name == group_by else row // _GROUPS if name in ordering else row
        values = [each for each in schema.get("enum") or () if isinstance(each, str | int | float)]
        if name in ordering and schema.get("type") not in ("integer", "number"):
            return f"2026-03-01 {turn:02}:00:00"
        if values and name not in ordering:
            return values[turn % len(values)]
        kinds = json.dumps(schema.get("type"))
        return turn if "integer" in kinds else turn * 1.25 if "number" in kinds else f"value {turn}"

    return pd.DataFrame(
        {name: [cell(name, schema, row) for row in range(_ROWS)] for name, schema in columns.items()}
    )
