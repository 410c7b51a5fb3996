"""A trained row of a classifier, a reranker or an embedder is the input that its text is served as.

Why it matters: such a model reads the whole row, with the special tokens around it. The row is compared with
its `text` or its `messages`. With no source, the text is read back from the IDs. Its labels are no loss mask.

Example: rows were tokenized with `add_special_tokens=False`, and vLLM adds `[CLS]` and `[SEP]`.

Fix: tokenize rows with a plain call of the tokenizer that you ship.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from parity.cases import Answer, Chat, Decode, Encode
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.trained.unmasked import JUDGED_WHOLE, is_unmasked
from parity.memo import once
from parity.rules.rule import Rule
from parity.severity import Seen

_UNREAD = NotCompared("its IDs cannot be read back as a text. Keep the `text` column beside them")
_FAULTS = {
    each.key: each
    for each in (
        Violation(
            "a row has other special tokens around it than a served input", "frame", cause=Cause.BOS_EOS_COUNT
        ),
        Violation("a row's IDs are not those that the tokenizer gives its source", "other-text"),
        Violation(
            "rows were cut in training, and a server gives the model the whole text",
            "cut",
            cause=Cause.TRUNCATION,
            fix="Send truncate_prompt_tokens with the length that training used.",
            seen=Seen.DOUBTFUL_TRAINED_ROW,
        ),
    )
}


class _Frame(NamedTuple):
    """The IDs that the tokenizer puts around a text, and between the two texts of a pair."""

    before: list[int]
    between: list[int]
    after: list[int]


def _split(ids: list[int], mark: list[int]) -> list[list[int]]:
    """Splits at the first place where the mark stands."""
    at = next((at for at in range(len(ids)) if mark and ids[at : at + len(mark)] == mark), None)
    return [ids] if at is None else [ids[:at], ids[at + len(mark) :]]


@once
def _frame(inspected: InspectedModel) -> _Frame:
    side, pair = inspected.side, Encode("a", True, pair="a")
    (word,), (single,) = side.encode(["a"]), side.encode(["a"], True)
    before, *after = _split(single, word)
    both = (side.ask(pair).ids if side.can(pair) else None) or []
    return _Frame(before, _split(_split(both, word)[-1], word)[0], after[0] if after else [])


def _unpadded(inspected: InspectedModel, ids: list[int]) -> list[int]:
    """Finds the padding that no mask marked. One pad token stays where the frame has it too."""
    pad, frame = inspected.facts.role_id("pad"), _frame(inspected)
    kept = [at for at, token in enumerate(ids) if token != pad]
    if not kept:
        return ids
    start = max(kept[0] - (frame.before[:1] == [pad]), 0)
    return ids[start : kept[-1] + 1 + (frame.after[-1:] == [pad])]


def _can_be_read_back(inspected: InspectedModel, ids: list[int]) -> bool:
    """A WordPiece decoder rewrites some words, so their pieces are also joined as they are."""
    joined = " ".join(map(inspected.piece, ids)).replace(" ##", "")
    texts = [inspected.side.ask(Decode(ids)).text or "", joined]
    return ids in inspected.side.encode(texts)


def _is_an_end(part: list[int], whole: list[int]) -> bool:
    return part in (whole[: len(part)], whole[len(whole) - len(part) :])


def _fault_in(inspected: InspectedModel, ids: list[int], texts: list[str]) -> str | NotCompared | None:
    """`texts` are those of the row's one or two texts that are known."""
    before, between, after = _frame(inspected)
    body = ids[len(before) : len(ids) - len(after)]
    if not all(0 <= token < inspected.facts.size for token in ids):
        return "other-text"
    if ids != [*before, *body, *after] or (before and before != between and body[: len(before)] == before):
        return "frame"
    parts, found = _split(body, between), None
    if len(parts) < len(texts):
        texts = ["".join(texts)]
    if len(parts) > len(texts) == 1:  # Beside a `query`, the column `text` holds the second of the pair.
        (whole,) = inspected.side.encode(texts)
        if parts[0] != whole and (parts[1] == whole or not _is_an_end(parts[0], whole)):
            parts.reverse()
    for part, whole in zip(parts, inspected.side.encode(texts), strict=False):
        if not _is_an_end(part, whole):
            return "other-text"
        found = found if part == whole else "cut"
    return found if all(_can_be_read_back(inspected, part) for part in parts[len(texts) :]) else _UNREAD


def _served(row: TrainedRow) -> list[Chat | Encode]:
    source = row.source
    if source is None:
        return []
    if source.messages is not None:
        return [Chat(source.messages, False, False, source.tools, source.template_kwargs)]
    return [Encode((source.prompt or "") + source.text, True)]


def _as_recorded(found: list[str]) -> list[Verdict]:
    """Returns the verdicts on a row from before its text was taken out."""
    if JUDGED_WHOLE not in found:
        return [NotCompared("it was recorded as a language model's row. Give the prepared rows to --trained")]
    return [*(_FAULTS[key] for key in found if key in _FAULTS), _UNREAD if "refused" in found else Agreed()]


def _judge(inspected: InspectedModel, row: TrainedRow) -> Iterator[Verdict]:
    if not is_unmasked(inspected, row):
        return
    if len(row.ids) > inspected.use.context:
        values = {"tokens": len(row.ids), "room": inspected.use.context}
        summary, fix = "a trained row is longer than the context", "Raise --context, or cut the row."
        yield Violation(
            summary, "too-long", {}, values, None, Cause.INPUT_HANDLING, fix, seen=Seen.DOES_NOT_FIT
        )
    if row.withheld is not None:
        yield from _as_recorded(row.withheld)
        return
    ids, source = _unpadded(inspected, row.ids), row.source
    served = next(iter(inspected.side.answer(_served(row))), None)
    fault: str | NotCompared | None
    if served and served.ids in (ids, row.ids):
        fault = None
    elif served and served.ids is None:
        fault = NotCompared("the reference refuses it")
    elif source and source.messages is not None:
        fault = "cut" if served and ids and ids == (served.ids or [])[: len(ids)] else "other-text"
    else:
        texts = [each for each in (source.prompt, source.text) if each is not None] if source else []
        fault = _fault_in(inspected, ids, texts)
    if isinstance(fault, str):
        sides = {"served": Answer(served.ids)} if served else {}
        yield replace(_FAULTS[fault], sides=sides | {"trained": Answer(ids)})
    if fault is None or fault == "cut":
        yield Agreed()
    elif isinstance(fault, NotCompared):
        yield fault


RULE = Rule(
    "trained-input",
    Cause.STALE_TOKEN_IDS,
    "IDs",
    "Tokenize rows with a plain call of the tokenizer that you ship.",
    _judge,
    takes=(TrainedRow,),
    asks=lambda inspected, row: _served(row) if is_unmasked(inspected, row) else (),
    seen=Seen.WRONG_TRAINED_ROW,
)
