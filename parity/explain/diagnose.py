"""Names the causes of one mismatch, by trying the units in `causes` from the most telling on."""

from dataclasses import replace

from parity.backends import Loaded, Local
from parity.cases import Answer, Batch, Chat, Decode, Encode, Pad, Stream
from parity.compare import Mismatch, Pair
from parity.compare.pair import questions
from parity.explain.causes import folder, inputs, pipeline, streams, templates
from parity.explain.scene import Diagnosis, Scene
from parity.models.pipeline import Pipeline

_PLAIN_TEXTS = [Encode(text) for text in ("The tide turns at noon", "one two three", "Ship it")]
# What a reimplementation tends to leave out. The reference without it gives the same wrong IDs.
_GPT2_SPLIT = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def diagnose(scene: Scene, mismatch: Mismatch) -> list[Diagnosis]:
    """Never empty. One input may show several causes."""
    if mismatch.actual.fatal:
        return [
            Diagnosis(
                "implementation-gap",
                "the backend crashes or hangs on this input",
                mismatch.case.operation,
                key="fatal",
            )
        ]
    if isinstance(scene.other, Loaded) and scene.other.refusal is not None:
        return [folder.explain_refusal(scene, mismatch)]
    if scene.before_saving is not None:
        if original := scene.before_saving.pair.differs(mismatch.case):
            return diagnose(scene.before_saving, original)
        stage = diagnose(replace(scene, before_saving=None), mismatch)[0].stage
        summary = "a copy written by save_pretrained behaves differently"
        return [Diagnosis("save-changes-behaviour", summary, stage, "on the original folder the two agree")]
    if _serves_another_vocabulary(scene):
        return [_foreign(scene, mismatch)]
    return _explain(scene, mismatch) or [_unexplained(scene, mismatch)]


def _explain(scene: Scene, mismatch: Mismatch) -> list[Diagnosis]:
    case = mismatch.case
    if found := folder.explain_by_folder(scene, mismatch):
        return [found]
    if isinstance(case, Chat):
        return _explain_chat(scene, mismatch, case)
    if isinstance(case, Batch | Pad):
        for single in (Encode(text, isinstance(case, Pad)) for text in case.texts):
            if scene.pair.can(single) and (alone := scene.pair.differs(single)):
                return diagnose(scene, alone)
    for theirs in pipeline.believed_pipelines(scene):
        if by_dropout := pipeline.explain_by_dropout(scene, mismatch, theirs):
            return by_dropout
        if by_parts := pipeline.explain_by_parts(scene, mismatch, theirs):
            # What is left once the reference runs the other side's pipeline.
            rest = Pair(Local(theirs), scene.other)
            if not (left := rest.differs(case)):
                return by_parts
            if others := _explain_on_one_pipeline(scene, rest, left):
                return by_parts + others
    return _explain_on_one_pipeline(scene, scene.pair, mismatch) or _explain_by_omission(scene, mismatch)


