"""Rewrites of a text, or of its options."""

import re
from functools import cache
from typing import Any

from msgspec.structs import replace

from parity.cases import Encode
from parity.causes import Cause
from parity.compare import Mismatch
from parity.explain.causes.rewrites.common import (
    OUTSIDE_LIMITS,
    SPECIAL_TEXT,
    Rewrite,
    reimplemented,
    special_pattern,
    specials_differ,
)
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models.spelling import WORD_MARK


def _cut_bos(comparison: Comparison, mismatch: Mismatch) -> bool:
    """The IDs were sliced after encoding, where transformers truncates before it adds BOS."""
    case = mismatch.case
    if not isinstance(case, Encode) or case.truncate is None or not case.add_special_tokens:
        return False
    if not comparison.other.traits.may_be_rust_front_end:
        return False
    whole = replace(case, truncate=None)
    return (
        comparison.other.can(whole)
        and (comparison.other.ask(whole).ids or [])[-case.truncate :] == mismatch.actual.ids
    )


def _drops_nul(comparison: Comparison, mismatch: Mismatch) -> bool:
    case = mismatch.case
    if not (comparison.other.traits.program and isinstance(case, Encode) and "\0" in case.text):
        return False
    return not comparison.other.ask(Encode("\0")).ids


@cache
def _unassigned() -> Any:
    from tokenizers import Regex, normalizers

    return normalizers.Replace(Regex(r"\p{Cn}"), "x")


def _assigned_only(text: str) -> str:
    return str(_unassigned().normalize_str(text))


ENCODING = (
    OUTSIDE_LIMITS,
    Rewrite(
        Diagnosis(
            Cause.INPUT_HANDLING,
            "{other} takes NUL characters out of a prompt",
            stage="request",
            proof="without them {both} agree",
            key="nul",
            fix="Take NUL characters out of the training data too.",
            by_design=True,
        ),
        _drops_nul,
        lambda _, case: replace(case, text=case.text.replace("\0", "")),
    ),
    Rewrite(
        Diagnosis(
            Cause.BOS_EOS_COUNT,
            "truncate_prompt_tokens cuts off BOS, which transformers and vLLM's Python front end keep",
            stage="truncation",
            proof="without truncation {both} agree",
            key="truncation",
            known_fault=True,
            fix="Truncate before sending, or send IDs.",
        ),
        _cut_bos,
        lambda _, case: replace(case, truncate=None),
    ),
    Rewrite(
        Diagnosis(
            Cause.BOS_EOS_COUNT,
            "{both} add different special tokens",
            stage="post-processor",
            proof="with add_special_tokens=False {both} agree",
            key="defaults",
        ),
        lambda comparison, mismatch: (
            specials_differ(comparison, mismatch) and not _cut_bos(comparison, mismatch)
        ),
        lambda _, case: replace(case, add_special_tokens=False),
    ),
    Rewrite(
        Diagnosis(
            Cause.IMPLEMENTATION_GAP,
            "split_special_tokens is ignored",
            stage="added tokens",
            proof="without that option {both} agree",
            key="split-special",
        ),
        specials_differ,
        lambda _, case: replace(case, split_special_tokens=False),
    ),
    Rewrite(
        SPECIAL_TEXT,
        specials_differ,
        lambda comparison, case: replace(case, text=special_pattern(comparison).sub("x", case.text)),
    ),
    Rewrite(
        Diagnosis(
            Cause.PREFIX_AT_START,
            "one of {both} adds its dummy prefix before a leading space, and the other does not",
            stage="pre-tokenizer",
            proof="with a letter before that space {both} agree",
        ),
        reimplemented,
        lambda _, case: replace(case, text=re.sub(f"^(?=[ {WORD_MARK}])", "x", case.text)),
    ),
    Rewrite(
        Diagnosis(
            Cause.IMPLEMENTATION_GAP,
            "{both} follow different versions of Unicode",
            stage="pre-tokenizer",
            proof="without the characters that the version in {reference} lacks, {both} agree",
            key="unicode",
        ),
        reimplemented,
        lambda _, case: replace(case, text=_assigned_only(case.text)),
    ),
)
