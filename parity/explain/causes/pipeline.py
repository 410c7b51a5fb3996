"""Causes inside the pipeline. Each is proven by running the reference with the other side's part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.backends import Local, Recorded
from parity.cases import Answer, Case, Encode
from parity.causes import COPY_BASE_FILES, Cause
from parity.compare import Mismatch
from parity.compare.pair import expected_answers
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis, fewest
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
_GPT2_SPLIT = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def run(pipeline: Pipeline, case: Case) -> Answer | None:
    side = Local(pipeline)
    asked = case.questions()
    return expected_answers(side, [case])[0] if asked and all(map(side.can, asked)) else None


def gives(pipeline: Pipeline, case: Case, answer: Answer) -> bool:
    found = run(pipeline, case)
    return found is not None and found.agrees_with(answer)


def edit_reproduces(ours: Pipeline, edited: Pipeline, mismatch: Mismatch) -> bool:
    """Tells whether a pipeline gives the reference's answer as it is, and the other's once it is edited."""
    return gives(edited, mismatch.case, mismatch.actual) and gives(ours, mismatch.case, mismatch.expected)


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
    if comparison.base and theirs is comparison.base.pipeline() and comparison.other.traits.remote:
        summary = "the server runs the base model's tokenizer"
        proof = "the base model's tokenizer gives the server's result"
        return [Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, stage_name(parts[0]), proof)]
    return list({each.identity: each for each in _name(comparison, parts)}.values())


def explain_by_dropout(comparison: Comparison, mismatch: Mismatch, theirs: Pipeline) -> list[Diagnosis]:
    """Names dropout as the cause, if the two sides agree without it.

    A random answer cannot be reproduced, so this part is put back on the other side.
    """
    ours = comparison.reference_pipeline()
    if ours is None or ours.dropout or not theirs.dropout or mismatch.actual.is_refusal:
        return []
    if not gives(theirs.with_parts_of(ours, ["model_options"]), mismatch.case, mismatch.expected):
        return []
    summary = "tokenizer.json has dropout switched on, which skips merges at random"
    cause, proof = Cause.MODEL_OPTIONS_CHANGED, "without dropout {both} agree"
    return [Diagnosis(cause, summary, "model options", proof, "dropout", is_random=True)]


def explain_by_omission(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    """Names a feature that a reimplementation left out. Without it, the reference gives the same IDs."""
    ours = comparison.reference_pipeline()
    if ours is None or not comparison.other.info.independent or not isinstance(mismatch.case, Encode):
        return []
    for feature, stage, without in _omissions(ours):
        if edit_reproduces(ours, without, mismatch):
            summary = f"{{other}} leaves out {feature}"
            proof = f"without {feature}, {{reference}} gives the same IDs"
            return [Diagnosis(Cause.IMPLEMENTATION_GAP, summary, stage, proof, f"omits:{stage}")]
    return []


def _omissions(ours: Pipeline) -> Iterator[tuple[str, str, Pipeline]]:
    if ours["model_options"].get("ignore_merges"):
        yield "ignore_merges", "model", ours.by_merging()
    if ours["normalizer"] is not None:
        yield "the normalizer", "normalizer", ours.replacing(normalizer=None)
    if ours.byte_level:
        yield "the split pattern", "pre-tokenizer", ours.replacing(pre_tokenizer=_GPT2_SPLIT)


def _fewest_parts(
    ours: Pipeline, theirs: Pipeline, differing: list[str], case: Case, target: Answer
) -> list[str]:
    def suffices(parts: Sequence[str]) -> bool:
        return bool(parts) and gives(ours.with_parts_of(theirs, parts), case, target)

    if len(differing) == 1:
        return differing
    if single := next((part for part in differing if suffices([part])), None):
        return [single]
    return fewest(differing, suffices)


def _edited_parts(comparison: Comparison) -> list[str] | None:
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
    edited = _edited_parts(comparison)
    stages = " and ".join(map(stage_name, parts))
    proof = f"with the {stages} of {{other}}, {{reference}} gives the same result as {{other}}"
    for part in parts:
        stage, is_edited = stage_name(part), edited is None or part in edited
        found = Diagnosis(PART_CAUSES[part], f"the {stage} changed", stage, proof, key=part)
        if part in comparison.brought_in_line:
            summary = (
                "save_pretrained rewrote tokenizer.json as transformers had loaded it, so libraries that "
                "read that file directly now tokenize differently"
            )
            fix = (
                "Nothing to do if it was trained with this version of transformers. Otherwise copy the base "
                "model's tokenizer files."
            )
            yield Diagnosis(
                Cause.SAVE_CHANGES_BEHAVIOUR,
                summary,
                stage,
                proof,
                "re-save",
                fix,
                concerns_other_readers=True,
            )
        elif part == "pre_tokenizer" and is_edited and _was_saved_patched(comparison):
            summary = "it was saved with fix_mistral_regex=True, which replaced the split pattern"
            yield replace(found, cause=Cause.REGEX_PATCHED, summary=summary)
        elif part in ("truncation", "padding"):
            yield replace(
                found,
                summary=(
                    f"tokenizer.json has {part} switched on, which transformers overrides and other "
                    "libraries apply"
                ),
            )
        elif is_edited and comparison.against_baseline and part == "added_tokens":
            yield replace(found, fix=COPY_BASE_FILES)
        elif is_edited:
            yield found
        elif part not in REBUILT:
            summary = f"transformers does not take the {stage} from tokenizer.json as written"
            yield replace(found, summary=summary)
        else:
            rebuilt = [each for each in parts if each in REBUILT]
            is_prefix = set(rebuilt) <= set(_PREFIX_MAKERS) and _prefix_moved(comparison)
            what = "prefix rule" if is_prefix else stage
            summary = _who_rebuilds(comparison, part).format(what=what)
            yield Diagnosis(Cause.CLASS_REBUILDS_PIPELINE, summary, stage_name(rebuilt[0]), proof)


def _who_rebuilds(comparison: Comparison, part: str) -> str:
    """Returns a sentence about `what`. Between two releases of transformers, it says which one does."""
    sides = comparison.reference, comparison.other
    releases = {side.info.versions.get("transformers") for side in sides if side.info.reads == "transformers"}
    written = comparison.other.model and as_written(comparison.other.model)
    if len(releases) < 2 or comparison.against_baseline:
        return "transformers replaces the {what} that tokenizer.json declares"
    for name, side in (("{{other}}", comparison.other), ("{{reference}}", comparison.reference)):
        built = side.pipeline()
        if built and written and built.digests[part] == written.digests[part]:
            rebuilder = "{{reference}}" if side is comparison.other else "{{other}}"
            return f"{rebuilder} replaces the {{what}} that tokenizer.json declares, and {name} keeps it"
    return "{{both}} each build a different {what} from the same files"


def _was_saved_patched(comparison: Comparison) -> bool:
    was, now = (
        side.model and side.model.settings(TOKENIZER_CONFIG).get("fix_mistral_regex")
        for side in (comparison.reference, comparison.other)
    )
    return comparison.against_baseline and bool(now) and not was


def _prefix_moved(comparison: Comparison) -> bool:
    pipelines = filter(None, (comparison.reference_pipeline(), *believed_pipelines(comparison)))
    prepends = {any(step["type"] == "Prepend" for step in each.steps("normalizer")) for each in pipelines}
    return len(prepends) > 1


def explain_by_digests(comparison: Comparison) -> Diagnosis | None:
    """Names a part that changed since a snapshot, without a proof.

    A snapshot holds only the digests of the vocabulary and the merges, so neither can be put back.
    """
    recorded, current = comparison.reference, comparison.other.pipeline()
    if isinstance(recorded, Recorded) and recorded.digests and current:
        for part in (*TABLES, *PARTS):
            if part not in recorded.parts and recorded.digests.get(part) != current.digests[part]:
                stage = stage_name(part)
                return Diagnosis(PART_CAUSES[part], f"the {stage} changed", stage, key=part)
    return None
