"""Every added token decodes to its own text.

Why it matters: When the model writes such a token, the client gets the replacement character U+FFFD in its
place.

Example: `<año>` was added to a byte-level tokenizer, whose decoder reads `ñ` as a single byte.

Fix: Use only ASCII in added tokens.
"""

from collections.abc import Iterator

from parity.cases import Answer, Encode
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule


def _corrupts_added_token(inspected: InspectedModel, case: Encode) -> Iterator[Violation]:
    back = inspected.round_trip(case.text)
    if "\ufffd" in (back or "") and "\ufffd" not in case.text:
        sides = {"given": Answer(text=case.text), "decoded again": Answer(text=back)}
        yield Violation("an added token decodes to U+FFFD instead of its own text", sides=sides)


RULE = Rule(
    "added-tokens-decode",
    Cause.LOSSY_BYTES,
    "decoder",
    "Use only ASCII in added tokens: the ByteLevel decoder reads letters such as ñ as single bytes.",
    _corrupts_added_token,
    lambda inspected: [
        Encode(token.content) for token in inspected.facts.added_tokens if not token.content.isascii()
    ],
)
