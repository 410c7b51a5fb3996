"""Causes of token counts that are not the reference's.

One count fits many causes. So a guess is tried on the reference alone, which costs no request, and it is
named only if it gives the server's count on every probe that it concerns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product

from msgspec import structs

from parity.backends import Local, Side
from parity.cases import FROZEN_DATE, Chat, Count, Encode
from parity.cases.operations.count import tokens_in
from parity.cases.suites import counts as probes
from parity.causes import Cause
from parity.compare import Mismatch, cuts
from parity.explain.causes import chat_edits as edits
from parity.explain.causes import conversions
from parity.explain.causes.other_prompts import NO_TEMPLATE, SYSTEM_DROPPED, keys_added
from parity.explain.causes.reshapings import RESHAPINGS
from parity.explain.causes.templates import ARGUMENTS_DROPPED, thinking_defaults
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis, fewest
from parity.memo import once
from parity.models.pipeline import as_written

_TEMPLATE = "chat template"
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\\n' }}{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)
_BARE_TEMPLATES = (
    *(f"{{{{ messages | map(attribute='content') | join({gap!r}) }}}}" for gap in ("\n", " ", "\n\n", "")),
    *(
        f"{{% for m in messages %}}{{{{ m.role{case} + ': ' + m.content + {gap!r} }}}}{{% endfor %}}"
        f"{{{{ 'assistant'{case} }}}}:"
        for case, gap in product(("", " | capitalize()"), ("\n", "\n\n"))
    ),
)
_SHIP_THE_TEMPLATE = "Give the server the model's chat template, and no system prompt of its own."


@dataclass(frozen=True, eq=False)
class _Guess:
    """One way in which a server may differ from the reference."""

    diagnosis: Diagnosis
    edit: Callable[[Chat], Chat] = lambda chat: chat
    encoder: Side | None = None
    added: int = 0


def explain_count(comparison: Comparison, mismatch: Mismatch, case: Count) -> list[Diagnosis]:
    served, chat = tokens_in(mismatch.actual), case.prompt if isinstance(case.prompt, Chat) else None
    if served is None or mismatch.expected.is_refusal:
        return [_refusal(mismatch, chat)]
    usual = _usual_guesses(comparison, chat is not None)
    guesses = [
        *(usual or ()),
        *(_guesses_on_tools(comparison) if usual is not None and chat and chat.tools else ()),
    ]
    is_cut = _is_cut(comparison, guesses, case, served)
    if usual is None:
        others = _by_pattern(comparison, case)
        return [*(each for each in others if each != _UNKNOWN), _CUT] if is_cut else others

    def fits(some: Sequence[_Guess]) -> bool:
        return _predicted(comparison, some, case) == served

    if fits(guesses) and (needed := fewest(guesses, fits)):
        return [each.diagnosis for each in needed]
    if chat and chat.template_kwargs and (dropped := _by_dropped_arguments(comparison, chat, served)):
        return dropped
    known = [each.diagnosis for each in usual]
    if probes.lists_tokens(case):
        summary = "{other} counts the model's added tokens differently, as a tokenizer that lacks them does"
        return [*known, Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, "vocabulary", key="counted-added")]
    for reshaping in RESHAPINGS if chat else ():
        if fits([*guesses, _Guess(found := reshaping.diagnosis("", by_design=True), reshaping.apply)]):
            return [*known, replace(found, proof=None)]  # One count alone proves nothing.
    if is_cut:
        return [*known, _CUT]
    if chat and (chat.tools or any("tool_calls" in each for each in chat.messages)):
        summary = (
            "{other} counts tools or tool calls differently from {reference}, so it renders them differently"
        )
        return [*known, Diagnosis(Cause.TEMPLATE_RENDERER, summary, _TEMPLATE, key="counted-tools")]
    return [*known, _UNKNOWN]


def _is_cut(comparison: Comparison, guesses: Sequence[_Guess], case: Count, served: int) -> bool:
    """A count may be near a context's size by chance, so it must be off by more than a short prompt's is."""

    def predicted(prompt: Chat | Encode) -> int:
        return _predicted(comparison, guesses, Count(prompt)) or 0

    is_chat = isinstance(case.prompt, Chat)
    is_probe = (case.on_date(FROZEN_DATE) or case) in probes.probes(is_chat)
    if is_probe or not cuts.looks_cut(case.prompt, served, predicted):
        return False
    short = _counted(comparison, [(probes.CONTENTS if is_chat else probes.COMPLETIONS)[probes.SHORT]])
    return all(served - predicted(case.prompt) < count - predicted(each.prompt) for each, count in short)


def _by_dropped_arguments(comparison: Comparison, chat: Chat, served: int) -> list[Diagnosis]:
    """It costs one more request, which shows whether the server counts the chat alike without them."""
    bare = Count(edits.without_arguments(chat))
    if _predicted(comparison, [], bare) == _predicted(comparison, [], Count(chat)):
        return []
    if tokens_in(comparison.other.ask(bare)) != served:
        return []
    proof = "those arguments change the count of {reference}, and not that of {other}"
    left = comparison.pair.differs(bare)
    return [replace(ARGUMENTS_DROPPED, proof=proof), *(explain_count(comparison, left, bare) if left else ())]


_UNKNOWN = Diagnosis(
    Cause.UNKNOWN,
    "{other} counts another number of tokens in this prompt than {reference}",
    "encode",
    key="count",
    fix="Ask the server's operator for the prompt's text or IDs, or check the server behind this address.",
)
_CUT = Diagnosis(
    Cause.TRUNCATION,
    "{other} counts only a part of a long prompt, as a server does that cuts it down to its context",
    "truncation",
    key="counted-cut",
    fix=cuts.FIX,
)


def _refusal(mismatch: Mismatch, chat: Chat | None) -> Diagnosis:
    if mismatch.expected.is_refusal:
        summary = "{other} takes a prompt that {reference} refuses"
        return Diagnosis(Cause.TEMPLATE_SOURCE, summary, _TEMPLATE, key="counted-refused")
    if chat and chat.tools:
        summary, fix = "{other} refuses a chat with tools", "Start the server with tool calls switched on."
        return Diagnosis(Cause.INPUT_HANDLING, summary, "request", key="tools", fix=fix, by_design=True)
    return Diagnosis(Cause.INPUT_HANDLING, "{other} refuses this prompt", "request", key="counted")


def _predicted(comparison: Comparison, guesses: Sequence[_Guess], case: Count) -> int | None:
    prompt = case.prompt.on_date(str(datetime.now(UTC).date())) or case.prompt
    if isinstance(prompt, Chat):
        for guess in guesses:
            prompt = guess.edit(prompt)
        text = comparison.reference.ask(prompt).text if comparison.reference.can(prompt) else None
        if text is None:
            return None
        prompt = Encode(text)
    encoder = next((each.encoder for each in guesses if each.encoder), comparison.reference)
    ids = encoder.ask(prompt).ids
    return None if ids is None else len(ids) + sum(each.added for each in guesses)


def _counted(comparison: Comparison, cases: Sequence[Count]) -> list[tuple[Count, int]]:
    """Returns the probes that both sides answer, each with the server's count."""
    answered = comparison.pair.ask_both(list(filter(comparison.pair.can, cases))).answered
    return [(case, tokens_in(comparison.other.ask(case)) or 0) for case in cases if case in answered]


