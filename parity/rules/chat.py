"""Rules for chat templates."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from parity.cases import Answer, Chat, Encode
from parity.cases.suites.chat import TOOLS, assistant, parts, system, tool_exchange, user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.files import TOKENIZER_CONFIG
from parity.rules.row_filters import EVERY_CHAT
from parity.rules.rule import Rule, only_metadata
from parity.severity import Seen
from parity.storage import digest

_QUESTION, _BRIEF, _REPLY = user("When is high tide?"), system("Answer in one line."), assistant("At 14:05.")
_ANOTHER_DATE = "2031-11-23"
_TOOL_TURNS, _PARTS = "tool calls or their results", "content that is given as parts"


def _chats(*chats: Chat) -> Any:
    return lambda inspected: chats if inspected.facts.chat_templates else ()


def _leading(ids: list[int], token: int | None) -> int:
    return len(list(takewhile(lambda each: each == token, ids)))


def _each_template(inspected: InspectedModel) -> list[Chat]:
    names = inspected.facts.chat_templates
    return [Chat([user("Hi")], template=None if name == "default" else name) for name in names]


def _never_renders(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    """Finds a template that refuses every chat.

    Some templates need a system message, parts, tools or documents, so each of those is tried.
    """
    documents = {"documents": [{"title": "Tides", "text": "High at noon."}]}
    shapes = [
        chat,
        replace(chat, messages=[_BRIEF, *chat.messages]),
        replace(chat, messages=[user(parts("Hi"))]),
        replace(chat, messages=[*chat.messages, _REPLY], add_generation_prompt=False),
        replace(chat, tools=TOOLS, template_kwargs=documents),
    ]
    answers = inspected.side.answer(list(filter(inspected.side.can, shapes)))
    if answers and all(answer.error or not answer.ids for answer in answers):
        template = f"the chat template {chat.template}" if chat.template else "the chat template"
        yield Violation(f"{template} renders no plain chat", chat.template or "", {"chat": answers[0]})


def _bos_differs_by_route(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    as_chat, bos = inspected.side.ask(chat), inspected.facts.role_id("bos")
    if as_chat.ids is None or as_chat.text is None:
        return
    if _leading(as_chat.ids, bos) > 1:
        once = Answer(as_chat.ids[_leading(as_chat.ids, bos) - 1 :])
        yield Violation(
            "the chat template writes BOS twice", "twice", {"with one BOS": once, "as a chat": as_chat}
        )
    plain, as_text = inspected.side.answer([Encode(as_chat.text), Encode(as_chat.text, True)])
    if as_text.ids is not None and as_text.ids != as_chat.ids:
        counts = [_leading(ids, bos) for ids in (as_text.ids, as_chat.ids)]
        what = (
            "{} BOS, and sent as a chat {}".format(*counts)
            if counts[0] != counts[1]
            else "more special tokens"
        )
        yield Violation(
            f"a rendered chat that is sent as a completion gets {what}",
            f"completion:{counts[0]}:{counts[1]}",
            {"as a chat": as_chat, "as a completion": as_text},
            proof="with add_special_tokens=False the two agree" if plain.ids == as_chat.ids else None,
            incidental=True,
        )


def _marked(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Returns a copy with a marker after each piece of content, and what each marker stands in."""
    messages, markers = to_builtins(messages), dict[str, str]()

    def mark(holder: Any, key: str, what: str) -> None:
        if isinstance(holder, dict) and isinstance(holder.get(key), str) and holder[key].strip():
            marker = f"zq{len(markers)}jx"
            holder[key] += marker
            markers[marker] = what

    for message in messages:
        role = message.get("role")
        known = role in ("system", "developer", "user", "assistant")
        what = (
            _TOOL_TURNS if role == "tool" else f"{role} messages" if known else "messages of an unknown role"
        )
        mark(message, "content", what)
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            mark(part, "text", _PARTS)
        for call in message["tool_calls"] if isinstance(message.get("tool_calls"), list) else ():
            mark(call.get("function") if isinstance(call, dict) else None, "name", _TOOL_TURNS)
    return messages, markers


def as_plain_text(messages: list[dict[str, Any]], separator: str = "\n") -> list[dict[str, Any]]:
    def joined(content: Any) -> Any:
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            return separator.join(str(part["text"]) for part in content)
        return content

    return [
        message | {"content": joined(message["content"])} if "content" in message else message
        for message in messages
    ]


class _TextOnly(Chat, frozen=True, tag="chat"):
    """Tells a backend that it may leave out the IDs, which take most of a chat's time."""

    text_only: bool = True


def _for_its_text(chat: Chat, messages: list[dict[str, Any]]) -> Chat:
    chat = replace(chat, messages=messages)
    return _TextOnly(**asdict(chat)) if type(chat) is Chat else chat


