"""Causes in a tokenizer that was converted from the model's, as llama.cpp's is from a GGUF file."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer, Case, Chat, Decode, Encode
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.compare.chats import turn_ending
from parity.compare.inspected import InspectedModel
from parity.compare.special_text import any_of
from parity.explain.causes.pipeline import edit_reproduces, gives, run
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.memo import once
from parity.models.pipeline import Pipeline
from parity.models.spelling import WORD_MARK, token_bytes

_PREFIX_EVERYWHERE = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": WORD_MARK},
        {"type": "Replace", "pattern": {"String": " "}, "content": WORD_MARK},
    ],
}
_PATTERN_NAMES = ("llama-bpe", "smaug-bpe", "qwen2", "gpt-2", "smollm", "tekken", "gpt-4o", "deepseek-v3")
_PATTERN_PROBES = [
    Encode(text)
    for text in ("In 2026, 12345.5 of 1000000", "I'LL go;\r\n\n  they'd camelCase_it/\n", "a  (b)... 雪が é")
]
"""The named patterns differ on these."""
_NEW_RANGES = """
    897 CF3 ECE 1C89-1C8A A7CB-A7CD A7DA-A7DC 105C0-105F3 10D40-10D85 10EC2-10EFF 1123F-11241
    11380-113E2 116D0-116E3 11BC0-11BF9 11F00-11F5A 1342F 13440-143FA 16100-16139 16D40-16D79 18CFF
    1B132 1B155 1CCF0-1CCF9 1D2C0-1D2D3 1DF25-1DF2A 1E030-1E08F 1E4D0-1E5FA 2B739 2EBF0-2EE5D
    31350-323AF
"""
"""The letters, marks and numbers of Unicode 15 and 16, with the unassigned code points between them."""
_NEW_CHARACTER = re.compile(
    "[{}]".format("".join(re.sub(r"\w+", lambda code: chr(int(code[0], 16)), _NEW_RANGES).split()))
)
_SERVE_ELSEWHERE = "Send this server the IDs that training used, or serve the model with vLLM."

ADDED_TO_CHATS = Diagnosis(
    Cause.BOS_EOS_COUNT,
    "{other} adds special tokens after applying the chat template, and training did not",
    "post-processor",
    "with none added, the prompt that {other} renders has the expected IDs",
    "added-to-chats",
    "Convert with add_bos_token and add_eos_token as the chats were trained, or serve with "
    "--override-kv tokenizer.ggml.add_bos_token=bool:false.",
)
PREFIXES_ADDED = Diagnosis(
    Cause.PREFIX_AFTER_SPECIAL,
    "{other} puts a prefix space (▁) after each special token, and {reference} does not",
    "pre-tokenizer",
    key="converted",
    fix=_SERVE_ELSEWHERE,
)


class AddingNothing(Side):
    """A server's chats as it would encode them if it added no special token to what its template wrote."""

    def __init__(self, server: Side, reference: Side) -> None:
        super().__init__(server.info, server.model)
        self._server, self._reference = server, reference

    def answer(self, cases: Sequence[Case]) -> list[Answer]:
        return list(map(self._bare, cases, self._server.answer(cases)))

    def served_template(self) -> str | None:
        return self._server.served_template()

    def _bare(self, case: Case, served: Answer) -> Answer:
        if not isinstance(case, Chat) or served.text is None:
            return served
        facts, text = self._reference.facts(), served.text
        bos = facts and facts.roles.get("bos")
        # The server takes BOS off the prompt where it is going to add one.
        was_written = bos and (self._reference.ask(case).text or "").startswith(bos.content)
        if bos and was_written and not text.startswith(bos.content) and (served.ids or [])[:1] == [bos.id]:
            text = bos.content + text
        return Answer(self._server.ask(Encode(text)).ids, text)


@once
def adding_nothing(comparison: Comparison) -> Comparison:
    other = AddingNothing(comparison.other, comparison.reference)
    pair = Pair(comparison.reference, other)
    return Comparison(pair, comparison.pool, comparison.options, base=comparison.base)


