"""What vLLM makes of a request of the Responses API or the Messages API, one change at a time.

These are hypotheses. One is named as a cause only where the chat with that change gets the API's very IDs,
from the reference or from the Chat Completions API.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, product
from typing import Any

from msgspec.structs import replace

from parity.backends import Side
from parity.backends.worker.api_forms import NO_PARAMETERS
from parity.backends.worker.wire_form import wire_messages
from parity.cases import Answer, ApiChat, Case, Chat, Encode, case_key
from parity.cases.operations.api_chat import API_TITLES, OtherApi
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.data.images import media_in
from parity.explain.causes import chat_edits as edits
from parity.explain.causes.chat_edits import Json
from parity.explain.causes.serving import explain_by_reshapings
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.inputs.requests.api_requests import messages_in
from parity.inputs.requests.training_form import usual_form

_MOST_AT_ONCE = 4
_DIRECTLY = "Send the template's arguments in `chat_template_kwargs` instead"


@dataclasses.dataclass(frozen=True)
class _Conversion:
    key: str
    does: str
    """What the API does, as words that follow its name."""
    change: str
    """The same change to a chat, in words that can follow "with"."""
    fix: str
    apply: Callable[[Chat], Chat]
    cause: Cause = Cause.TEMPLATE_RENDERER


def _texts(message: Json) -> list[str]:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content or ""]
    return [str(part.get("text", "") if isinstance(part, dict) else part) for part in parts]


def _of_role(role: str, change: Callable[[Json], Json]) -> Callable[[Chat], Chat]:
    return partial(edits.in_messages, lambda each: change(each) if each.get("role") == role else each)


def _parts_as(pick: Callable[[list[str]], str]) -> Callable[[Json], Json]:
    return lambda each: (
        each | {"content": pick(_texts(each))} if isinstance(each.get("content"), list) else each
    )


def _one_system(chat: Chat) -> Chat:
    if not any(each.get("role") == "system" for each in chat.messages[1:]):
        return chat
    text = "".join(text for each in chat.messages if each.get("role") == "system" for text in _texts(each))
    others = [each for each in chat.messages if each.get("role") != "system"]
    return replace(chat, messages=[{"role": "system", "content": text}, *others])


def _system_into_user(chat: Chat) -> Chat:
    """Leading system messages become one. A later one joins the user's message beside it."""
    merged: list[Json] = []
    was_moved = False
    for message in chat.messages:
        is_moved = message.get("role") == "system" and bool(merged)
        last_role = merged[-1].get("role") if merged else None
        if (is_moved and last_role in ("system", "user")) or (was_moved and message.get("role") == "user"):
            texts = ("\n".join(_texts(each)) for each in (merged[-1], message))
            merged[-1] = merged[-1] | {"content": "\n\n".join(texts)}
        else:
            merged.append(edits.joined(message) | {"role": "user"} if is_moved else message)
        was_moved = is_moved and last_role != "system"
    return replace(chat, messages=merged)


def _without_empty(role: str, chat: Chat) -> Chat:
    kept = [
        each
        for each in chat.messages
        if each.get("role") != role or any(_texts(each)) or any(media_in([each]))
    ]
    return replace(chat, messages=kept)


def _merged_answers(chat: Chat) -> Chat:
    """An item joins the answer before it, unless that has such an item already."""
    merged: list[Json] = []
    for message in chat.messages:
        last, own = merged[-1] if merged else {}, {key: value for key, value in message.items() if value}
        clash = (own.keys() - {"role", "tool_calls"}) & {key for key, value in last.items() if value}
        if last.get("role") == message.get("role") == "assistant" and not clash:
            calls = [*(last.get("tool_calls") or ()), *own.get("tool_calls", ())]
            merged[-1] = last | own | ({"tool_calls": calls} if calls else {})
        else:
            merged.append(message)
    return replace(chat, messages=merged)


