"""Judges trained rows, each by itself. What the rows show only together is left to `tally`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from itertools import islice

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Chat, Encode
from parity.cases.trained_row import WITHHELD, TrainedRow
from parity.trained import foreign, labels
from parity.trained.conventions import Conventions
from parity.trained.documents import Document, documents_of
from parity.trained.faults import KINDS, Fault
from parity.trained.prompts import Prompts, Route, prompts_from_ids, prompts_from_source
from parity.trained.served import ServedPrompts


class Count(StrEnum):
    """What is counted over a data set."""

    ROWS = auto()
    WITH_SOURCE = auto()
    WITHHELD = auto()
    TOKENS = auto()
    TRAINED_TOKENS = auto()
    PROMPTS = auto()
    """The served prompts that were compared."""
    READ_BACK = auto()
    """The rows with no source whose prompts were read back from their IDs."""
    UNCOMPARED = auto()
    """The rows of which no prompt could be compared."""
    REFUSED = auto()
    """The rows of whose source the reference serves no prompt."""
    ANSWERS_LEFT_OUT = auto()
    OPENINGS = auto()
    """The documents that start as a served prompt does."""
    FRAGMENTS = auto()
    """The documents with no source that start otherwise."""
    BREAKS = auto()
    """The documents with no source that may go on in another row."""
    STOPS = auto()
    TRAINED_STOPS = auto()
    REENCODED_TOKENS = auto()
    ODDITIES = auto()


@dataclass
class Judgement:
    faults: dict[str, Fault] = field(default_factory=dict)
    """The first fault of each kind."""
    cases: list[Encode | Chat] = field(default_factory=list)
    """What the reference was asked. Every other backend must answer these alike."""
    counts: Counter[Count] = field(default_factory=Counter)
    lengths: list[int] = field(default_factory=list)
    """The length of each document."""

    def add(self, fault: Fault) -> None:
        self.faults.setdefault(fault.kind, fault)


@dataclass(frozen=True)
class _Reading:
    """A document, with all that the reference is asked about it."""

    document: Document
    of_source: Prompts | None = None
    of_ids: Prompts | None = None
    passages: Sequence[foreign.Passage] = ()

    @property
    def cases(self) -> list[Encode | Chat]:
        prompts = [case for each in (self.of_source, self.of_ids) if each for case in each.cases]
        return [*prompts, *(passage.case for passage in self.passages)]


def judge_rows(rows: Sequence[TrainedRow], model: Conventions, side: Side) -> list[Judgement]:
    """`side` serves the prompts. It is asked for those of all the rows at once."""
    readings = [[] if _unknown_id(row, model) else _read(row, model) for row in rows]
    cases = [case for each in readings for reading in each for case in reading.cases]
    # A server prints its own date, and not the one on which the rows were made.
    is_dated = bool(model.date_formats) and side.info.live_clock
    can = [side.can(case) and not (is_dated and isinstance(case, Chat)) for case in cases]
    answers = iter(side.answer([case for case, is_able in zip(cases, can, strict=True) if is_able]))
    served = (next(answers).ids if is_able else None for is_able in can)
    return [_RowJudge(row, model, side).judge(each, served) for row, each in zip(rows, readings, strict=True)]


def _unknown_id(row: TrainedRow, model: Conventions) -> Fault | None:
    known = model.pipeline.pieces
    unknown = {token for token in set(row.ids) if token not in known}
    if row.withheld is not None:
        unknown.discard(WITHHELD)
    if not unknown:
        return None
    at = next(at for at, token in enumerate(row.ids) if token in unknown)
    return Fault("unknown-id", at, values={"the tokenizer's highest ID": max(known)})


def _read(row: TrainedRow, model: Conventions) -> list[_Reading]:
    def reading(document: Document) -> _Reading:
        if row.withheld is not None:
            return _Reading(document)
        if row.source is not None:
            of_source = prompts_from_source(row.source, document, model)
            is_chat = of_source.route is Route.CHAT
            return _Reading(document, of_source, None if is_chat else prompts_from_ids(document, model))
        of_ids = prompts_from_ids(document, model)
        return _Reading(
            document, None, of_ids, [] if of_ids else foreign.passages_of(document, row.sampled, model)
        )

    return list(map(reading, documents_of(row, model)))


class _RowJudge:
    def __init__(self, row: TrainedRow, model: Conventions, side: Side) -> None:
        self._row, self._model, self._side = row, model, side
        self._result = Judgement()
        self._counts = self._result.counts

    def judge(self, readings: list[_Reading], served: Iterator[list[int] | None]) -> Judgement:
        row, result, counts = self._row, self._result, self._counts
        counts.update({Count.ROWS: 1, Count.TOKENS: len(row.ids), Count.TRAINED_TOKENS: row.trained_tokens})
        counts[Count.WITH_SOURCE] = int(row.source is not None)
        counts[Count.WITHHELD] = int(row.withheld is not None)
        if not readings and (unknown := _unknown_id(row, self._model)):
            result.add(unknown)
        for fault in labels.label_faults(row, self._model):
            result.add(fault)
        for reading in readings:
            result.cases += reading.cases
            result.lengths.append(len(reading.document.ids))
            self._judge_document(reading, served)
        for kind in row.withheld or ():
            if kind in KINDS:
                result.add(Fault(kind, token="a special token"))
        if counts[Count.PROMPTS]:
            counts[Count.READ_BACK] = int(row.source is None)
        elif row.withheld is None and not counts[Count.REFUSED]:
            counts[Count.UNCOMPARED] = 1
        # Whatever else another tokenizer's IDs seem to show is a consequence.
        for kind in ("unknown-id", "foreign", "other-text", "labels-shifted", "labels-differ"):
            if kind in result.faults:
                result.faults = {kind: result.faults[kind]}
        return result

    def _judge_document(self, reading: _Reading, served: Iterator[list[int] | None]) -> None:
        row, model, document, counts = self._row, self._model, reading.document, self._counts
        of_source, of_ids = (
            self._compare(document, each, served) for each in (reading.of_source, reading.of_ids)
        )
        self._reencode(reading.passages, document, served)
        found = list(of_source.faults()) if of_source else []
        # A prompt that was given as a text is served as that text, whatever the chat template would do.
        is_completion = reading.of_source is not None and reading.of_source.route is Route.COMPLETION
        if of_ids and not found and not is_completion:
            is_one_conversation = bool(row.source or row.lengths) and not row.sampled
            found = [
                replace(each, kind="other-template")
                if each.kind == "other-history" and is_one_conversation
                else each
                for each in of_ids.faults()
            ]
        if not any(each.kind == "start-cut" for each in found):
            found += self._wrong_start(document, of_source if is_completion else of_ids or of_source, of_ids)
        stops = labels.stop_positions(row, document, model)
        found += labels.doubled_stops(document, stops, model)
        found += labels.unfinished_answers(row, document, stops, self._ends_in_an_answer(reading), model)
        if len(document.ids) > model.context and not document.is_frame:
            found.append(
                Fault("too-long", document.start, values={"tokens": len(document.ids), "room": model.context})
            )
        for fault in found:
            self._result.add(fault)
        counts[Count.STOPS] += len(stops)
        counts[Count.TRAINED_STOPS] += any(map(document.trains, stops))
        self._count_edges(document, stops)

    def _count_edges(self, document: Document, stops: list[int]) -> None:
        """Counts how the document starts and ends, by which the tally tells whether packing cut it."""
        model, row = self._model, self._row
        opens = document.ids[0] in model.first_tokens or document.is_frame
        is_a_chat = model.chat is not None and model.chat.first_tokens[0] in document.ids
        if not (opens or model.completion_bos or is_a_chat or document.is_whole_text):
            if not document.trained:
                return  # It may be the start of a prompt, or its middle.
            opens = True  # Where prompts have no first token of their own, only the mask marks one.
        self._counts[Count.OPENINGS] += opens
        if row.source is None:
            is_closed = bool(stops) and all(map(model.is_blank, document.ids[stops[-1] + 1 :]))
            self._counts[Count.BREAKS] += not is_closed or (document.ends_a_pack and not row.lengths)
            self._counts[Count.FRAGMENTS] += not opens

    def _compare(
        self, document: Document, prompts: Prompts | None, served: Iterator[list[int] | None]
    ) -> ServedPrompts | None:
        if prompts is None:
            return None
        answers = list(islice(served, len(prompts.cases)))
        answered = sum(ids is not None for ids in answers)
        self._counts[Count.PROMPTS] += answered
        self._counts[Count.ANSWERS_LEFT_OUT] += prompts.left_out
        if prompts.whole is not None and answered < len(answers):
            self._counts[Count.REFUSED] = int(not answered)
            self._result.add(Fault("refused"))
        return ServedPrompts(document, prompts, answers, self._model, self._side) if answered else None

    def _reencode(
        self, passages: Sequence[foreign.Passage], document: Document, served: Iterator[list[int] | None]
    ) -> None:
        encoded = [(passage, again) for passage in passages if (again := next(served)) is not None]
        count = sum(foreign.oddities(passage, again, self._model) for passage, again in encoded)
        count += foreign.unlikely_tokens(document, self._model) if encoded else 0
        tokens = sum(len(passage.ids) for passage, _ in encoded)
        self._counts.update({Count.ODDITIES: count, Count.REENCODED_TOKENS: tokens})
        if count:
            is_certain = foreign.IN_ONE_ROW.is_met(count, tokens)
            self._result.add(Fault("foreign" if is_certain else "foreign-together", document.start))

    def _ends_in_an_answer(self, reading: _Reading) -> bool:
        source, document = self._row.source, reading.document
        if not document.is_whole_text or (source and source.prompt is not None):
            return True
        if source and source.messages:
            return source.messages[-1].get("role") == "assistant"
        if self._row.withheld is not None and self._model.chat:
            return any(token in self._model.special for token in document.ids[1:-1])
        return reading.of_ids is not None

    def _wrong_start(
        self, document: Document, served: ServedPrompts | None, as_chat: ServedPrompts | None
    ) -> Iterator[Fault]:
        model, row = self._model, self._row
        if model.bos is None:
            return
        count, in_chats = model.leading_bos(document.ids), model.chat.bos if model.chat else None
        fault = Fault("bos-doubled", document.start, token=model.piece(model.bos))
        if served is not None:
            fault = replace(fault, served=served.shown(), proven=served.agrees)
            if count in (served.bos, (as_chat or served).bos):
                return
            lost = "bos-absent" if row.source is None else "bos-lost"
            yield replace(
                fault, kind=lost if count < served.bos else fault.kind if count > 1 else "bos-extra"
            )
        elif count > max(1, model.completion_bos, in_chats or 0):
            yield fault
        elif count == 0 and model.completion_bos and not document.is_frame:
            if in_chats != 0:
                yield replace(fault, kind="bos-absent")
            elif row.withheld is None and document.ids[0] not in model.first_tokens:
                yield replace(fault, kind="bos-absent-for-completions")