def _explain_on_one_pipeline(scene: Scene, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    case = mismatch.case
    faults = streams.explain_stream(scene, pair, mismatch, case) if isinstance(case, Stream) else []
    return faults or inputs.explain_by_input(scene, pair, mismatch)


def _explain_chat(scene: Scene, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    pair, by_encoding, text = scene.pair, [], mismatch.expected.text
    if text is not None and scene.other.info.mode != "mistral":
        as_text = Encode(text)
        encoded = Mismatch(as_text, Answer(mismatch.expected.ids), scene.other.ask(as_text))
        if not encoded.expected.agrees_with(encoded.actual):
            by_encoding = diagnose(scene, encoded)
            if encoded.actual.agrees_with(mismatch.actual):
                return by_encoding
        pair = Pair(templates.RenderedBy(scene.reference, scene.other), scene.other)
    if found := templates.explain_by_template(scene, mismatch, chat):
        return [found, *by_encoding]
    if found := templates.explain_missing_template(scene, mismatch):
        return [found]
    if found := templates.explain_printed_objects(scene, mismatch, chat):
        return [found, *by_encoding]
    by_input = inputs.explain_by_input(scene, pair, mismatch)
    if not by_input and text is None:
        by_input = inputs.explain_by_input(
            scene, Pair(templates.RenderedBy(scene.reference, scene.other), scene.other), mismatch
        )
    return by_input and by_input + by_encoding


def _omissions(ours: Pipeline) -> dict[str, Pipeline]:
    variants = {}
    if ours["model_options"].get("ignore_merges"):
        variants["ignore_merges"] = ours.by_merging()
    if ours["normalizer"] is not None:
        variants["the normalizer"] = ours.replacing(normalizer=None)
    if ours.byte_level:
        variants["the split pattern"] = ours.replacing(pre_tokenizer=_GPT2_SPLIT)
    return variants


def _explain_by_omission(scene: Scene, mismatch: Mismatch) -> list[Diagnosis]:
    ours = scene.reference_pipeline()
    if ours is None or not scene.other.info.independent or not isinstance(mismatch.case, Encode):
        return []
    for feature, variant in _omissions(ours).items():
        if (answer := pipeline.run(variant, mismatch.case)) and answer.agrees_with(mismatch.actual):
            stage = {"ignore_merges": "model", "the normalizer": "normalizer"}.get(feature, "pre-tokenizer")
            proof = f"without {feature}, the reference gives the same IDs"
            return [
                Diagnosis("implementation-gap", f"the backend leaves out {feature}", stage, proof, feature)
            ]
    return []


def _serves_another_vocabulary(scene: Scene) -> bool:
    """Its IDs for plain words have next to nothing in common with the model's."""
    if scene.other.kind != "server":
        return False
    differing = scene.pair.compare(_PLAIN_TEXTS)
    shared = sum(len(set(each.expected.ids or []) & set(each.actual.ids or [])) for each in differing)
    return len(differing) == len(_PLAIN_TEXTS) and shared <= 1


def _foreign(scene: Scene, mismatch: Mismatch) -> Diagnosis:
    is_base = scene.base is not None and not Pair(scene.base, scene.other).compare(_PLAIN_TEXTS)
    proof = "the base model's tokenizer gives the server's answers" if is_base else None
    return Diagnosis(
        "wrong-tokenizer-served", "the server has another vocabulary than this model", "vocabulary", proof
    )


def _unexplained(scene: Scene, mismatch: Mismatch) -> Diagnosis:
    case = mismatch.case
    if found := pipeline.explain_by_digests(scene):
        return found
    if not scene.other.answer_again(case).agrees_with(mismatch.actual):
        summary = "the backend gives different answers to the same input"
        return Diagnosis(
            "implementation-gap",
            summary,
            case.operation,
            key="flaky",
            fix="Switch off its caches and any dropout.",
        )
    if isinstance(case, Chat):
        return Diagnosis("template-renderer", "the two sides render this chat differently", "chat template")
    if isinstance(case, Stream):
        whole = [question for question in questions(case) if scene.pair.can(question)]
        if decoded := scene.pair.compare(whole):
            return diagnose(scene, decoded[-1])[0]
        return Diagnosis(
            "streaming-decode", "streamed text differs from one-shot decoding", "streaming", key="other"
        )
    stage = "decoder" if isinstance(case, Decode) else _encoding_stage(scene, mismatch)
    verb = "refuses" if mismatch.actual.error else "differs on"
    if scene.other.info.independent or scene.reference.info.independent:
        return Diagnosis("implementation-gap", f"a reimplementation {verb} this input", stage, key=stage)
    return Diagnosis(
        "unknown", f"the backend {verb} this input, and no counterfactual explains it", stage, key=stage
    )


def _encoding_stage(scene: Scene, mismatch: Mismatch) -> str:
    """The first stage that the two lists of IDs show to differ."""
    ours, expected, actual = scene.reference_pipeline(), mismatch.expected.ids, mismatch.actual.ids
    if isinstance(mismatch.case, Pad):
        return "padding"
    if ours is None or expected is None or actual is None or not isinstance(mismatch.case, Encode):
        return mismatch.case.operation
    added = set(ours["added_tokens"].values())
    if [token for token in expected if token in added] != [token for token in actual if token in added]:
        return "added tokens"
    texts = Local(ours).answer([Decode(expected), Decode(actual)])
    return "pre-tokenizer or merges" if texts[0].agrees_with(texts[1]) else "normalizer or vocabulary"
