"""Compares a request's use of the chat template, its BOS and its generation prompt with training's."""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.cases.contract import BOS, ROLES, TWO_ANSWERS
from parity.cases.suites.chat import QUESTION
from parity.causes import Cause
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.contract import speaker_of
from parity.inputs.requests.later_turns import (
    headless_turns,
    misjoins_a_question,
    misjoins_an_answer,
    repeats_the_header,
    spells_out_the_header,
    unusual_roles,
)
from parity.inputs.requests.likeness.request import DOUBTFUL, USUAL_ROLES, SentRequest
from parity.inputs.requests.rendered import Rendered
from parity.inputs.requests.training_form import fits
from parity.models.kind import POOLING

TEMPLATE_FIX = (
    "Send chats to /v1/chat/completions, or render them with apply_chat_template and encode that text with "
    "add_special_tokens=False."
)
_WRONG_MARKS = {
    "misjoined": "a client ends the earlier answers of a chat itself, and not as the chat template does",
    "question-misjoined": "a client ends a question itself, and not as the chat template does",
    "header-repeated": "a client adds the generation prompt a second time",
    "header-spelled": "a client encodes the special tokens of later turns as plain text",
    "header-renamed": "a client heads a turn with another name for its role, such as `human` for `user`",
    "header-missing": "a client writes the turn after an answer without the chat template's header",
    "header-unknown": "a turn of a prompt has none of the headers that the chat template writes",
}
_UNREAD_TEMPLATE = NotCompared("this template's turns cannot be read back from a prompt sent as text or IDs")


def bos_of_chats(request: SentRequest) -> int:
    return request.model.leading_bos(request.ask(Chat([QUESTION])).ids or [])


def _may_use_the_template(request: SentRequest) -> bool:
    """It has special tokens, or the generation prompt."""
    model = request.model
    asking, plain = (request.ask(Chat([QUESTION], each)).text or "" for each in (True, False))
    header = asking.removeprefix(plain).strip().encode()
    has_header = bool(header) and header in model.spelling.of(request.ids)
    return has_header or not model.added.difference(model.stops).isdisjoint(request.ids[1:])


def without_template(request: SentRequest, had: str) -> Iterator[Verdict]:
    model, summary = request.model, "prompts are sent without the chat template"
    if model.chat is None and _may_use_the_template(request):
        yield from misjoined(request)
        yield from [_UNREAD_TEMPLATE] if had == "always" else []
        if had == "always" or model.leading_bos(request.ids) == bos_of_chats(request):
            yield from other_bos(request, bos_of_chats(request))
            return
    elif had == "always":
        yield Violation(f"{summary}, which training always had", "template-missing", fix=TEMPLATE_FIX)
        return
    elif had == "unknown":
        yield Violation(
            f"{summary} that the model ships",
            "template-unused",
            fix=f"{TEMPLATE_FIX} If it was trained on such prompts, pass --served-as completions.",
            seen=None if model.inspected.use.served_as == "chat" else DOUBTFUL,
        )
    yield from other_bos(request, model.completion_bos, is_exact=False)


def lacks_generation_prompt(request: SentRequest, chat: Chat) -> bool:
    last_roles = [each.get("role") for each in chat.messages[-1:]]
    if chat.add_generation_prompt or (chat.continue_final_message and last_roles == ["assistant"]):
        return False
    asking = request.ask(replace(chat, add_generation_prompt=True, continue_final_message=False))
    if asking.ids == request.ids:  # As Mistral's does, the template ignores the option.
        return last_roles == ["assistant"] and request.model.last_token(request.ids) in request.model.stops
    return not fits(asking, request.prompt)


def no_generation_prompt(request: SentRequest) -> Iterator[Violation]:
    if not request.prompt.is_scored and request.model.inspected.use.kind not in POOLING:
        yield Violation(
            "prompts do not end in the generation prompt, so the model is not told to answer",
            "generation-prompt-missing",
            {"the request": Answer(request.ids)},
            cause=Cause.TEMPLATE_RENDERER,
            fix="Send chats, or render them, with add_generation_prompt=true. To have the model go on "
            "with the assistant's last message, set continue_final_message=true instead.",
            position=len(request.ids) - 1,
        )