def _first_that_fits(
    comparison: Comparison,
    given: Sequence[_Guess],
    choices: Sequence[Sequence[_Guess]],
    cases: Sequence[Count],
) -> list[_Guess] | None:
    counted = _counted(comparison, cases)
    for guesses in choices if len(counted) > 1 else ():
        if all(_predicted(comparison, [*given, *guesses], case) == count for case, count in counted):
            proof = f"with that change, {{reference}} gives the server's count on all {len(counted)} probes"
            # Any one token more or less would give the same counts as BOS does.
            return [
                each if each.added else replace(each, diagnosis=replace(each.diagnosis, proof=proof))
                for each in guesses
            ]
    return None


@once
def _usual_guesses(comparison: Comparison, of_chats: bool) -> list[_Guess] | None:
    """Returns the fewest guesses that give the count of each plain probe, or None if no guesses do."""
    renderings = list(_renderings()) if of_chats else []
    choices = product([None, *renderings], [None, *_encoders(comparison)], [None, *_special_tokens()])
    fewest_first = sorted((list(filter(None, each)) for each in choices), key=len)
    cases = probes.PLAIN_CHATS if of_chats else probes.probes(of_chats)
    return _first_that_fits(comparison, [], fewest_first, cases)


def _with_template(template: str, chat: Chat) -> Chat:
    return structs.replace(chat, template=template)


def _renderings() -> Iterator[_Guess]:
    for defaults, diagnosis in thinking_defaults(Chat([])):
        yield _Guess(diagnosis, partial(Chat.with_template_defaults, defaults=defaults))
    yield _Guess(SYSTEM_DROPPED, edits.without_system)
    for template in _BARE_TEMPLATES:
        yield _Guess(NO_TEMPLATE, partial(_with_template, template))
    summary = "{other} renders chats as plain ChatML, and not by the model's template"
    fix = "Give the server the model's chat template. If it is llama-server, start it without --no-jinja."
    chatml = Diagnosis(Cause.TEMPLATE_SOURCE, summary, _TEMPLATE, key="chatml", fix=fix)
    yield _Guess(chatml, partial(_with_template, _CHATML))


