"""Compares a request's tools with training's."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from parity.cases import Answer
from parity.cases.contract import DIGEST, OFFERED, ORDERED_TOOLS, SYSTEM, TOOL_KEYS, TOOLS, Contract
from parity.causes import Cause
from parity.compare.verdicts import Violation
from parity.inputs.contract import hidden, in_api_order, traits_of_chat
from parity.inputs.requests.likeness.request import DOUBTFUL, SentRequest
from parity.inputs.requests.training_form import fits, optional_keys, with_tools_of

_SCHEMA_KEYS = ({"additionalProperties"}, {"title"}, {"additionalProperties", "title"})
"""OpenAI's clients and pydantic add these to a tool's parameters."""


def _is_as_without_tools(request: SentRequest) -> bool:
    """Training may have spelled the tools out in its system prompt, just as the template does."""
    if not request.rendered:
        return request.is_alike(replace(request.chat, tools=None))
    read = request.model.read_chat(request.ids)
    own = traits_of_chat(read, request.templates)[SYSTEM] if read else []
    return any(each in request.training.values_of(SYSTEM) for each in own)


def other_tools(request: SentRequest) -> Iterator[Violation]:
    """The model may have learned tools before this training, so these are only warnings."""
    had, chat = request.training.had(TOOLS), request.chat
    offers = request.rendered.offers_tools if request.rendered else bool(chat.tools)
    fix = "Train on chats both with tools and without, as clients send them."
    if offers and had == "never" and not _is_as_without_tools(request):
        key, summary = "tools-added", "requests offer tools, and training never did"
    elif offers is False and had == "always":
        key, summary = "tools-missing", "requests offer no tools, and training always did"
    elif chat.tools == [] and fits(Answer(request.ids), request.prompt) and not _is_as_without_tools(request):
        key, summary = "tools-empty", "requests have `tools: []`, for which the template announces tools"
        fix = "Leave `tools` out of a request that has none, unless training had the empty list too."
    else:
        return
    yield Violation(summary, key, cause=Cause.TEMPLATE_HIDDEN_INPUTS, fix=fix, seen=DOUBTFUL)


def other_keys(request: SentRequest) -> Iterator[Violation]:
    training, chat = request.training, request.chat
    if not chat.tools or training.had(TOOL_KEYS) == "unknown":
        return
    own, trained = Contract.of(request.traits), with_tools_of(training, chat)
    has = optional_keys(own)
    # Training's value of a missing key is not known, so any other key shows whether keys are printed.
    probe = replace(chat, tools=[_with_another_key(each) for each in chat.tools])
    missing = optional_keys(training, "always") - has
    missing = set() if not missing or request.is_alike(probe) else missing
    envelope = {key for key in ("type", "function") if training.had(TOOL_KEYS, key) == "always"}
    if (lost := envelope - {*own.values_of(TOOL_KEYS)}) and fits(Answer(request.ids), request.prompt):
        whole = [{"type": "function", "function": each.get("function", each)} for each in chat.tools]
        missing |= set() if request.is_alike(replace(chat, tools=whole)) else lost
    if trained == chat or request.is_alike(trained):
        yield from key_violations(set(), missing, {})
        return
    envelope = {"function"} if training.had(TOOL_KEYS, "function") == "never" else set()
    added = (has - optional_keys(training)) | (envelope & {*own.values_of(TOOL_KEYS)})
    yield from key_violations(added, missing, request.beside(trained))


def other_schema_keys(request: SentRequest) -> Iterator[Violation]:
    """A schema is content, so its keys count only in a tool that was trained without them."""
    chat, offered = request.chat, request.training.values_of(OFFERED)
    for tool in chat.tools or ():
        is_new = request.training.had(OFFERED, hidden(tool)) == "never"
        for keys in _SCHEMA_KEYS if is_new else ():
            trained = replace(chat, tools=_without(keys, chat.tools))
            if hidden(_without(keys, tool)) in offered and not request.is_alike(trained):
                yield from key_violations(keys, set(), request.beside(trained))
                return


def other_order(request: SentRequest) -> Iterator[Violation]:
    """Without the log's IDs, nothing shows that the server did not put the keys in order."""
    chat = request.chat
    if not chat.tools or request.traits[ORDERED_TOOLS] or request.ids != request.prompt.ids:
        return
    trained = replace(chat, tools=list(map(in_api_order, chat.tools)))
    if request.training.had(ORDERED_TOOLS) == "always" and not request.is_alike(trained):
        yield Violation(
            "requests' tools have their keys in another order than training's",
            "tool-key-order",
            request.beside(trained),
            cause=Cause.TEMPLATE_RENDERER,
            fix="Send each tool's keys in the order type, function, and its function's in the order "
            "name, description, parameters.",
            stage="request",
        )


def _without(keys: set[str], value: Any) -> Any:
    """An object under such a key is a schema, as that of a parameter named `title` is."""
    if isinstance(value, dict):
        kept = (key for key in value if key not in keys or isinstance(value[key], dict))
        return {key: _without(keys, value[key]) for key in kept}
    return [_without(keys, each) for each in value] if isinstance(value, list) else value


def _with_another_key(tool: dict[str, object]) -> dict[str, object]:
    function = tool.get("function")
    return tool | ({"function": function | {"other": 1}} if isinstance(function, dict) else {"other": 1})


def key_violations(added: set[str], missing: set[str], sides: dict[str, Answer]) -> Iterator[Violation]:
    for key, keys, wording in (
        ("tool-keys-added", added, "have keys that training's never had"),
        ("tool-keys-missing", missing, "lack keys that training's always had"),
    ):
        if names := sorted({"other" if each.startswith(DIGEST) else each for each in keys}):
            listed = ", ".join("one of your own" if each == "other" else f"`{each}`" for each in names)
            yield Violation(
                f"requests' tools {wording}: {listed}",
                ":".join([key, *names]),
                sides if keys is added else {},
                cause=Cause.TEMPLATE_RENDERER,
                fix="The template prints a tool's keys, so use the same keys in training and in requests.",
                stage="request",
            )
