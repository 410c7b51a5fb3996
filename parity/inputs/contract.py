"""Derives the serving contract from trained documents."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from msgspec import structs

from parity.cases import Chat
from parity.cases.contract import (
    ARGUMENT,
    ASKED_NOT_TO_THINK,
    BOS,
    CALLS,
    DEVELOPER,
    DIGEST,
    EMPTY_THINKING,
    INLINE_SYSTEM,
    LATER_SYSTEM,
    OFFERED,
    ORDERED_TOOLS,
    PARTLY_REASONED,
    REASONING,
    ROLES,
    STOP,
    SWITCHED_SYSTEM,
    SWITCHED_THINKING,
    SYSTEM,
    SYSTEM_SPACE,
    TEMPLATE,
    THINKING,
    TOOL_KEYS,
    TOOLS,
    TWO_ANSWERS,
    UNKNOWN,
    UNSOURCED,
    YES,
    Contract,
)
from parity.cases.suites.chat import QUESTION
from parity.cases.trained_row import TrainedRow
from parity.compare.inspected import InspectedModel
from parity.inputs.trained import KIND, Document
from parity.inputs.trained.conventions import Conventions, switches_in
from parity.inputs.trained.offered import with_its_tools
from parity.memo import once
from parity.storage import digest
from parity.turns.messages import (
    END_THINK,
    REASONING_KEYS,
    START_OF_A_CALL,
    THINK,
    answer_and_reasoning,
    calls_of,
    content_of,
)

Traits = dict[str, list[str]]
_DIGEST_LENGTH, _LONGEST_SPACE = 16, 64
_THINKING = {"thinking-on": True, "thinking-off": False}
_THINKING_SWITCHES = {"/think", "/no_think"}
_EMPTY_THINKING = re.compile(rf"\s*{THINK}\s*{END_THINK}".encode())
_USUAL_TOOL_KEYS = ("type", "function", "name", "description", "parameters", "strict", "return", "response")
_PLACES = {key: at for at, key in enumerate(_USUAL_TOOL_KEYS[:5])}
_SPEAKERS = {"system": "system"} | dict.fromkeys(("user", "human"), "user")
_SPEAKERS |= dict.fromkeys(("assistant", "gpt", "model", "bot", "ai"), "assistant")


def speaker_of(role: object) -> str | None:
    """Returns the usual role that this one stands for. Any other may be a private name."""
    return _SPEAKERS.get(str(role).lower())


def templates_of(inspected: InspectedModel) -> str:
    return "".join(inspected.facts.chat_templates.values())


def hidden(value: object) -> str:
    return DIGEST + digest(value)[:_DIGEST_LENGTH]


def argument_value(value: Any, templates: str) -> str:
    """A switch, a number and a choice that the template spells out are settings. All else may be private."""
    is_quoted = isinstance(value, str) and (f'"{value}"' in templates or f"'{value}'" in templates)
    is_setting = value is None or isinstance(value, bool | int | float) or is_quoted
    return json.dumps(value) if is_setting else hidden(value)


@once
def default_system(inspected: InspectedModel) -> str | None:
    """Returns the system prompt that the template writes where a chat has none."""
    side, marker = inspected.side, "zq0jx"
    chats = [Chat([QUESTION]), Chat([{"role": "system", "content": marker}, QUESTION])]
    plain, marked = (side.ask(each).text or "" if side.can(each) else "" for each in chats)
    before, found, after = marked.partition(marker)
    is_between = found and plain.startswith(before) and plain.endswith(after)
    return plain[len(before) : len(plain) - len(after)].strip() if is_between else None


def needs_a_system_prompt(inspected: InspectedModel, contract: Contract) -> bool:
    """Tells whether a request without one is served a prompt unlike all that were trained."""
    if contract.had(SYSTEM) != "always":
        return False
    if hidden("") in contract.values_of(SYSTEM):  # A template may take an empty one for none.
        empty, absent = inspected.side.answer(
            [Chat([{"role": "system", "content": ""}, QUESTION]), Chat([QUESTION])]
        )
        if empty.ids == absent.ids:
            return False
    default = default_system(inspected)
    if default is None or hidden(default) not in contract.values_of(SYSTEM):
        return True
    trained = spaced_as_trained(contract, Chat([{"role": "system", "content": default}, QUESTION]))
    plain, *others = (each.ids for each in inspected.side.answer([Chat([QUESTION]), *trained]))
    return bool(others) and plain not in others


@once
def _place_of_inline_system(model: Conventions) -> int | None:
    """Tells whether the template writes a system prompt into the first question or into the last."""
    system, answer = ({"role": role, "content": role + "zq0jx"} for role in ("system", "assistant"))
    probe, side = Chat([system, QUESTION, answer, QUESTION]), model.inspected.side
    read = model.read_chat(side.ask(probe).ids or []) if side.can(probe) else None
    questions = [each["content"] for each in (read.messages if read else ()) if each["role"] == "user"]
    return next((at for at in (0, -1) if questions and system["content"] in questions[at]), None)


def inline_system(model: Conventions, read: Chat | None) -> list[str]:
    """Returns the value of `INLINE_SYSTEM` for a chat that was read back from its IDs."""
    at = _place_of_inline_system(model)
    questions = [content_of(each) for each in (read.messages if read else ()) if each.get("role") == "user"]
    if at is None or not questions:
        return []
    first, found, _ = questions[at].strip().partition("\n\n")
    return [hidden(first.strip())] if found else []


@once
def _end_of_a_question_without_thinking(model: Conventions) -> bytes:
    """It is empty unless the template adds to a question when thinking is off."""
    side, marker = model.inspected.side, "zq0jx"
    chats = (
        Chat([QUESTION | {"content": marker}], False, False, None, each) for each in ({}, {THINKING: False})
    )
    on, off = (((side.can(each) and side.ask(each).text) or "").partition(marker)[2] for each in chats)
    return off.encode() if off != on and off.endswith(on) else b""


def _space_around(text: str) -> str:
    space = f"{text.removesuffix(text.lstrip())}|{text.lstrip().removeprefix(text.strip())}"
    return space if len(space) <= _LONGEST_SPACE else UNKNOWN


def spaced_as_trained(contract: Contract, chat: Chat) -> list[Chat]:
    """Returns the chat with each white space that training had around its one system prompt, if known."""
    if not contract.constant(SYSTEM) or UNKNOWN in contract.values.get(SYSTEM_SPACE, ()):
        return []
    first, *rest = chat.messages
    texts = (each.replace("|", content_of(first).strip()) for each in contract.values_of(SYSTEM_SPACE))
    return [structs.replace(chat, messages=[first | {"content": each}, *rest]) for each in texts]


def _tool_keys(tool: Any) -> Iterator[str]:
    def shown(key: str) -> str:
        return key if key in _USUAL_TOOL_KEYS else hidden(key)

    for key, value in tool.items() if isinstance(tool, dict) else ():
        yield shown(key)
        if key == "function" and isinstance(value, dict):
            yield from (f"{key}.{shown(inner)}" for inner in value)


def in_api_order(tool: Any) -> Any:
    """Returns a tool with its own keys and its function's in the order in which vLLM writes them."""
    if not isinstance(tool, dict):
        return tool
    keys = sorted(tool, key=lambda key: _PLACES.get(key, len(_PLACES)))
    return {key: in_api_order(tool[key]) if key == "function" else tool[key] for key in keys}


