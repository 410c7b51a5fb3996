"""Causes in how a chat becomes text: the template, its generation marks, and what is passed to it."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from parity.backends import BackendInfo, Side
from parity.cases import Answer, Case, Chat, Encode, Mask
from parity.causes import Cause
from parity.compare import Mismatch
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models.files import TOKENIZER_CONFIG

_STAGE = "chat template"
OTHER_TEMPLATE = Diagnosis(
    Cause.TEMPLATE_SOURCE, "{both} use different chat templates", _STAGE, "with one template {both} agree"
)
ARGUMENTS_DROPPED = Diagnosis(
    Cause.TEMPLATE_HIDDEN_INPUTS,
    "the server renders a chat without the `chat_template_kwargs` of its request",
    "request",
    "without those arguments, {reference} gives the same IDs",
    "arguments-dropped",
    "Have each gateway pass `chat_template_kwargs` on. Or make them the server's default, with "
    "--default-chat-template-kwargs.",
)


class RenderedBy(Side):
    """Chats as one side renders them and another encodes them, so that only the rendering can differ."""

    def __init__(self, renderer: Side, encoder: Side) -> None:
        super().__init__(BackendInfo(renderer.name, renderer.info.operations), renderer.model)
        self._renderer, self._encoder = renderer, encoder

    def can(self, case: Case) -> bool:
        return self._renderer.can(case)

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return [
            Answer(self._encoder.ask(Encode(answer.text)).ids, answer.text)
            if isinstance(case, Chat) and answer.text is not None
            else answer
            for case, answer in zip(cases, self._renderer.answer(cases), strict=True)
        ]


def explain_by_template(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> Diagnosis | None:
    chat = replace(chat, route="default")
    for side, wanted, donor in (
        (comparison.other, mismatch.expected, comparison.reference),
        (comparison.reference, mismatch.actual, comparison.other),
    ):
        if side.can(chat) and _same_rendering(side.ask(chat), wanted, donor):
            continue  # It needs no edit to render this, so no edit would prove anything.
        for variant, diagnosis in _variants(side, donor, chat):
            if side.can(variant) and _same_rendering(side.ask(variant), wanted, donor):
                return diagnosis
    return None


def _same_rendering(answer: Answer, wanted: Answer, donor: Side) -> bool:
    if answer.is_refusal or wanted.is_refusal:
        return answer.error == wanted.error  # Two refusals may have nothing to do with each other.
    if answer.text is None:
        return answer.agrees_with(wanted)
    if wanted.text is not None:
        return answer.text == wanted.text
    as_text = Encode(answer.text)
    return answer.ids == wanted.ids or (donor.can(as_text) and donor.ask(as_text).ids == wanted.ids)


def _variants(side: Side, donor: Side, chat: Chat) -> Iterator[tuple[Chat, Diagnosis]]:
    """Yields the chat with one thing taken from `donor`, and the diagnosis that holds if that helps."""
    ours, theirs = side.facts(), donor.facts()
    if ours is None:
        return
    named = theirs.chat_templates if theirs else {}
    if theirs is None and donor.model:
        named = {"default": donor.model.settings(TOKENIZER_CONFIG).get("chat_template", "")}
    usual = "tool_use" if chat.tools and "tool_use" in named else "default"
    template = named.get(chat.template or usual, named.get(usual))
    if template and isinstance(template, str) and named != ours.chat_templates:
        yield replace(chat, template=template), OTHER_TEMPLATE
    if theirs is not None:
        tokens = {
            f"{role}_token": theirs.roles[role].content if role in theirs.roles else ""
            for role in sorted(ours.roles.keys() | theirs.roles.keys())
            if ours.roles.get(role) != theirs.roles.get(role)
        }
        if tokens:
            cause = Cause.BOS_EOS_COUNT if list(tokens) == ["bos_token"] else Cause.EOS_PAD_DRIFT
            summary = f"the template is given another {' and '.join(tokens)}"
            found = Diagnosis(cause, summary, _STAGE, "with the same special tokens {both} agree", "roles")
            yield replace(chat, template_kwargs=chat.template_kwargs | tokens), found
    for defaults, diagnosis in thinking_defaults(chat):
        yield chat.with_template_defaults(defaults), diagnosis


def thinking_defaults(chat: Chat) -> Iterator[tuple[dict[str, bool], Diagnosis]]:
    """Yields each default that a side may have for `enable_thinking`, unless the chat sets that."""
    for value in (True, False) if "enable_thinking" not in chat.template_kwargs else ():
        summary = f"one of {{both}} renders with enable_thinking={value}, which the request did not set"
        found = Diagnosis(Cause.TEMPLATE_HIDDEN_INPUTS, summary, _STAGE, "with that argument {both} agree")
        yield {"enable_thinking": value}, found


def explain_missing_template(comparison: Comparison) -> Diagnosis | None:
    """Templates differ, and one side refuses the chat, so nothing can be exchanged."""
    ours, theirs = comparison.reference.facts(), comparison.other.facts()
    if ours and theirs and ours.chat_templates != theirs.chat_templates:
        return Diagnosis(Cause.TEMPLATE_SOURCE, OTHER_TEMPLATE.summary, _STAGE)
    return None


def _printed(value: object, spell: Callable[[object], str]) -> str:
    """Prints a value as a template engine does that has this spelling for texts, numbers and constants."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spell(key)}: {_printed(each, spell)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_printed(each, spell) for each in value) + "]"
    return spell(value)