def unmarked_prefill(request: SentRequest) -> Iterator[Violation]:
    """It is only a warning, since a client may want a second answer, or a verdict on the first."""
    chat = request.chat
    follows_an_answer = chat.add_generation_prompt and chat.messages[-1].get("role") == "assistant"
    if follows_an_answer and not request.prompt.is_scored and request.training.had(TWO_ANSWERS) == "never":
        yield Violation(
            "requests ask for an answer directly after an assistant's message, and training never did",
            "two-answers",
            cause=Cause.TEMPLATE_RENDERER,
            fix="To have the model go on with that message, send continue_final_message=true and "
            "add_generation_prompt=false.",
            seen=DOUBTFUL,
        )


def misjoined(request: SentRequest) -> Iterator[Violation]:
    """One wrong mark upsets the reading of the next, so only the first fault is named."""
    if key := _wrong_mark(request):
        yield Violation(
            _WRONG_MARKS[key],
            key,
            {"the request": Answer(request.ids)},
            cause=Cause.TEMPLATE_RENDERER,
            fix=TEMPLATE_FIX,
            seen=DOUBTFUL if key == "header-unknown" else None,
        )


def _wrong_mark(request: SentRequest) -> str | None:
    model, ids = request.model, request.ids
    if misjoins_an_answer(model, ids):
        return "misjoined"
    if misjoins_a_question(model, ids):
        return "question-misjoined"
    if repeats_the_header(model, ids):
        return "header-repeated"
    if spells_out_the_header(model, ids):
        return "header-spelled"
    names, headless = (
        unusual_roles(model, ids, request.training.values_of(ROLES)),
        {*headless_turns(model, ids)},
    )
    if any(speaker_of(each) in ("user", "assistant") for each in names):
        return "header-renamed"
    if True in headless:
        return "header-missing"
    # A question may quote the end of a turn, and training records only the usual speakers' names.
    is_unknown = any(each not in USUAL_ROLES and each not in request.templates for each in names)
    return "header-unknown" if headless or is_unknown else None


def misrendered(request: SentRequest, rendered: Rendered, expected: list[int]) -> Violation:
    sides = {"the template": Answer(expected), "the request": Answer(request.ids)}
    if rendered.text.startswith(request.model.spelling.of(expected[request.model.leading_bos(expected) :])):
        summary = "a client sends the template's text, with a different tokenization"
        proof, cause = "both decode to the same text", Cause.BOUNDARY_MERGE
        return Violation(summary, "retokenized", sides, proof=proof, cause=cause, fix=TEMPLATE_FIX)
    summary = "a client writes the turns of a chat itself, and not as the chat template does"
    return Violation(summary, "misrendered", sides, cause=Cause.TEMPLATE_RENDERER, fix=TEMPLATE_FIX)


def other_bos(request: SentRequest, usual: int | None, is_exact: bool = True) -> Iterator[Violation]:
    """`usual` is the number to expect if training shows none. Unless exact, one BOS is allowed too."""
    count, trained = request.model.leading_bos(request.ids), request.training.values_of(BOS)
    allowed = list(map(int, filter(str.isdecimal, trained)))
    if not allowed and usual is not None:
        allowed = [usual] if is_exact else [usual, max(usual, 1)]
    if request.model.bos is None or not allowed or count in allowed:
        return
    right = min(allowed, key=lambda each: abs(each - count))
    whose = "training had" if trained else "the tokenizer and its template give such a prompt"
    yield Violation(
        f"prompts start with {count:,} BOS, and {whose} {right:,}",
        "bos-missing" if count < right else "bos-added",
        {
            "as in training": Answer([request.model.bos] * right + request.ids[count:]),
            "the request": Answer(request.ids),
        },
        cause=Cause.BOS_EOS_COUNT,
        fix="A server adds no BOS to a prompt of IDs, so put it first yourself. To a text it adds "
        "what the tokenizer does, so send a rendered chat with add_special_tokens=False.",
        stage="post-processor",
    )
