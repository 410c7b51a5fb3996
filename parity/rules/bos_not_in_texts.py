"""Your texts do not start with BOS if the tokenizer adds one too.

Why it matters: The model is trained on two BOS tokens, and a chat request gives it one.

Example: The `text` column was made with `apply_chat_template(tokenize=False)`, so it starts with `<s>`. The
trainer adds another.

Fix: Give the trainer the messages, take BOS out of the texts, or tokenize with `add_special_tokens=False`.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Encode
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.special_text import may_hold_special_text
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule


def _bare_and_framed(inspected: InspectedModel, row: Encode) -> list[Encode]:
    bos = inspected.facts.roles.get("bos")
    if bos is None or not row.text.startswith(bos.content):
        return []
    return [replace(row, add_special_tokens=each) for each in (False, True)]


def _doubles_bos(inspected: InspectedModel, row: Encode) -> Iterator[Violation]:
    if not (asked := _bare_and_framed(inspected, row)):
        return
    (bare, added), bos = inspected.side.answer(asked), inspected.facts.roles["bos"]
    if bare.ids and bare.ids[0] == bos.id and (added.ids or [])[: len(bare.ids) + 1] == [bos.id, *bare.ids]:
        yield Violation(
            f"texts already start with {bos.content}, and a trainer or a server adds a second one",
            sides={"as written": bare, "with special tokens added": added},
            proof="with add_special_tokens=False none is added",
        )


RULE = Rule(
    "bos-not-in-texts",
    Cause.BOS_EOS_COUNT,
    "post-processor",
    "Give the trainer the messages, take BOS out of the texts, or tokenize with add_special_tokens=False.",
    _doubles_bos,
    takes=(Encode,),
    may_concern=may_hold_special_text,
    asks=_bare_and_framed,
)
