"""A logged request has what training always had, and nothing that training never had.

Why it matters: A server can give each request exactly the right IDs, and the requests can still be unlike
any that the model saw: in the chat template, BOS, the generation prompt, system messages, the keys of tools,
or a template argument. A snapshot, `--chats` or `--trained` shows what training had. The wording of users'
messages is never compared.

Example: Every trained chat had one system prompt, and a fifth of the requests have none.

Fix: Send requests in the form that training had, or train on the form that clients send.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer, Chat
from parity.cases.contract import TEMPLATE, TOOL_KEYS
from parity.cases.logged import LoggedPrompt
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import Verdict, Violation
from parity.inputs.contract import templates_of
from parity.inputs.requests.likeness.arguments import other_arguments
from parity.inputs.requests.likeness.messages import dropped_role, later_system, other_system, renamed_role
from parity.inputs.requests.likeness.request import DOUBTFUL, SentRequest
from parity.inputs.requests.likeness.template import (
    TEMPLATE_FIX,
    bos_of_chats,
    lacks_generation_prompt,
    misjoined,
    misrendered,
    no_generation_prompt,
    other_bos,
    unmarked_prefill,
    without_template,
)
from parity.inputs.requests.likeness.tools import (
    key_violations,
    other_keys,
    other_order,
    other_schema_keys,
    other_tools,
)
from parity.inputs.requests.rendered import Rendered, first_prompt
from parity.inputs.requests.training_form import optional_keys
from parity.inputs.trained.conventions import conventions_of
from parity.models.kind import POOLING
from parity.rules.rule import Rule
from parity.severity import Seen

_CUT = Violation(
    "`truncate_prompt_tokens` cuts off the start of prompts, and every trained chat had its start",
    "cut",
    cause=Cause.TRUNCATION,
    fix="Have the client drop the oldest turns, and keep the system prompt.",
    seen=DOUBTFUL,
)
_TEMPLATED_TWICE = Violation(
    "a message is itself a rendered chat, so the server applied the chat template a second time",
    "templated-twice",
    cause=Cause.TEMPLATE_SOURCE,
    fix="Send the plain messages. If a user pasted that text, escape its special tokens.",
    seen=DOUBTFUL,
)
_TOOLS_UNWRITTEN = Violation(
    "requests offer tools, and the chat template writes none, so the model does not know of them",
    "tools-unwritten",
    cause=Cause.TEMPLATE_DROPS_CONTENT,
    fix="Ship a chat template that writes tools, or describe them in the system prompt.",
    seen=DOUBTFUL,
)


def _judge(inspected: InspectedModel, prompt: LoggedPrompt) -> Iterator[Verdict]:
    chat = prompt.case if isinstance(prompt.case, Chat) else None
    training = inspected.use.training.as_switched()
    if inspected.pipeline and chat and conventions_of(inspected).is_templated_twice(chat):
        yield _TEMPLATED_TWICE
    if chat and chat.tools and not (prompt.forced_tool or prompt.hides_tools or chat.template):
        templates = templates_of(inspected)
        yield from [_TOOLS_UNWRITTEN] if templates and "tools" not in templates else []
    is_usual = chat and chat.add_generation_prompt and chat.template is None
    if inspected.pipeline is None or (is_usual and not training.shown):
        return
    (expected,) = expected_answers(inspected.side, [prompt.case])
    if not expected.ids:
        return
    request = SentRequest(conventions_of(inspected), training, prompt, expected.ids)
    if request.is_cut:
        is_for_chats = request.model.serves_chats and inspected.use.kind not in POOLING
        had_its_start = training.had(TEMPLATE) == "always" if training.shown else is_for_chats
        yield from [_CUT] if had_its_start else []
    else:
        yield from _of_a_chat(request) if chat else _of_a_completion(request)


def _of_a_chat(request: SentRequest) -> Iterator[Verdict]:
    if request.training.had(TEMPLATE) == "never":
        yield Violation(
            "requests use the chat template, and training never did",
            "template-added",
            fix="Send completions in the trained format, or ship a template that renders it.",
        )
        return
    sent = request.prompt.case
    assert isinstance(sent, Chat)
    if lacks_generation_prompt(request, sent):
        yield from no_generation_prompt(request)
    if sent.template is not None:
        usual = replace(sent, template=None)
        if request.ask(usual).ids not in (None, request.ids):
            yield Violation(
                "requests bring a `chat_template` that gives another prompt than the model's",
                "template-replaced",
                request.beside(usual),
                fix="Leave `chat_template` out of the requests, or train on that template and ship it.",
            )
            return
    if not request.training.shown:
        return
    yield from other_bos(request, None)
    yield from (*other_system(request), *later_system(request), *unmarked_prefill(request))
    yield from list(dropped_role(request)) or renamed_role(request)
    yield from (
        *other_tools(request),
        *other_keys(request),
        *other_schema_keys(request),
        *other_order(request),
    )
    yield from other_arguments(request)


def _of_a_completion(request: SentRequest) -> Iterator[Verdict]:
    model, had = request.model, request.training.had(TEMPLATE)
    if foreign := [at for at, token in enumerate(request.ids) if token not in model.pipeline.pieces]:
        yield Violation(
            "a prompt was sent as IDs that this tokenizer lacks",
            "foreign",
            {"the request": Answer(request.ids)},
            cause=Cause.STALE_TOKEN_IDS,
            fix="Have the client encode its prompts with this model's tokenizer.",
            stage="vocabulary",
            position=foreign[0],
        )
    elif _asks_for_records(request):
        yield from other_bos(request, None)
    elif had == "never" or (had == "unknown" and not model.serves_chats):
        yield from other_bos(request, model.completion_bos, is_exact=False)
    elif request.rendered is None:
        yield from without_template(request, had)
    else:
        yield from other_bos(request, bos_of_chats(request))
        yield from _of_a_rendered_chat(request, request.rendered)


def _asks_for_records(request: SentRequest) -> bool:
    """The prompt for a table has a format of its own, which may look like a chat's."""
    profile = request.model.inspected.use.profile
    instruction = profile.instruction.strip() if profile else ""
    return bool(instruction) and instruction.encode() in request.model.spelling.of(request.ids)


