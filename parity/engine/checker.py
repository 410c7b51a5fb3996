"""Checks one batch, here or on another machine, and gives back only its tally."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from parity.backends import Loaded, LoadOptions, RefusedError
from parity.cases import Answer, Case, Chat, Encode
from parity.cases.completion import Completion
from parity.compare.inspected import InspectedModel, Use, inspect_model
from parity.compare.special_text import special_texts_in, special_texts_of
from parity.compare.verdicts import Violation
from parity.engine import lengths, round_trips
from parity.engine.batch import RowBatch
from parity.engine.comparing import REFUSED, Comparer, Questions
from parity.engine.judging import enter, judge, rules_for
from parity.engine.parallel import ParallelBackend
from parity.engine.pooling import pooling_requests, texts_apart
from parity.engine.tally import Ledger, Sample, Tally, add_numbers
from parity.engine.tokens import Reference, Tokens
from parity.errors import NotRunError, ParityError
from parity.inputs.contract import contract_of, contract_of_chats
from parity.inputs.kinds import ROW_KINDS
from parity.memo import once
from parity.records import TableOptions
from parity.store import Store
from parity.turns.own_chats import MOST_TURNS, chat_shape

REFUSALS, MERGED_OPENINGS, SPECIAL_TEXTS, CHATS_TO_SIMULATE = "refusals", "openings", "special-texts", "chats"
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
    pooling_reference: str | None = None
    """The backend that stands for training, where texts are sent to a pooling route too."""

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
        self._trainers = self._backends.pop(settings.pooling_reference or "", None)
        tokenizer = settings.tokenizers.get(settings.reference, "")
        self._reference = Reference(self._references, tokenizer, settings.columns, store)

    @once
    def _inspected(self, side: Loaded) -> InspectedModel:
        return replace(self._described, side=side)

    def check(self, batch: RowBatch) -> Tally:
        tally = Tally(batches=1, progress=batch.progress, rows=batch.rows)
        ledger = Ledger(tally, batch)
        try:
            tokens = None if batch.kind in ROW_KINDS else self._reference.tokens(batch)
            questions = self._judge_in_bulk(ledger, tokens) if tokens else self._judge_parts(ledger)
            pooled = self._pooling_questions(batch)
        except (NotRunError, RefusedError) as error:
            not_run = {self._settings.reference: _reason(error, batch)}
            return Tally(batches=1, progress=batch.progress, not_run=not_run)
        tally.of(self._settings.reference).rows += ledger.counts()
        if len(batch.files) == 1:
            tally.files[batch.files[0].rpartition(", ")[0]] = tally.of(self._settings.reference).rows
        for name, backend in self._backends.items():
            if name in self._stopped:
                tally.not_run[name] = self._stopped[name]
                continue
            comparer = Comparer(tally, batch, backend)
            try:
                is_counted = tokens is not None and backend.first.traits.gives_only_counts
                if is_counted:
                    comparer.count_tokens(self._references)
                elif tokens:
                    comparer.encode(tokens)
                if questions and not is_counted:
                    comparer.ask(questions, self._references, is_all=not tokens)
                if pooled:
                    comparer.ask(pooled, self._references, is_all=False)
                tally.of(name).rows += comparer.counts()
            except NotRunError as error:
                tally.not_run[name] = self._stopped[name] = _reason(error, batch)
        return tally

    def _pooling_questions(self, batch: RowBatch) -> Questions | None:
        if self._trainers is None:
            return None
        with self._trainers.worker(batch.progress) as side:
            return Questions(pooling_requests(batch, self._settings.use.kind), side, self._backends.values())

    def _judge_parts(self, ledger: Ledger) -> Questions:
        batch, tally, settings = ledger.batch, ledger.tally, self._settings
        kind = ROW_KINDS[batch.kind]
        rows = msgspec.json.decode(batch.content, type=list[kind.row_type])  # type: ignore[name-defined]
        with self._references.worker(batch.progress) as side:
            inspected = self._inspected(side)
            parts = kind.parts(inspected, rows, range(batch.before, batch.before + batch.rows))
            rules = rules_for(inspected, batch.content)
            judged = judge(inspected, rules, [each.inputs for each in parts], kind.holds_ids)
            tally.contract = contract_of(each for part in parts for each in part.inputs)
            tally.contract += contract_of_chats(inspected, (each for part in parts for each in part.inputs))
            requests = {row: list(each.served) for row, each in enumerate(parts)}
            for row, cases in requests.items():
                enter(ledger, row, judged[row])
                add_numbers(tally.figures, parts[row].figures)
                if cases and not kind.holds_ids:
                    answer = side.ask(cases[0])
                    self._enter_chat(ledger, row, cases[0], answer)
                    cases += round_trips.of_chat(answer) if settings.round_trips else []
            # A log shows by which API each request was sent.
            apis = ("chat",) if batch.kind == "requests" else settings.use.apis
            questions = Questions(requests, side, self._backends.values(), apis)
        lengths.count_lengths(tally, (length for each in parts for length in each.lengths), settings.room)
        counts, answered = ledger.counts(), tally.of(settings.reference)
        answered.operations[kind.name if kind.holds_ids else "chat"] = counts.compared
        answered.refused = 0 if kind.holds_ids else counts.uncompared
        return questions

    def _enter_chat(self, ledger: Ledger, row: int, case: Case, answer: Answer) -> None:
        if answer.ids is None:
            _enter_refusal(ledger, row, case, answer)
            return
        assert isinstance(case, Chat)
        lengths.note_if_too_long(ledger, row, case, len(answer.ids), self._settings.room)
        self._note_special_texts(ledger, row, case)
        case = case.without_images()
        shape = chat_shape(case)
        if shape not in ledger.tally.found(CHATS_TO_SIMULATE).kinds:
            ledger.note(CHATS_TO_SIMULATE, shape, row, Sample(case))
        elif row < MOST_TURNS:
            ledger.note(CHATS_TO_SIMULATE, str(row), row, Sample(case))

    def _note_special_texts(self, ledger: Ledger, row: int, case: Encode | Chat) -> None:
        for text in special_texts_in(special_texts_of(self._described), case):
            ledger.note(SPECIAL_TEXTS, text, row, Sample())

    def _judge_in_bulk(self, ledger: Ledger, tokens: Tokens) -> Questions | None:
        """Texts and records are encoded as flat arrays, and only the rows that stand out become objects."""
        batch, tally, settings, questions = ledger.batch, ledger.tally, self._settings, None
        for row in (index for index in tokens.errors if index < batch.rows):
            _enter_refusal(ledger, row, batch.cases[row], tokens.answer(row))
        answered = tally.of(settings.reference)
        answered.operations["encode"], answered.refused = batch.size - len(tokens.errors), len(tokens.errors)
        rules, inputs = rules_for(self._described, batch.content), dict[int, list[object]]()
        for row in range(batch.rows) if any(issubclass(Encode, rule.takes) for rule in rules) else ():
            inputs[row] = [Encode(batch.texts[row])]
            self._note_special_texts(ledger, row, batch.cases[row])
        for index, row in enumerate(batch.openings, batch.rows):
            if row in tokens.errors or tokens.raw(row).startswith(tokens.raw(index)):
                continue
            if settings.table is None:
                inputs.setdefault(row, []).append(Completion.between(batch.cases[index], batch.cases[row]))
            elif settings.table.route == "ids":
                ledger.differed.add(row)
                sample = Sample(batch.cases[index], records=[batch.texts[row]])
                ledger.note(MERGED_OPENINGS, "merged", row, sample, sample)
        if inputs or settings.round_trips:
            with self._references.worker(batch.progress) as side:
                inspected = self._inspected(side)
                judged = judge(inspected, rules, list(inputs.values()), needs_proof=False)
                for row, verdicts in zip(inputs, judged, strict=True):
                    enter(ledger, row, verdicts)
                if settings.round_trips:
                    requests = round_trips.of_batch(ledger, inspected, settings.table, settings.columns)
                    questions = Questions(requests, side, self._backends.values())
        is_grouped = settings.table is not None and settings.table.mode == "grouped"
        measure = lengths.measure_groups if is_grouped else lengths.measure_rows
        if batch.openings and settings.table is None and settings.use.kind in ("embedding", "classification"):
            with self._references.worker(batch.progress) as side:
                lengths.measure_apart(ledger, texts_apart(batch), side, settings.room)
        else:
            measure(ledger, tokens, settings.room)
        tally.figures["groups"] = len(batch.starts) - int(batch.continues)
        return questions

    def close(self) -> None:
        for backend in filter(None, (self._references, self._trainers, *self._backends.values())):
            backend.close()


def _enter_refusal(ledger: Ledger, row: int, case: Case, answer: Answer) -> None:
    ledger.leave_out(row, REFUSED)
    sample = Sample(violation=Violation("", values={ledger.batch.place(row): answer.error}))
    ledger.note(REFUSALS, "refused", row, sample, case)


def _reason(error: ParityError, batch: RowBatch) -> str:
    return f"{error} (in the batch that starts at {batch.place(0)})"
