"""Rules for what a trainer makes of raw rows, which it tokenizes itself."""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Encode
from parity.cases.completion import Completion
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.row_filters import STARTS_WITH_SPECIAL_TEXT, WITH_BROKEN_BOUNDARY
from parity.rules.rule import Rule
from parity.severity import Seen


def _appends_a_token(inspected: InspectedModel) -> bool:
    bare, added = (inspected.side.encode(["Hi"], each)[0] for each in (False, True))
    return bare[-1:] != added[-1:]


def _breaks_boundary(inspected: InspectedModel, row: Completion) -> Iterator[Violation]:
    served, trained = inspected.side.answer(row.cases())
    if served.ids is None or trained.ids is None or trained.ids[: len(served.ids)] == served.ids:
        return
    sides = {"trained": trained, "served": served}
    if isinstance(row.prompt, str) and _appends_a_token(inspected):
        yield Violation(
            "the tokenizer ends a served prompt with a special token, and training has none there",
            "appended",
            sides,
            cause=Cause.BOS_EOS_COUNT,
            fix="Take that token out of the post-processor, or send prompts with add_special_tokens=false.",
        )
    elif not (trained.text or "").startswith(served.text or ""):
        yield Violation(
            "the chat template renders a prompt otherwise alone than before its completion",
            "text",
            sides,
            cause=Cause.TEMPLATE_SOURCE,
            fix="Make the template's generation prompt the start of the turn that it renders for an answer.",
        )
    else:
        yield Violation(
            "a prompt's end and its completion's start are trained as one token, which is never served",
            "tokens",
            sides,
            proof="as text the prompt is the start of what is trained",
        )


def _doubles_bos(inspected: InspectedModel, row: Encode) -> Iterator[Violation]:
    bos = inspected.facts.roles.get("bos")
    if bos is None or not row.text.startswith(bos.content):
        return
    bare, added = inspected.side.answer([replace(row, add_special_tokens=each) for each in (False, True)])
    if (
        bare.ids
        and added.ids
        and bare.ids[0] == bos.id
        and added.ids[: len(bare.ids) + 1] == [bos.id, *bare.ids]
    ):
        yield Violation(
            f"texts already start with {bos.content}, and a trainer or a server adds a second one",
            sides={"as written": bare, "with special tokens added": added},
            proof="with add_special_tokens=False none is added",
        )


BOUNDARY = Rule(
    "completion-boundary",
    Cause.BOUNDARY_MERGE,
    "pre-tokenizer or merges",
    "End the prompt where a token ends: move its last space to the start of the completion.",
    _breaks_boundary,
    rows=WITH_BROKEN_BOUNDARY,
    asks=lambda _, row: row.cases(),
    seen=Seen.BROKEN_GENERATION_RULE,
)
RULES = (
    BOUNDARY,
    Rule(
        "bos-not-in-texts",
        Cause.BOS_EOS_COUNT,
        "post-processor",
        "Give the trainer the messages, take BOS out of the texts, or encode with add_special_tokens=False.",
        _doubles_bos,
        rows=STARTS_WITH_SPECIAL_TEXT,
    ),
)
