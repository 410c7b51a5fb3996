"""Checks one batch, here or on another machine, and gives back only its tally."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import msgspec

from parity.backends import FatalCaseError, Loaded, LoadOptions, RefusedError
from parity.cases import Answer, Case, Chat, Encode
from parity.cases.completion import Completion
from parity.compare import Mismatch
from parity.compare.inspected import InspectedModel, Use, inspect_model
from parity.compare.special_text import special_texts_in, special_texts_of
from parity.compare.verdicts import Violation
from parity.engine import lengths, round_trips
from parity.engine.batch import RowBatch
from parity.engine.comparing import REFUSED, Comparer, Requests, as_asked, recorded
from parity.engine.judging import enter, judge, rules_for
from parity.engine.ledger import Ledger
from parity.engine.parallel import ParallelBackend
from parity.engine.store import Store
from parity.engine.tally import Sample, Tally, add_numbers
from parity.engine.tokens import Reference, Tokens, ask
from parity.errors import NotRunError, ParityError
from parity.inputs.kinds import ROW_KINDS
from parity.memo import once
from parity.records import TableOptions
from parity.turns.own_chats import MOST_TURNS, chat_shape

REFUSALS, MERGED_OPENINGS, SPECIAL_TEXTS, CHATS_TO_PLAY = "refusals", "openings", "special-texts", "chats"
"""The topics of a tally that are no rule's and no backend's."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """All that a batch's tally depends on, besides the batch."""

    reference: str
    backends: list[str]
    tokenizers: dict[str, str]
    """The digest of the tokenizer that each backend loaded, where a scan may be cached or resumed."""
    load_options: LoadOptions
    describer: str
    """The backend that says what the tokenizer is: the reference, or transformers if that cannot."""
    stop_ids: list[int]
    use: Use
    table: TableOptions | None
    columns: list[str]
    room: int
    """The context, less a table's prompt and delimiters."""
    is_scan: bool
    redact: bool

    @property
    def round_trips(self) -> bool:
        """In a check, the backends also decode and stream what the rows encode to."""
        return bool(self.backends) and not self.is_scan


