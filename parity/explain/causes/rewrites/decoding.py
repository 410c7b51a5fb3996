"""Rewrites of the IDs to decode or stream, or of their options."""

from collections.abc import Callable

from msgspec.structs import replace

from parity.cases import Case, Decode, Stream
from parity.compare import Mismatch
from parity.explain.causes.rewrites.common import Rewrite, reimplemented
from parity.explain.scene import Diagnosis, Scene
from parity.models.spelling import token_bytes


def _always(scene: Scene, mismatch: Mismatch) -> bool:
    return True


def _holds_special_ids(scene: Scene, mismatch: Mismatch) -> bool:
    case = mismatch.case
    ids = case.output if isinstance(case, Stream) else case.ids if isinstance(case, Decode) else []
    return not set(scene.special_ids().values()).isdisjoint(ids)


def _may_clean_up(scene: Scene, mismatch: Mismatch) -> bool:
    """vLLM's /detokenize takes no such option, and obeys the folder's configuration."""
    facts, case = scene.reference.facts(), mismatch.case
    is_configured = bool(facts and facts.options.get("clean_up_tokenization_spaces"))
    return isinstance(case, Decode) and (is_configured or case.clean_up is not False)


def _keeping(case: Decode | Stream, keep: Callable[[int], bool]) -> Case:
    if isinstance(case, Decode):
        return replace(case, ids=list(filter(keep, case.ids)))
    return replace(case, prompt=list(filter(keep, case.prompt)), output=list(filter(keep, case.output)))


def _known(scene: Scene, token: int) -> bool:
    pipeline = scene.reference_pipeline()
    return pipeline is None or token in pipeline.pieces


def _whole_characters(scene: Scene, token: int) -> bool:
    pipeline = scene.reference_pipeline()
    if pipeline is None or token not in pipeline.pieces:
        return True
    return "\ufffd" not in token_bytes(pipeline.pieces[token], pipeline).decode(errors="replace")


DECODING = (
    Rewrite(
        Diagnosis(
            "implementation-gap",
            "an ID outside the vocabulary is not passed over",
            stage="decoder",
            proof="without that ID the two agree",
            key="unknown-ids",
        ),
        _always,
        lambda scene, case: _keeping(case, lambda token: _known(scene, token)),
    ),
    Rewrite(
        Diagnosis(
            "decode-options",
            "one side applies clean_up_tokenization_spaces",
            stage="decoder",
            proof="with it set alike the two agree",
            key="clean-up",
            by_design=True,
        ),
        _may_clean_up,
        lambda _, case: replace(case, clean_up=None if case.clean_up is False else False),
    ),
    Rewrite(
        Diagnosis(
            "decode-options",
            "one side decodes in another way when special tokens are kept",
            stage="decoder",
            proof="with them skipped the two agree",
            key="keep-special",
        ),
        reimplemented,
        lambda _, case: replace(case, skip_special_tokens=True),
    ),
    Rewrite(
        Diagnosis(
            "decode-options",
            "the two sides skip or print different special tokens",
            stage="decoder",
            proof="without those IDs the two agree",
            key="special",
        ),
        _holds_special_ids,
        lambda scene, case: _keeping(case, lambda token: token not in scene.special_ids().values()),
    ),
    Rewrite(
        Diagnosis(
            "lossy-bytes",
            "the two sides replace bytes that are no valid UTF-8 in different ways",
            stage="decoder",
            proof="without the IDs of partial characters the two agree",
        ),
        lambda _, mismatch: "\ufffd" in f"{mismatch.expected.text}{mismatch.actual.text}",
        lambda scene, case: _keeping(case, lambda token: _whole_characters(scene, token)),
    ),
)
