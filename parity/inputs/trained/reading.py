"""Reads a record in any trainer's layout as a row, and a chat back from a row's IDs."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import accumulate, dropwhile, groupby, pairwise
from typing import Any

import msgspec

from parity.cases import FROZEN_DATE, Chat, Encode
from parity.cases.trained_row import (
    CONTINUED,
    MAY_BE_CUT,
    REJECTED,
    SAMPLED,
    SCORED,
    WITHHELD,
    Position,
    RowSource,
    Span,
    StoredIds,
    TrainedRow,
    spans_of,
    spans_within,
)
from parity.compare.inspected import InspectedModel
from parity.data import BadRecordError, Chunk, Reader, ReadOptions, Source
from parity.data.chats import CHAT_SETTINGS, SHAREGPT_ROLES, conversation_beside
from parity.data.chunks import CHUNK_BYTES
from parity.data.fields import record_chunks
from parity.data.kinds import TOKENS, is_ids
from parity.data.log_shapes import SAMPLE_MASKS
from parity.data.options import ID_COLUMNS
from parity.data.readers import Names
from parity.errors import NotRunError
from parity.inputs.trained.answers import ANSWER_IDS, PARTS, as_collated, one_for_each_answer
from parity.inputs.trained.loss_columns import (
    OpenRow,
    closed,
    refuse_unread_edges,
    refuse_unread_masks,
    with_last_label,
)
from parity.inputs.trained.unmasked import SOURCE_COLUMN, class_column, with_other_texts
from parity.memo import once
from parity.models.spelling import Spelling
from parity.records.frames import IGNORED_LABEL
from parity.sequences import first_difference

HOLE, JUMP = "first zero inside attention_mask", "first jump in position_ids"
_TOKEN_TYPES = "token_type_ids"
_RESPONSE_MASK = "response_mask"
"""verl's mask of the sampled tokens, which covers only the end of the row."""
_SAMPLED_MASKS = ("token_loss_mask", _RESPONSE_MASK)
_FRACTIONS = ("loss_weights", "loss_scale")
"""A token is trained if its weight is not zero."""
_LOSS_WEIGHTS = ("loss_mask", *_FRACTIONS, *_SAMPLED_MASKS)
"""Trainers multiply the loss by these. TRL ignores its own masks once there are labels."""
_MASKS = ("completion_mask", "assistant_masks", "assistant_tokens_mask", *_LOSS_WEIGHTS)
_LENGTHS = ("input_lengths", "input_length")
_PER_TOKEN = (*_MASKS, "shift_labels", "attention_mask", "position_ids")
_FLAGS = (CONTINUED, MAY_BE_CUT, REJECTED, SAMPLED, SCORED)
_READ_COLUMNS = frozenset((*ID_COLUMNS, *PARTS, *_PER_TOKEN, *_LENGTHS, "labels", "seq_lengths", *_FLAGS))
_CHAT_COLUMNS = ("messages", "conversations")
_USUAL_ROLES = SHAREGPT_ROLES | {"prompter": "user", "bot": "assistant", "ai": "assistant"}
_GAP_IN_AN_ARRAY = re.compile(r"(?<=[\w\]])\.?\s+(?=[-\w\[])|\.(?=\s*\])")


def open_trained(
    names: Names, options: ReadOptions, chunk_bytes: int = CHUNK_BYTES, *, is_pooling: bool = False
) -> Reader[list[TrainedRow]]:
    """`is_pooling` says that the model is an embedder, a reranker or a classifier."""

    def row_of(record: dict[str, Any], file: Source) -> TrainedRow | OpenRow:
        source, columns = _source(record, file, options.field)
        row = trained_row(record, source, is_pooling)
        read = _READ_COLUMNS.union(columns if row.source else (), [row.class_column or ""])
        if is_pooling or row.class_column == "labels":
            read |= {_TOKEN_TYPES}
            row = with_other_texts(row, {name: record[name] for name in record if name not in read})
            read = read.union(filter(SOURCE_COLUMN.fullmatch, row.source.columns if row.source else ()))
        file.note_unread(name for name, value in record.items() if name not in read and value is not None)
        return with_last_label(row, record)

    def read(file: Source, form: str, options: ReadOptions, size: int) -> Iterator[Chunk[list[Any]]]:
        for records in record_chunks(file, form, options, size):
            yield records.convert(
                lambda record: [row_of(each, file) for each in _unbatched(record, options)]
            ).flattened()

    return Reader(names, options, "records", chunk_bytes, lambda *given: closed(read(*given)))


