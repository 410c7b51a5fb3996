"""Works out which prompts a server would be asked for a document's answers."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from parity.cases import FROZEN_DATE, Chat, Encode
from parity.cases.trained_row import RowSource, spans_within
from parity.trained.chat_format import printed_date
from parity.trained.conventions import Conventions
from parity.trained.documents import Document

MOST_ANSWERS = 32
"""Each prompt repeats the ones before, so of a longer chat only the first and last answers are judged."""
_DATED_TOKENS = 512


class Route(Enum):
    CHAT = auto()
    COMPLETION = auto()
    TEXT = auto()
    """There is no prompt apart from the answer, so the whole text is compared."""
    FRAME = auto()


@dataclass(frozen=True)
class Prompts:
    """The prompts of one document, all of which go by one route."""

    route: Route
    cases: list[Encode | Chat]
    answers: list[str]
    """For each case, the text of the answer that follows it."""
    questions: list[str]
    """The texts that the user wrote, which every template passes on."""
    whole: Encode | Chat | None = None
    """The source with its last answer. It is None where the prompts were read back from the IDs."""
    head: int = 0
    """In a chat that was read back, the tokens before the first question, whose source cannot be told."""
    history: list[str] = field(default_factory=list)
    """The texts of all the assistant's turns, trained or not."""
    left_out: int = 0


def prompts_from_source(source: RowSource, document: Document, model: Conventions) -> Prompts:
    if source.messages is not None:
        return _of_messages(source, source.messages, document, model)
    if source.prompt is not None:
        prompt, whole = Encode(source.prompt, True), Encode(source.prompt + source.text, True)
        return Prompts(Route.COMPLETION, [prompt], [source.text], [source.prompt], whole)
    whole = Encode(source.text, True)
    return Prompts(Route.TEXT, [whole], [""], [source.text], whole)


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = next((part.get("text") for part in content if isinstance(part, dict)), None)
    return content if isinstance(content, str) else ""


def _first_and_last(answers: list[int]) -> list[int]:
    half = MOST_ANSWERS // 2
    return answers if len(answers) <= MOST_ANSWERS else answers[:half] + answers[-half:]


def _of_messages(
    source: RowSource, messages: list[dict[str, Any]], document: Document, model: Conventions
) -> Prompts:
    date = None
    if model.date_formats:
        head = model.spelling.of(document.ids[:_DATED_TOKENS]).decode(errors="ignore")
        date = printed_date(head, model.date_formats)

    def chat(count: int, is_prompt: bool) -> Chat:
        return Chat(
            messages[:count], is_prompt, False, source.tools, source.template_kwargs, date or FROZEN_DATE
        )

    answers = [at for at, message in enumerate(messages) if at and message.get("role") == "assistant"]
    chosen = _first_and_last(answers)
    return Prompts(
        Route.CHAT,
        [chat(at, True) for at in chosen],
        [_text_of(messages[at]) for at in chosen],
        [_text_of(message) for message in messages if message.get("role") == "user"],
        chat(len(messages), False),
        history=[_text_of(messages[at]) for at in answers],
        left_out=len(answers) - len(chosen),
    )


def prompts_from_ids(document: Document, model: Conventions) -> Prompts | None:
    """Reads a frame or a chat back from its IDs. Returns None for anything else."""
    if document.is_frame:
        return _of_frame(document, model)
    text = model.spelling.of(document.ids)
    if model.chat is None or not (turns := model.chat.turns(text)):
        return None
    offsets, messages, answers = model.spelling.offsets(document.ids), [], []
    for turn in turns:
        messages += [
            {"role": "user", "content": turn.question},
            {"role": "assistant", "content": turn.answer},
        ]
        first, last = (bisect_right(offsets, at) - 1 for at in (turn.answer_start, turn.answer_stop))
        if spans_within(document.trained, first, last + 1):
            answers.append(len(messages) - 1)
    chosen = _first_and_last(answers)
    return Prompts(
        Route.CHAT,
        [Chat(messages[:at]) for at in chosen],
        [messages[at]["content"] for at in chosen],
        [],
        head=model.chat.head_of(text, offsets),
        history=[turn.answer for turn in turns],
        left_out=len(answers) - len(chosen),
    )


def _of_frame(document: Document, model: Conventions) -> Prompts | None:
    assert model.profile is not None
    before, _, after = model.profile.fill("\0").partition("\0")
    text = model.spelling.of(document.ids[: document.trained[0][0]]).decode(errors="ignore")
    found = re.search(f"{re.escape(before)}(.*){re.escape(after)}", text, re.S)
    return found and Prompts(Route.FRAME, [Encode(model.profile.fill(found[1]))], [""], [])
