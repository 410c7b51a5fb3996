"""Every byte of a text has a token.

Why it matters: A byte-level tokenizer drops a byte that its vocabulary lacks, with no error. In your own data
this is an error.

Example: SmolLM2 has no token for the control character U+0004, so it vanishes from a text.

Fix: Remove those bytes from the data, or use a vocabulary that has all 256.
"""

from collections.abc import Iterator

from parity.cases import Answer, Case, Chat, Decode, Encode
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.special_text import as_in_json
from parity.compare.verdicts import Violation
from parity.memo import once
from parity.models.spelling import bytes_without_entry
from parity.rules.rule import Rule
from parity.severity import Seen


@once
def _missing_bytes(inspected: InspectedModel) -> bytes:
    pipeline = inspected.pipeline
    return bytes_without_entry(pipeline) if pipeline and pipeline.byte_level else b""


def _byte_probes(inspected: InspectedModel) -> list[Encode]:
    return [Encode(f"a{chr(byte)}b") for byte in _missing_bytes(inspected) if byte < 0x80]


def _may_hold_missing_byte(inspected: InspectedModel, rows: bytes) -> bool:
    written = (as_in_json(chr(byte)) if byte < 0x80 else bytes([byte]) for byte in _missing_bytes(inspected))
    return any(each in rows for each in written)


def _texts_at_risk(inspected: InspectedModel, row: Encode | Chat) -> list[str]:
    missing = set(_missing_bytes(inspected))
    return [text for text in row.contents() if missing and not missing.isdisjoint(text.encode())]


def _asks(inspected: InspectedModel, row: Encode | Chat) -> Iterator[Case]:
    for text in _texts_at_risk(inspected, row)[:1]:
        yield from (Encode(text), Decode(inspected.likely_ids(text)))


def _loses_bytes(inspected: InspectedModel, row: Encode | Chat) -> Iterator[Violation]:
    for text in _texts_at_risk(inspected, row):
        if (back := inspected.round_trip(text)) != text:
            sides = {"given": Answer(text=text), "decoded again": Answer(text=back)}
            yield Violation(
                "the vocabulary has no token for some bytes, so they are silently dropped", sides=sides
            )
            return


RULE = Rule(
    "bytes-kept",
    Cause.LOSSY_BYTES,
    "model",
    "Remove those bytes from the data, or use a vocabulary that has all 256.",
    _loses_bytes,
    _byte_probes,
    takes=(Encode, Chat),
    may_concern=_may_hold_missing_byte,
    asks=_asks,
    seen=Seen.LOST_CONTENT,
)
