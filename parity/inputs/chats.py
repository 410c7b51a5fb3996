"""Chats that a trainer will render itself. Every backend must render each as the reference does."""

from collections.abc import Sequence
from typing import Any

import msgspec

from parity.cases import Answer, Chat, PaddedChat
from parity.cases.completion import Completion
from parity.cases.suites.own_data import as_chat, prompt_of
from parity.compare.images import NOT_COMPARED, gap_in
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import NotCompared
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
    gaps = [gap_in(row.whole.messages, inspected.side) for row in rows]
    answers = iter(inspected.side.answer([row.whole for row, gap in zip(rows, gaps, strict=True) if not gap]))
    return [
        RowParts([NotCompared(NOT_COMPARED[gap])]) if gap else _parts_of(row, next(answers))
        for row, gap in zip(rows, gaps, strict=True)
    ]


def _parts_of(row: ChatRow, answer: Answer) -> RowParts:
    if answer.ids is None:
        return RowParts([], [row.whole])
    text = row.whole.without_images()  # The rules are about the template and the text.
    if row.prompt is None:
        return RowParts([text], [row.whole], [len(answer.ids)])
    both = Completion.between(row.prompt.without_images(), text)
    return RowParts([text, both], [row.whole, row.prompt], [len(answer.ids)])


KIND = DataKind("chats", ChatRow, _open, _parts, holds_ids=False)
