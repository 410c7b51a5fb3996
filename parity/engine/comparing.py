"""Has a backend answer the requests behind a batch's rows, and enters where it differs from the reference."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from parity.backends import FatalCaseError, Loaded, Recorded, Side
from parity.cases import Case, Chat, Count, Encode, case_key
from parity.cases.operations.chat import WITH_IMAGES
from parity.compare import Mismatch, Pair
from parity.compare.apis import by_apis
from parity.compare.pair import kind_of_difference
from parity.compare.unasked import UNASKED, is_meant_for
from parity.compare.verdicts import NotCompared, Violation
from parity.engine.batch import RowBatch
from parity.engine.parallel import ParallelBackend
from parity.engine.tally import Ledger, Sample, Tally, add_numbers
from parity.engine.tokens import Tokens, ask

REFUSED = NotCompared("the reference refuses it")
_NO_COUNT = NotCompared("the server gave no `usage.prompt_tokens` for it, or the reference refuses it")
_NO_REQUEST = NotCompared("it holds no request that this backend can be asked", apart=True)
_NO_IMAGES = NotCompared("it holds an image, and only the Python front end of vLLM is sent those")
Requests = Mapping[int, Sequence[Case]]
"""The cases of each row, by its place in the batch."""


def topic_of(backend: str) -> str:
    return f"backend:{backend}"


def _text_alone(case: Case) -> Case:
    return case.without_images() if isinstance(case, Chat) else case


def _as_asked(requests: Requests, side: Side) -> Requests:
    """A side that would continue a chat's last answer is asked for that answer's prompt."""

    def counted(case: Case) -> Case:
        return Count(case) if side.traits.gives_only_counts and isinstance(case, Chat | Encode) else case

    def fitted(case: Case) -> Case:
        is_cut = isinstance(case, Chat) and len(case.messages) > 1 and not side.can(counted(case))
        return case.without_final_answer() if is_cut and isinstance(case, Chat) else case

    if WITH_IMAGES not in side.operations and not side.traits.has_request_layer:  # It is only a tokenizer.
        requests = {row: list(map(_text_alone, cases)) for row, cases in requests.items()}
    if side.traits.takes_only_prompts:
        requests = {row: list(map(fitted, cases)) for row, cases in requests.items()}
    return {row: list(map(counted, cases)) for row, cases in requests.items()}


class Questions:
    """What each backend is asked. It keeps the reference's answers, so that its worker is free meanwhile."""

    def __init__(
        self,
        requests: Requests,
        reference: Side,
        backends: Iterable[ParallelBackend],
        apis: Sequence[str] = ("chat",),
    ) -> None:
        sent = {each: by_apis(requests, apis, each.first) for each in backends}
        self.of = {each: _as_asked(own, each.first) for each, (own, _) in sent.items()}
        self.unsent = {each: gaps for each, (_, gaps) in sent.items()}
        rows = requests if WITH_IMAGES in reference.operations else {}
        self.with_images = [row for row in rows if any(WITH_IMAGES in case.needs for case in rows[row])]
        cases = (
            case
            for each, own in self.of.items()
            for of_row in own.values()
            for case in filter(each.first.can, of_row)
        )
        asked = [each for case in cases for each in case.questions() if reference.can(each)]
        self.expected = Recorded(reference.info, list(zip(asked, reference.answer(asked), strict=True)))


