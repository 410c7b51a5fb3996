"""A trained row of a classifier, a reranker or an embedder is the input that its text is served as.

Why it matters: such a model reads the whole row, with its special tokens and token types. The row is
compared with its `text`, its `messages`, or columns such as `sentence`, `query` and `passage`. With no
source, the text is read back from the IDs. Its labels are no loss mask.

Example: rows were tokenized with `add_special_tokens=False`, and vLLM adds `[CLS]` and `[SEP]`.

Fix: tokenize rows with a plain call of the tokenizer that you ship, and a pair with
`tokenizer(query, document)`.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from parity.cases import Answer, Chat, Decode, Encode
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.trained.unmasked import JUDGED_WHOLE, is_unmasked, named_texts, requests_for, usual_texts
from parity.memo import once
from parity.models import sentence_files
from parity.rules.rule import Rule
from parity.severity import Seen

_UNREAD = NotCompared("its IDs cannot be read back as a text. Keep the `text` column beside them")
_UNRENDERED = NotCompared("its IDs are not its texts in the chat template. Keep `messages` beside them")
_AS_A_PAIR = "Tokenize each pair with tokenizer(query, document), and give the model its token_type_ids."


def _error(key: str, summary: str, cause: Cause | None = None, fix: str | None = None) -> Violation:
    return Violation(summary, key, cause=cause, fix=fix)


def _warning(key: str, summary: str, cause: Cause, fix: str) -> Violation:
    return replace(_error(key, summary, cause, fix), seen=Seen.DOUBTFUL_TRAINED_ROW)


_FAULTS = {
    each.key: each
    for each in (
        _error("frame", "a row has other special tokens around it than a served input", Cause.BOS_EOS_COUNT),
        _error("other-text", "a row's IDs are not those that the tokenizer gives its source"),
        _error(
            "lowercased",
            "training lowercased a row's text, and the tokenizer that a server uses does not",
            Cause.LOWERCASING,
            "Train on the text as it is. If every client lowercases it too, accept this finding.",
        ),
        _error(
            "columns",
            "a row's attention_mask, position_ids or token_type_ids has a gap, or the wrong length",
            Cause.INPUT_HANDLING,
            "Pad and cut all the columns that the tokenizer returns alike.",
        ),
        _error(
            "padding",
            "a row's attention_mask is 1 on pad tokens, which a server does not add",
            Cause.EOS_PAD_DRIFT,
            "Set attention_mask to 0 on padding.",
        ),
        _error(
            "token-types",
            "a row's token_type_ids are not those that a server gives the model",
            Cause.PAIR_ENCODING,
            _AS_A_PAIR,
        ),
        _error(
            "one-text",
            "a row holds one text, and /rerank gives the model a query and a document as a pair",
            Cause.PAIR_ENCODING,
            _AS_A_PAIR,
        ),
        _error(
            "swapped",
            "a row has its `query` second, and /rerank puts the query first",
            Cause.PAIR_ENCODING,
            _AS_A_PAIR,
        ),
        _error(
            "prompt",
            "training put a prompt before a row's text, and a server cannot add that prompt",
            Cause.EMBEDDING_PROMPT,
            "Save an embedder's prompts with it, in model.prompts. Or put the prompt into the texts, in the "
            "training data and in each request.",
        ),
        _warning(
            "cut",
            "rows were cut in training, and a server gives the model the whole text",
            Cause.TRUNCATION,
            "Send truncate_prompt_tokens with the length that training used.",
        ),
        _warning(
            "more-text",
            "rows hold more than the text of one column, and a server adds nothing to a text",
            Cause.INPUT_HANDLING,
            "Have clients build each text as training did.",
        ),
        _warning(
            "no-token-types",
            "rows hold a pair and no token_type_ids, so training may have given the model none",
            Cause.PAIR_ENCODING,
            "Keep the token_type_ids column, in training and in the rows that you check.",
        ),
        _warning(
            "no-pair",
            "rows hold one text, which /classify serves, and /rerank would give the model a pair",
            Cause.PAIR_ENCODING,
            "Call /classify. If the model is a reranker, tokenize each pair with tokenizer(query, document).",
        ),
        _warning(
            "pair-not-served",
            "rows hold pairs with token types, and vLLM takes pairs only for a model with one label",
            Cause.PAIR_ENCODING,
            "Train with one label and call /rerank, or train without token_type_ids.",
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


def _unpadded(inspected: InspectedModel, ids: list[int]) -> slice:
    """Finds the padding that no mask marked. One pad token stays where the frame has it too."""
    pad, frame = inspected.facts.role_id("pad"), _frame(inspected)
    kept = [at for at, token in enumerate(ids) if token != pad]
    if not kept:
        return slice(None)
    return slice(max(kept[0] - (frame.before[:1] == [pad]), 0), kept[-1] + 1 + (frame.after[-1:] == [pad]))


def _can_be_read_back(inspected: InspectedModel, ids: list[int]) -> bool:
    """A WordPiece decoder rewrites some words, so their pieces are also joined as they are."""
    joined = " ".join(map(inspected.piece, ids)).replace(" ##", "")
    texts = [inspected.side.ask(Decode(ids)).text or "", joined]
    return ids in inspected.side.encode(texts)


def _is_an_end(part: list[int], whole: list[int]) -> bool:
    return bool(part) and part in (whole[: len(part)], whole[len(whole) - len(part) :])


def _spellings(inspected: InspectedModel, text: str) -> list[list[int]]:
    """Returns the IDs that a server can give a text. /v2/embed adds the prompt that a request names."""
    prompts = sentence_files.prompts(inspected.model).values() if inspected.use.kind == "embedding" else ()
    texts = [text, *(prompt + text for prompt in prompts)]
    is_lowered = sentence_files.input_config(inspected.model).get("do_lower_case")
    return inspected.side.encode([*texts, *(map(str.lower, texts) if is_lowered else ())])


def _letters(inspected: InspectedModel, ids: list[int]) -> str:
    return "".join((inspected.side.ask(Decode(ids)).text or "").split())


class _Match(NamedTuple):
    """How one text of a row compares with one of its source. A lower rank is a closer match."""

    rank: int
    fault: str | None


_SAME, _CUT, _OTHER = _Match(0, None), _Match(1, "cut"), _Match(5, "other-text")
_AFTER_PROMPT, _AMONG_MORE, _NO_SOURCE = _Match(2, "prompt"), _Match(2, "more-text"), _Match(3, None)
_LOWERCASED = _Match(2, "lowercased")
_LEAST_LETTERS = 40
"""A text that was cut is recognized after a prompt by this many of its first letters."""


def _matches(inspected: InspectedModel, part: list[int], texts: list[str], usual: list[str]) -> list[_Match]:
    """Only a usual column is looked for inside the text, since an `id` may stand there by chance."""
    spelled = [_spellings(inspected, text) for text in texts]
    found = [
        _SAME if part in each else _CUT if any(_is_an_end(part, whole) for whole in each) else _OTHER
        for each in spelled
    ]
    if _SAME in found:
        return found
    return [
        _changed(inspected, part, text, ids) if match is _OTHER and text in usual else match
        for match, text, (ids, *_) in zip(found, texts, spelled, strict=True)
    ]


def _changed(inspected: InspectedModel, part: list[int], text: str, ids: list[int]) -> _Match:
    if any(_is_an_end(part, whole) for whole in _spellings(inspected, text.lower())):
        return _LOWERCASED
    return _inside(inspected, part, ids)


def _inside(inspected: InspectedModel, part: list[int], source: list[int]) -> _Match:
    """Compares letters, since a text is tokenized differently next to another."""
    row, own = _letters(inspected, part), _letters(inspected, source)
    at = row.find(own[:_LEAST_LETTERS])
    if not own or at < 0 or row == own or not (own in row or own.startswith(row[at:])):
        return _OTHER
    return _AFTER_PROMPT if at and own.startswith(row[at:]) else _AMONG_MORE


def _takes_pairs(inspected: InspectedModel, row: TrainedRow) -> bool:
    """A reward model has one label too, and is given one text."""
    model = inspected.model
    has_separator = "sep" in inspected.facts.roles or sentence_files.is_sentence_model(model)
    is_joined = model.configured.config_value("use_sep_token") is False or not _frame(inspected).between
    return inspected.use.kind == "reranking" and has_separator and not (is_joined or row.scored)


def _of_texts(inspected: InspectedModel, row: TrainedRow, parts: list[list[int]]) -> Iterator[str]:
    """Pairs each text of the row with another column, in the way that fits best."""
    named, usual = named_texts(row.source), usual_texts(row.source)
    columns = row.source.columns if row.source else {}
    is_sentence_model = sentence_files.is_sentence_model(inspected.model)
    is_pair_in_source = len(named) + len(usual) > 1
    named = ["".join(named)] if len(named) > len(parts) else named
    texts = [*named, *columns.values()]
    needed = min(len(parts), len(named) + len(usual))

    tables = [_matches(inspected, part, texts, [*named, *usual]) for part in parts]

    def matches(places: tuple[int | None, ...]) -> list[_Match]:
        return [_NO_SOURCE if at is None else table[at] for table, at in zip(tables, places, strict=True)]

    def is_possible(places: tuple[int | None, ...]) -> bool:
        used = [at for at in places if at is not None]
        return len(set(used)) == len(used) >= needed and set(range(len(named))) <= set(used)

    options = filter(is_possible, product([*range(len(texts)), None], repeat=len(parts)))
    places = min(options, key=lambda each: sum(match.rank for match in matches(each)))
    found = matches(places)
    if _takes_pairs(inspected, row):
        asked = (list(columns).index(name) for name in ("query", "question") if name in columns)
        query = next((len(named) + at for at in asked), None)
        query = 0 if len(named) == 2 else query
        if len(parts) == 1:
            is_joined = is_pair_in_source and (found != [_SAME] or query is not None or not usual)
            yield "one-text" if is_joined or is_sentence_model else "no-pair"
            if is_joined:
                return
        elif query is not None and places[1] == query and _OTHER not in found:
            yield "swapped"
    for part, at, match in zip(parts, places, found, strict=True):
        if at is None and not _can_be_read_back(inspected, part):
            yield "unread"
        elif match is _AFTER_PROMPT and is_sentence_model and not (usual[1:] and len(parts) == 1):
            yield "prompt"
        elif match in (_AFTER_PROMPT, _AMONG_MORE):
            yield "other-text" if at is not None and at < len(named) and not usual else "more-text"
        elif match.fault:
            yield match.fault


@once
def _types_around(inspected: InspectedModel, is_pair: bool) -> tuple[list[int], list[int]] | None:
    """Returns the IDs and the token types of the text "a", or of a pair of it, if the model reads types."""
    count, model_type = map(inspected.model.configured.config_value, ("type_vocab_size", "model_type"))
    reads_types = count > 1 if type(count) is int else model_type == "bert"  # Its default is 2.
    if not (reads_types and inspected.pipeline):
        return None
    encoded = inspected.pipeline.tokenizer.encode("a", "a" if is_pair else None)
    is_off = inspected.facts.gives_token_types is False
    return encoded.ids, [0] * len(encoded.ids) if is_off else encoded.type_ids


def _served_types(inspected: InspectedModel, parts: list[list[int]]) -> list[int] | None:
    if (probe := _types_around(inspected, len(parts) > 1)) is None:
        return None
    (word,), lengths = inspected.side.encode(["a"]), map(len, parts)
    counts = (next(lengths, 0) if token == word[-1] else int(token not in word) for token in probe[0])
    return [kind for kind, count in zip(probe[1], counts, strict=True) for _ in range(count)]


def _of_types(inspected: InspectedModel, parts: list[list[int]], types: list[int] | None) -> Iterator[str]:
    if (served := _served_types(inspected, parts)) is None:
        return
    if inspected.use.kind != "reranking" and len(parts) > 1:  # Only /rerank and /score send types.
        if types and any(types):
            yield "pair-not-served" if types == served else "token-types"
    elif types is None:
        yield from ["no-token-types"] * (len(parts) > 1 and any(served))
    elif types != served and (len(parts) > 1 or any(types)):
        yield "token-types"


def _of_templated(inspected: InspectedModel, row: TrainedRow, ids: list[int]) -> Iterator[str]:
    """sentence-transformers gives the template a text or a pair as messages, after its prompt."""
    texts = [*named_texts(row.source), *usual_texts(row.source)]
    roles = ("query", "document") if inspected.use.kind == "reranking" else ("user",)
    prompts = sentence_files.prompts(inspected.model).values()
    for prompt, is_in_parts, is_open in product([None, *prompts], (False, True), (False, True)):
        turns = [*[("system", prompt)] * bool(prompt), *zip(roles, texts, strict=False)]
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if is_in_parts else text}
            for role, text in turns
        ]
        if texts and inspected.side.ask(Chat(messages, is_open)).ids == ids:
            return
    yield "unrendered"


def _faults(inspected: InspectedModel, row: TrainedRow, served: Answer | None) -> Iterator[str]:
    if row.misfits:
        yield "columns"
        return
    if not all(0 <= token < inspected.facts.size for token in row.ids):
        yield "other-text"
        return
    is_as_served = served is not None and served.ids == row.ids
    ends_in_eos = (
        row.has_attention_mask and row.ids[-1:] == [inspected.facts.role_id("eos")] != row.ids[-2:-1]
    )
    kept = slice(None) if is_as_served or ends_in_eos else _unpadded(inspected, row.ids)
    ids, (before, between, after) = row.ids[kept], _frame(inspected)
    if row.has_attention_mask and ids != row.ids:
        yield "padding"
    if served and row.source and row.source.messages is not None:
        if served.ids != ids:
            yield "cut" if ids and ids == (served.ids or [])[: len(ids)] else "other-text"
        return
    if sentence_files.uses_chat_template(inspected.model):
        yield from _of_templated(inspected, row, row.ids if row.has_attention_mask else ids)
        return
    body = ids[len(before) : len(ids) - len(after)]
    # A source may itself hold the text of a special token.
    texts = [*named_texts(row.source), *usual_texts(row.source)]
    is_one_text = any(body in _spellings(inspected, each) for each in texts) or bool(
        served and served.ids == ids
    )
    is_doubled = before and before != between and body[: len(before)] == before and not is_one_text
    if ids != [*before, *body, *after] or is_doubled:
        yield "frame"
        return
    parts = _split(body, between)
    if is_one_text and len(parts) > 1 and inspected.use.kind != "reranking":
        parts = [body]
    elif is_one_text and len(parts) > 1:  # The two texts were joined with the separator's text.
        row = replace(row, source=None)
    for first in (each for text in texts for each in inspected.side.encode([text]) if len(parts) > 1):
        if len(first) > len(parts[0]) and body[: len(first) + len(between)] == [*first, *between]:
            parts = [first, body[len(first) + len(between) :]]
    yield from _of_texts(inspected, row, parts)
    yield from _of_types(inspected, parts, row.token_types and row.token_types[kept])


def _judge(inspected: InspectedModel, row: TrainedRow) -> Iterator[Verdict]:
    if not is_unmasked(inspected, row):
        return
    if len(row.ids) > inspected.use.context:
        values = {"tokens": len(row.ids), "room": inspected.use.context}
        summary = "a trained row is longer than the context"
        fix = f"Raise {inspected.use.context_flag}, or cut the row."
        yield Violation(
            summary, "too-long", {}, values, None, Cause.INPUT_HANDLING, fix, seen=Seen.DOES_NOT_FIT
        )
    if row.withheld is not None:
        yield from _as_recorded(row.withheld)
        return
    answers = inspected.side.answer(requests_for(row))
    served = answers[0] if len(answers) == 1 else None
    if any(each.ids is None for each in answers):
        yield NotCompared("the reference refuses it")
        return
    keys = dict.fromkeys(_faults(inspected, row, served))
    found = [_FAULTS[key] for key in keys if key in _FAULTS]
    for fault in found:
        sides = {"served": Answer(served.ids)} if served and fault.cause is not Cause.PAIR_ENCODING else {}
        shown = {"token_type_ids": row.token_types} if fault.key == "token-types" else {}
        yield replace(fault, sides=sides | {"trained": Answer(row.ids)}, values=shown)
    if all(each.seen for each in found):  # They are only warnings.
        yield _UNRENDERED if "unrendered" in keys else _UNREAD if "unread" in keys else Agreed()


def _as_recorded(found: list[str]) -> list[Verdict]:
    """Returns the verdicts on a row from before its text was taken out."""
    if JUDGED_WHOLE not in found:
        return [NotCompared("it was recorded as a language model's row. Give the prepared rows to --trained")]
    return [*(_FAULTS[key] for key in found if key in _FAULTS), _UNREAD if "refused" in found else Agreed()]


def _asks(inspected: InspectedModel, row: TrainedRow) -> list[Chat | Encode]:
    if not is_unmasked(inspected, row) or row.source is None:
        return []
    texts = [*named_texts(row.source), *row.source.columns.values()]
    return [*requests_for(row), *map(Encode, texts)]


RULE = Rule(
    "trained-input",
    Cause.STALE_TOKEN_IDS,
    "IDs",
    "Tokenize rows with a plain call of the tokenizer that you ship.",
    _judge,
    takes=(TrainedRow,),
    asks=_asks,
    seen=Seen.WRONG_TRAINED_ROW,
)
