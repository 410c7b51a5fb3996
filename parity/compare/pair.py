"""Two sides, and the cases on which they differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from parity.backends import Side
from parity.cases import Answer, Case, Chat, Decode, Encode, Stream, TokenPrompt
from parity.sequences import first_difference


@dataclass(frozen=True)
class Mismatch:
    case: Case
    expected: Answer
    actual: Answer


def questions(case: Case) -> list[Case]:
    """What the reference is asked, to know the right answer to a case."""
    if isinstance(case, Stream):
        # One-shot decoding, since DecodeStream shares the faults of the streams that it would judge.
        return [Decode(ids, case.skip_special_tokens) for ids in (case.prompt, case.prompt + case.output)]
    if isinstance(case, TokenPrompt):
        return []
    if isinstance(case, Encode | Chat) and case.route != "default":
        return [replace(case, route="default")]
    return [case]


def _right_answer(case: Case, answers: Sequence[Answer]) -> Answer:
    if isinstance(case, TokenPrompt):
        return Answer(case.ids)
    if not isinstance(case, Stream):
        return answers[0]
    before, whole = answers
    if before.text is None or whole.text is None:
        return Answer(error=before.error or whole.error)
    text = whole.text[first_difference(before.text, whole.text) :]
    return Answer(text=text[: min((text.find(stop) for stop in case.stop if stop in text), default=None)])


def expected_answers(reference: Side, cases: Sequence[Case]) -> list[Answer]:
    asked = [questions(case) for case in cases]
    answers = iter(reference.answer([question for group in asked for question in group]))
    return [
        _right_answer(case, [next(answers) for _ in group]) for case, group in zip(cases, asked, strict=True)
    ]


def _dates_in_force() -> list[str]:
    """Wherever on Earth a server stands, its date is one of these."""
    today = datetime.now(UTC).date()
    return [str(today + timedelta(days)) for days in (0, -1, 1)]


@dataclass(frozen=True)
class Pair:
    reference: Side
    other: Side

    def can(self, case: Case) -> bool:
        return self.other.can(case) and all(map(self.reference.can, questions(case)))

    def compare(self, cases: Sequence[Case]) -> list[Mismatch]:
        actual = self.other.answer(cases)
        pairs = zip(cases, expected_answers(self.reference, cases), actual, strict=True)
        found = [Mismatch(case, left, right) for case, left, right in pairs if not left.agrees_with(right)]
        if self.other.info.live_clock or self.reference.info.live_clock:
            return [mismatch for each in found if (mismatch := self._on_the_servers_date(each))]
        return found

    def expected(self, case: Case) -> Answer:
        return expected_answers(self.reference, [case])[0]

    def differs(self, case: Case) -> Mismatch | None:
        return next(iter(self.compare([case])), None)

    def agrees_on(self, case: Case) -> bool:
        """Both sides answer, and alike. Two refusals prove nothing about a cause."""
        return self.can(case) and not self.differs(case) and self.other.ask(case).error is None

    def _on_the_servers_date(self, mismatch: Mismatch) -> Mismatch | None:
        if not isinstance(mismatch.case, Chat):
            return mismatch
        tries = []
        for date in _dates_in_force():
            case = replace(mismatch.case, date=date)
            if not self.can(case):
                return mismatch
            (expected,) = expected_answers(self.reference, [case])
            actual = mismatch.actual if self.other.info.live_clock else self.other.ask(case)
            if expected.agrees_with(actual):
                return None
            tries.append(Mismatch(case, expected, actual))
        return max(tries, key=lambda each: first_difference(each.expected.ids or [], each.actual.ids or []))