class Checker:
    def __init__(
        self, settings: Settings, sides: Mapping[str, Loaded], describer: Loaded, workers: int, store: Store
    ) -> None:
        self._settings, self._stopped = settings, dict[str, str]()
        self._described = replace(
            inspect_model(describer), assumed_stop_ids=settings.stop_ids, use=settings.use
        )
        self._backends = {
            name: ParallelBackend(side, settings.load_options, workers, reference=name == settings.reference)
            for name, side in sides.items()
        }
        self._references = self._backends.pop(settings.reference)
        tokenizer = settings.tokenizers.get(settings.reference, "")
        self._reference = Reference(self._references, tokenizer, settings.columns, store)

    @once
    def _inspected(self, side: Loaded) -> InspectedModel:
        return replace(self._described, side=side)

    def check(self, batch: RowBatch) -> Tally:
        tally, ledger = Tally(batches=1, progress=batch.progress, rows=batch.rows), Ledger(batch.rows)
        try:
            judge_batch = self._judge_parts if batch.kind in ROW_KINDS else self._judge_in_bulk
            compare = judge_batch(tally, ledger, batch)
        except (NotRunError, RefusedError) as error:
            not_run = {self._settings.reference: _reason(error, batch)}
            return Tally(batches=1, progress=batch.progress, not_run=not_run)
        tally.of(self._settings.reference).rows += ledger.counts()
        for name, backend in self._backends.items():
            comparer = Comparer(tally, batch, backend)
            try:
                if name not in self._stopped:
                    compare(comparer, name)
                    tally.of(name).rows += comparer.ledger.counts()
                    continue
            except NotRunError as error:
                self._stopped[name] = _reason(error, batch)
            tally.not_run[name] = self._stopped[name]
        return tally

    def _judge_parts(self, tally: Tally, ledger: Ledger, batch: RowBatch) -> Callable[[Comparer, str], None]:
        kind, settings = ROW_KINDS[batch.kind], self._settings
        rows = msgspec.json.decode(batch.content, type=list[kind.row_type])  # type: ignore[name-defined]
        with self._references.worker(batch.progress) as side:
            inspected = self._inspected(side)
            parts = kind.parts(inspected, rows, range(batch.before, batch.before + batch.rows))
            rules = rules_for(inspected, batch.content)
            judged = judge(inspected, rules, [each.inputs for each in parts], kind.holds_ids)
            enter(tally, ledger, batch, dict(enumerate(judged)))
            requests = {row: list(each.served) for row, each in enumerate(parts)}
            for row, cases in () if kind.holds_ids else requests.items():
                answer = side.ask(cases[0])
                self._enter_raw_row(tally, ledger, batch, row, cases[0], answer)
                cases += round_trips.of_chat(answer) if settings.round_trips else []
            asked = {name: as_asked(requests, each.first) for name, each in self._backends.items()}
            expected = recorded(side, list(asked.values()))
        for each in parts:
            add_numbers(tally.figures, each.figures)
        lengths.count_lengths(tally, (length for each in parts for length in each.lengths), settings.room)
        counts = ledger.counts()
        if kind.holds_ids:
            tally.of(settings.reference).operations[kind.name] = counts.compared
        else:
            tally.of(settings.reference).refused = counts.uncompared
            tally.of(settings.reference).operations["chat"] = counts.compared
        return lambda comparer, name: comparer.ask(asked[name], expected, self._references, is_all=True)

    def _enter_raw_row(
        self, tally: Tally, ledger: Ledger, batch: RowBatch, row: int, case: Case, answer: Answer
    ) -> None:
        if answer.ids is None:
            _enter_refusal(tally, ledger, batch, row, case, answer)
            return
        assert isinstance(case, Chat)
        lengths.note_if_too_long(tally, ledger, batch, row, case, len(answer.ids), self._settings.room)
        self._note_special_texts(tally, batch, row, case)
        shape = chat_shape(case)
        if shape not in tally.found(CHATS_TO_PLAY).kinds:
            tally.note(CHATS_TO_PLAY, shape, row, batch.place(row), Sample(case), None)
        elif row < MOST_TURNS:
            tally.note(CHATS_TO_PLAY, str(row), row, batch.place(row), Sample(case), None)

    def _note_special_texts(self, tally: Tally, batch: RowBatch, row: int, case: Encode | Chat) -> None:
        for text in special_texts_in(special_texts_of(self._described), case):
            tally.note(SPECIAL_TEXTS, text, row, batch.place(row), Sample(), None)

    def _judge_in_bulk(
        self, tally: Tally, ledger: Ledger, batch: RowBatch
    ) -> Callable[[Comparer, str], None]:
        """Texts and records are encoded as flat arrays, and only the rows that stand out become objects."""
        settings, tokens = self._settings, self._reference.tokens(batch)
        for row in (index for index in tokens.errors if index < batch.rows):
            _enter_refusal(tally, ledger, batch, row, batch.cases[row], tokens.answer(row))
        answered = tally.of(settings.reference)
        answered.operations["encode"], answered.refused = batch.size - len(tokens.errors), len(tokens.errors)
        rules = [rule for rule in rules_for(self._described, batch.content) if issubclass(Encode, rule.takes)]
        inputs: dict[int, list[object]] = {}
        for row in range(batch.rows) if rules else ():
            inputs[row] = [Encode(batch.texts[row])]
            self._note_special_texts(tally, batch, row, batch.cases[row])
        for index, row in enumerate(batch.openings, batch.rows):
            if row in tokens.errors or tokens.raw(row).startswith(tokens.raw(index)):
                continue
            if settings.table is None:
                inputs.setdefault(row, []).append(Completion.between(batch.cases[index], batch.cases[row]))
            elif settings.table.route == "ids":
                ledger.differed.add(row)
                sample = Sample(batch.cases[index], records=[batch.texts[row]])
                tally.note(MERGED_OPENINGS, "merged", row, batch.place(row), sample, sample)
        asked: dict[str, Requests] = {}
        if inputs or settings.round_trips:
            with self._references.worker(batch.progress) as side:
                inspected = self._inspected(side)
                judged = judge(inspected, rules_for(inspected, batch.content), list(inputs.values()), False)
                enter(tally, ledger, batch, dict(zip(inputs, judged, strict=True)))
                if settings.round_trips:
                    requests = round_trips.of_batch(tally, inspected, batch, settings.table, settings.columns)
                    asked = {name: as_asked(requests, each.first) for name, each in self._backends.items()}
                expected = recorded(side, list(asked.values()))
        is_grouped = settings.table is not None and settings.table.mode == "grouped"
        (lengths.measure_groups if is_grouped else lengths.measure_rows)(
            tally, ledger, batch, tokens, settings.room
        )
        tally.figures["groups"] = len(batch.starts) - int(batch.continues)

        def compare(comparer: Comparer, name: str) -> None:
            self._compare_in_bulk(comparer, batch, tokens, name)
            if name in asked:
                rest = round_trips.still_to_ask(asked[name], comparer.ledger.differed)
                comparer.ask(rest, expected, self._references, is_all=False)

        return compare

    def _compare_in_bulk(self, comparer: Comparer, batch: RowBatch, expected: Tokens, name: str) -> None:
        def differs(index: int, answer: Answer) -> None:
            comparer.differs(
                batch.row_of(index), Mismatch(batch.cases[index], expected.answer(index), answer)
            )

        with self._backends[name].worker(batch.progress) as side:
            try:
                actual = ask(side, batch, expected)
            except FatalCaseError as fatal:
                differs(batch.cases.index(fatal.case), fatal.answer)
                raise
        for index in expected.rows_unlike(actual):
            differs(index, actual.answer(index))
        refused = expected.errors.keys() | actual.errors.keys()
        for index in refused:
            comparer.ledger.leave_out(batch.row_of(index), REFUSED)
        comparer.count({"encode": batch.size - len(refused)}, len(refused))

    def close(self) -> None:
        for backend in (self._references, *self._backends.values()):
            backend.close()


def _enter_refusal(
    tally: Tally, ledger: Ledger, batch: RowBatch, row: int, case: Case, answer: Answer
) -> None:
    ledger.leave_out(row, REFUSED)
    sample = Sample(violation=Violation("", values={batch.place(row): answer.error}))
    tally.note(REFUSALS, "refused", row, batch.place(row), sample, case)


def _reason(error: ParityError, batch: RowBatch) -> str:
    return f"{error} (in the batch that starts at {batch.place(0)})"