def _tool_images_as_user(chat: Chat) -> Chat:
    messages: list[Json] = []
    for message in chat.messages:
        if message.get("role") != "tool" or not (images := list(media_in([message]))):
            messages.append(message)
            continue
        text = "\n".join(_texts({"content": [each for each in message["content"] if each not in images]}))
        messages += [message | {"content": text}, {"role": "user", "content": images}]
    return replace(chat, messages=messages)


def _text_before_calls(chat: Chat) -> Chat:
    messages: list[Json] = []
    for message in chat.messages:
        if message.get("tool_calls") and any(_texts(message)):
            calls = {"role": "assistant", "content": "", "tool_calls": message["tool_calls"]}
            messages += [edits.without(message, "tool_calls"), calls]
        else:
            messages.append(message)
    return replace(chat, messages=messages)


def _arguments_in_ascii(message: Json) -> Json:
    try:
        calls = wire_messages([message])[0]["tool_calls"]
        texts = [json.dumps(json.loads(each["function"]["arguments"] or "{}")) for each in calls]
    except (ValueError, LookupError, TypeError, RecursionError):
        return message
    written = zip(message["tool_calls"], calls, texts, strict=True)
    return message | {
        "tool_calls": [
            own
            if text == call["function"]["arguments"]
            else own | {"function": call["function"] | {"arguments": text}}
            for own, call, text in written
        ]
    }


def _without_effort(chat: Chat) -> Chat:
    kept = edits.without(edits.without(chat.template_kwargs, "enable_thinking"), "reasoning_effort")
    return replace(chat, template_kwargs=kept)


def _closed(chat: Chat) -> Chat:
    return replace(chat, add_generation_prompt=True, continue_final_message=False)


def _if_thinking(switch: bool, **instead: Any) -> Callable[[Chat], Chat]:
    def change(chat: Chat) -> Chat:
        if chat.template_kwargs.get("enable_thinking") is not switch:
            return chat
        return replace(chat, template_kwargs=edits.without(chat.template_kwargs, "enable_thinking") | instead)

    return change


def _effort_switches_thinking(chat: Chat) -> Chat:
    effort = chat.template_kwargs.get("reasoning_effort")
    return chat.with_template_defaults({"enable_thinking": effort != "none"}) if effort else chat


def _with_object_schema(tool: Json, function: Json) -> tuple[Json, Json]:
    schema = function.get("parameters")
    if isinstance(schema, dict):
        return tool, function | {"parameters": schema | {"type": schema.get("type", "object")}}
    return tool, function | {"parameters": NO_PARAMETERS}