class Comparer(Ledger):
    """Compares one backend with the reference, on one batch."""

    def __init__(self, tally: Tally, batch: RowBatch, backend: ParallelBackend) -> None:
        super().__init__(tally, batch)
        self._backend, self._side = backend, backend.first

    def _differs(self, row: int, mismatch: Mismatch) -> None:
        case, answers = mismatch.case, (mismatch.expected, mismatch.actual)
        self.differed.add(row)
        edits = case.kind_of_difference(*answers) if isinstance(case, Count) else kind_of_difference(*answers)
        # A server prints its own date, so only the edits are the same from day to day.
        is_dated = isinstance(case, Chat | Count) and self._side.info.live_clock
        sides = edits if is_dated else [each.without_wording() for each in answers]
        violation = Violation("", sides=dict(zip(("expected", "actual"), answers, strict=True)))
        topic, kind = topic_of(self._side.name), f"{sorted(case.needs)} {edits}"
        self.note(topic, kind, row, Sample(case, violation), (self._side.kind, case, sides))

    def _count(self, operations: Mapping[str, int], refused: int) -> None:
        answered = self.tally.of(self._side.name)
        add_numbers(answered.operations, operations)
        answered.refused += refused

    def encode(self, expected: Tokens) -> None:
        """Compares the IDs of the whole batch at once."""
        batch = self.batch
        with self._backend.worker(batch.progress) as side:
            try:
                actual = ask(side, batch, expected)
            except FatalCaseError as fatal:
                index = batch.cases.index(fatal.case)
                self._differs(batch.row_of(index), Mismatch(fatal.case, expected.answer(index), fatal.answer))
                raise
        for index in expected.rows_unlike(actual):
            mismatch = Mismatch(batch.cases[index], expected.answer(index), actual.answer(index))
            self._differs(batch.row_of(index), mismatch)
        refused = expected.errors.keys() | actual.errors.keys()
        for index in refused:
            self.leave_out(batch.row_of(index), REFUSED)
        self._count({"encode": batch.size - len(refused)}, len(refused))

    def count_tokens(self, references: ParallelBackend) -> None:
        """Sends each text as a completion, to a server that tells only how many tokens that has."""
        texts = self.batch.texts[: self.batch.rows]
        requests = {row: [Encode(text, True)] for row, text in enumerate(texts)}
        with references.worker(self.batch.progress) as reference:
            questions = Questions(requests, reference, [self._backend])
        self.ask(questions, references, is_all=True)

    def ask(self, questions: Questions, references: ParallelBackend, is_all: bool) -> None:
        """`is_all` says that the rows were compared in no other way, so that one with no case was not."""
        expected = questions.expected
        for row, why in questions.unsent[self._backend].items():
            self.leave_out(row, why)
        if self._side.traits.has_request_layer and WITH_IMAGES not in self._side.operations:
            for row in questions.with_images:
                self.leave_out(row, _NO_IMAGES)
        rows_of: dict[bytes, tuple[Case, list[int]]] = {}
        for row, cases in questions.of[self._backend].items():
            able = []
            for case in cases:
                if Pair(expected, self._side).can(case):
                    able.append(case)
                elif is_meant_for(self._side, case):
                    self.leave_out(row, UNASKED)
            if row in self.differed:  # Its IDs would only differ again without its special tokens.
                able = [case for case in able if not isinstance(case, Encode)]
            for case in able:
                rows_of.setdefault(case_key(case), (case, []))[1].append(row)
            if is_all and not able:
                self.leave_out(row, _NO_REQUEST)
        cases = [case for case, _ in rows_of.values()]
        with self._backend.worker(self.batch.progress) as side:
            try:
                compared = Pair(expected, side).ask_both(cases)
                mismatches = self._on_the_servers_date(compared.mismatches, side, references)
            except FatalCaseError as fatal:
                if fatal.side is side and case_key(fatal.case) in rows_of:
                    mismatch = Mismatch(fatal.case, Pair(expected, side).expected(fatal.case), fatal.answer)
                    self._differs(rows_of[case_key(fatal.case)][1][0], mismatch)
                raise
        self._count(Counter(case.operation for case in compared.answered), compared.refused)
        for key in rows_of.keys() - map(case_key, compared.answered) if compared.refused else ():
            for row in rows_of[key][1]:
                self.leave_out(row, _NO_COUNT if self._side.traits.gives_only_counts else REFUSED)
        for mismatch in mismatches:
            case, rows = rows_of[case_key(mismatch.case)]
            for row in dict.fromkeys(rows):
                self._differs(row, replace(mismatch, case=case))

    def _on_the_servers_date(
        self, mismatches: list[Mismatch], side: Loaded, references: ParallelBackend
    ) -> list[Mismatch]:
        if not (mismatches and (side.info.live_clock or references.first.info.live_clock)):
            return mismatches
        with references.worker(self.batch.progress) as reference:
            return [
                replace(found, case=each.case)
                for each in mismatches
                if (found := Pair(reference, side).differs(each.case))
            ]
