"""Causes of two assistant masks that differ over the same IDs."""

from msgspec.structs import replace

from parity.cases import Mask
from parity.causes import Cause
from parity.compare import Mismatch
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis

_STAGE = "assistant mask"


def explain_mask(comparison: Comparison, mismatch: Mismatch, case: Mask) -> Diagnosis:
    ours, theirs = comparison.reference.facts(), comparison.other.facts()
    if ours is None or theirs is None or ours.chat_templates == theirs.chat_templates:
        summary = "{both} give the same IDs and train on others of them, so their offsets differ"
        fix = "Make the labels with the library that the template's marks were tried on."
        return Diagnosis(Cause.LOSS_MASK, summary, _STAGE, key="offsets", fix=fix)
    template = ours.template_for(case.template, case.tools)
    cured = comparison.other.ask(replace(case, template=template)).agrees_with(mismatch.expected)
    return Diagnosis(
        Cause.LOSS_MASK,
        "the chat template of {other} marks other tokens as the assistant's than that of {reference}"
        if any(mismatch.actual.mask or ())
        else "the chat template of {other} marks no token as the assistant's, and that of {reference} does",
        _STAGE,
        "with one template {both} agree" if cured else None,
        key="marks",
        fix="Put {% generation %} and {% endgeneration %} back where they were.",
    )