_OF_BOTH = (
    _Conversion(
        "thinking-off",
        'turns thinking off by also passing reasoning_effort="none" to the template',
        "that argument",
        f'{_DIRECTLY}, or train with reasoning_effort="none".',
        _if_thinking(False, enable_thinking=False, reasoning_effort="none"),
        Cause.TEMPLATE_HIDDEN_INPUTS,
    ),
    _Conversion(
        "effort",
        "passes `enable_thinking` to the template whenever a request names an effort",
        "that argument",
        f"{_DIRECTLY}, or train with both arguments.",
        _effort_switches_thinking,
        Cause.TEMPLATE_HIDDEN_INPUTS,
    ),
    _Conversion(
        "message-name",
        "has no place for a message's `name`, which the template reads",
        "`name` left out",
        "Leave `name` out of the training data's messages, or use the Chat Completions API.",
        partial(edits.in_messages, lambda each: edits.without(each, "name")),
    ),
    _Conversion(
        "empty-answer",
        "hands the template no `content` for an answer that has no text",
        "that content as null",
        "Have the template treat an empty `content` and a missing one alike.",
        _of_role("assistant", lambda each: each if any(_texts(each)) else each | {"content": None}),
    ),
    _Conversion(
        "empty-system",
        "drops a system prompt that is empty",
        "that message left out",
        "Leave empty system messages out of the training data.",
        partial(_without_empty, "system"),
    ),
    _Conversion(
        "empty-question",
        "drops a user's message that is empty",
        "that message left out",
        "Leave empty user messages out of the training data, and send none.",
        partial(_without_empty, "user"),
    ),
    _Conversion(
        "no-tools",
        'takes `tools` only under tool_choice "none" without a tool parser, and then leaves them out',
        "the tools left out",
        "Serve with --enable-auto-tool-choice and a --tool-call-parser.",
        lambda chat: replace(chat, tools=None),
        Cause.TEMPLATE_DROPS_CONTENT,
    ),
)
_CONVERSIONS: dict[str, tuple[_Conversion, ...]] = {
    "responses": (
        _Conversion(
            "answer-parts",
            "keeps only the first part of an earlier answer's `content`",
            "the other parts left out",
            "Send each earlier answer as one `output_text` part.",
            _of_role("assistant", _parts_as(lambda texts: "".join(texts[:1]))),
            Cause.TEMPLATE_DROPS_CONTENT,
        ),
        _Conversion(
            "merged-answers",
            "makes one turn of consecutive reasoning, `message` and `function_call` items",
            "those messages as one",
            "In the training data, put an answer's reasoning, text and calls into one message.",
            _merged_answers,
        ),
        *_OF_BOTH,
    ),
    "messages": (
        _Conversion(
            "system-blocks",
            "joins the blocks of `system` with nothing between them",
            "the blocks joined in that way",
            "Send `system` as one text, as training had it.",
            _of_role("system", _parts_as("".join)),
        ),
        _Conversion(
            "developer-role",
            "has no `developer` role, so such a message is sent as `system`",
            "that role as `system`",
            "In the training data, give such instructions as a `system` message.",
            _of_role("developer", lambda each: _parts_as("".join)(each) | {"role": "system"}),
        ),
        _Conversion(
            "later-system",
            "moves a later `system` message to the start, and joins it to the first",
            "one system message that holds them all",
            "Give later instructions in a user message, in training and in requests.",
            _one_system,
        ),
        _Conversion(
            "system-into-user",
            "joins a later `system` message to the message beside it",
            "those messages as one",
            "Give later instructions in a user message, in training and in requests.",
            _system_into_user,
        ),
        _Conversion(
            "tool-image",
            "moves the images of a `tool_result` into a user message after it",
            "the images in such a message",
            "In the training data, put a tool's images into a user message after its result.",
            _tool_images_as_user,
        ),
        _Conversion(
            "prefill",
            "closes a final `assistant` message and opens a new turn, where a prefill should be continued",
            "that message closed and a generation prompt added",
            "Send a prefill by the Chat Completions API, with `continue_final_message`.",
            _closed,
        ),
        _Conversion(
            "thinking-on",
            "does not pass `enable_thinking` to the template when `thinking` is enabled",
            "that argument left out",
            'Also send `chat_template_kwargs: {"enable_thinking": true}`, or an `output_config.effort`.',
            _if_thinking(True),
            Cause.TEMPLATE_HIDDEN_INPUTS,
        ),
        _Conversion(
            "thinking-low",
            'takes a disabled `thinking` for reasoning_effort="low", which leaves thinking on',
            "that effort and thinking on",
            f"{_DIRECTLY}.",
            _if_thinking(False, enable_thinking=True, reasoning_effort="low"),
            Cause.TEMPLATE_HIDDEN_INPUTS,
        ),
        _Conversion(
            "input-schema",
            'gives each tool an `input_schema` with "type": "object"',
            "such `parameters`",
            'In the training data, give each tool `parameters` with "type": "object".',
            partial(edits.in_tools, _with_object_schema),
        ),
        *_OF_BOTH,
    ),
}
_WITH_HARMONY: dict[str, tuple[_Conversion, ...]] = {
    "responses": (
        _Conversion(
            "text-before-call",
            "has Harmony render a `message` before a `function_call` as a final answer",
            "that text as an answer of its own",
            "Send no text beside a call, or train on the IDs that Harmony renders.",
            _text_before_calls,
        ),
    ),
    "messages": (
        _Conversion(
            "result-blocks",
            "joins the blocks of a `tool_result` with a newline",
            "the blocks joined in that way",
            "Send a tool's result as one text, as training had it.",
            _of_role("tool", _parts_as("\n".join)),
        ),
        _Conversion(
            "input-as-json",
            "writes a `tool_use`'s `input` as spaced JSON in ASCII, and Harmony renders that text",
            "the arguments written in that way",
            "Use another API. The others keep the arguments as the model wrote them.",
            _of_role("assistant", _arguments_in_ascii),
        ),
    ),
}
_REFUSED_BY_HARMONY = (
    _Conversion(
        "effort-refused",
        "refuses an effort that Harmony does not have, such as the one that turns thinking off",
        "no such effort",
        "Ask for the effort low, medium or high.",
        _without_effort,
    ),
    _Conversion(
        "result-parts-refused",
        "refuses a tool's result in parts, which Harmony takes only as one text",
        "the result as one text",
        "Send a tool's result as one text.",
        _of_role("tool", _parts_as("".join)),
    ),
)
"""Each change here takes out what the API refuses."""


