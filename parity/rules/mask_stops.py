"""A template's `{% generation %}` tags cover the answer and the token that ends it.

Why it matters: A trainer makes its loss mask from these tags. If the stop token lies outside them, the model
does not learn to stop. A template without them passes.

Example: The template has `{% endgeneration %}` before `<|im_end|>`.

Fix: Put the answer, and the token that ends it, between `{% generation %}` and `{% endgeneration %}`.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise, starmap

from msgspec.structs import replace

from parity.cases import Chat, Decode, Mask
from parity.cases.suites.chat import answered_conversations
from parity.causes import Cause
from parity.compare.chats import turn_ending
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule


def _runs(mask: list[int]) -> list[range]:
    """Cuts a mask into stretches that are in turn trained and not trained."""
    ends = accumulate((len(list(bits)) for _, bits in groupby(mask)), initial=0)
    return list(starmap(range, pairwise(ends)))


def _untrained_ends(inspected: InspectedModel, ids: list[int], mask: list[int]) -> Iterator[int]:
    """Yields the place of each token that ends an answer and lies just outside its marks."""
    stops: list[int | None] = [token for token in inspected.stops().ids if token in ids]
    ends = stops or [turn_ending(inspected)]
    for answer, after in pairwise(_runs(mask)):
        if not mask[answer.start] or any(ids[place] in ends for place in answer):
            continue
        end = next((place for place in after if ids[place] in ends), None)
        if end is None:
            continue
        between = inspected.side.ask(Decode(ids[after.start : end], True)).text
        if not (between or "").strip():  # Otherwise it ends a later turn.
            yield end


def _mask_if_any(inspected: InspectedModel, chat: Chat) -> list[Mask]:
    is_answered = chat.messages[-1].get("role") == "assistant"
    has_marks = is_answered and inspected.facts.marks_answers(chat.template, chat.tools)
    return [Mask.of(chat)] if has_marks and inspected.side.can(Mask.of(chat)) else []


def _trains_no_stop(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    if not (asked := _mask_if_any(inspected, chat)):
        return
    (marked,) = inspected.side.answer(asked)
    if marked.ids is None or marked.mask is None:
        return
    if not any(marked.mask):
        if str(chat.messages[-1].get("content") or "").strip():
            summary = (
                "the chat template has {% generation %} tags, and they cover none of the assistant's answer"
            )
            yield Violation(summary, "empty", {"as marked": marked})
    elif ends := list(_untrained_ends(inspected, marked.ids, marked.mask)):
        fixed = [int(bit or place in ends) for place, bit in enumerate(marked.mask)]
        yield Violation(
            f"the assistant mask leaves out {inspected.piece(marked.ids[ends[0]])}, which ends the turn, "
            "so a model that is trained on it does not learn to stop",
            "no-stop",
            {"with the end of the turn": replace(marked, mask=fixed), "as marked": marked},
        )


RULE = Rule(
    "mask-stops",
    Cause.LOSS_MASK,
    "assistant mask",
    "Put the answer, and the token that ends it, between {% generation %} and {% endgeneration %}.",
    _trains_no_stop,
    lambda inspected: answered_conversations() if inspected.facts.marks_answers() else (),
    takes=(Chat,),
    asks=_mask_if_any,
    kinds=GENERATING,
)
