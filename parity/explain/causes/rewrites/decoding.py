"""Rewrites of the IDs to decode or stream, or of their options."""

from collections.abc import Callable

from msgspec.structs import replace

from parity.cases import Case, Decode, Stream
from parity.causes import Cause
from parity.compare import Mismatch
from parity.explain.causes.rewrites.common import Rewrite, reimplemented
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models.spelling import token_bytes


def _always(comparison: Comparison, mismatch: Mismatch) -> bool:
    return True


def _holds_special_ids(comparison: Comparison, mismatch: Mismatch) -> bool:
    case = mismatch.case
    ids = case.output if isinstance(case, Stream) else case.ids if isinstance(case, Decode) else []
    return not set(comparison.special_ids().values()).isdisjoint(ids)


def _may_clean_up(comparison: Comparison, mismatch: Mismatch) -> bool:
    """vLLM's /detokenize takes no such option, and obeys the folder's configuration."""
    facts, case = comparison.reference.facts(), mismatch.case
    is_configured = bool(facts and facts.options.get("clean_up_tokenization_spaces"))
    return isinstance(case, Decode) and (is_configured or case.clean_up is not False)


def _keeping(case: Decode | Stream, keep: Callable[[int], bool]) -> Case:
    if isinstance(case, Decode):
        return replace(case, ids=list(filter(keep, case.ids)))
    return replace(case, prompt=list(filter(keep, case.prompt)), output=list(filter(keep, case.output)))


def _known(comparison: Comparison, token: int) -> bool:
    pipeline = comparison.reference_pipeline()
    return pipeline is None or token in pipeline.pieces


def _whole_characters(comparison: Comparison, token: int) -> bool:
    pipeline = comparison.reference_pipeline()
    if pipeline is None or token not in pipeline.pieces:
        return True
    return "\ufffd" not in token_bytes(pipeline.pieces[token], pipeline).decode(errors="replace")


DECODING = (
    Rewrite(
        Diagnosis(
            Cause.IMPLEMENTATION_GAP,
            "an ID outside the vocabulary is not passed over",
            stage="decoder",
            proof="without that ID {both} agree",
            key="unknown-ids",
        ),
        _always,
        lambda comparison, case: _keeping(case, lambda token: _known(comparison, token)),
    ),
    Rewrite(
        Diagnosis(
            Cause.DECODE_OPTIONS,
            "one of {both} applies clean_up_tokenization_spaces",
            stage="decoder",
            proof="with it set alike {both} agree",
            key="clean-up",
            by_design=True,
        ),
        _may_clean_up,
        lambda _, case: replace(case, clean_up=None if case.clean_up is False else False),
    ),
    Rewrite(
        Diagnosis(
            Cause.DECODE_OPTIONS,
            "one of {both} decodes in another way when special tokens are kept",
            stage="decoder",
            proof="with them skipped {both} agree",
            key="keep-special",
        ),
        reimplemented,
        lambda _, case: replace(case, skip_special_tokens=True),
    ),
    Rewrite(
        Diagnosis(
            Cause.DECODE_OPTIONS,
            "{both} skip or print different special tokens",
            stage="decoder",
            proof="without those IDs {both} agree",
            key="special",
        ),
        _holds_special_ids,
        lambda comparison, case: _keeping(case, lambda token: token not in comparison.special_ids().values()),
    ),
    Rewrite(
        Diagnosis(
            Cause.LOSSY_BYTES,
            "{both} replace bytes that are no valid UTF-8 in different ways",
            stage="decoder",
            proof="without the IDs of partial characters {both} agree",
        ),
        lambda _, mismatch: "\ufffd" in f"{mismatch.expected.text}{mismatch.actual.text}",
        lambda comparison, case: _keeping(case, lambda token: _whole_characters(comparison, token)),
    ),
)
