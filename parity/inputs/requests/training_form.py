"""The ways in which training data could have spelled a logged chat."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain, product
from typing import Any, TypeVar

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import FROZEN_DATE, Answer, Chat, Decode, Encode
from parity.cases.contract import (
    DEVELOPER,
    LATER_SYSTEM,
    ORDERED_TOOLS,
    SYSTEM,
    TOOL_KEYS,
    Contract,
    HowOften,
)
from parity.cases.logged import LoggedPrompt, Request
from parity.cases.suites.chat import QUESTION, assistant
from parity.compare.chats import as_plain_text
from parity.compare.inspected import InspectedModel
from parity.data import BadRecordError
from parity.data.json_records import parse_value
from parity.inputs.contract import hidden, in_api_order, is_system, needs_a_system_prompt, templates_of
from parity.inputs.requests.api_requests import BILLING_HEADER
from parity.inputs.requests.key_order import as_printed, may_differ_by_order
from parity.inputs.trained.conventions import conventions_of
from parity.sequences import first_difference

T = TypeVar("T")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4}")
_DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y")
_MOST_DATES = 4
_KEYS_OF_ANY_TOOL = {"type", "function", "name", "description", "parameters"}


def usual_form(case: Request) -> Request:
    """Undoes what the API demands of a client: arguments as text, a null content, and text in parts."""
    if not isinstance(case, Chat):
        return case
    return replace(case, messages=as_plain_text(list(map(_as_trained, case.messages))))


def closest_form(inspected: InspectedModel, prompt: LoggedPrompt) -> Request:
    """Returns the form that gives the logged IDs or count. If none does, it is the one that differs last."""
    side, logged = inspected.side, prompt.ids

    def with_options(case: Request) -> Request:
        # A server renders a chat and then encodes it, so such a chat's options are those of its text.
        has_options = isinstance(case, Chat) and (prompt.add_special_tokens or prompt.truncate)
        if not has_options or (plain := side.ask(case)).text is None:
            return case
        encoded = Encode(plain.text, prompt.add_special_tokens, truncate=prompt.truncate)
        return case if side.ask(encoded).ids == plain.ids else encoded

    first = with_options(usual_form(prompt.case))
    if not (logged or prompt.count) or fits(side.ask(first), prompt):
        return first
    if not isinstance(prompt.case, Chat):
        return _with_its_own_bos(inspected, prompt) or first
    dates = [prompt.case.date]
    if inspected.facts.prints_date:
        dates += _possible_dates(prompt.case.date, side.ask(Decode(logged)).text or "" if logged else None)
    chats = [
        replace(prompt.case, messages=messages, tools=tools, date=day)
        for day, tools, messages in product(
            dates, _possible_tools(inspected, prompt, prompt.case), _possible_messages(inspected, prompt.case)
        )
    ]
    if _may_be_continued(prompt.case):
        chats += [replace(each, add_generation_prompt=False, continue_final_message=True) for each in chats]
    if switched := prompt.sglang_arguments:
        chats += [replace(each, template_kwargs=each.template_kwargs | switched) for each in chats]
    closest = max([first, *map(with_options, chats)], key=lambda form: _closeness(side.ask(form), prompt))
    repaired = (
        with_options(each) for chat in chats for each in _as_a_server_repairs(inspected, chat, logged)
    )
    fitting = (form for form in chain([closest], repaired) if fits(side.ask(form), prompt))
    reordered = (form for form in chats if may_differ_by_order(side, prompt, form))
    return next(chain(fitting, reordered), closest)


def _with_its_own_bos(inspected: InspectedModel, prompt: LoggedPrompt) -> Encode | None:
    """A server may add no BOS to a text that starts with one. Dynamo adds none to any text."""
    if not isinstance(prompt.case, Encode):
        return None
    form, bos = replace(prompt.case, add_special_tokens=False), inspected.facts.role_id("bos")
    answer = inspected.side.ask(form)
    return form if (answer.ids or [])[:1] == [bos] and fits(answer, prompt) else None


def _may_be_continued(chat: Chat) -> bool:
    """llama.cpp goes on with a last message of the assistant, though no key of the request says so."""
    last = chat.messages[-1] if chat.messages else {}
    is_text = bool(last.get("content")) and not last.get("tool_calls")
    return chat.add_generation_prompt and last.get("role") == "assistant" and is_text


def hidden_form(inspected: InspectedModel, prompt: LoggedPrompt) -> Chat | None:
    """Returns the chat with the template argument that its log may have left out, if only that fits."""
    chat, side = prompt.case, inspected.side
    if not (prompt.hides_arguments and isinstance(chat, Chat)) or fits(side.ask(chat), prompt):
        return None
    forms = (chat.with_template_defaults({"enable_thinking": each}) for each in (False, True))
    dates = [chat.date]
    if inspected.facts.prints_date:
        dates += _possible_dates(chat.date, side.ask(Decode(prompt.ids)).text or "" if prompt.ids else None)
    dated = (replace(form, date=day) for form in forms for day in dates)
    return next((form for form in dated if fits(side.ask(form), prompt)), None)


def fits(answer: Answer, prompt: LoggedPrompt) -> bool:
    return answer.ids is not None and (answer.ids == prompt.ids or len(answer.ids) == prompt.count)


def _closeness(answer: Answer, prompt: LoggedPrompt) -> tuple[bool, int]:
    return fits(answer, prompt), -1 if answer.ids is None else first_difference(answer.ids, prompt.ids or [])


def _as_a_server_repairs(inspected: InspectedModel, chat: Chat, logged: list[int] | None) -> Iterator[Chat]:
    """A server or a gateway may add what training always had, and drop the keys that it never had."""
    training = inspected.use.training.as_switched()
    if not training.shown:
        return
    chats = [chat, chat.with_template_defaults(training.arguments)]
    chats += [with_tools_of(training, each) for each in chats]
    yield from chats
    system = training.constant(SYSTEM)
    read = conventions_of(inspected).read_chat(logged) if system and logged else None
    if read and hidden(read.messages[0]["content"].strip()) == system:
        yield from (replace(each, messages=[read.messages[0], *each.messages]) for each in chats)


def may_count_a_system_prompt(inspected: InspectedModel, prompt: LoggedPrompt) -> bool:
    """A gateway may add training's system prompt. Only a digest of that is kept, and no length."""
    chat, side = prompt.case, inspected.side
    if prompt.count is None or not isinstance(chat, Chat) or any(map(is_system, chat.messages[:1])):
        return False
    if fits(side.ask(chat), prompt) or not needs_a_system_prompt(
        inspected, inspected.use.training.as_switched()
    ):
        return False
    shortest = side.ask(replace(chat, messages=[{"role": "system", "content": "a"}, *chat.messages])).ids
    return shortest is not None and len(shortest) <= prompt.count