def _drops_content(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    messages, markers = _marked(chat.messages)
    text = inspected.side.ask(_for_its_text(chat, messages)).text
    lost = {what: marker for marker, what in markers.items() if text is not None and marker not in text}
    if not lost:
        return
    reshaped = {
        "given as a string": as_plain_text(messages),
        "when the user speaks last": [*messages, _QUESTION],
    }
    template = inspected.facts.template_for(chat.template, chat.tools) or ""
    for what, marker in lost.items():
        renders = {
            how: inspected.side.ask(replace(chat, messages=each)).text for how, each in reshaped.items()
        }
        yield Violation(
            f"the chat template drops {what}",
            what,
            {"rendered": inspected.side.ask(chat)},
            proof=next(
                (f"it is kept {how}" for how, render in renders.items() if marker in (render or "")), None
            ),
            incidental=what == _PARTS or (what == _TOOL_TURNS and "tools" not in template),
        )


def _reads_clock(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    now, later = inspected.side.answer([chat, replace(chat, date=_ANOTHER_DATE)])
    if not now.agrees_with(later):
        yield Violation(
            "the chat template prints the date, so a prompt's IDs change from day to day",
            sides={f"on {chat.date}": now, f"on {_ANOTHER_DATE}": later},
            proof="only the clock differs between the two",
        )


def _whole_and_prompt(_: InspectedModel, chat: Chat) -> list[Chat]:
    if len(chat.messages) < 2 or chat.messages[-1].get("role") != "assistant":
        return []
    whole = replace(chat, add_generation_prompt=False, continue_final_message=False)
    return [whole, replace(whole, messages=chat.messages[:-1], add_generation_prompt=True)]


def _prompt_is_no_prefix(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    if not (asked := _whole_and_prompt(inspected, chat)):
        return
    trained, served = inspected.side.answer(asked)
    if trained.ids is None or served.ids is None or trained.ids[: len(served.ids)] == served.ids:
        return
    in_text = not (trained.text or "").startswith(served.text or "")
    yield Violation(
        "a prompt is no token prefix of that prompt with its answer"
        + (
            ", since the template renders it differently"
            if in_text
            else ", since its last token merges onward"
        ),
        "text" if in_text else "tokens",
        {"with its answer": trained, "prompt": served},
        proof=None if in_text else "as text it is a prefix",
    )


def _two_templates(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    inline = inspected.model.settings(TOKENIZER_CONFIG).get("chat_template")
    used = inspected.facts.chat_templates.get("default")
    if isinstance(inline, str) and used is not None and inline.strip() != used.strip():
        yield Violation(
            f"chat_template.jinja differs from the template in {TOKENIZER_CONFIG}, which older readers use",
            values={
                "chat_template.jinja": f"sha256 {digest(used)[:12]}",
                TOKENIZER_CONFIG: f"sha256 {digest(inline)[:12]}",
            },
        )


_ANSWERED = (Chat([_QUESTION, _REPLY], False), Chat([_BRIEF, _QUESTION, _REPLY], False))

RULES = (
    Rule(
        "renders",
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "Mend the template, or copy it again from the base model.",
        _never_renders,
        _each_template,
        seen=Seen.UNUSABLE_TEMPLATE,
    ),
    Rule(
        "bos-by-route",
        Cause.BOS_EOS_COUNT,
        "post-processor",
        "Send chats to the chat route, or encode a rendered chat with add_special_tokens=False.",
        _bos_differs_by_route,
        _chats(Chat([user("Hi")])),
    ),
    Rule(
        "content-kept",
        Cause.TEMPLATE_DROPS_CONTENT,
        "chat template",
        "Correct the template, or reshape messages in the same way in training and serving.",
        _drops_content,
        _chats(
            Chat([_BRIEF, _QUESTION, _REPLY, _QUESTION]),
            *_ANSWERED,
            Chat([user(parts("First part.", "Second part."))]),
            Chat([_QUESTION, *tool_exchange("look_up_tide", "6.2 m")], tools=TOOLS),
        ),
        rows=EVERY_CHAT,
        asks=lambda _, chat: [_for_its_text(chat, _marked(chat.messages)[0])],
        seen=Seen.LOST_CONTENT,
    ),
    Rule(
        "no-clock",
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "chat template",
        "Put a fixed date in the template, or train on prompts with varied dates.",
        _reads_clock,
        _chats(Chat([_QUESTION]), Chat([_BRIEF, _QUESTION])),
    ),
    Rule(
        "prompt-is-prefix",
        Cause.BOUNDARY_MERGE,
        "chat template",
        "Train on the prompt's own IDs followed by the answer's, or correct the template.",
        _prompt_is_no_prefix,
        _chats(*_ANSWERED),
        rows=EVERY_CHAT,
        asks=_whole_and_prompt,
    ),
    Rule(
        "one-template",
        Cause.TEMPLATE_SOURCE,
        "chat template",
        "Keep one template, or two identical copies.",
        _two_templates,
        only_metadata,
        concerns_other_readers=True,
    ),
)