_ADDS_SPECIAL_TOKENS = Diagnosis(
    Cause.BOS_EOS_COUNT,
    "in {server}, the Responses API encodes the rendered chat with add_special_tokens=True, so its prompt "
    "gains special tokens, such as a BOS, that training did not have",
    "post-processor",
    "without the tokens that the post-processor adds, that difference is gone",
    "responses:special-tokens",
    "Use the Chat Completions or the Messages API. Or, if clients send no completions, serve a tokenizer "
    "whose post-processor adds no token, and leave BOS to the chat template.",
)


def _without_added(comparison: Comparison, answer: Answer) -> Answer:
    """Takes from a prompt's ends the tokens that `add_special_tokens` puts there, if it has them."""
    bare, wrapped = (comparison.reference.ask(Encode("a", added)).ids or [] for added in (False, True))
    start = next((at for at in range(len(wrapped)) if wrapped[at : at + len(bare)] == bare), 0)
    before, after, ids = wrapped[:start], wrapped[start + len(bare) :], answer.ids or []
    inner = ids[len(before) : len(ids) - len(after)]
    return replace(answer, ids=inner) if ids and [*before, *inner, *after] == ids else answer


class _ByApi(Side):
    """A server that is sent each chat by another API."""

    def __init__(self, side: Side, api: OtherApi, trim: Callable[[Answer], Answer]) -> None:
        super().__init__(side.info, side.model)
        self._side, self._api, self._trim = side, api, trim

    def can(self, case: Case) -> bool:
        return isinstance(case, Chat) and self._side.can(ApiChat.of(case, self._api))

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        sent = [ApiChat.of(each, self._api) if isinstance(each, Chat) else each for each in cases]
        return list(map(self._trim, self._side.answer(sent)))


