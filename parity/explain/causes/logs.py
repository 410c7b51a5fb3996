"""Causes of logged prompt IDs that are not the reference's."""

from msgspec.structs import replace

from parity.cases import Answer, Decode, Encode, TokenPrompt
from parity.causes import Cause
from parity.compare import Mismatch
from parity.compare.drift import words_lost
from parity.compare.images import differ_in_images
from parity.explain.causes.images import LOGGED
from parity.explain.causes.pipeline import explain_by_parts, run
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis
from parity.models import Model
from parity.models.pipeline import as_written


def explain_logged_ids(comparison: Comparison, mismatch: Mismatch, model: Model) -> Diagnosis:
    """Diagnoses logged IDs. A log cannot be asked again, so each guess is tried on the reference."""
    case, expected = mismatch.case, mismatch.expected
    reference, logged = comparison.reference, mismatch.actual.ids or []
    if isinstance(case, TokenPrompt):
        return Diagnosis(
            Cause.INPUT_HANDLING, "a prompt that was sent as IDs was logged with others", "input"
        )
    text = expected.text if case.input_text is None else case.input_text
    if text is None or expected.ids is None:
        summary = "{reference} refuses a request that was served"
        return Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template")
    if differ_in_images(expected, logged):
        return LOGGED
    as_text = case if isinstance(case, Encode) else Encode(text)
    toggled = replace(as_text, add_special_tokens=not as_text.add_special_tokens)
    if reference.ask(as_text).ids == expected.ids and reference.ask(toggled).ids == logged:
        summary = "the log has other special tokens around the prompt"
        proof = f"with add_special_tokens={toggled.add_special_tokens}, {{reference}} gives the logged IDs"
        return Diagnosis(Cause.BOS_EOS_COUNT, summary, "post-processor", proof)
    written, encoded = as_written(model), Mismatch(as_text, Answer(expected.ids), mismatch.actual)
    is_as_written = written is not None and run(written, as_text) == Answer(logged)
    if written and is_as_written and (found := explain_by_parts(comparison, encoded, written)):
        return found[0]
    ours, theirs = reference.answer([Decode(expected.ids), Decode(logged)])
    if ours.agrees_with(theirs):
        summary = "the logged IDs are the same text, tokenized differently, as sampled or joined IDs do"
        return Diagnosis(Cause.RETOKENIZATION_DRIFT, summary, "model", "both decode to the same text")
    if as_text is not case and reference.ask(Encode(theirs.text or "")).ids == logged:
        summary = "the server rendered another prompt: check its template and the date"
        return Diagnosis(Cause.TEMPLATE_RENDERER, summary, "chat template")
    return Diagnosis(Cause.UNKNOWN, "the logged IDs are not those of {reference}", "vocabulary or normalizer")


def another_vocabulary(comparison: Comparison, mismatch: Mismatch) -> Diagnosis | None:
    """A template keeps most of a request's words, so IDs that spell few of them are another tokenizer's."""
    said = " ".join(mismatch.case.contents())
    right, spelled = (
        comparison.reference.ask(Decode(each.ids or [])).text or ""
        for each in (mismatch.expected, mismatch.actual)
    )
    # What the template never writes, such as the ID of a call, is not lost.
    written = {*words_lost(said, "")}.difference(words_lost(said, right) if right else ())
    if (
        2 * len(written.intersection(words_lost(said, spelled))) <= len(written)
        or len(mismatch.actual.ids or []) < len(mismatch.expected.ids or []) // 2
    ):
        return None
    summary = "the logged IDs decode to different words from the request's, as another tokenizer's would"
    return Diagnosis(Cause.WRONG_TOKENIZER_SERVED, summary, "vocabulary")
