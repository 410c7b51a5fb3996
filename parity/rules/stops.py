"""Generation stops on EOS, and on the token with which the template ends the assistant's turn.

Why it matters: Otherwise the model writes on past its answer, until it reaches the token limit. This is an
error where the baseline kept the rule. Accepting a fine-tune's new tokens does not cover it.

Example: A fine-tune ends its turns with `<|im_end|>`, and all its files still name the base model's
`<|endoftext|>` as EOS.

Fix: List that token under `eos_token_id` in `generation_config.json`.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.chats import turn_ending
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule, only_metadata

LACKS_EOS, LACKS_END_OF_TURN = "stops:eos", "stops:turn"
"""The keys of its two findings."""


def unlisted(key: str, inspected: InspectedModel) -> int | None:
    """Returns the token on which a finding with this key says that generation does not stop."""
    return turn_ending(inspected) if key == LACKS_END_OF_TURN else inspected.facts.role_id("eos")


def _never_stops(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    eos, end_of_turn = inspected.facts.role_id("eos"), turn_ending(inspected)
    stops = inspected.stops()
    shown = {f"{stops.file if stops.declared else 'tokenizer'} eos_token_id": stops.declared or stops.ids}
    if eos is not None and stops.declared and eos not in stops.declared:
        summary = (
            f"EOS {inspected.piece(eos)} is not in the eos_token_id of {stops.file}. vLLM stops on it, and "
            "transformers' generate() does not"
        )
        yield Violation(summary, "eos", values={"the tokenizer's EOS": eos, **shown})
    if end_of_turn is not None and end_of_turn not in stops.ids:
        summary = (
            f"{inspected.piece(end_of_turn)}, which ends the assistant's turn, is not among the stop IDs"
        )
        yield Violation(summary, "turn", values={"the template's end of turn": end_of_turn, **shown})


RULE = Rule(
    "stops",
    Cause.EOS_PAD_DRIFT,
    "special IDs",
    "List that token's ID under eos_token_id in generation_config.json.",
    _never_stops,
    only_metadata,
    kinds=GENERATING,
)