def _unbatched(record: object, options: ReadOptions) -> list[dict[str, Any]]:
    """A record whose IDs are a list of lists is a batch, in which each column has a value for each row."""
    if not isinstance(record, dict):
        raise BadRecordError("not a JSON object, as a record must be")
    lists = _READ_COLUMNS.union(SAMPLE_MASKS)
    record = {name: _parsed(name, cell) if name in lists else cell for name, cell in record.items()}
    if is_ids(record.get(TOKENS)) and all(record.get(name) is None for name in (*ID_COLUMNS, *ANSWER_IDS)):
        record["input_ids"] = _parsed(TOKENS, record.pop(TOKENS))
    column = next((name for name in (*ID_COLUMNS, *ANSWER_IDS) if record.get(name) is not None), None)
    ids, records = record[column] if column else None, [record]
    if isinstance(ids, list) and ids and isinstance(ids[0], list):
        count = len(ids)
        split = {name: each for name, each in record.items() if isinstance(each, list) and len(each) == count}
        records = [record | {name: each[at] for name, each in split.items()} for at in range(count)]
    if column in ID_COLUMNS:
        return records
    return [as_collated(row, options) for each in records for row in one_for_each_answer(each)]


def _parsed(name: str, cell: Any) -> Any:
    """In a text cell, a list stands as JSON or as numpy prints it."""
    if not isinstance(cell, str):
        return cell
    if "..." in cell:
        raise BadRecordError(f"`{name}` was shortened to `...` when it was saved. Save the rows as Parquet")
    try:
        text = _GAP_IN_AN_ARRAY.sub(lambda gap: "," if gap[0] != "." else "", cell.lower())
        return msgspec.json.decode(text or "null")
    except (msgspec.MsgspecError, RecursionError):
        raise BadRecordError(f"`{name}` is not a list of whole numbers") from None


def _column(record: Mapping[str, Any], name: str, kind: Any) -> Any:
    value = _parsed(name, record.get(name))
    try:
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]  # NeMo-RL wraps each row in a batch of one.
        if name in _FRACTIONS:  # One weight for a whole row masks nothing.
            return (
                list(map(bool, msgspec.convert(value, list[float | bool])))
                if isinstance(value, list)
                else None
            )
        value = [value] if name in _LENGTHS and type(value) is int else value
        return None if value is None else msgspec.convert(value, kind, strict=False)
    except (msgspec.MsgspecError, RecursionError):
        raise BadRecordError(f"`{name}` is not a list of whole numbers") from None


