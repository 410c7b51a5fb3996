"""The tokens that a template puts between an answer and the next one, around the message in between."""

from bisect import bisect_left, bisect_right

import msgspec

from parity.models.spelling import Spelling
from parity.turns.probes import NEXT_CONTENT
from parity.turns.simulate import Simulation


class Bridge(msgspec.Struct, frozen=True):
    role: str
    """The role of the message that follows the answer: `user` or `tool`."""
    before: list[int]
    """The IDs between the token that stopped the answer and that message's content."""
    after: list[int]
    """The IDs from the end of that content to the start of the next answer."""
    before_text: str
    after_text: str


def bridge_in(simulated: Simulation, role: str, spelling: Spelling) -> Bridge | None:
    """Reads the bridge from the next prompt of a probe that one message follows."""
    ids = simulated.next_prompt.ids or []
    offsets, start = spelling.offsets(ids), spelling.of(ids).rfind(NEXT_CONTENT.encode())
    first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, start + len(NEXT_CONTENT))
    stops = [at for at, token in enumerate(ids[: max(first, 0)]) if token == simulated.output[-1]]
    if start < 0 or not stops:
        return None
    before, after = ids[stops[-1] + 1 : first], ids[last:]
    return Bridge(role, before, after, spelling.text_of(before), spelling.text_of(after))