def explain_conversion(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    ours, case = comparison.reference_pipeline(), mismatch.case
    traits = comparison.other.traits
    refuses_ids = bool(traits.program) and isinstance(case, Decode) and mismatch.actual.is_refusal
    if ours is None or not (traits.has_own_tokenizer or refuses_ids):
        return []
    if isinstance(case, Decode):
        return list(_of_decoding(comparison, ours, mismatch, case))
    if not isinstance(case, Encode) or mismatch.actual.ids is None:
        return []
    if case.add_special_tokens:
        bare = comparison.pair.differs(replace(case, add_special_tokens=False))
        return explain_conversion(comparison, bare) if bare else []
    return (
        list(_by_prefixes(ours, mismatch, case))
        or list(_by_added_tokens(comparison, ours, mismatch, case))
        or list(_by_unicode(comparison, case))
    )


def with_prefix_everywhere(pipeline: Pipeline) -> Pipeline:
    return pipeline.replacing(normalizer=_PREFIX_EVERYWHERE, pre_tokenizer=None)


def _by_prefixes(ours: Pipeline, mismatch: Mismatch, case: Encode) -> Iterator[Diagnosis]:
    if ours.byte_level:
        return
    theirs = with_prefix_everywhere(ours)
    if not edit_reproduces(ours, theirs, mismatch):
        return
    proof = "with a prefix space before each piece of text, {reference} gives the same IDs"
    led = replace(case, text=f"x{case.text}")
    if not gives(theirs, led, run(ours, led) or mismatch.actual):
        yield dataclasses.replace(PREFIXES_ADDED, proof=proof)
    if case.text.startswith((" ", WORD_MARK)):
        summary = "{other} puts a prefix space (▁) before a leading space, and {reference} does not"
        yield Diagnosis(Cause.PREFIX_AT_START, summary, "pre-tokenizer", proof)


def _by_added_tokens(
    comparison: Comparison, ours: Pipeline, mismatch: Mismatch, case: Encode
) -> Iterator[Diagnosis]:
    lost = set(mismatch.expected.ids or ()) - set(mismatch.actual.ids or ())
    as_text = tuple(
        token
        for token, token_id in ours["added_tokens"].items()
        if token_id in lost and token_id not in (comparison.other.ask(Encode(token)).ids or ())
    )
    if as_text and comparison.pair.agrees_on(replace(case, text=any_of(as_text).sub("x", case.text))):
        yield Diagnosis(
            Cause.ADDED_TOKEN_FLAGS,
            "{other} reads an added token as text: the GGUF lacks it, or gives it a normal token's type",
            "added tokens",
            "it does not get its ID even on its own, and without it {both} agree",
            "token-types",
            "Convert the model again, from a folder whose tokenizer.json lists that token in `added_tokens`.",
        )
        return
    plain = {"lstrip": False, "rstrip": False, "single_word": False}
    flags = {token: each | plain for token, each in ours["added_flags"].items()}
    if flags != ours["added_flags"] and edit_reproduces(ours, ours.replacing(added_flags=flags), mismatch):
        yield Diagnosis(
            Cause.ADDED_TOKEN_FLAGS,
            "a GGUF has no place for an added token's lstrip, rstrip or single_word",
            "added tokens",
            "with those flags off, {reference} gives the same IDs",
            "lost-flags",
            _SERVE_ELSEWHERE,
        )


def _by_unicode(comparison: Comparison, case: Encode) -> Iterator[Diagnosis]:
    older = replace(case, text=_NEW_CHARACTER.sub("x", case.text))
    if older != case and comparison.pair.agrees_on(older):
        yield Diagnosis(
            Cause.IMPLEMENTATION_GAP,
            "{other} has older Unicode tables than {reference}",
            "pre-tokenizer",
            "without the newest characters {both} agree",
            "older-unicode",
            "Upgrade llama.cpp, or keep those characters out of prompts.",
            by_design=True,
        )


@once
def _fitting_names(comparison: Comparison) -> dict[str, Side]:
    """Returns the server as it is under each other name of a split pattern that may be the model's."""
    fitting = {}
    for name in _PATTERN_NAMES:
        side = comparison.restarted(replace(comparison.options, gguf_pattern=name))
        if side and not Pair(comparison.reference, side).compare(_PATTERN_PROBES):
            fitting[name] = side
    return fitting


def explain_by_pattern_name(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    """A GGUF holds no split pattern. It holds a name, by which llama.cpp picks one and its options."""
    gguf, ours, case = comparison.other.info.gguf, comparison.reference_pipeline(), mismatch.case
    if gguf is None or ours is None or not ours.byte_level or not isinstance(case, Encode):
        return []
    bare = replace(case, add_special_tokens=False)
    if not comparison.pair.differs(bare):
        return []
    for name, side in _fitting_names(comparison).items():
        if Pair(comparison.reference, side).agrees_on(bare):
            shown = re.sub(r"[^\w.-]", "?", gguf.pre or "default")
            return [
                Diagnosis(
                    Cause.PRE_TOKENIZER_CHANGED,
                    f"the GGUF names the split pattern `{shown}`, under which {{other}} does not split or "
                    "look up words as the model does",
                    "pre-tokenizer",
                    f"under the name `{name}` {{both}} agree",
                    "pattern-name",
                    f"Set tokenizer.ggml.pre to `{name}` and check again, since a name also decides whether "
                    "BOS is added.",
                )
            ]
    return []


def stop_differences(
    inspected: InspectedModel, served: list[int]
) -> Iterator[tuple[Diagnosis, dict[str, list[int]]]]:
    """Compares the IDs on which llama.cpp stops with the folder's. Each diagnosis has the values to show."""
    ours, special = inspected.stops().ids, {token.id for token in inspected.facts.special_tokens}
    values = {"the folder's stop IDs": ours, "llama.cpp's stop IDs": served}
    extra = [each for each in served if each not in ours]
    # By their names, llama.cpp makes stops of special tokens that a model may never write.
    templates = " ".join(inspected.facts.chat_templates.values())
    ending = turn_ending(inspected)
    unused = [each for each in extra if each in special and inspected.piece(each) not in templates]
    unused += [each for each in extra if each == ending]
    kinds = {
        "missing-stop": (
            [each for each in ours if each not in served],
            "does not stop on {}, and the folder does",
        ),
        "extra-stop": (
            [each for each in extra if each not in unused],
            "stops on {}, and the folder does not",
        ),
        "unused-stop": (unused, "also stops on {}, which the template does not write inside an answer"),
    }
    for key, (ids, words) in kinds.items():
        if ids:
            summary = "{other} " + words.format(
                ", ".join(f"{inspected.piece(each)} ({each:d})" for each in ids)
            )
            fix = (
                "Set tokenizer.ggml.eos_token_id and eot_token_id in the GGUF to the folder's stop tokens, "
                "or convert it again."
            )
            yield (
                Diagnosis(
                    Cause.EOS_PAD_DRIFT, summary, "special IDs", None, key, fix, by_design=ids is unused
                ),
                values,
            )


def _of_decoding(
    comparison: Comparison, ours: Pipeline, mismatch: Mismatch, case: Decode
) -> Iterator[Diagnosis]:
    known = [token for token in case.ids if token in ours.pieces]
    if known != case.ids:
        if mismatch.actual.is_refusal and not comparison.other.ask(replace(case, ids=known)).is_refusal:
            yield Diagnosis(
                Cause.INPUT_HANDLING,
                "{other} refuses to decode an ID outside the vocabulary",
                "decoder",
                "without that ID it answers",
                "unknown-ids",
                "Decode only the IDs that the server gave.",
                by_design=True,
            )
        return
    joined = b"".join(token_bytes(ours.pieces[token], ours) for token in known).decode(errors="replace")
    if joined != mismatch.actual.text:
        return
    proof = "the tokens' bytes, joined as they are, give the text of {other}"
    if joined == f" {mismatch.expected.text}":
        yield Diagnosis(
            Cause.DECODE_OPTIONS,
            "/detokenize keeps the first token's leading space, as is right for text that follows a prompt",
            "decoder",
            proof,
            "leading-space",
            "Strip that space where you decode a whole text.",
            concerns_other_readers=True,
        )
    elif "\ufffd" in joined:
        summary = "{both} replace invalid UTF-8 differently"
        yield Diagnosis(Cause.LOSSY_BYTES, summary, "decoder", proof, by_design=True)