def trained_row(
    record: Mapping[str, Any], source: RowSource | None = None, is_pooling: bool = False
) -> TrainedRow:
    """Raises `BadRecordError` if the record holds no usable IDs. Its values are lists, and not tensors."""
    column = next((name for name in ID_COLUMNS if record.get(name) is not None), None)
    if column is None:
        raise BadRecordError("no `input_ids`, `chosen_ids`, or `prompt_ids` with `completion_ids`")
    ids: list[int] = _column(record, column, StoredIds)
    of_class = class_column(record, _parsed("labels", record.get("labels")))
    labels: list[int] | None = None if of_class else _column(record, "labels", StoredIds)
    is_pooling = is_pooling or of_class == "labels"
    read = {name: _column(record, name, list[int | bool]) for name in _PER_TOKEN}
    read[_TOKEN_TYPES] = _column(record, _TOKEN_TYPES, list[int]) if is_pooling else None
    responded = len(read[_RESPONSE_MASK] or ()) or record.get("response_length")
    is_sampled = any(read[name] is not None for name in _SAMPLED_MASKS)
    for name in (_RESPONSE_MASK, "loss_mask"):
        if (mask := read[name]) is not None and (name == _RESPONSE_MASK or len(mask) == responded):
            read[name], is_sampled = [0] * (len(ids) - len(mask)) + mask, True
    misfits = {name: len(each) for name, each in read.items() if each is not None and len(each) != len(ids)}
    given = {name: each for name, each in read.items() if each and name not in misfits}
    if shifted := given.get("shift_labels"):  # transformers takes these in place of `labels`.
        labels = [IGNORED_LABEL, *shifted[:-1]]
    masks = [given[name] for name in _MASKS if name in given]
    for weights in (given[name] for name in _LOSS_WEIGHTS if name in given):
        if labels and len(labels) == len(ids):
            weights = [0, *weights[:-1]] if shifted else weights
            labels = [label if bit else IGNORED_LABEL for label, bit in zip(labels, weights, strict=True)]
    if labels is not None:
        trained = spans_of(map(IGNORED_LABEL.__ne__, labels[: len(ids)]))
    else:
        trained = spans_of(map(all, zip(*masks, strict=True)) if masks else [True] * len(ids))
    start, stop = _unpadded(record, given.get("attention_mask"), len(ids))
    if 0 in (attended := given.get("attention_mask", [])[start:stop]):
        misfits[HOLE] = attended.index(0)
    lengths = _column(record, "seq_lengths", list[Position]) or _lengths(given, start, stop)
    if sum(lengths) > stop - start:
        misfits["seq_lengths"] = sum(lengths)
    last_trained = min(trained[-1][1], stop) if trained else 0  # What follows has no effect on the loss.
    if jump := _first_jump(given.get("position_ids", [])[start:last_trained], lengths):
        misfits[JUMP] = jump
    is_in_step = labels is None or (
        len(labels) == len(ids) and all(labels[first:last] == ids[first:last] for first, last in trained)
    )
    has_loss_column = labels is not None or bool(masks)
    if not (has_loss_column or of_class == "labels"):
        unread = {name: record[name] for name in record.keys() - _READ_COLUMNS}
        refuse_unread_masks(unread, len(ids))
        if not (is_pooling or record.get(SCORED)):
            refuse_unread_edges(unread, len(ids))
    if source and source.sampled and len(trained) > max(_sampled_answers(record), 1):
        source = None  # It holds only the first of several turns.
    after = (last - stop for first, last in trained if first < stop < last)
    if lengths[1:] and len(set(ids[start + lengths[0] : stop])) > 1:
        source = None  # More than padding follows the first document.
    is_ended_by_length = is_sampled and labels is None and "attention_mask" not in given
    return TrainedRow(
        ids[start:stop],
        spans_within(trained, start, stop),
        source,
        lengths,
        None if is_in_step or labels is None else labels[start:stop] + labels[len(ids) :],
        ids[stop] if stop < len(ids) and not is_ended_by_length else None,
        has_loss_column and bool(trained) and (trained[0][0] < start or trained[-1][1] > stop),
        is_sampled,
        misfits=misfits,
        continued=record.get(CONTINUED) is True or bool(shifted and shifted[-1] != IGNORED_LABEL),
        class_column=of_class,
        rejected=record.get(REJECTED) is True,
        scored=record.get(SCORED) is True,
        token_types=given[_TOKEN_TYPES][start:stop] if _TOKEN_TYPES in given else None,
        has_attention_mask=is_pooling and "attention_mask" in given,
        trained_after=sum(after) if labels and labels[stop : stop + 1] == ids[stop : stop + 1] else 0,
        may_be_cut=record.get(MAY_BE_CUT) is True,
    )


def _sampled_answers(record: Mapping[str, Any]) -> int:
    messages = record["completion"] if isinstance(record.get("completion"), list) else []
    return sum(isinstance(each, dict) and each.get("role") == "assistant" for each in messages)


def _unpadded(record: Mapping[str, Any], attention: list[int] | None, count: int) -> Span:
    if attention is not None:
        attended = bytes(map(bool, attention))
        return max(attended.find(1), 0), attended.rfind(1) + 1
    lengths = next(filter(None, (_column(record, name, list[Position]) for name in _LENGTHS)), [count])
    return 0, min(lengths[0], count)


