"""Why a pooling route gives a model another input than training did. Each proof changes the request."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from parity.cases import Encode, Pooled
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.compare.special_text import any_of
from parity.errors import InputError, NotRunError
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models import sentence_files

_PROMPT = Diagnosis(
    Cause.EMBEDDING_PROMPT,
    "{reference} puts the model's default prompt before each text, and {other} does not",
    "prompt",
    "with the prompt written into the request, that difference is gone",
    "default",
)
_NAMED_PROMPT = Diagnosis(
    Cause.EMBEDDING_PROMPT,
    "with input_type, /v2/embed adds a prompt otherwise than {reference} does",
    "prompt",
    key="named",
    by_design=True,
)
_cut = partial(Diagnosis, Cause.TRUNCATION, stage="truncation", by_design=True)
_SIDE_IN_REQUEST = _cut(
    "with truncation_side in the request, {other} can drop the last special token, or the whole document",
    proof="without truncation_side, that difference is gone",
    key="side-in-request",
    fix="Leave truncation_side out of requests.",
)
_SIDE_OF_TOKENIZER = _cut(
    "the tokenizer's truncation_side is left, so training keeps a long text's end, and {other} its start",
    proof="with truncation_side=left in the request, {both} agree",
    key="tokenizer-side",
    fix="Send truncation_side=left, or cut long texts in the client.",
)
_LOWERED_SPECIAL_TEXT = Diagnosis(
    Cause.LOWERCASING,
    "with do_lower_case, {other} gives a special token's text a new ID, which the embedding may not have",
    "added tokens",
    "without that token's text, {both} agree",
    "special-text",
    "Keep special tokens' text out of inputs. If the tokenizer lowercases by itself, drop do_lower_case.",
    by_design=True,
)
_EMPTY_DOCUMENT = Diagnosis(
    Cause.PAIR_ENCODING,
    "{other} takes a pair with an empty document for a single text, and leaves out a separator",
    "post-processor",
    "with a document that is not empty, {both} agree",
    "empty-document",
    "Drop empty documents before they are sent.",
    by_design=True,
)
_EMPTY_TEXT = Diagnosis(
    Cause.INPUT_HANDLING,
    "{both} treat an empty text differently",
    "input",
    "with a text that is not empty, they agree",
    "empty-text",
    "Drop empty texts before they are sent.",
    by_design=True,
)
_OTHER_CONFIG = Cause.LOADER_ROUTING, "changes how vLLM builds the model's input"
_FLAGS = {
    "--chat-template": (
        Cause.TEMPLATE_SOURCE,
        "makes vLLM render the input with a template that {reference} does not use",
    ),
    "--default-chat-template-kwargs": (
        Cause.TEMPLATE_HIDDEN_INPUTS,
        "passes the template arguments that {reference} does not",
    ),
    "--chat-template-content-format": (Cause.TEMPLATE_RENDERER, "changes what the template is given"),
    "--tokenizer": (Cause.WRONG_TOKENIZER_SERVED, "makes vLLM load other tokenizer files than the model's"),
    "--pooler-config": (Cause.INPUT_HANDLING, "changes which requests vLLM takes"),
    "--hf-overrides": _OTHER_CONFIG,
    "--hf-config-path": _OTHER_CONFIG,
}


def explain_pooled(comparison: Comparison, mismatch: Mismatch, case: Pooled) -> list[Diagnosis]:
    if mismatch.expected.is_refusal:
        summary = "{reference} refuses an input that {other} takes"
        return [Diagnosis(Cause.INPUT_HANDLING, summary, "input", key="pooled:refused")]
    found = _by_request(comparison, case)
    if all(each.proof for each in found) or mismatch.expected.ids == mismatch.actual.ids:
        return found
    # A text that is too long is refused with a flag and without it, so it is also sent to be cut.
    tried = [case, replace(case, truncate_prompt_tokens=-1)]
    for by_flag, without in _without_each_flag(comparison):
        if all(without.other.ask(each).agrees_with(comparison.other.ask(each)) for each in tried):
            continue
        rest = _by_request(without, case) if without.pair.differs(case) else []
        if all(each.proof or each.cause is Cause.TRUNCATION for each in rest):
            return [by_flag, *rest]
    return found


def _by_request(comparison: Comparison, case: Pooled) -> list[Diagnosis]:
    trial, found = _Trial(comparison, case), []
    for diagnosis in trial.corrections():
        found.append(diagnosis)
        if trial.agrees(trial.request):
            return found
    if not (found and found[-1].key in (_SIDE_OF_TOKENIZER.key, "shorter")):  # No request ends these two.
        found.append(trial.by_content())
        if found[-1].proof:
            return found
    return [dataclasses.replace(each, proof=None) for each in found]


def _without_each_flag(comparison: Comparison) -> Iterator[tuple[Diagnosis, Comparison]]:
    flags, model = comparison.serve_flags(), comparison.reference.model
    for name, (cause, effect) in _FLAGS.items():
        given = [flag for flag in flags.significant if flag.partition(".")[0] == name]
        if not (given and model):
            continue
        options = replace(comparison.options, serve_args=flags.without(given).words())
        try:
            pair = Pair(comparison.reference, comparison.pool.load(comparison.other.name, model, options))
        except (NotRunError, InputError):
            continue
        fix = f"Serve without {name}. If training had the same input as it makes, accept this finding."
        found = Diagnosis(
            cause, f"{name} {effect}", "request", "without it, that difference is gone", name, fix
        )
        yield found, dataclasses.replace(comparison, pair=pair, options=options)


def named_for_lowercasing(comparison: Comparison, diagnosis: Diagnosis) -> Diagnosis:
    """Under do_lower_case, vLLM adds each special token to its tokenizer again, in lower case."""
    if diagnosis.key != "added_tokens" or not comparison.other.can(Pooled("")):
        return diagnosis
    model, ours, theirs = comparison.other.model, comparison.reference_pipeline(), comparison.other.pipeline()
    if not (model and ours and theirs):
        return diagnosis
    own, served = ours["added_tokens"], theirs["added_tokens"]
    is_only_that = own.items() <= served.items() and served.keys() - own <= {each.lower() for each in own}
    if is_only_that and sentence_files.input_config(model).get("do_lower_case"):
        return dataclasses.replace(_LOWERED_SPECIAL_TEXT, proof=diagnosis.proof)
    return diagnosis


class _Trial:
    """A request that is corrected step by step, until the server gives training's input."""

    def __init__(self, comparison: Comparison, case: Pooled) -> None:
        model, facts = comparison.reference.model, comparison.reference.facts()
        assert model is not None and facts is not None
        self._pair, self._model, self._facts = comparison.pair, model, facts
        self._given, self.request, self._prompt = case, case, ""
        self._comparison = comparison

    def _as_sent(self, case: Pooled) -> Pooled:
        return replace(case, text=self._prompt + case.text)

    def agrees(self, case: Pooled) -> bool:
        served = self._pair.other.ask(self._as_sent(case))
        return served.error is None and served.agrees_with(self._pair.expected(case))

    def corrections(self) -> Iterator[Diagnosis]:
        """Makes each correction that the model's files call for, and yields what it corrects."""
        if self.request.prompt_name is not None:
            return
        if not sentence_files.uses_chat_template(self._model):
            self._prompt = sentence_files.default_prompt(self._model)
        if self._prompt:
            yield _PROMPT
        length, context = len(self._pair.expected(self.request).ids or ()), self._pair.other.info.context
        limit = sentence_files.max_length(self._model, self._facts)
        if context is not None and context < length:
            summary = f"{{other}} takes {context:,} tokens, and {{reference}} takes more"
            yield _cut(
                summary, key="shorter", fix="Raise --max-model-len, or train on texts that are as short."
            )
        elif length == limit:
            yield from self._truncations(length)

    def _truncations(self, limit: int) -> Iterator[Diagnosis]:
        if self.request.truncation_side is not None:
            self.request = replace(self.request, truncation_side=None)
            yield _SIDE_IN_REQUEST
        cut = replace(self.request, truncate_prompt_tokens=limit)
        whole, short = self._pair.other.answer([self._as_sent(self.request), self._as_sent(cut)])
        cuts = f"{{reference}} cuts an input to {limit:,} tokens"
        proof = f"with truncate_prompt_tokens={limit}, that difference is gone"
        fix = f"Send truncate_prompt_tokens={limit} with each request, or split long texts."
        self.request = cut
        if whole.is_refusal and not short.is_refusal:
            yield _cut(f"{cuts}, and {{other}} refuses a longer one", proof=proof, key="refused", fix=fix)
        elif len(whole.ids or ()) > limit:
            summary = f"{cuts}, and {{other}} gives the model all of it"
            pooler = self._comparison.serve_flags().value("--pooler-config")
            if isinstance(pooler, dict) and pooler.get("enable_chunked_processing"):
                summary += ", with enable_chunked_processing in --pooler-config"
                fix = f"Leave enable_chunked_processing out of --pooler-config. {fix}"
            # Only sentence-transformers saves the length that training used.
            is_guess = not sentence_files.is_sentence_model(self._model)
            yield _cut(summary, proof=proof, key="longer", fix=fix, by_design=is_guess)
        if self._facts.options.get("truncation_side") == "left":
            self.request = replace(cut, truncation_side="left")
            yield _SIDE_OF_TOKENIZER

    def _agrees_once(self, edit: Callable[[str], str]) -> bool:
        case = self.request
        document = None if case.document is None else edit(case.document)
        edited = replace(case, text=edit(case.text), document=document)
        return edited != case and self.agrees(edited)

    def by_content(self) -> Diagnosis:
        if self._agrees_once(lambda text: text or "a"):
            return _EMPTY_DOCUMENT if self.request.document == "" else _EMPTY_TEXT
        if sentence_files.input_config(self._model).get("do_lower_case"):
            special = any_of(tuple(token.content for token in self._facts.special_tokens))
            if self._agrees_once(partial(re.compile(special.pattern, re.IGNORECASE).sub, "a")):
                return _LOWERED_SPECIAL_TEXT
            if self._agrees_once(str.lower):
                is_rare = self._agrees_once(lambda _: "Tide")
                differs = "lowercases some letters otherwise" if is_rare else "does not"
                summary = f"with do_lower_case, {{reference}} lowercases each text, and {{other}} {differs}"
                proof, key = "in lower case, {both} agree", "letters" if is_rare else "ignored"
                return Diagnosis(Cause.LOWERCASING, summary, "normalizer", proof, key, by_design=is_rare)
        return self._unproven()

    def _unproven(self) -> Diagnosis:
        case = self._given
        if case.prompt_name is not None:
            return _NAMED_PROMPT
        # Each side cuts a long text in its own way: only training keeps the end of a chat template.
        is_unusual = self.request.truncate_prompt_tokens is not None
        named = partial(Diagnosis, key="pooled", by_design=is_unusual)
        expected, served = self._pair.expected(case), self._pair.other.ask(self._as_sent(self.request))
        if expected.ids == served.ids:
            return named(
                Cause.PAIR_ENCODING,
                "{both} give the same IDs other token types",
                "token types",
                key="token-types",
            )
        if case.document == "" and served.ids == self._pair.other.ask(Encode(case.text, True)).ids:
            return dataclasses.replace(_EMPTY_DOCUMENT, proof=None)
        if case.document is not None and self._model.configured.config_value("use_sep_token") is False:
            summary = "{reference} tokenizes a query and a document as a pair, and {other} as one text"
            fix = "Set use_sep_token to true in config.json, unless training also joined the two texts."
            return named(Cause.PAIR_ENCODING, summary, "post-processor", key="one-text", fix=fix)
        if sentence_files.uses_chat_template(self._model) and case.document is not None:
            summary = "{both} give other IDs for a pair in the chat template"
            fix = "If vLLM adds special tokens around the template's text, send add_special_tokens=false."
            return named(Cause.TEMPLATE_SOURCE, summary, "chat template", fix=fix)
        if sentence_files.uses_chat_template(self._model):
            summary = (
                f"{{reference}} renders each input with the chat template, and {case.route} gives other IDs"
            )
            fix = "Send the input as `messages`, or render it in the client."
            return named(Cause.TEMPLATE_SOURCE, summary, "chat template", fix=fix)
        if sentence_files.tokenizer_arguments(self._model).keys() - {"model_max_length"}:
            summary = "sentence_bert_config.json has arguments for the tokenizer, which {other} does not read"
            return named(Cause.LOADER_ROUTING, summary, "loader", fix="Move them to tokenizer_config.json.")
        verb = "refuses" if served.error else "differs on"
        return named(Cause.UNKNOWN, f"{{other}} {verb} this input, and no known cause explains it", "encode")
