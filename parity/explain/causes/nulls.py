"""The cause that lies in how a columnar file stores chats."""

from parity.cases import PaddedChat
from parity.causes import Cause
from parity.explain.comparison import Comparison
from parity.explain.diagnosis import Diagnosis


def is_served(comparison: Comparison) -> bool:
    return comparison.reference.traits.has_request_layer or comparison.other.traits.has_request_layer


def explain_by_nulls(comparison: Comparison, chat: PaddedChat) -> Diagnosis | None:
    """Returns a diagnosis if only one side is given the nulls, and they change what that side renders."""
    sides = comparison.reference, comparison.other
    trainers = [side for side in sides if not side.traits.has_request_layer]
    sent = chat.as_asked(is_served=True)
    if (
        len(trainers) != 1
        or not trainers[0].can(sent)
        or trainers[0].ask(sent).agrees_with(trainers[0].ask(chat))
    ):
        return None
    return Diagnosis(
        Cause.TEMPLATE_RENDERER,
        "training renders the nulls with which Parquet and Arrow pad objects, and no client sends them",
        "data set",
        "without those nulls {both} agree" if comparison.pair.agrees_on(sent) else None,
        key="padding-nulls",
        fix="Store `tools` as a JSON string and give the messages the type datasets.Json(), "
        "or drop the nulls before the template is applied.",
    )