def _lengths(columns: Mapping[str, list[int]], start: int, stop: int) -> list[int]:
    positions, attention = columns.get("position_ids", []), columns.get("attention_mask", [1])
    starts = {at for at, position in enumerate(positions[start:stop]) if position == 0}
    if is_numbered := max(attention) > 1:  # LLaMA-Factory and axolotl number the documents in this mask.
        starts.update(accumulate(len(list(run)) for _, run in groupby(attention[start:stop])))
    edges = sorted({0, *starts, stop - start})
    return [last - first for first, last in pairwise(edges)] if is_numbered or edges[2:] else []


def _first_jump(positions: list[int], lengths: list[int]) -> int | None:
    """A server counts a document's tokens one by one. Padding or a split may move where the count starts."""
    starts, steps = set(accumulate(lengths)), enumerate(pairwise(positions), 1)
    return next((at for at, (last, this) in steps if this != last + 1 and at not in starts), None)


def _source(
    record: dict[str, Any], file: Source, field: str | None
) -> tuple[RowSource | None, Sequence[str]]:
    """Returns the source that TRL would have used, or the one in `field`, with the columns that hold it."""
    prompt, completion = record.get("prompt"), record.get("completion")
    columns: Sequence[str]
    is_sampled = record.get(SAMPLED) is True
    if is_sampled and type(prompt) is not type(completion):
        completion = "" if isinstance(prompt, str) else [{"role": "assistant", "content": completion or ""}]
    has_chat = any(map(record.get, _CHAT_COLUMNS))
    if field is None and isinstance(prompt, str) and isinstance(completion, str) and not has_chat:
        return RowSource(prompt=prompt, text=completion, sampled=is_sampled), ("prompt", "completion")
    if field is None and isinstance(prompt, list) and isinstance(completion, list):
        value, columns = prompt + completion, ("prompt", "completion")
    elif name := next(filter(record.get, [field] if field else [*_CHAT_COLUMNS, "text"]), None):
        value, columns = record[name], (name,)
    else:
        return None, ()
    if isinstance(value, str) and columns[0] not in _CHAT_COLUMNS:
        return RowSource(text=value), columns
    try:
        chat = conversation_beside(file, value, record)
    except BadRecordError:
        file.note(f"some rows have no conversation in {file.cite(columns[0])}, and are judged by their IDs.")
        return None, ()
    source = RowSource(chat.messages, chat.tools, chat.template_kwargs, sampled=is_sampled)
    return msgspec.structs.replace(source, ends_in_completion=len(columns) > 1), (*columns, *CHAT_SETTINGS)


_START, _END, _CONTENT = "start", "end", "zq{}jx"
_CONTENTS = re.compile(rb"zq(\d)jx")
_Arguments = tuple[tuple[str, Any], ...]
_NO_THINKING: _Arguments = (("enable_thinking", False),)
_EFFORT, _EFFORTS = "reasoning_effort", ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_PROBES = [
    roles.split()
    for roles in (
        "user assistant user assistant",
        "system user assistant",
        "user assistant tool tool assistant",
        "user user assistant assistant user assistant",
        "assistant user assistant",
        "system assistant user assistant",
        "user assistant system user system assistant",
    )
]
_TOOL_SIGNS = {
    "tools": rb"""["']parameters["']\s*:""",
    "<tools>": b"<tools>",
    "declaration:": rb">declaration:[\w.-]+\{",
}
_CALL_SIGNS = {"tool_calls": rb"""["'](parameters|arguments)["']\s*:"""}
_LONGEST_OPENING, _LONGEST_PREAMBLE, _DATED_BYTES = 6, 512, 4096
_DATE_FIELDS = {"Y": r"\d{4}", "B": "[A-Za-z]+", "b": "[A-Za-z]+", "A": "[A-Za-z]+", "a": "[A-Za-z]+"}


def any_of(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, sorted(filter(None, texts), key=len)[::-1])) or b"(?!)")


@lru_cache(maxsize=16)
def switches_in(templates: str) -> tuple[str, ...]:
    """Returns the words in a system message that a template obeys and does not write."""
    return tuple(re.findall(r"""["'](/\w+)["']\s+in\b""", templates))