def _is_in_api_order(tool: Any) -> bool:
    return list(_tool_keys(tool)) == list(_tool_keys(in_api_order(tool)))


def _reasons(message: dict[str, Any]) -> bool:
    """Mistral's messages hold their reasoning in a part of the content."""
    parts = content if isinstance(content := message.get("content"), list) else []
    is_in_a_part = any(isinstance(part, dict) and part.get("thinking") for part in parts)
    return is_in_a_part or bool(answer_and_reasoning(message)[1])


def _place_of_reasoning(message: dict[str, Any]) -> str:
    return next((key for key in REASONING_KEYS if message.get(key)), "content")


def _spells_a_call(chat: Chat, templates: str) -> bool:
    """Many data sets hold a call as the answer's text, in the tags that the template writes for calls."""
    answers = (answer_and_reasoning(each)[0] for each in chat.messages if each.get("role") == "assistant")
    return any(tag in templates for each in answers for tag in START_OF_A_CALL.findall(each))


def is_system(message: dict[str, Any]) -> bool:
    return message.get("role") in ("system", "developer")


def traits_of_chat(chat: Chat, templates: str) -> Traits:
    """Returns a chat's values as a contract spells them, so that a served chat can be looked up in one."""
    answers = [each for each in chat.messages if each.get("role") == "assistant"]
    system = [content_of(each) for each in chat.messages[:1] if is_system(each)]
    roles = [each.get("role") for each in chat.messages] + ["assistant"] * chat.add_generation_prompt
    traits = {
        TEMPLATE: [YES],
        SYSTEM: [hidden(each.strip()) for each in system],
        SYSTEM_SPACE: list(map(_space_around, system)),
        TWO_ANSWERS: [YES] if ("assistant", "assistant") in pairwise(roles) else [],
        LATER_SYSTEM: [YES] if any(map(is_system, chat.messages[1:])) else [],
        DEVELOPER: [YES] if "developer" in roles else [],
        ROLES: [str(each) for each in roles if speaker_of(each)],
        TOOLS: [YES] if chat.tools else [],
        CALLS: [YES]
        if any(map(calls_of, answers)) or (chat.tools and _spells_a_call(chat, templates))
        else [],
        REASONING: [_place_of_reasoning(each) for each in answers if _reasons(each)],
        ARGUMENT: [],
    }
    if chat.tools:
        traits[TOOL_KEYS] = [key for tool in chat.tools for key in _tool_keys(tool)]
        traits[ORDERED_TOOLS] = [YES] if all(map(_is_in_api_order, chat.tools)) else []
    for name, value in chat.template_kwargs.items():
        if name in templates and re.search(rf"\b{re.escape(name)}\b", templates):
            traits[ARGUMENT + name] = [argument_value(value, templates)]
    return traits


