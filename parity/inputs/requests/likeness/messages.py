"""Compares a request's system prompts and roles with training's."""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.cases.contract import INLINE_SYSTEM, LATER_SYSTEM, ROLES, SYSTEM, TOOLS
from parity.cases.suites.chat import QUESTION
from parity.causes import Cause
from parity.compare.verdicts import Violation
from parity.inputs.contract import (
    inline_system,
    is_system,
    needs_a_system_prompt,
    spaced_as_trained,
    speaker_of,
)
from parity.inputs.requests.likeness.request import DOUBTFUL, USUAL_ROLES, SentRequest
from parity.inputs.requests.training_form import fits, may_count_a_system_prompt

_FIXED_PROMPT_CHATS = 5
"""If every system prompt opens this many trained chats, they are a fixed set, and no content."""
_SYSTEM_FIX = "Send the system prompt that training had, or train on the ones that clients send."


def _loses_its_developer_message(request: SentRequest) -> bool:
    """vLLM makes it a system message. A server that does not may send the model no system prompt."""
    messages = request.chat.messages
    return (
        len(messages) > 1
        and messages[0].get("role") == "developer"
        and fits(Answer(request.ids), request.prompt)
        and request.is_alike(replace(request.chat, messages=messages[1:]))
        and needs_a_system_prompt(request.model.inspected, request.training)
    )


def _system_has_a_turn(request: SentRequest) -> bool:
    """Otherwise rows that have IDs alone do not show whether they had a system message."""
    return request.model.chat is not None and "system" in request.model.chat.following


def _is_outside_a_fixed_set(request: SentRequest, system: str) -> bool:
    training, chat = request.training, request.chat
    counts = training.values.get(SYSTEM, {}).values()
    if training.had(SYSTEM, system) != "never" or min(counts, default=0) < _FIXED_PROMPT_CHATS:
        return False
    return training.had(SYSTEM) == "always" or not request.is_alike(replace(chat, messages=chat.messages[1:]))


def _may_have_opened_trained_questions(request: SentRequest) -> bool:
    """Rows that have IDs alone may hold its system prompt in a question, or each one of their own."""
    training, model = request.training, request.model
    if not training.values_of(INLINE_SYSTEM):
        return False
    if training.had(INLINE_SYSTEM) == "always" and not training.constant(INLINE_SYSTEM):
        return True
    asked = replace(request.chat, messages=[request.chat.messages[0], QUESTION], tools=None)
    own = inline_system(model, model.read_chat(request.ask(asked).ids or []))
    return any(training.had(INLINE_SYSTEM, each) != "never" for each in own)


def other_system(request: SentRequest) -> Iterator[Violation]:
    training, chat, (own, *_) = request.training, request.chat, (*request.traits[SYSTEM], None)
    had, constant = training.had(SYSTEM), training.constant(SYSTEM)
    rendered, is_marked = request.rendered, _system_has_a_turn(request)
    sides: dict[str, Answer] = {}
    if rendered and training.values_of(LATER_SYSTEM) and rendered.template.moves_later_system:
        return  # Training records only a first system message, and this may be a later one.
    has_tools = rendered.has_tools if rendered else chat.tools
    if has_tools and training.shown.get(SYSTEM, 0) < training.shown.get(TOOLS, 0):
        return  # The rows with tools did not show their system prompts, and the others need not share them.
    if rendered and not (is_marked and rendered.shows_system):
        if not (constant and rendered.lacks_inline_system(constant)):
            return
        key, summary = "system-missing", "requests lack the system prompt that training always had"
    elif _loses_its_developer_message(request):
        key, summary = "system-dropped", "the template drops the `developer` message that requests have"
    elif may_count_a_system_prompt(request.model.inspected, request.prompt):
        return
    elif own is None and needs_a_system_prompt(request.model.inspected, training):
        key, summary = "system-missing", "requests have no system prompt, and training always had one"
    elif own is not None and constant not in (None, own):
        key, summary = "system-changed", "requests have a system prompt that differs from training's"
    elif own and (spaced := spaced_as_trained(training, chat)) and not request.is_one_of(spaced):
        key, summary = (
            "system-spaced",
            "requests have training's system prompt with other white space",
        )
        sides = request.beside(spaced[0])
    elif own is not None and had == "never" and chat.messages[1:]:
        without = replace(chat, messages=chat.messages[1:])
        if request.is_alike(without) or request.is_alike(without.with_template_defaults(training.arguments)):
            return
        if _may_have_opened_trained_questions(request):
            return
        key, summary = "system-added", "requests have a system prompt, and training never had one"
        if training.values_of(INLINE_SYSTEM):
            summary = "requests have a system prompt that opens no trained question"
        sides = request.beside(without)
    elif own is not None and _is_outside_a_fixed_set(request, own):
        key, summary = "system-unseen", "requests have a system prompt that is none of training's few"
    else:
        return
    # Training on several system prompts may be meant to teach the model to follow any.
    is_doubtful = key == "system-unseen" or (key == "system-added" and not is_marked)
    seen = DOUBTFUL if is_doubtful else None
    yield Violation(summary, key, sides, cause=Cause.TEMPLATE_HIDDEN_INPUTS, fix=_SYSTEM_FIX, seen=seen)


def later_system(request: SentRequest) -> Iterator[Violation]:
    first, *later = request.chat.messages or [{}]
    without = replace(request.chat, messages=[first, *(each for each in later if not is_system(each))])
    if request.training.had(LATER_SYSTEM) != "never":
        return
    rendered = request.rendered
    if (
        rendered.has_later_system
        if rendered
        else request.traits[LATER_SYSTEM] and not request.is_alike(without)
    ):
        yield Violation(
            "requests have a system message after their first message, and training never had one",
            "later-system",
            {} if rendered else request.beside(without),
            cause=Cause.TEMPLATE_HIDDEN_INPUTS,
            fix="Put that text into the user's message, or train on such chats.",
            seen=None if _system_has_a_turn(request) else DOUBTFUL,
        )


def dropped_role(request: SentRequest) -> Iterator[Violation]:
    chat = request.chat
    reworded = [
        each | ({} if each.get("role") in USUAL_ROLES else {"content": "?"}) for each in chat.messages
    ]
    if reworded == chat.messages or not fits(Answer(request.ids), request.prompt):
        return
    if request.is_alike(replace(chat, messages=reworded)):
        yield Violation(
            "requests have messages with a role that the chat template does not know, and it drops them",
            "role-dropped",
            {"the request": Answer(request.ids)},
            cause=Cause.TEMPLATE_DROPS_CONTENT,
            fix="Send the roles system, user, assistant and tool, and none such as human or model.",
        )


def renamed_role(request: SentRequest) -> Iterator[Violation]:
    def written(role: str) -> list[int] | None:
        before = [QUESTION] if speaker_of(role) == "assistant" else []
        return request.ask(Chat([*before, QUESTION | {"role": role}], False)).ids

    for role in dict.fromkeys(request.traits[ROLES]):
        trained = [each for each in request.training.values_of(ROLES) if speaker_of(each) == speaker_of(role)]
        if trained and role not in trained and written(role) not in map(written, trained):
            yield Violation(
                "requests name a role otherwise than training did, as with `user` and `human`",
                "role-renamed",
                {"the request": Answer(request.ids)},
                cause=Cause.TEMPLATE_RENDERER,
                fix="Use the roles system, user and assistant, both in training and in requests.",
            )
            return
