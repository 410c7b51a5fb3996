"""Causes inside the pipeline. Each is proven by giving the reference that part of the other side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.backends import Local, Recorded
from parity.cases import Answer, Case
from parity.compare import Mismatch
from parity.compare.pair import expected_answers, questions
from parity.explain.catalogue import RESTORE
from parity.explain.scene import RESAVE, Diagnosis, Scene
from parity.models.pipeline import PARTS, TABLES, Pipeline, as_written

PART_CAUSES = {
    "added_tokens": "added-token-drift",
    "added_flags": "added-token-flags",
    "normalizer": "normalizer-changed",
    "pre_tokenizer": "pre-tokenizer-changed",
    "post_processor": "bos-eos-count",
    "decoder": "decoder-changed",
    "truncation": "baked-truncation-padding",
    "padding": "baked-truncation-padding",
    "model_options": "model-options-changed",
    "vocabulary": "vocabulary-changed",
    "merges": "merges-changed",
}
_STAGE_NAMES = {
    "added_flags": "added tokens' flags",
    "pre_tokenizer": "pre-tokenizer",
    "post_processor": "post-processor",
}
REBUILT = ("normalizer", "pre_tokenizer", "decoder", "model_options", *TABLES)
# The dummy prefix is made by one of these two, so either alone doubles it or loses it.
_PREFIX_MAKERS = ("normalizer", "pre_tokenizer")


def stage_name(part: str) -> str:
    return _STAGE_NAMES.get(part, part.replace("_", " "))


def run(pipeline: Pipeline, case: Case) -> Answer | None:
    side = Local(pipeline)
    asked = questions(case)
    return expected_answers(side, [case])[0] if asked and all(map(side.can, asked)) else None


def believed_pipelines(scene: Scene) -> Iterator[Pipeline]:
    """What the other side may be running. A server does not say."""
    if own := scene.other.pipeline():
        yield own
    elif scene.other.kind == "server" and scene.other.model:
        yield from filter(None, (as_written(scene.other.model), scene.base and scene.base.pipeline()))


def explain_by_parts(scene: Scene, mismatch: Mismatch, theirs: Pipeline) -> list[Diagnosis]:
    """Empty unless the two pipelines themselves differ on this case."""
    ours, case = scene.reference_pipeline(), mismatch.case
    if ours is None or not (differing := ours.differing_parts(theirs)):
        return []
    start, target = run(ours, case), run(theirs, case)
    if (
        start is None
        or target is None
        or not start.agrees_with(mismatch.expected)
        or target.agrees_with(start)
    ):
        return []
    parts = _fewest_parts(ours, theirs, differing, case, target)
    if scene.base is not None and theirs is scene.base.pipeline() and scene.other.kind == "server":
        proof = "the base model's tokenizer gives the server's answer"
        return [
            Diagnosis(
                "wrong-tokenizer-served",
                "the server runs the base model's tokenizer",
                stage_name(parts[0]),
                proof,
            )
        ]
    return list({each.identity: each for each in _name(scene, parts)}.values())


def explain_by_dropout(scene: Scene, mismatch: Mismatch, theirs: Pipeline) -> list[Diagnosis]:
    """A random answer cannot be reproduced, so this part is put back on the other side."""
    ours = scene.reference_pipeline()
    if ours is None or ours.dropout or not theirs.dropout:
        return []
    answer = run(theirs.with_parts_of(ours, ["model_options"]), mismatch.case)
    if answer is None or not answer.agrees_with(mismatch.expected):
        return []
    summary = "tokenizer.json has dropout switched on, which skips merges at random"
    return [
        Diagnosis(
            "model-options-changed", summary, "model options", "without dropout the two agree", "dropout"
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


def edited_parts(scene: Scene) -> list[str] | None:
    """The parts in which the two sides' tokenizer.json differ; None if that cannot be told."""
    old, new = scene.reference, scene.other
    if isinstance(old, Local):
        return None
    if isinstance(old, Recorded):
        digest = new.model.digests().get("tokenizer.json") if new.model else None
        return [] if old.digests.get("tokenizer.json") == digest else None
    if old.model is None or new.model is None or old.model.folder == new.model.folder:
        return []
    before, after = as_written(old.model), as_written(new.model)
    return before.differing_parts(after) if before and after else []


def _name(scene: Scene, parts: list[str]) -> Iterator[Diagnosis]:
    edited = edited_parts(scene)
    stages = " and ".join(map(stage_name, parts))
    proof = f"given the other side's {stages}, the reference gives the other side's answer"
    for part in parts:
        stage = stage_name(part)
        found = Diagnosis(PART_CAUSES[part], f"the {stage} changed", stage, proof, key=part)
        if part in scene.brought_in_line:
            summary = (
                "saving wrote the pipeline that transformers had built, so readers of the file itself change"
            )
            fix = "Nothing, if it was trained with this transformers. Otherwise copy the base model's files."
            yield Diagnosis("save-changes-behaviour", summary, stage, proof, RESAVE, fix)
        elif part in ("truncation", "padding"):
            yield replace(found, summary=f"tokenizer.json has {part} switched on, which transformers hides")
        elif edited is None or part in edited:
            yield replace(found, fix=RESTORE) if scene.against_baseline and part == "added_tokens" else found
        elif part not in REBUILT:
            yield replace(
                found, summary=f"transformers does not take the {stage} from tokenizer.json as written"
            )
        else:
            rebuilt = [each for each in parts if each in REBUILT]
            what = "prefix rule" if set(rebuilt) <= set(_PREFIX_MAKERS) and _prefix_moved(scene) else stage
            summary = f"transformers replaces the {what} that tokenizer.json declares"
            yield Diagnosis("class-rebuilds-pipeline", summary, stage_name(rebuilt[0]), proof)


def _prefix_moved(scene: Scene) -> bool:
    pipelines = filter(None, (scene.reference_pipeline(), *believed_pipelines(scene)))
    return (
        len({any(step["type"] == "Prepend" for step in each.steps("normalizer")) for each in pipelines}) > 1
    )


def explain_by_digests(scene: Scene) -> Diagnosis | None:
    """A snapshot holds only the digests of the vocabulary and the merges, so neither can be put back."""
    current = scene.other.pipeline()
    if isinstance(scene.reference, Recorded) and scene.reference.digests and current:
        for part in (*TABLES, *PARTS):
            if (
                part not in scene.reference.parts
                and scene.reference.digests.get(part) != current.digests[part]
            ):
                return Diagnosis(
                    PART_CAUSES[part], f"the {stage_name(part)} changed", stage_name(part), key=part
                )
    return None
