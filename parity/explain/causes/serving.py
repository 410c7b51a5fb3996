"""Causes in how a model is served: the server's flags, its renderer and its defaults."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from parity.backends import Side
from parity.backends.serve_args import CONTEXT, TOKENIZER_MODE
from parity.backends.sglang_args import without_flag
from parity.backends.worker.vllm_flags import grouped
from parity.cases import Answer, Case, Chat, PaddedChat
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.explain.causes import other_servers, reshapings
from parity.explain.causes.chat_edits import described_tools, without_arguments
from parity.explain.causes.request_layer import by_request_layer, left_after, reshaping_diagnosis
from parity.explain.causes.templates import ARGUMENTS_DROPPED, OTHER_TEMPLATE, thinking_defaults
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis

_OTHER_TOKENIZER = (
    Cause.WRONG_TOKENIZER_SERVED,
    "makes vLLM load different tokenizer files from the model's",
)
_LOADER_FLAGS = {
    "--tokenizer": _OTHER_TOKENIZER,
    "--tokenizer-revision": _OTHER_TOKENIZER,
    "--revision": _OTHER_TOKENIZER,
    "--hf-overrides": (Cause.LOADER_ROUTING, "makes vLLM choose another tokenizer or renderer"),
    "--hf-config-path": (Cause.LOADER_ROUTING, "makes vLLM choose another tokenizer or renderer"),
}
_CHAT_FLAGS = {
    "--chat-template": (Cause.TEMPLATE_SOURCE, "gives vLLM a different chat template from the model's"),
    "--default-chat-template-kwargs": (
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "passes the template arguments that training did not",
    ),
    "--mm-processor-kwargs": (Cause.IMAGE_PROCESSING, "changes how vLLM processes an image"),
    "--media-io-kwargs": (Cause.IMAGE_LOADING, "changes how vLLM opens an image"),
}
_SGLANG_FLAGS = _CHAT_FLAGS | {
    "--chat-template": (Cause.TEMPLATE_SOURCE, "gives SGLang a different chat template from the model's"),
    "--tokenizer-path": (
        Cause.WRONG_TOKENIZER_SERVED,
        "makes SGLang load different tokenizer files from the model's",
    ),
}
_OTHERWISE = {
    "--chat-template": "train with that template and ship it as the model's own",
    "--default-chat-template-kwargs": "name those arguments in --template-kwargs, if training did pass them",
}
_NOT_TRIED = (TOKENIZER_MODE, CONTEXT)
"""The mode and the context have explanations of their own."""
_Trials = Iterator[tuple[Diagnosis, Pair, Chat]]
"""Each is a diagnosis, with the changed sides or request whose agreement would prove it."""


class _Given(Side):
    """A side that makes one change to each chat before it renders it."""

    def __init__(self, side: Side, change: Callable[[Chat], Chat]) -> None:
        super().__init__(side.info, side.model)
        self._side, self._change = side, change

    def can(self, case: Case) -> bool:
        return self._side.can(self._change(case) if isinstance(case, Chat) else case)

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return self._side.answer([self._change(case) if isinstance(case, Chat) else case for case in cases])


def explain_chat(comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    if not comparison.is_served:
        return []
    if found := by_request_layer(comparison, pair, mismatch, chat):
        return found
    if found := other_servers.explain_by_renderer(comparison, mismatch, chat):
        return found
    for trials in (_of_the_request, _of_the_renderer, _of_sglangs_flags, _of_a_running_server):
        for diagnosis, sides, sent in trials(comparison, pair, mismatch, chat):
            if (rest := left_after(comparison, sides, sent)) is not None:
                return [diagnosis, *rest]
    return explain_by_flags(comparison, pair, chat) or _by_arguments_that_break(pair, mismatch, chat)


def _by_arguments_that_break(pair: Pair, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    """Some templates join a call's arguments to a text, which fails once a server has parsed them."""
    parsed = replace(reshapings.PARSED_ARGUMENTS.apply(chat), route="default")
    only_server_refuses = mismatch.actual.is_refusal and not mismatch.expected.is_refusal
    if not (only_server_refuses and pair.reference.can(parsed) and pair.reference.ask(parsed).is_refusal):
        return []
    return [
        Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "vLLM parses a tool call's arguments, and this template fails unless they are a string",
            "request",
            "given the arguments as an object, {reference} fails too",
            "arguments-as-text-only",
            "Pass the arguments through `tojson` in the template, for training too.",
            by_design=True,
        )
    ]


def _is_too_long(comparison: Comparison, mismatch: Mismatch) -> bool:
    context = comparison.other.info.context
    return context is not None and len(mismatch.expected.ids or ()) >= context


