"""The user's own texts and chats, and a table in the shape of a training run's."""

import json
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from parity.cases import Case, Chat, Decode, Encode, PaddedChat, case_key
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.data import Conversation, Dataset
from parity.data.texts import TextRow, whole_text

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS, _GROUPS = 12, 3


def texts_suite(examples: Dataset[list[TextRow]], inputs: SuiteInputs) -> Suite:
    origins: dict[bytes, str] = {}
    prompts: list[Case] = []
    for index, example in enumerate(examples.items):
        text, served = whole_text(example), prompt_of(example)
        prompts += [served] if served else []
        for case in filter(None, (Encode(text), Encode(text, True), served)):
            origins.setdefault(case_key(case), examples.place(index))
    cases = inputs.round_trips(list(map(whole_text, examples.items)))
    return Suite(unique(cases + prompts), True, origins=origins)


def as_chat(conversation: Conversation) -> Chat:
    """A conversation with a completion, or that the assistant ends, is a training example."""
    answered = conversation.prompt_length or conversation.messages[-1].get("role") == "assistant"
    chat = Chat(conversation.messages, not answered, False, conversation.tools, conversation.template_kwargs)
    if padded := conversation.with_nulls:
        fields: dict[str, Any] = {**asdict(chat), **padded, "padded": list(padded)}
        return PaddedChat(**fields)
    return chat


def prompt_of(row: TextRow | Conversation) -> Encode | Chat | None:
    """Returns what a server is sent, for a row that has a prompt and a completion."""
    if isinstance(row, tuple):
        return Encode(row[0], True)
    if isinstance(row, str) or row.prompt_length is None:
        return None
    whole = as_chat(row)
    return replace(whole, messages=whole.messages[: row.prompt_length], add_generation_prompt=True)


def chats_suite(conversations: Dataset[list[Conversation]], inputs: SuiteInputs) -> Suite:
    chats = list(map(as_chat, conversations.items))
    origins: dict[bytes, str] = {}
    cases: list[Case] = []
    for index, (chat, conversation) in enumerate(zip(chats, conversations.items, strict=True)):
        for case in filter(None, (chat, prompt_of(conversation))):
            cases.append(case)
            origins.setdefault(case_key(case), conversations.place(index))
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