@dataclass(frozen=True)
class Marks:
    """What a chat template writes around the turns' contents."""

    between: dict[tuple[str, str], bytes]
    """The text from the content of one role to that of the next."""
    tokens: frozenset[int]
    """The special tokens that end any content."""
    following: dict[str, re.Pattern[bytes]]
    """For each role, matches the mark that follows its content, in a group named after the next role."""
    first_turn: re.Pattern[bytes]
    """Finds a turn in a row that does not start as a chat does."""
    header: bytes
    """The generation prompt."""
    openings: list[list[int]]
    """The IDs with which a conversation starts."""
    opens_like_a_turn: bool
    ending: list[int]
    """The IDs after the last answer's text."""
    bos: int
    """How many BOS tokens a conversation starts with."""

    @property
    def before_an_answer(self) -> bytes:
        """The mark that opens an answer, without any reasoning that the template starts for it."""
        return self.header.partition(b"<think>")[0].strip() or self.between["user", "assistant"].strip()


class Conventions:
    """What a model's served prompts look like."""

    def __init__(self, inspected: InspectedModel) -> None:
        facts, pipeline = inspected.facts, inspected.pipeline
        if pipeline is None:
            raise NotRunError("trained rows can be read only with a tokenizer that is built on `tokenizers`")
        self.inspected, self.pipeline, self.spelling = inspected, pipeline, Spelling(pipeline)
        self.bos, self.pad = facts.role_id("bos"), facts.role_id("pad")
        self.stops = frozenset(inspected.stops().ids)
        self.added = frozenset(token.id for token in facts.added_tokens) | self.stops
        self.special = frozenset(token.id for token in facts.special_tokens) | self.stops
        self.added_text = any_of(map(self.spelling.__getitem__, self.added))
        self.stop_text = any_of(map(self.spelling.__getitem__, self.stops))
        self.serves_chats = bool(facts.chat_templates) and inspected.use.served_as != "completions"
        self._templates = "".join(facts.chat_templates.values())
        self.date_formats = re.findall(r"""strftime_now\(\s*["']([^"']+)""", self._templates)
        self.switches = switches_in(self._templates)
        stop = self.spelling.text_of(sorted(self.stops)[:1])
        first, later = inspected.side.encode([" a", f"{stop} a"], True)
        self.completion_bos = self.leading_bos(first)
        self._adds_space = [b"  a" in self.spelling.of(ids) for ids in (first, later)]
        self.chat = self._marks(FROZEN_DATE, (), "") if facts.chat_templates else None
        self.openings = [
            *filter(None, [first[: self.completion_bos]]),
            *(self.chat.openings if self.chat else ()),
        ]
        self.first_tokens = frozenset(opening[0] for opening in self.openings)
        ends = {facts.role_id("eos"), *self.chat.ending} if self.chat and self.serves_chats else self.stops
        self.answer_stops = self.stops - ({self.pad} - ends)
        """Qwen lists its pad token among the stop IDs, though no answer in a chat ends with it."""

    @cached_property
    def special_text(self) -> re.Pattern[bytes]:
        return any_of(map(self.spelling.__getitem__, self.special))

    @cached_property
    def _rendered_text(self) -> re.Pattern[str]:
        """Matches a text that starts with a tag and opens a question, or that opens an answer."""
        chat, side = Chat([{"role": "user", "content": _CONTENT.format(0)}]), self.inspected.side
        text = (side.ask(chat).text if self.serves_chats and side.can(chat) else None) or ""
        found = re.search(r"([<\[][^<\[]+)" + _CONTENT.format(0), text)
        starts = [rf"(?=[<\[]).*?{re.escape(found[1])}"] if found else []
        header = self.chat.header.decode(errors="ignore").partition("<think>")[0].strip() if self.chat else ""
        starts += [re.escape(header)] if found and header.startswith(("<", "[")) else []
        return re.compile(rf"\s*(?:{'|'.join(starts) or '(?!)'})", re.DOTALL)

    @cached_property
    def _skipped_thinking(self) -> list[int]:
        """The end of a prompt with thinking off, if an answer with no reasoning follows only that prompt."""
        turns = [{"role": role, "content": "Yes"} for role in ("user", "assistant")]
        chats = [Chat(turns[:1]), Chat(turns, False)]
        chats += [each.with_template_defaults(dict(_NO_THINKING)) for each in chats]
        if "enable_thinking" not in self._templates or not all(map(self.inspected.side.can, chats)):
            return []
        on, whole, off, whole_off = (each.ids or [] for each in self.inspected.side.answer(chats))
        if whole != whole_off or whole[: len(on)] == on or whole[: len(off)] != off:
            return []
        shared = range(first_difference(on, off))
        return off[max((at for at in shared if off[at] in self.added), default=0) :]

    def as_answered(self, chat: Chat, ids: list[int]) -> Chat:
        """Qwen3.5's template writes an answer with no reasoning as if thinking were off, unasked."""
        if not (end := self._skipped_thinking) or end[0] not in ids:
            return chat
        is_skipped = ids[len(ids) - 1 - ids[::-1].index(end[0]) :][: len(end)] == end
        return chat.with_template_defaults(dict(_NO_THINKING)) if is_skipped else chat

    def as_prompted(self, chat: Chat, prompt: list[int]) -> Chat:
        """Before a sample, only the prompt's own end shows that thinking was off."""
        return self.as_answered(chat, prompt[-len(self._skipped_thinking) :])

    def is_templated_twice(self, chat: Chat) -> bool:
        """Tells whether a message is itself a rendered chat. One that quotes a chat starts with words."""
        said = Chat(
            [{"content": each.get("content")} for each in chat.messages if each.get("role") != "tool"]
        )
        return any(map(self._rendered_text.match, said.contents()))

    def misnames_a_role(self, chat: Chat) -> bool:
        """Tells whether a role's usual name would give other IDs. A template may have names of its own."""

        def usual(role: str) -> str:
            name = _USUAL_ROLES.get(role.strip().lower(), role)
            return role if name in (role, "tool") or re.search(f"[\"']{role}[\"']", self._templates) else name

        turns = [each | {"role": usual(str(each.get("role")))} for each in chat.messages]
        if turns == chat.messages or not self.can_ask(chat):
            return False
        ask = self.inspected.side.ask
        return ask(msgspec.structs.replace(chat, messages=turns)).ids not in (None, ask(chat).ids)

    @property
    def opens_chats_with_bos(self) -> bool:
        return self.chat is not None and self.chat.openings[0][0] == self.bos

    def leading_bos(self, ids: list[int]) -> int:
        return next((at for at, token in enumerate(ids) if token != self.bos), len(ids))

    def is_blank(self, token: int) -> bool:
        return token >= 0 and not self.spelling[token].strip()

    def last_token(self, ids: list[int]) -> int | None:
        return next((token for token in reversed(ids) if not self.is_blank(token)), None)

    def opens(self, ids: list[int], at: int = 0) -> bool:
        return any(ids[at : at + len(opening)] == opening for opening in self.openings)

    def is_a_chat(self, ids: list[int]) -> bool:
        text = self.spelling.of(ids[self.leading_bos(ids) : _LONGEST_PREAMBLE])
        marks = (self.chat.following[_START].match, self.chat.first_turn.search) if self.chat else ()
        return any(found(text) for found in marks)

    def starts_anew(self, ids: list[int], at: int) -> bool:
        """Tells whether the text from `at` on opens with what the template writes only at a chat's start."""
        rest = list(dropwhile(self.is_blank, ids[at : at + _LONGEST_PREAMBLE]))
        if not (self.serves_chats and self.chat and (after_bos := rest[self.leading_bos(rest) :])):
            return False
        first, later = self.chat.between[_START, "user"].strip(), self.chat.between["assistant", "user"]
        if after_bos != rest and self.spelling[rest[0]] not in later:
            return self.bos != self.pad
        return first not in later and self.spelling.of(after_bos).lstrip().startswith(first)

    def can_ask(self, case: Encode | Chat) -> bool:
        side = self.inspected.side  # A server prints its own date, and not that of the rows.
        is_dated = self.date_formats and side.info.live_clock and isinstance(case, Chat)
        return side.can(case) and not is_dated

    def is_frame(self, row: TrainedRow) -> bool:
        """A table's training frame is a prompt, and then records between BOS and EOS."""
        profile, start = self.inspected.use.profile, row.trained[0][0] if len(row.trained) == 1 else 0
        if profile is None or row.source is not None or start <= 1 or row.ids[start] != profile.bos_id:
            return False
        opening = row.ids[start + 1 : start + 3]
        return self.spelling.of(opening).lstrip().startswith(b"{") or opening[:1] == [WITHHELD]

    def typed(self, text: bytes, is_start: bool = False) -> str:
        """Returns the text that was encoded, without the spaces that SentencePiece added to it."""
        if self._adds_space[1]:
            text = re.sub(b"(%b) " % self.added_text.pattern, rb"\1", text)
        return (text.removeprefix(b" ") if is_start and self._adds_space[0] else text).decode(errors="ignore")

    def date_in(self, text: bytes) -> str:
        """Returns the day on which a prompt was rendered, if the template prints it."""
        for each in self.date_formats:
            pattern = re.sub("%(.)", lambda field: _DATE_FIELDS.get(field[1], r"\d\d"), re.escape(each))
            for found in re.findall(pattern, text[:_DATED_BYTES].decode(errors="ignore")):
                with suppress(ValueError, re.error):
                    if found not in self._templates:  # A knowledge cutoff looks the same.
                        return datetime.strptime(found, each).date().isoformat()
        return FROZEN_DATE

    def shows_tools(self, text: bytes, may_be_calls: bool) -> bool:
        """Tells whether a text holds what this template would write for tools, or for calls of them."""
        signs = _TOOL_SIGNS | (_CALL_SIGNS if may_be_calls else {})
        return any(word in self._templates and re.search(sign, text) for word, sign in signs.items())

    def read_chat(self, ids: list[int]) -> Chat | None:
        """Reads turns for as long as the template's marks follow each other. Returns None if none does."""
        if self.chat is None or not ids:
            return None
        text = self.spelling.of(ids[self.leading_bos(ids) :])
        date = self.date_in(text)
        turns: list[tuple[str, bytes]] = []
        effort = self._effort_in(text, date)
        for arguments, switch in ((effort, ""), (_NO_THINKING, ""), *(((), each) for each in self.switches)):
            marks = self._marks(date, arguments, switch)
            if marks and (found := marks.following[_START].match(text)) and found.lastgroup:
                break
        else:
            marks, arguments, switch, found = self.chat, (), "", self.chat.first_turn.search(text)
            turns += [("user", b"")] if found and found.lastgroup == "assistant" else []
        if not (ids[0] in self.first_tokens or marks.first_turn.search(text)):
            return None
        if found is None:
            is_cut_early = text and marks.between[_START, "user"].startswith(text)
            return Chat([{"role": "user", "content": "?"}], False, date=date) if is_cut_early else None
        while found and (role := found.lastgroup):
            start, found = found.end(), marks.following[role].search(text, found.end())
            turns.append((role, text[start : found.start()] if found else text[start:] + b"?"))
        # A row that was cut gets a stand-in for the rest of its last turn, or for the next turn.
        rest, (last, content) = text[found.start() :] if found else b"", turns[-1]
        if not (self.spelling.of(marks.ending).startswith(rest) or self.stop_text.fullmatch(rest)):
            for (earlier, later), mark in marks.between.items():
                if earlier == last and mark.lstrip().startswith(rest):
                    turns[-1:] = [
                        (last, content.removesuffix(mark.removesuffix(mark.lstrip()))),
                        (later, b"?"),
                    ]
                    break
        messages = [{"role": role, "content": self.typed(content)} for role, content in turns]
        messages[0]["content"] += switch
        return Chat(messages, False, False, None, dict(arguments), date)

    def _effort_in(self, text: bytes, date: str) -> _Arguments:
        """Returns the effort of reasoning whose marks explain most of a chat's start, or else its end."""

        def explained(arguments: _Arguments) -> tuple[int, ...]:
            marks = self._marks(date, arguments, "")
            if not (marks and (start := marks.following[_START].match(text))):
                return (0, not arguments)
            after = start.lastgroup == "system" and marks.following["system"].search(text, start.end())
            length = start.end() + (len(after[0]) if after and after.lastgroup else 0)
            return length, not arguments, text.rfind(marks.header), len(marks.header)

        if _EFFORT not in self._templates:
            return ()
        efforts: list[_Arguments] = [((_EFFORT, each),) for each in _EFFORTS]
        return max([(), _NO_THINKING, *efforts], key=explained)

    @once
    def _marks(self, date: str, arguments: _Arguments, switch: str) -> Marks | None:
        """Returns None where the template's turns are not marked clearly enough to be read back."""

        def render(roles: list[str], is_prompt: bool = False) -> list[int]:
            turns = [{"role": role, "content": _CONTENT.format(at)} for at, role in enumerate(roles)]
            turns[0]["content"] += switch if roles[0] == "system" else ""
            chat = Chat(turns, is_prompt, False, None, dict(arguments), date)
            return (self.inspected.side.ask(chat).ids if self.inspected.side.can(chat) else None) or []

        between, rendered = dict[tuple[str, str], bytes](), list(map(render, _PROBES))
        for roles, ids in zip(_PROBES, rendered, strict=True):
            parts = _CONTENTS.split(self.spelling.of(ids[self.leading_bos(ids) :]))
            if list(map(int, parts[1::2])) == list(range(len(roles))) and all(
                map(bytes.strip, parts[2:-1:2])
            ):
                for pair, mark in zip(pairwise([_START, *roles, _END]), parts[::2], strict=True):
                    between.setdefault(pair, mark)
            elif not between:
                return None
        prompt = self.spelling.of(render(["user"], True))
        header = prompt.removeprefix(self.spelling.of(render(["user"])))
        answer_headers = header.strip(), self.special_text.split(between["user", "assistant"], 1)[-1].strip()
        for role in (_START, "system"):  # Only its header tells a greeting from any other text.
            if not any(each and each in between.get((role, "assistant"), b"") for each in answer_headers):
                between.pop((role, "assistant"), None)
        plain, ending = rendered[0], between.pop(("assistant", _END))
        offsets, first = self.spelling.offsets(plain), between[_START, "user"]
        tokens = self.special.intersection([*plain, *rendered[1], *self.stops, self.bos, self.pad])
        special = any_of(map(self.spelling.__getitem__, tokens))
        asked, answered = _CONTENTS.split(prompt)[-1], between["user", "assistant"]
        if asked[: len(answered)] != answered[: len(asked)] or special.search(answered, len(asked)):
            return None  # As in Harmony, an answer has marks of its own.

        def loosely(role: str, mark: bytes) -> bytes:
            """Matches other whitespace too, so that a trainer's own version of a mark is still found."""
            words = rb"\s*".join(map(re.escape, special.sub(rb" \g<0> ", mark).split()))
            before, after = mark[: len(mark) - len(mark.lstrip())], mark[len(mark.rstrip()) :]
            return b"(?P<%b>(?:%b)?%b(?:%b)?)" % (role.encode(), before, words, after)

        def following(role: str) -> re.Pattern[bytes]:
            marks = sorted(between.items(), key=lambda each: -len(each[1]))
            found = [loosely(later, mark) for (earlier, later), mark in marks if earlier == role]
            return re.compile(b"|".join(found if role == _START else [*found, special.pattern]))

        later_turn = between["assistant", "user"].removeprefix(ending)
        turn_marks = loosely("user", later_turn), loosely("assistant", between["user", "assistant"])
        sizes = range(1, _LONGEST_OPENING)
        later = {tuple(plain[at : at + size]) for size in sizes for at in range(1, len(plain))}
        openings = [
            next((ids[:size] for size in sizes if tuple(ids[:size]) not in later), []) for ids in rendered[:2]
        ]
        through_first_mark = offsets[self.leading_bos(plain)] + len(first.rstrip())
        return Marks(
            dict(sorted(between.items(), key=lambda each: each[0][1] not in ("user", "assistant"))),
            tokens,
            {role: following(role) for role, _ in between},
            re.compile(b"|".join(turn_marks if later_turn.strip() else turn_marks[1:])),
            header,
            [*filter(None, [openings[0] or plain[: bisect_left(offsets, through_first_mark)], openings[1]])],
            not openings[0],
            plain[bisect_left(offsets, offsets[-1] - len(ending)) :],
            self.leading_bos(plain),
        )


@once
def conventions_of(inspected: InspectedModel) -> Conventions:
    return Conventions(inspected)