def explain_cut(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    whole, kept = mismatch.expected.ids or [], mismatch.actual.ids or []
    if not (_is_too_long(comparison, mismatch) and len(kept) + 1 == comparison.other.info.context):
        return None
    if not isinstance(mismatch.case, Chat):
        return None
    return Diagnosis(
        Cause.INPUT_HANDLING,
        "{other} cuts off the end of a prompt that does not fit its context, and tells no client",
        "request",
        "its IDs are the start of those of {reference}" if whole[: len(kept)] == kept else None,
        "cut",
        "Give the server a longer context. In SGLang, leave out --allow-auto-truncate too.",
    )


def explain_by_loader_flags(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    if not isinstance(mismatch.case, Chat):
        for diagnosis, sides in _without_each_sglang_flag(comparison, comparison.pair):
            if sides.agrees_on(mismatch.case):
                return [diagnosis]
    if isinstance(mismatch.case, Chat) or not any(
        flag.partition(".")[0] in _LOADER_FLAGS for flag in comparison.serve_flags().significant
    ):
        return []
    return explain_by_flags(comparison, comparison.pair, mismatch.case)


def explain_by_reshapings(comparison: Comparison, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    return by_request_layer(comparison, pair, mismatch, mismatch.case)


def _of_the_request(comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat) -> _Trials:
    kwargs = msgspec.json.decode(comparison.options.template_kwargs)
    if (sent := chat.with_template_defaults(kwargs)) != chat:
        shown = json.dumps(kwargs, ensure_ascii=False)
        diagnosis = Diagnosis(
            Cause.TEMPLATE_HIDDEN_INPUTS,
            f"training passed {shown} to the chat template, and {{other}} does not",
            "chat template",
            "with those arguments in the request, {both} agree",
            "training-arguments",
            f"Serve with --default-chat-template-kwargs {shlex.quote(shown)}.",
        )
        yield diagnosis, pair, sent
    if mismatch.actual.is_refusal and (described := described_tools(chat)) != chat:
        proof = "with a description and parameters for each tool, {both} agree"
        yield reshaping_diagnosis(reshapings.ADDED_NULL, chat, proof), pair, described
    if mismatch.actual.is_refusal and (lax := reshapings.STRICT_DROPPED.apply(chat)) != chat:
        diagnosis = Diagnosis(
            Cause.TEMPLATE_RENDERER,
            "{other} refuses a `strict` tool whose schema allows other properties",
            "request",
            "without `strict` it takes the chat",
            "strict-refused",
            reshapings.STRICT_DROPPED.fix,
            by_design=True,
        )
        yield diagnosis, pair, lax


def _of_the_renderer(comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat) -> _Trials:
    options, info = comparison.options, comparison.other.info

    def with_flags(*words: str) -> Side | None:
        return comparison.restarted(replace(options, serve_args=(*options.serve_args, *words)))

    if info.uses_harmony:
        if other := with_flags("--hf-overrides", '{"model_type": "llama", "architectures": ["Plain"]}'):
            diagnosis = Diagnosis(
                Cause.TEMPLATE_RENDERER,
                "for `model_type` gpt_oss, vLLM renders chats with Harmony and not with the chat template",
                "chat template",
                "under another model type {both} agree",
                "harmony",
                "Train on the IDs that Harmony renders. No flag makes vLLM use the template for this model.",
            )
            yield diagnosis, Pair(pair.reference, other), chat
    elif info.may_have_own_renderer and comparison.other.traits.follows_tokenizer_mode:
        if other := comparison.restarted(replace(options, tokenizer_mode="hf")):
            chooser = "the model's architecture" if options.tokenizer_mode == "auto" else TOKENIZER_MODE
            diagnosis = Diagnosis(
                Cause.LOADER_ROUTING,
                f"{chooser} gives vLLM a renderer of its own ({info.mode}), in place of the chat template",
                "loader",
                f"with {TOKENIZER_MODE} hf {{both}} agree",
                "own-renderer",
                f"Serve with {TOKENIZER_MODE} hf, or train on the IDs that this renderer gives.",
            )
            yield diagnosis, Pair(pair.reference, other), chat
    elif (
        mismatch.actual.is_refusal
        and comparison.other.traits.takes_serve_args
        and len(mismatch.expected.ids or ()) < (info.context or 0)
        and (other := with_flags("--chat-template-content-format", "string"))
    ):
        diagnosis = reshaping_diagnosis(
            reshapings.CONTENT_FORMAT, chat, "with the `string` format {both} agree"
        )
        yield diagnosis, Pair(pair.reference, other), chat


def _without_each_sglang_flag(comparison: Comparison, pair: Pair) -> Iterator[tuple[Diagnosis, Pair]]:
    words = comparison.other.info.flags
    for flag, _ in sorted(grouped(words), key=lambda each: each[0] not in _SGLANG_FLAGS):
        options = replace(comparison.options, sglang_args=without_flag(words, flag))
        if other := comparison.restarted(options):
            cause, effect = _SGLANG_FLAGS.get(
                flag, (Cause.LOADER_ROUTING, "changes the IDs that SGLang gives")
            )
            fix = f"Serve without {flag}, or {_OTHERWISE.get(flag, 'train on what it makes SGLang serve')}."
            proof = f"without {flag} {{both}} agree"
            yield (
                Diagnosis(cause, f"{flag} {effect}", "request", proof, flag, fix),
                Pair(pair.reference, other),
            )


def _of_sglangs_flags(comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat) -> _Trials:
    if mismatch.actual.is_refusal and _is_too_long(comparison, mismatch):
        return  # The context has an explanation of its own.
    for diagnosis, sides in _without_each_sglang_flag(comparison, pair):
        # What is left without a flag that changes nothing would be explained in its name.
        if not sides.other.ask(chat).agrees_with(mismatch.actual):
            yield diagnosis, sides, chat


def _of_a_running_server(comparison: Comparison, pair: Pair, mismatch: Mismatch, chat: Chat) -> _Trials:
    if not comparison.other.traits.remote:
        return
    for diagnosis, tools in other_servers.tools_with_added_keys(comparison, mismatch, chat):
        yield diagnosis, Pair(_Given(pair.reference, partial(replace, tools=tools)), pair.other), chat
    for defaults, diagnosis in thinking_defaults(chat):
        thinking = _Given(pair.reference, partial(Chat.with_template_defaults, defaults=defaults))
        yield diagnosis, Pair(thinking, pair.other), chat
    if template := comparison.other.served_template():
        with_theirs = _Given(pair.reference, lambda each: replace(each, template=template))
        yield OTHER_TEMPLATE, Pair(with_theirs, pair.other), chat
    if chat.template_kwargs:
        yield ARGUMENTS_DROPPED, Pair(_Given(pair.reference, without_arguments), pair.other), chat


def explain_by_flags(comparison: Comparison, pair: Pair, case: Case) -> list[Diagnosis]:
    """Returns the fewest flags without which two sides agree, and the reshapings that are then left."""
    flags = comparison.serve_flags()

    def left_without(names: list[str]) -> list[Diagnosis] | None:
        other = comparison.restarted(replace(comparison.options, serve_args=flags.without(names).words()))
        return left_after(comparison, Pair(pair.reference, other), case) if other else None

    needed = [flag for flag in flags.significant if flag not in _NOT_TRIED]
    known = [flag for flag in needed if flag.partition(".")[0] in _LOADER_FLAGS | _CHAT_FLAGS]
    # Each try starts vLLM again, so the flags that most often matter go first.
    for suspects in (*([flag] for flag in known), known, needed):
        if suspects and (rest := left_without(suspects)) is not None:
            for flag in suspects if len(suspects) > 1 else ():
                fewer = [each for each in suspects if each != flag]
                if fewer and (still := left_without(fewer)) is not None:
                    suspects, rest = fewer, still
            return [*(_flag_diagnosis(flag, suspects) for flag in suspects), *rest]
    return []


def _flag_diagnosis(flag: str, together: list[str]) -> Diagnosis:
    name = flag.partition(".")[0]
    cause, effect = (_LOADER_FLAGS | _CHAT_FLAGS).get(name, (Cause.TEMPLATE_RENDERER, "changes the prompt"))
    otherwise = _OTHERWISE.get(name, "train on what it makes vLLM serve")
    proof = f"without {' and '.join(together)} {{both}} agree"
    return Diagnosis(
        cause, f"{flag} {effect}", "request", proof, flag, f"Serve without {flag}, or {otherwise}."
    )


def unknown_template(comparison: Comparison, chat: Chat) -> Diagnosis:
    """What is left for a running server whose tokenizer agrees, once no reshaping gives its IDs."""
    if program := comparison.other.traits.program:
        facts, theirs = comparison.reference.facts(), comparison.other.served_template()
        if facts and theirs and theirs.strip() == (facts.template_for(None, chat.tools) or "").strip():
            summary = (
                f"{program} has the model's chat template, and its own template engine renders it differently"
            )
            return Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template", key="engine")
        summary = f"{program} renders this chat with another template, other arguments or another engine"
        return Diagnosis(Cause.TEMPLATE_SOURCE, summary, "chat template")
    return Diagnosis(
        Cause.TEMPLATE_SOURCE,
        "the server renders chats with a different template from the model's, or with different default "
        "chat_template_kwargs",
        "chat template",
        fix="Check its flags: give them to --serve-args, with --backend vllm. Or start it with "
        "--enable-tokenizer-info-endpoint, so that its template can be tried.",
    )


def explain_by_nulls(comparison: Comparison, chat: PaddedChat) -> Diagnosis | None:
    """Returns a diagnosis if only one side is given the nulls, and they change what that side renders."""
    sides = comparison.reference, comparison.other
    trainers = [side for side in sides if not side.traits.has_request_layer]
    sent = chat.as_asked(is_served=True)
    if (
        len(trainers) != 1
        or not trainers[0].can(sent)
        or trainers[0].ask(sent).agrees_with(trainers[0].ask(chat))
    ):
        return None
    return Diagnosis(
        Cause.TEMPLATE_RENDERER,
        "Parquet and Arrow fill missing keys with nulls, which reach the chat template in training and not "
        "in serving",
        "data set",
        "without those nulls {both} agree" if comparison.pair.agrees_on(sent) else None,
        key="padding-nulls",
        fix="Store `tools` as a JSON string and give the messages the type datasets.Json(), "
        "or drop the nulls before the template is applied.",
    )