def _encoders(comparison: Comparison) -> Iterator[_Guess]:
    ours, model = comparison.reference_pipeline(), comparison.reference.model
    if ours and model and (written := as_written(model)) and ours.differing_parts(written):
        summary = "{other} runs tokenizer.json as written, and transformers replaces a part of it"
        yield _Guess(
            Diagnosis(Cause.CLASS_REBUILDS_PIPELINE, summary, "pre-tokenizer"), encoder=Local(written)
        )
    if ours and not ours.byte_level:
        yield _Guess(conversions.PREFIXES_ADDED, encoder=Local(conversions.with_prefix_everywhere(ours)))
    if comparison.base:
        summary = "the server runs the base model's tokenizer"
        yield _Guess(Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, "vocabulary"), encoder=comparison.base)


def _special_tokens() -> Iterator[_Guess]:
    for added, how in (
        (1, "more in every prompt, as one that adds BOS"),
        (-1, "less, as one that drops BOS"),
    ):
        summary = f"{{other}} counts one token {how} does"
        yield _Guess(Diagnosis(Cause.BOS_EOS_COUNT, summary, "post-processor", key="counted"), added=added)


def _with_keys(
    strict: bool | None, closed: bool, tool: edits.Json, function: edits.Json
) -> tuple[edits.Json, edits.Json]:
    if closed and isinstance(parameters := function.get("parameters"), dict):
        function = function | {"parameters": parameters | {"additionalProperties": False}}
    return tool, function if strict is None else function | {"strict": strict}


@once
def _guesses_on_tools(comparison: Comparison) -> list[_Guess]:
    summary, fix = "{other} leaves the tools out of the prompt", "Serve with a template that prints tools."
    dropped = Diagnosis(Cause.TEMPLATE_DROPS_CONTENT, summary, _TEMPLATE, key="counted-tools", fix=fix)
    choices = [[], [_Guess(dropped, lambda chat: structs.replace(chat, tools=None))]]
    for strict, closed in ((False, False), (True, False), (None, True), (True, True), (False, True)):
        keys = ["strict"] * (strict is not None) + ["additionalProperties"] * closed
        edit = partial(edits.in_tools, partial(_with_keys, strict, closed))
        choices.append([_Guess(keys_added(f"as many tokens as {' and '.join(keys)} take"), edit)])
    return _first_that_fits(comparison, _usual_guesses(comparison, True) or [], choices, probes.TOOLS) or []


def _by_pattern(comparison: Comparison, case: Count) -> list[Diagnosis]:
    """Where no guess fits, tells from which probes are off, and by how much, where the difference lies."""
    is_chat = isinstance(case.prompt, Chat)
    contents = probes.CONTENTS if is_chat else probes.COMPLETIONS

    def excesses(*cases: Count) -> set[int]:
        counted = _counted(comparison, cases)
        return {
            count - (tokens_in(found.expected) or 0) if (found := comparison.pair.differs(each)) else 0
            for each, count in counted
        }

    short = excesses(contents[probes.SHORT])
    odd = [name for name, probe in contents.items() if short and excesses(probe) - short]
    if probes.WORDS in odd:
        summary = "{other} counts plain words differently from {reference}, as another vocabulary does"
        return [Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, "vocabulary", key="counted")]
    if is_chat and odd == [probes.ENDS] and not any(short):
        summary = "only one of {both} trims the white space around a message"
        return [
            Diagnosis(Cause.TEMPLATE_SOURCE, summary, _TEMPLATE, None, "counted-trim", _SHIP_THE_TEMPLATE)
        ]
    found, case = [], case.on_date(FROZEN_DATE) or case
    if odd and (case not in probes.probes(is_chat) or any(case == contents[name] for name in odd)):
        summary = f"{{both}} count plain words alike, but not {' or '.join(odd)}"
        found.append(Diagnosis(Cause.IMPLEMENTATION_GAP, summary, "pre-tokenizer", key="counted"))
    with_system, later = (excesses(*each) if is_chat else short for each in (probes.SYSTEM, probes.TURNS))
    if later - short:
        key, summary = (
            "turns",
            "{other} counts more or fewer tokens for each turn, so it has another template",
        )
    elif any(short) and with_system == {0}:
        key, summary = (
            "system",
            "{other} has another default system prompt: with one given, the counts are equal",
        )
    elif with_system - short:
        key, summary = "system-turn", "{other} renders a system message differently from {reference}"
    elif any(short):
        key, summary = (
            "frame",
            "{other} is off by the same number of tokens in every prompt, whatever its length",
        )
    else:
        return found or [_UNKNOWN]
    return [
        *found,
        Diagnosis(Cause.TEMPLATE_SOURCE, summary, _TEMPLATE, None, f"counted-{key}", _SHIP_THE_TEMPLATE),
    ]