def explain_api(
    comparison: Comparison, mismatch: Mismatch, diagnose: Callable[[Mismatch], list[Diagnosis]]
) -> list[Diagnosis]:
    """Names what only this API does. `diagnose` names the rest, which the Chat Completions API does too."""
    case, pair = mismatch.case, comparison.pair
    if not isinstance(case, ApiChat):
        return []
    trims: list[tuple[list[Diagnosis], Callable[[Answer], Answer]]] = [([], lambda answer: answer)]
    if case.api == "responses" and _without_added(comparison, mismatch.actual) != mismatch.actual:
        trims.append(([_ADDS_SPECIAL_TOKENS], partial(_without_added, comparison)))
    known, uses_harmony = _CONVERSIONS[case.api], pair.other.info.uses_harmony
    if uses_harmony and mismatch.actual.is_refusal:
        for chosen, chat in _variants(case, _REFUSED_BY_HARMONY):
            if chosen and pair.other.can(sent := ApiChat.of(chat, case.api)) and pair.other.ask(sent).ids:
                return [_diagnosis(case.api, each) for each in chosen]
    if uses_harmony:  # Only then does the Chat Completions API get the effort too.
        case = replace(case, template_kwargs=_effort_switches_thinking(case).template_kwargs)
        known += _WITH_HARMONY[case.api]
    variants = list(_variants(case, known))
    if uses_harmony and case.body is not None:  # Harmony renders parts and arguments as they were sent.
        variants += _variants(replace(case, body=None, messages=messages_in(case.api, case.body)), known)
    trials = list(product(variants, trims))

    def gives(side: Side, chat: Chat, answer: Answer) -> bool:
        return side.can(chat) and side.ask(chat).agrees_with(answer)

    for (chosen, chat), (added, trim) in trials:
        actual = trim(mismatch.actual)
        if (chosen or added) and actual.ids is not None and gives(pair.reference, chat, actual):
            return added + [_diagnosis(case.api, each, "{reference}") for each in chosen]
        if gives(pair.other, chat, actual):
            rest = pair.differs(chat) if pair.can(chat) else None
            found = [_diagnosis(case.api, each, "the Chat Completions API") for each in chosen]
            return added + found + (diagnose(rest) if rest else [])
    # This API may reshape a chat in the usual ways, and yet not quite as the Chat Completions API does.
    for (chosen, chat), (added, trim) in trials if comparison.is_served else ():
        through = Pair(pair.reference, _ByApi(pair.other, case.api, trim))
        left = Mismatch(chat, pair.expected(chat), trim(mismatch.actual))
        if reshaped := explain_by_reshapings(comparison, through, left):
            found = [_diagnosis(case.api, each, "{reference}") for each in chosen]
            return added + found + [_of_the_api(case.api, each) for each in reshaped]
    return []


def unexplained(mismatch: Mismatch, case: ApiChat) -> Diagnosis:
    verb = "refuses this chat" if mismatch.actual.is_refusal else "gives this chat other IDs than {reference}"
    return Diagnosis(
        Cause.TEMPLATE_RENDERER,
        f"sent by {API_TITLES[case.api]}, {{other}} {verb}, and no known change to the request explains it",
        "request",
        key=f"{case.api}:{mismatch.actual.error_kind or 'unknown'}",
    )


def _variants(case: ApiChat, known: Sequence[_Conversion]) -> Iterator[tuple[Sequence[_Conversion], Chat]]:
    """Yields the chat with each choice of the conversions that change it, the fewest first."""
    yield (), (trained := case.as_trained())
    # A log's chat has its parts joined, as training would have them. Its request still shows them.
    sent = trained if case.body is None else replace(trained, messages=messages_in(case.api, case.body))
    # One conversion may make room for the next, as when a `developer` message becomes a later `system` one.
    changing, current = list[_Conversion](), sent
    for conversion in known:
        if any(case_key(conversion.apply(each)) != case_key(each) for each in (sent, current)):
            changing, current = [*changing, conversion], conversion.apply(current)
    for count in range(1, _MOST_AT_ONCE + 1):
        for chosen in combinations(changing, count):
            chat = reduce(lambda chat, each: each.apply(chat), chosen, sent)
            usual = chat if case.body is None else usual_form(chat)
            assert isinstance(usual, Chat)
            yield chosen, usual


def _diagnosis(api: str, conversion: _Conversion, who: str | None = None) -> Diagnosis:
    """`who` gave the API's answer to the changed chat. With no one, the API itself took that chat."""
    title = API_TITLES[api]
    outcome = f"{who} answers as {title} did" if who else f"{title} takes the chat"
    return Diagnosis(
        conversion.cause,
        f"in {{server}}, {title} {conversion.does}",
        "request",
        f"with {conversion.change}, {outcome}",
        f"{api}:{conversion.key}",
        conversion.fix,
        by_design=True,
    )


def _of_the_api(api: str, diagnosis: Diagnosis) -> Diagnosis:
    summary, key = f"by {API_TITLES[api]}, {diagnosis.summary}", f"{api}:{diagnosis.key}"
    return dataclasses.replace(diagnosis, summary=summary, key=key)
