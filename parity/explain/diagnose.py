"""Names the causes of one mismatch, by trying the units in `causes` from the most telling on."""

from dataclasses import replace
from functools import partial

from parity.backends import Loaded, Local, Recorded
from parity.cases import (
    Answer,
    ApiChat,
    Batch,
    Chat,
    Count,
    Decode,
    Encode,
    Mask,
    Pad,
    PaddedChat,
    Pooled,
    Stream,
)
from parity.causes import Cause
from parity.compare import Mismatch, Pair
from parity.explain.causes import (
    apis,
    conversions,
    counts,
    folder,
    images,
    pipeline,
    rewrites,
    serving,
    streams,
    templates,
)
from parity.explain.causes.pooling import explain_pooled, named_for_lowercasing
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models import Facts

_PLAIN_TEXTS = [Encode(text) for text in ("The tide turns at noon", "one two three", "Ship it")]


def diagnose(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    """Returns at least one diagnosis. One input may show several causes."""
    if mismatch.actual.fatal:
        summary = "{other} crashes or hangs on this input"
        return [Diagnosis(Cause.IMPLEMENTATION_GAP, summary, mismatch.case.operation, key="fatal")]
    if isinstance(comparison.other, Loaded) and comparison.other.refusal is not None:
        return [folder.explain_refusal(comparison, mismatch)]
    if comparison.before_saving is not None:
        if original := comparison.before_saving.pair.differs(mismatch.case):
            return diagnose(comparison.before_saving, original)
        stage = diagnose(replace(comparison, before_saving=None), mismatch)[0].stage
        summary = "a copy written by save_pretrained behaves differently"
        proof = "on the original folder {both} agree"
        return [Diagnosis(Cause.SAVE_CHANGES_BEHAVIOUR, summary, stage, proof)]
    if isinstance(mismatch.case, Pooled):
        return explain_pooled(comparison, mismatch, mismatch.case)
    if isinstance(mismatch.case, ApiChat):
        by_api = apis.explain_api(comparison, mismatch, partial(diagnose, comparison))
        return by_api or [apis.unexplained(mismatch, mismatch.case)]
    if isinstance(mismatch.case, Chat) and mismatch.case.has_images:
        return _explain_images(comparison, mismatch, mismatch.case)
    if isinstance(mismatch.case, Count):
        return counts.explain_count(comparison, mismatch, mismatch.case)
    if isinstance(mismatch.case, Mask):
        return _explain_mask(comparison, mismatch, mismatch.case)
    if isinstance(mismatch.case, PaddedChat) and comparison.is_served:
        return _explain_padded(comparison, mismatch, mismatch.case)
    if _serves_another_vocabulary(comparison):
        return [_foreign(comparison)]
    return _explain(comparison, mismatch) or [_unexplained(comparison, mismatch)]


def _explain(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    case = mismatch.case
    if not _shows_unedited(comparison.pair, mismatch):
        return []
    if by_length := serving.explain_cut(comparison, mismatch) or rewrites.explain_no_room(
        comparison, mismatch
    ):
        return [by_length]
    if by_flags := serving.explain_by_loader_flags(comparison, mismatch):
        return by_flags
    if found := folder.explain_by_folder(comparison, mismatch):
        return [found]
    if isinstance(case, Chat):
        return _explain_added_tokens(comparison, mismatch) or _explain_chat(comparison, mismatch, case)
    if by_conversion := conversions.explain_conversion(comparison, mismatch):
        return by_conversion
    if isinstance(case, Batch | Pad):
        for single in (Encode(text, isinstance(case, Pad)) for text in case.texts):
            if comparison.pair.can(single) and (alone := comparison.pair.differs(single)):
                return diagnose(comparison, alone)
    if isinstance(case, Pad) and (by_padding := _explain_recorded_batch(comparison, case)):
        return by_padding
    for theirs in pipeline.believed_pipelines(comparison):
        if by_dropout := pipeline.explain_by_dropout(comparison, mismatch, theirs):
            return by_dropout
        if by_parts := pipeline.explain_by_parts(comparison, mismatch, theirs):
            by_parts = [named_for_lowercasing(comparison, each) for each in by_parts]
            # What is left once the reference runs the other side's pipeline.
            rest = Pair(Local(theirs), comparison.other)
            if not (left := rest.differs(case)):
                return by_parts
            if others := _explain_on_one_pipeline(comparison, rest, left):
                return by_parts + others
    return (
        conversions.explain_by_pattern_name(comparison, mismatch)
        or _explain_on_one_pipeline(comparison, comparison.pair, mismatch)
        or pipeline.explain_by_omission(comparison, mismatch)
    )


def _explain_recorded_batch(comparison: Comparison, case: Pad) -> list[Diagnosis]:
    """A snapshot cannot be asked for each text alone, but it holds its pipeline and how it padded."""
    if not isinstance(comparison.reference, Recorded):
        return []
    if ours := comparison.reference_pipeline():
        for alone in Pair(Local(ours), comparison.other).compare([Encode(text, True) for text in case.texts]):
            return diagnose(comparison, alone)

    def padding(facts: Facts) -> object:
        return facts.roles.get("pad", facts.roles.get("eos")), facts.options.get("padding_side")

    then, now = comparison.reference.facts(), comparison.other.facts()
    if then and now and padding(then) != padding(now):
        summary = "{other} pads a batch with another pad_token or padding_side"
        return [Diagnosis(Cause.EOS_PAD_DRIFT, summary, "padding", key="padding")]
    return []


def _shows_unedited(pair: Pair, mismatch: Mismatch) -> bool:
    """The control of every proof. If the sides agree with no edit, then any edit would seem to cure them."""
    if not pair.can(mismatch.case):
        return True  # A recorded side cannot be asked, so each proof has only its own control.
    again = pair.differs(mismatch.case)
    return again is not None and again.expected.agrees_with(mismatch.expected)


def _explain_added_tokens(comparison: Comparison, mismatch: Mismatch) -> list[Diagnosis]:
    """Takes apart what a server adds to a rendered chat, and what is left to explain without that."""
    other = comparison.other
    if not other.traits.has_own_tokenizer or isinstance(other, conversions.AddingNothing):
        return []
    bare = conversions.adding_nothing(comparison)
    adds = not mismatch.expected.is_refusal and not bare.other.ask(mismatch.case).agrees_with(mismatch.actual)
    left = bare.pair.differs(mismatch.case)
    return [conversions.ADDED_TO_CHATS] * adds + (diagnose(bare, left) if left else [])


def _explain_padded(comparison: Comparison, mismatch: Mismatch, chat: PaddedChat) -> list[Diagnosis]:
    sent = chat.as_asked(is_served=True)
    if found := serving.explain_by_nulls(comparison, chat):
        rest = comparison.pair.differs(sent)
        return [found, *(diagnose(comparison, rest) if rest else ())]
    return diagnose(comparison, replace(mismatch, case=sent))


def _explain_images(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    pair, text_alone = comparison.pair, chat.without_images()
    if pair.can(text_alone) and (left := pair.differs(text_alone)):
        return diagnose(comparison, left)
    if found := images.explain_opening(comparison, chat):
        rest = pair.differs(found[1])
        return [found[0], *(diagnose(comparison, rest) if rest else ())]
    return images.explain(comparison, mismatch, chat)


def _explain_mask(comparison: Comparison, mismatch: Mismatch, case: Mask) -> list[Diagnosis]:
    expected, actual = (
        Answer(each.ids, each.text, each.error) for each in (mismatch.expected, mismatch.actual)
    )
    if expected.agrees_with(actual):
        return [templates.explain_mask(comparison, mismatch, case)]
    return diagnose(comparison, Mismatch(case.as_chat(), expected, actual))


def _explain_on_one_pipeline(comparison: Comparison, pair: Pair, mismatch: Mismatch) -> list[Diagnosis]:
    case = mismatch.case
    faults = streams.explain_stream(comparison, pair, mismatch, case) if isinstance(case, Stream) else []
    return faults or rewrites.explain_by_input(comparison, pair, mismatch)


def _explain_chat(comparison: Comparison, mismatch: Mismatch, chat: Chat) -> list[Diagnosis]:
    pair, by_encoding, text = comparison.pair, [], mismatch.expected.text
    rendered = Pair(templates.RenderedBy(comparison.reference, comparison.other), comparison.other)
    if text is not None and not comparison.other.info.uses_mistral_common:
        as_text = Encode(text)
        encoded = Mismatch(as_text, Answer(mismatch.expected.ids), comparison.other.ask(as_text))
        if not encoded.expected.agrees_with(encoded.actual):
            by_encoding = diagnose(comparison, encoded)
            if encoded.actual.agrees_with(mismatch.actual):
                return by_encoding
        pair = rendered
    if found := images.explain_tools(comparison, chat):
        return [found, *by_encoding]
    if by_serving := serving.explain_chat(comparison, pair, mismatch, chat):
        return by_serving + by_encoding
    if found := templates.explain_by_template(comparison, mismatch, chat):
        return [found, *by_encoding]
    if found := templates.explain_missing_template(comparison):
        return [found]
    by_input = rewrites.explain_by_input(comparison, pair, mismatch)
    if not by_input and text is None:
        by_input = rewrites.explain_by_input(comparison, rendered, mismatch)
    is_proven = by_input and all(each.proof for each in by_input)
    if comparison.other.traits.remote and text is not None and mismatch.actual.ids and not is_proven:
        return [serving.unknown_template(comparison, chat), *by_encoding]
    return by_input and by_input + by_encoding


def _serves_another_vocabulary(comparison: Comparison) -> bool:
    """Tells whether a server's IDs for plain words have next to nothing in common with the model's."""
    if not comparison.other.traits.remote:
        return False
    differing = [each for each in comparison.pair.compare(_PLAIN_TEXTS) if not each.actual.is_refusal]
    shared = sum(len(set(each.expected.ids or []) & set(each.actual.ids or [])) for each in differing)
    return len(differing) == len(_PLAIN_TEXTS) and shared <= 1


def _foreign(comparison: Comparison) -> Diagnosis:
    is_base = comparison.base and not Pair(comparison.base, comparison.other).compare(_PLAIN_TEXTS)
    summary = "the server has a different vocabulary from this model"
    proof = "the base model's tokenizer gives the server's IDs" if is_base else None
    return Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, "vocabulary", proof)


def _unexplained(comparison: Comparison, mismatch: Mismatch) -> Diagnosis:
    case = mismatch.case
    if found := pipeline.explain_by_digests(comparison):
        return found
    if not comparison.other.answer_again(case).agrees_with(mismatch.actual):
        summary = "{other} gives different results for the same input"
        fix = "Switch off its caches and any dropout."
        return Diagnosis(Cause.IMPLEMENTATION_GAP, summary, case.operation, key="flaky", fix=fix)
    if isinstance(case, Chat):
        summary = "{both} render this chat differently"
        if mismatch.actual.is_refusal:
            summary = "{other} refuses a chat that {reference} renders"
        return Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template")
    if isinstance(case, Stream):
        whole = [question for question in case.questions() if comparison.pair.can(question)]
        if decoded := comparison.pair.compare(whole):
            return diagnose(comparison, decoded[-1])[0]
        summary = "streamed text differs from decoding all the IDs at once"
        return Diagnosis(Cause.STREAMING_DECODE, summary, "streaming", key="other")
    stage = "decoder" if isinstance(case, Decode) else _encoding_stage(comparison, mismatch)
    verb = "refuses" if mismatch.actual.error else "differs on"
    if comparison.is_reimplemented:
        summary = f"{{other}} {verb} this input, and uses a different tokenizer library from {{reference}}"
        return Diagnosis(Cause.IMPLEMENTATION_GAP, summary, stage, key=stage)
    summary = f"{{other}} {verb} this input, and no known cause explains it"
    return Diagnosis(Cause.UNKNOWN, summary, stage, key=stage)


def _encoding_stage(comparison: Comparison, mismatch: Mismatch) -> str:
    """Returns the first stage that the two lists of IDs show to differ."""
    ours, expected, actual = comparison.reference_pipeline(), mismatch.expected.ids, mismatch.actual.ids
    if isinstance(mismatch.case, Pad):
        return "padding"
    if ours is None or expected is None or actual is None or not isinstance(mismatch.case, Encode):
        return mismatch.case.operation
    added = set(ours["added_tokens"].values())
    if [token for token in expected if token in added] != [token for token in actual if token in added]:
        return "added tokens"
    texts = Local(ours).answer([Decode(expected), Decode(actual)])
    return "pre-tokenizer or merges" if texts[0].agrees_with(texts[1]) else "normalizer or vocabulary"
