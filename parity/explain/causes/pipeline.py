"""Causes inside the pipeline. Each is proven by running the reference with the other side's part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.backends import Local, Recorded
from parity.cases import Answer, Case
from parity.causes import COPY_BASE_FILES, Cause
from parity.compare import Mismatch
from parity.compare.pair import expected_answers
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models.files import TOKENIZER_CONFIG
from parity.models.pipeline import PARTS, TABLES, Pipeline, as_written, stage_name

PART_CAUSES = {
    "added_tokens": Cause.ADDED_TOKEN_DRIFT,
    "added_flags": Cause.ADDED_TOKEN_FLAGS,
    "normalizer": Cause.NORMALIZER_CHANGED,
    "pre_tokenizer": Cause.PRE_TOKENIZER_CHANGED,
    "post_processor": Cause.BOS_EOS_COUNT,
    "decoder": Cause.DECODER_CHANGED,
    "truncation": Cause.BAKED_TRUNCATION_PADDING,
    "padding": Cause.BAKED_TRUNCATION_PADDING,
    "model_options": Cause.MODEL_OPTIONS_CHANGED,
    "vocabulary": Cause.VOCABULARY_CHANGED,
    "merges": Cause.MERGES_CHANGED,
}
REBUILT = ("normalizer", "pre_tokenizer", "decoder", "model_options", *TABLES)
# The dummy prefix is made by one of these two, so either alone doubles it or loses it.
_PREFIX_MAKERS = ("normalizer", "pre_tokenizer")


def run(pipeline: Pipeline, case: Case) -> Answer | None:
    side = Local(pipeline)
    asked = case.questions()
    return expected_answers(side, [case])[0] if asked and all(map(side.can, asked)) else None


def edit_reproduces(ours: Pipeline, edited: Pipeline, mismatch: Mismatch) -> bool:
    """Tells whether a pipeline gives the reference's answer as it is, and the other's once it is edited."""
    after = run(edited, mismatch.case)
    if after is None or not after.agrees_with(mismatch.actual):
        return False
    before = run(ours, mismatch.case)
    return before is not None and before.agrees_with(mismatch.expected)


def believed_pipelines(comparison: Comparison) -> Iterator[Pipeline]:
    """Yields the pipelines that the other side may be running. A server does not say which it runs."""
    if own := comparison.other.pipeline():
        yield own
    elif comparison.other.traits.remote and comparison.other.model:
        yield from filter(
            None, (as_written(comparison.other.model), comparison.base and comparison.base.pipeline())
        )


def explain_by_parts(comparison: Comparison, mismatch: Mismatch, theirs: Pipeline) -> list[Diagnosis]:
    """Names the parts that explain a mismatch, if the two pipelines themselves differ on its case."""
    ours, case = comparison.reference_pipeline(), mismatch.case
    if ours is None or not (differing := ours.differing_parts(theirs)):
        return []
    start, target = run(ours, case), run(theirs, case)
    if (
        start is None
        or target is None
        or not start.agrees_with(mismatch.expected)
        or target.agrees_with(start)
        or target.is_refusal != mismatch.actual.is_refusal
    ):
        return []
    parts = _fewest_parts(ours, theirs, differing, case, target)
    if (
        comparison.base is not None
        and theirs is comparison.base.pipeline()
        and comparison.other.traits.remote
    ):
        proof = "the base model's tokenizer gives the server's answer"
        return [
            Diagnosis(
                Cause.WRONG_TOKENIZER_SERVED,
                "the server runs the base model's tokenizer",
                stage_name(parts[0]),
                proof,
            )
        ]
    return list({each.identity: each for each in _name(comparison, parts)}.values())


def explain_by_dropout(comparison: Comparison, mismatch: Mismatch, theirs: Pipeline) -> list[Diagnosis]:
    """Names dropout as the cause, if the two sides agree without it.

    A random answer cannot be reproduced, so this part is put back on the other side.
    """
    ours = comparison.reference_pipeline()
    if ours is None or ours.dropout or not theirs.dropout or mismatch.actual.is_refusal:
        return []
    answer = run(theirs.with_parts_of(ours, ["model_options"]), mismatch.case)
    if answer is None or not answer.agrees_with(mismatch.expected):
        return []
    summary = "tokenizer.json has dropout switched on, which skips merges at random"
    return [
        Diagnosis(
            Cause.MODEL_OPTIONS_CHANGED,
            summary,
            "model options",
            "without dropout {both} agree",
            "dropout",
            is_random=True,
        )
    ]


def _fewest_parts(
    ours: Pipeline, theirs: Pipeline, differing: list[str], case: Case, target: Answer
) -> list[str]:
    def suffices(parts: Sequence[str]) -> bool:
        answer = run(ours.with_parts_of(theirs, parts), case)
        return answer is not None and answer.agrees_with(target)

    if len(differing) == 1:
        return differing
    if single := next((part for part in differing if suffices([part])), None):
        return [single]
    parts = differing
    for part in reversed(differing):
        if len(parts) > 1 and suffices(fewer := [each for each in parts if each != part]):
            parts = fewer
    return parts


def edited_parts(comparison: Comparison) -> list[str] | None:
    """Returns the parts in which the two sides' tokenizer.json differ, or None if that cannot be told."""
    old, new = comparison.reference, comparison.other
    if isinstance(old, Local):
        return None
    if isinstance(old, Recorded):
        digest = new.model.digests().get("tokenizer.json") if new.model else None
        return [] if old.digests.get("tokenizer.json") == digest else None
    if old.model is None or new.model is None or old.model.folder == new.model.folder:
        return []
    before, after = as_written(old.model), as_written(new.model)
    return before.differing_parts(after) if before and after else []