def as_switched(chat: Chat, templates: str) -> Chat:
    """Returns the chat with its system prompt's switches as a template argument, or else at its end."""
    first = chat.messages[0] if chat.messages else {}
    system = content_of(first) if first.get("role") == "system" else ""
    if not (found := sorted(each for each in set(switches_in(templates)) if each in system)):
        return chat
    for each in found:
        system = system.replace(each, "")
    system = system.rstrip() + "".join(each for each in found if each not in _THINKING_SWITCHES)
    arguments = {} if _THINKING_SWITCHES.isdisjoint(found) else {THINKING: "/no_think" not in found}
    messages = [first | {"content": system}] * bool(system) + chat.messages[1:]
    return structs.replace(chat, messages=messages, template_kwargs=chat.template_kwargs | arguments)


def trained_traits(chat: Chat, templates: str) -> Traits:
    traits = traits_of_chat(chat, templates)
    if chat.tools:
        traits[OFFERED] = list(map(hidden, chat.tools))
    last = takewhile(lambda each: each.get("role") != "user", reversed(chat.messages))
    if len({END_THINK in content_of(each) for each in last if each.get("role") == "assistant"}) > 1:
        traits[PARTLY_REASONED] = [YES]
    if switches_in(templates):
        switched = traits_of_chat(as_switched(chat, templates), templates)
        traits |= {
            SYSTEM_SPACE: switched[SYSTEM_SPACE],
            SWITCHED_SYSTEM: switched[SYSTEM],
            SWITCHED_THINKING: switched.get(ARGUMENT + THINKING, []),
        }
    return traits


def _trained_stops(document: Document) -> list[str]:
    row = document.row
    if row.withheld is not None:
        return list(map(str, row.stops or ()))
    unlisted = [fault.token for fault in document.outcome.faults if fault.key == "end-is-no-stop"]
    # Where only the label is a stop token, the ID in its place is of the user's text.
    given = (
        token for at in document.stops if document.mask[at] for token in (row.labels or row.ids)[at : at + 1]
    )
    trained = [token for token in given if token in document.model.stops]
    return [str(token) for token in (*trained, *unlisted) if token is not None]