def only_starts_the_answer(reference: Side, trained: dict[str, Any], served: dict[str, Any]) -> bool:
    """Qwen3's template puts an empty think block before each answer, so a prompt may end with that."""
    chats = [Chat([QUESTION], template_kwargs=each) for each in (trained, served)]
    chats.append(Chat([QUESTION, assistant("Yes")], False, template_kwargs=trained))
    prompt, longer, whole = (each.text or "" for each in reference.answer(chats))
    return prompt != longer and longer.startswith(prompt) and whole.startswith(longer)


def optional_keys(contract: Contract, how_often: HowOften | None = None) -> set[str]:
    """Returns the keys of tools beyond those that say what a tool does, wherever in a tool they stand."""
    keys = (
        each for each in contract.values_of(TOOL_KEYS) if how_often in (None, contract.had(TOOL_KEYS, each))
    )
    return {each.removeprefix("function.") for each in keys} - _KEYS_OF_ANY_TOOL


def with_tools_of(training: Contract, chat: Chat) -> Chat:
    """Returns the chat without the keys that training's tools never had."""
    if not chat.tools or training.had(TOOL_KEYS) == "unknown":
        return chat
    known = optional_keys(training) | _KEYS_OF_ANY_TOOL

    def trained(holder: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in holder.items() if key in known or hidden(key) in known}

    def tool(sent: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(function := sent.get("function"), dict):
            return trained(sent)
        is_bare = training.had(TOOL_KEYS, "function") == "never"
        return trained(function) if is_bare else trained(sent) | {"function": trained(function)}

    return replace(chat, tools=list(map(tool, chat.tools)))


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
            parsed = parse_value(arguments or "{}")
            return call | {"function": function | {"arguments": {} if parsed is None else parsed}}
    return call


def _possible_messages(inspected: InspectedModel, logged: Chat) -> list[list[dict[str, Any]]]:
    """A client's parts and its `developer` role do not show how training spelled that."""
    forms = [list(map(_as_trained, logged.messages))]
    is_trained = inspected.use.training.values_of(DEVELOPER)
    if not (is_trained or re.search("[\"']developer[\"']", templates_of(inspected))):
        forms.append([each | {"role": "system"} if is_system(each) else each for each in forms[0]])
        if forms[1] != forms[0] and not inspected.use.training.values_of(LATER_SYSTEM):
            forms.append(_with_one_system(forms[1]))
    forms += [list(map(_as_vllm_reads, each)) for each in forms]
    # vLLM joins parts with a newline, and SGLang with a space.
    return _each_once(
        form for each in forms for form in (as_plain_text(each), each, as_plain_text(each, " "))
    )


def _with_one_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Where vLLM has made a `developer` message a `system` one, it merges all of those at the start."""
    systems = as_plain_text([_as_vllm_reads(each) for each in messages if is_system(each)])
    text = "\n\n".join(str(each["content"]) for each in systems if each["content"])
    return [{"role": "system", "content": text}, *(each for each in messages if not is_system(each))]


def _as_vllm_reads(message: dict[str, Any]) -> dict[str, Any]:
    """vLLM takes a refusal for text. It drops empty parts, and a client's billing line in a system prompt."""
    content = message["content"] or message.get("refusal") or ""
    parts = []
    for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        if not isinstance(part, dict) or part.get("type") not in ("text", "refusal"):
            parts.append(part)
            continue
        text = str(part.get(part["type"]) or "")
        if message.get("role") == "system" and text.startswith(BILLING_HEADER):
            text = text.partition("\n")[2]
        parts += [{"type": "text", "text": text}] if text else []
    if isinstance(content, list):
        return message | {"content": parts}
    return as_plain_text([message | {"content": parts}])[0] if isinstance(content, str) else message


def _possible_tools(
    inspected: InspectedModel, prompt: LoggedPrompt, logged: Chat
) -> list[list[dict[str, Any]] | None]:
    """Returns the tools as they were sent, and as a correct server may hand them to the template."""
    forms, name = [logged.tools or []], prompt.forced_tool
    if prompt.ids and prompt.hides_order:
        forms.append(as_printed(forms[0], inspected.side.ask(Decode(prompt.ids)).text or ""))
    if name is not None:
        forms += [[tool for tool in each if _function_of(tool).get("name") == name] for each in forms]
    if inspected.use.training.had(TOOL_KEYS, "type") != "never":
        forms += [
            [{"type": "function"} | tool if "function" in tool else tool for tool in each] for each in forms
        ]
    if inspected.use.training.had(ORDERED_TOOLS) != "never":
        forms += [list(map(in_api_order, each)) for each in forms]
    is_optional = prompt.hides_tools or not logged.tools
    return _each_once([logged.tools, *filter(None, forms), *[None] * is_optional])


def _function_of(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool.get("function")
    return function if isinstance(function, dict) else {}


def _each_once(forms: Iterable[T]) -> list[T]:
    """Unlike `==`, it tells the orders of keys apart."""
    return list({repr(each): each for each in forms}.values())


def _possible_dates(logged: str, served_text: str | None) -> Iterator[str]:
    """A server prints the date of its own time zone, and a log need not say when it was written."""
    if served_text is None and logged == FROZEN_DATE:  # The names of the months differ in length.
        yield from (f"{logged[:4]}-{month:02}-28" for month in range(1, 13))
    for found in _DATE.findall(served_text or "")[:_MOST_DATES]:
        for spelling in _DATE_FORMATS:
            with suppress(ValueError):
                yield datetime.strptime(found, spelling).date().isoformat()
    with suppress(OverflowError):
        yield from (str(date.fromisoformat(logged) + timedelta(days)) for days in (-1, 1))