def _like_json(spell_constant: Callable[[object], str], value: object) -> str:
    """minijinja's versions differ in how they spell null, true and false."""
    is_constant = value is None or isinstance(value, bool)
    return spell_constant(value) if is_constant else json.dumps(value, ensure_ascii=False)


def _like_llama_cpp(value: object) -> str:
    """As Python, except that a text with an apostrophe is spelled as JSON, and any other is not escaped."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if "'" in value else f"'{value}'"
    return str(value)


def explain_printed_objects(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    """The `string` filter spells a tool as Python in Jinja, and as JSON in minijinja."""
    text, traits = mismatch.expected.text or "", comparison.other.traits
    spellings: list[Callable[[object], str]] = [_like_llama_cpp] * traits.has_own_tokenizer
    if traits.may_be_rust_front_end:
        constants = (json.dumps, str, lambda constant: str(constant).lower())
        spellings += [partial(_like_json, each) for each in constants]
    for spell in spellings:
        respelled = text
        for tool in chat.tools or ():
            respelled = respelled.replace(str(tool), _printed(tool, spell))
        if respelled != text and comparison.other.ask(Encode(respelled)).ids == mismatch.actual.ids:
            how = "with other quotes" if spell is _like_llama_cpp else "as JSON"
            return [_printed_objects(traits.program, how)]
    return []


def _printed_objects(program: str | None, how: str) -> Diagnosis:
    printer = f"the template engine of {program}" if program else "vLLM's Rust front end"
    return Diagnosis(
        Cause.TEMPLATE_RENDERER,
        f"{printer} prints a tool {how}, where transformers prints a Python dict",
        _STAGE,
        f"with each tool printed {how}, the text that {{reference}} renders gives the same IDs",
        key="printed-objects",
        fix=(
            "Use `tojson` in the template, for training too, or serve tool calls with vLLM's Python front "
            "end."
        ),
        by_design=True,
    )


def explain_mask(comparison: Comparison, mismatch: Mismatch, case: Mask) -> Diagnosis:
    """Explains two assistant masks that differ over the same IDs."""
    ours, theirs = comparison.reference.facts(), comparison.other.facts()
    if ours is None or theirs is None or ours.chat_templates == theirs.chat_templates:
        summary = "{both} give the same token IDs but different assistant masks, since their offsets differ"
        fix = "Make the labels with the library that the template's {% generation %} tags were tested with."
        return Diagnosis(Cause.LOSS_MASK, summary, "assistant mask", key="offsets", fix=fix)
    template = ours.template_for(case.template, case.tools)
    cured = comparison.other.ask(replace(case, template=template)).agrees_with(mismatch.expected)
    return Diagnosis(
        Cause.LOSS_MASK,
        "the chat template of {other} puts different tokens in the assistant mask than that of {reference}"
        if any(mismatch.actual.mask or ())
        else "the chat template of {other} gives an empty assistant mask, and that of {reference} does not",
        "assistant mask",
        "with one template {both} agree" if cured else None,
        key="marks",
        fix="Put {% generation %} and {% endgeneration %} back where they were.",
    )