def _contract_of(document: Document) -> Contract:
    row, model = document.row, document.model
    traits = {STOP: _trained_stops(document), BOS: [str(model.leading_bos(row.ids))]}
    request = document.requests[-1] if document.requests else None
    if request is None:
        return Contract.of(traits, len(row.ids))
    chat = document.chat if request.is_read_back else request.whole
    if row.source and row.source.messages and not request.is_read_back and isinstance(chat, Chat):
        chat = Chat(row.source.messages, False, False, row.source.tools, chat.template_kwargs)
    if request.route != "chat" or not isinstance(chat, Chat):
        # Where the template's turns cannot be read back, a row with special tokens may still be a chat.
        marks = model.special.intersection(row.ids) - model.stops - {model.bos, model.pad}
        may_be_a_chat = model.serves_chats and model.chat is None and marks
        return Contract.of(traits | ({} if may_be_a_chat else {TEMPLATE: []}), len(row.ids))
    for fault in document.outcome.faults:  # The source may lack an argument that its IDs were rendered with.
        if fault.key in _THINKING:
            chat = chat.with_template_defaults({"enable_thinking": _THINKING[fault.key]})
    templates = templates_of(model.inspected)
    shows_tools = request.is_read_back and model.shows_tools(document.text, may_be_calls=False)
    offering = with_its_tools(model, chat, document.text) if shows_tools else None
    traits |= trained_traits(offering or chat, templates)
    traits[UNSOURCED] = [YES] if request.is_read_back else []
    if request.is_read_back and not shows_tools and _place_of_inline_system(model) is not None:
        traits[INLINE_SYSTEM] = inline_system(model, chat)
    if request.is_read_back and THINKING in templates and (end := _end_of_a_question_without_thinking(model)):
        traits[ASKED_NOT_TO_THINK] = [YES] if end in document.text else []
    # Every sample of a run may be cut off, and each still shows how it opens.
    answers = (
        None if (document.outcome.is_cut and not row.sampled) or row.scored else document.outcome.answers
    )
    if answers and THINKING in templates:
        is_empty = _EMPTY_THINKING.match(document.text, document.offsets[answers[-1][0]])
        if request.is_read_back or (document.is_sampled and not is_empty):
            traits[EMPTY_THINKING] = [YES] if is_empty else []
    if shows_tools:
        # Tools that were not read cannot be told from the system prompt beside them.
        for trait in (CALLS, *(() if offering else (SYSTEM, SYSTEM_SPACE, SWITCHED_SYSTEM))):
            traits.pop(trait, None)
        traits[TOOLS] = [YES]
        if any(each.get("role") == "tool" for each in chat.messages) or _spells_a_call(chat, templates):
            traits[CALLS] = [YES]
    return Contract.of(_only_read(traits) if row.rejected or row.scored else traits, len(row.ids))


def _only_read(traits: Traits) -> Traits:
    """An answer that the model does not learn to write needs no parser."""
    written = (CALLS, REASONING, PARTLY_REASONED)
    return {trait: values for trait, values in traits.items() if trait not in written}


def contract_of_chats(inspected: InspectedModel, inputs: Iterable[object]) -> Contract:
    """Returns the contract of the chats among some inputs, and of those that a reward model's rows hold."""
    templates, found = templates_of(inspected), []
    for each in inputs:
        if isinstance(each, Chat):
            found.append(Contract.of(trained_traits(each, templates)))
        elif isinstance(each, TrainedRow) and (source := each.source) and source.messages:
            chat = Chat(source.messages, False, False, source.tools, source.template_kwargs)
            found.append(Contract.of(_only_read(trained_traits(chat, templates)), len(each.ids)))
    return Contract.joined(found)


def contract_of(inputs: Iterable[object]) -> Contract:
    """Returns the contract of the trained documents among some inputs."""
    return Contract.joined(_contract_of(each) for each in inputs if isinstance(each, Document))


def contracts_of_rows(inspected: InspectedModel, rows: Sequence[TrainedRow]) -> list[Contract]:
    """Returns the contract of each of a few rows that are held in memory."""
    parts = KIND.parts(inspected, rows, range(len(rows)))
    return [contract_of(each.inputs) + contract_of_chats(inspected, each.inputs) for each in parts]


def stopping_as_trained(inspected: InspectedModel, contract: Contract) -> InspectedModel:
    """Rows are stored as they are for a server that stops where they do. A check finds one that does not."""
    trained, listed = contract.stop_ids, inspected.stops().ids
    if trained.issubset(listed):
        return inspected
    return replace(inspected, assumed_stop_ids=sorted(trained.union(listed)), source_of_stop_ids=None)
