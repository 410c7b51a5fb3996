"""Chats that a trainer will render itself. Every backend must render each as the reference does."""

from collections.abc import Sequence
from typing import Any

import msgspec

from parity.cases import Chat, PaddedChat
from parity.cases.completion import Completion
from parity.cases.suites.own_data import as_chat, prompt_of
from parity.compare.inspected import InspectedModel
from parity.data import Conversation, Reader, ReadOptions
from parity.data.chats import chat_chunks
from parity.data.readers import Names
from parity.inputs.kind import DataKind, RowParts


class ChatRow(msgspec.Struct, frozen=True, array_like=True):
    whole: Chat | PaddedChat
    prompt: Chat | PaddedChat | None
    """What a server is sent, in a row that has a prompt and a completion."""


def _row(conversation: Conversation) -> ChatRow:
    prompt = prompt_of(conversation)
    return ChatRow(as_chat(conversation), prompt if isinstance(prompt, Chat) else None)


def _open(names: Names, options: ReadOptions, chunk_bytes: int) -> Reader[list[ChatRow]]:
    def read(*arguments: Any) -> Any:
        return (chunk.convert(_row) for chunk in chat_chunks(*arguments))

    return Reader(names, options, "chats", chunk_bytes, read)


def _parts(inspected: InspectedModel, rows: Sequence[ChatRow], judged: range) -> list[RowParts]:
    parts = []
    for row, answer in zip(rows, inspected.side.answer([row.whole for row in rows]), strict=True):
        if answer.ids is None:
            parts.append(RowParts([], [row.whole]))
        elif row.prompt is None:
            parts.append(RowParts([row.whole], [row.whole], [len(answer.ids)]))
        else:
            both = Completion.between(row.prompt, row.whole)
            parts.append(RowParts([row.whole, both], [row.whole, row.prompt], [len(answer.ids)]))
    return parts


KIND = DataKind("chats", ChatRow, _open, _parts, holds_ids=False)