def _written_wrongly(request: SentRequest, summary: str, key: str, position: int | None = None) -> Violation:
    sides = {"the request": Answer(request.ids)}
    return Violation(summary, key, sides, cause=Cause.TEMPLATE_RENDERER, fix=TEMPLATE_FIX, position=position)


def _of_a_rendered_chat(request: SentRequest, rendered: Rendered) -> Iterator[Verdict]:
    if rendered.lacks_generation_prompt:
        yield from no_generation_prompt(request)
        return
    if rendered.pads_generation_prompt and not request.prompt.is_scored:
        summary = "a client adds white space after the generation prompt, where the template has none"
        yield _written_wrongly(request, summary, "generation-prompt-padded", len(request.ids) - 1)
        return
    if rendered.misframes_its_tools:
        summary = "a client writes a chat with tools itself, and not as the chat template does"
        yield _written_wrongly(request, summary, "tools-misrendered")
        return
    if rendered.has_tools:
        if rendered.has_strict_tools and request.training.had(TOOL_KEYS) != "unknown":
            yield from key_violations({"strict"} - optional_keys(request.training), set(), {})
        had = request.training.had(TOOL_KEYS, "function")
        if had == "always" and rendered.has_tools_unlike(wrapped=True):
            yield from key_violations(set(), {"function", "type"}, {})
        elif had == "never" and rendered.has_tools_unlike(wrapped=False):
            yield from key_violations({"function"}, set(), {})
    elif rendered.chat.add_generation_prompt and not request.is_alike(rendered.chat):
        expected = request.ask(first_prompt(rendered.chat))
        if expected.ids is not None:
            yield misrendered(request, rendered, expected.ids)
            return
    yield from (*misjoined(request), *other_system(request), *later_system(request))
    yield from (*other_tools(request), *other_arguments(request))


RULE = Rule(
    "logged-like-training",
    Cause.TEMPLATE_SOURCE,
    "chat template",
    "Send requests in the form that training had, or train on the form that clients send.",
    _judge,
    takes=(LoggedPrompt,),
    seen=Seen.MISMATCH,
)
