"""Compares a request's use of the chat template, its BOS and its generation prompt with training's."""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.cases.contract import BOS, ROLES, TWO_ANSWERS
from parity.cases.suites.chat import QUESTION
from parity.causes import Cause
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.contract import speaker_of
from parity.inputs.probe_chats import ANSWER
from parity.inputs.requests.later_turns import History
from parity.inputs.requests.likeness.request import DOUBTFUL, USUAL_ROLES, SentRequest
from parity.inputs.requests.rendered import Rendered
from parity.inputs.requests.training_form import fits
from parity.models.kind import POOLING

TEMPLATE_FIX = (
    "Send chats to /v1/chat/completions, or render them with apply_chat_template and encode that text with "
    "add_special_tokens=False."
)
_WRONG_MARKS = {
    "misjoined": "a client does not end an earlier answer, or head the next turn, as the chat template does",
    "question-misjoined": "a client does not end a message, or head the next turn, as the chat template does",
    "header-repeated": "a client adds the generation prompt a second time",
    "header-renamed": "a client heads a turn with another name for its role, such as `human` for `user`",
    "header-unknown": "a client heads a turn with a role that the chat template does not name",
}
_RETOKENIZED = Violation(
    "a client sends the template's text, with a different tokenization",
    "retokenized",
    proof="both decode to the same text",
    cause=Cause.BOUNDARY_MERGE,
    fix=TEMPLATE_FIX,
)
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
    chat = request.chat
    if chat.add_generation_prompt and chat.messages[-1].get("role") == ANSWER:
        yield from _two_answers(request)


def _two_answers(request: SentRequest) -> Iterator[Violation]:
    """It is only a warning, since a client may want a second answer, or a verdict on the first."""
    if not request.prompt.is_scored and request.training.had(TWO_ANSWERS) == "never":
        yield Violation(
            "requests have an answer, or ask for one, directly after another, and training never did",
            "two-answers",
            cause=Cause.TEMPLATE_RENDERER,
            fix="To have the model go on with its message, send continue_final_message=true and "
            "add_generation_prompt=false. A client that renders chats itself may have lost a turn's marks.",
            seen=DOUBTFUL,
        )


def misjoined(request: SentRequest) -> Iterator[Verdict]:
    """One wrong mark upsets the reading of the next, so only the first fault is named."""
    history, sides = History(request.model, request.ids), {"the request": Answer(request.ids)}
    if not history.is_readable:
        yield from [_UNREAD_TEMPLATE] if request.rendered and request.rendered.chat.messages[2:] else []
    elif wrong := next(_wrong_marks(request, history), None):
        key, byte = wrong
        yield Violation(
            _WRONG_MARKS[key],
            key,
            sides,
            cause=Cause.TEMPLATE_RENDERER,
            fix=f"{TEMPLATE_FIX} If a user pasted such marks, escape their special tokens.",
            seen=DOUBTFUL if key == "header-unknown" else None,
            position=history.position_of(byte),
        )
    elif (position := history.other_tokens()) is not None:
        yield replace(_RETOKENIZED, sides=sides, position=position)
    elif history.may_lack_a_question:
        yield from _two_answers(request)


def _wrong_marks(request: SentRequest, history: History) -> Iterator[tuple[str, int]]:
    """Yields keys, each with its byte. What is only doubtful comes last."""
    trained, marks = request.training.values_of(ROLES), (each.mark for each in history.turns if each.mark)
    names = {each["role"].decode(): each.start("role") for each in marks if "role" in each.groupdict()}
    names = {name: byte for name, byte in names.items() if name not in trained}
    yield from (("header-renamed", at) for name, at in names.items() if speaker_of(name) in ("user", ANSWER))
    for turn, byte in history.wrong_marks():
        if turn.mark or not request.prompt.is_scored:
            key = "misjoined" if turn.role == ANSWER else "question-misjoined"
            yield "header-repeated" if not turn.mark and history.opens_again(turn) else key, byte
    # Training records only the usual speakers' names.
    unknown = names.keys() - USUAL_ROLES
    yield from (("header-unknown", names[each]) for each in unknown if each not in request.templates)


def misrendered(request: SentRequest, rendered: Rendered, expected: list[int]) -> Violation:
    sides = {"the template": Answer(expected), "the request": Answer(request.ids)}
    if rendered.text.startswith(request.model.spelling.of(expected[request.model.leading_bos(expected) :])):
        return replace(_RETOKENIZED, sides=sides)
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