def _name(comparison: Comparison, parts: list[str]) -> Iterator[Diagnosis]:
    edited = edited_parts(comparison)
    stages = " and ".join(map(stage_name, parts))
    proof = f"with the {stages} of {{other}}, {{reference}} gives the same answer as {{other}}"
    for part in parts:
        stage = stage_name(part)
        found = Diagnosis(PART_CAUSES[part], f"the {stage} changed", stage, proof, key=part)
        if part in comparison.brought_in_line:
            summary = (
                "saving wrote the pipeline that transformers had built, so readers of the file itself change"
            )
            fix = "Nothing, if it was trained with this transformers. Otherwise copy the base model's files."
            yield Diagnosis(
                Cause.SAVE_CHANGES_BEHAVIOUR,
                summary,
                stage,
                proof,
                "re-save",
                fix,
                concerns_other_readers=True,
            )
        elif (
            part == "pre_tokenizer" and (edited is None or part in edited) and _was_saved_patched(comparison)
        ):
            summary = "it was saved with fix_mistral_regex=True, which replaced the split pattern"
            yield replace(found, cause=Cause.REGEX_PATCHED, summary=summary)
        elif part in ("truncation", "padding"):
            yield replace(found, summary=f"tokenizer.json has {part} switched on, which transformers hides")
        elif edited is None or part in edited:
            yield (
                replace(found, fix=COPY_BASE_FILES)
                if comparison.against_baseline and part == "added_tokens"
                else found
            )
        elif part not in REBUILT:
            yield replace(
                found, summary=f"transformers does not take the {stage} from tokenizer.json as written"
            )
        else:
            rebuilt = [each for each in parts if each in REBUILT]
            what = (
                "prefix rule" if set(rebuilt) <= set(_PREFIX_MAKERS) and _prefix_moved(comparison) else stage
            )
            summary = f"transformers replaces the {what} that tokenizer.json declares"
            yield Diagnosis(Cause.CLASS_REBUILDS_PIPELINE, summary, stage_name(rebuilt[0]), proof)


def _was_saved_patched(comparison: Comparison) -> bool:
    was, now = (
        side.model and side.model.settings(TOKENIZER_CONFIG).get("fix_mistral_regex")
        for side in (comparison.reference, comparison.other)
    )
    return comparison.against_baseline and bool(now) and not was


def _prefix_moved(comparison: Comparison) -> bool:
    pipelines = filter(None, (comparison.reference_pipeline(), *believed_pipelines(comparison)))
    return (
        len({any(step["type"] == "Prepend" for step in each.steps("normalizer")) for each in pipelines}) > 1
    )


def explain_by_digests(comparison: Comparison) -> Diagnosis | None:
    """Names a part that changed since a snapshot, without a proof.

    A snapshot holds only the digests of the vocabulary and the merges, so neither can be put back.
    """
    current = comparison.other.pipeline()
    if isinstance(comparison.reference, Recorded) and comparison.reference.digests and current:
        for part in (*TABLES, *PARTS):
            if (
                part not in comparison.reference.parts
                and comparison.reference.digests.get(part) != current.digests[part]
            ):
                return Diagnosis(
                    PART_CAUSES[part], f"the {stage_name(part)} changed", stage_name(part), key=part
                )
    return None
