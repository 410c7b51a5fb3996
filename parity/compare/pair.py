"""Two sides, and the cases on which they differ."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from rapidfuzz.distance import Levenshtein

from parity.backends import Side
from parity.cases import Answer, Case
from parity.sequences import first_difference


@dataclass(frozen=True)
class Mismatch:
    case: Case
    expected: Answer
    actual: Answer


@dataclass(frozen=True)
class Compared:
    """What came of asking two sides some cases."""

    answered: list[Case]
    """The cases that both sides answered, alike or not."""
    refused: int
    """How many cases either side refused. No IDs or text were compared for those."""
    mismatches: list[Mismatch]


def expected_answers(reference: Side, cases: Sequence[Case]) -> list[Answer]:
    asked = [case.questions() for case in cases]
    answers = iter(reference.answer([question for group in asked for question in group]))
    return [
        case.right_answer([next(answers) for _ in group]) for case, group in zip(cases, asked, strict=True)
    ]


def kind_of_difference(expected: Answer, actual: Answer) -> str:
    """Returns a key that is the same for rows with the same mismatch, which are then diagnosed once."""
    left, right = (
        list(map(ord, each.text)) if each.ids is None and each.text is not None else each.ids
        for each in (expected, actual)
    )
    if left is None or right is None:
        kind: object = (expected.error, actual.error, actual.fatal)
    else:
        edits = Levenshtein.opcodes(left, right, score_hint=8).as_list()
        kind = sorted({(*left[a:b], -1, *right[c:d]) for tag, a, b, c, d in edits if tag != "equal"})
    return hashlib.sha256(msgspec.json.encode(kind)).hexdigest()[:32]


def _dates_in_force() -> list[str]:
    """Returns the dates that it can be now, wherever on Earth a server stands."""
    today = datetime.now(UTC).date()
    return [str(today + timedelta(days)) for days in (0, -1, 1)]


@dataclass(frozen=True)
class Pair:
    reference: Side
    other: Side

    def can(self, case: Case) -> bool:
        return self.other.can(case) and all(map(self.reference.can, case.questions()))

    def ask_both(self, cases: Sequence[Case]) -> Compared:
        actual = self.other.answer(cases)
        asked = list(zip(cases, expected_answers(self.reference, cases), actual, strict=True))
        answered = [case for case, left, right in asked if not (left.is_refusal or right.is_refusal)]
        found = [Mismatch(case, left, right) for case, left, right in asked if not case.agree(left, right)]
        if self.other.info.live_clock or self.reference.info.live_clock:
            found = [mismatch for each in found if (mismatch := self._on_the_servers_date(each))]
        return Compared(answered, len(cases) - len(answered), found)

    def compare(self, cases: Sequence[Case]) -> list[Mismatch]:
        return self.ask_both(cases).mismatches

    def expected(self, case: Case) -> Answer:
        return expected_answers(self.reference, [case])[0]

    def differs(self, case: Case) -> Mismatch | None:
        return next(iter(self.compare([case])), None)

    def agrees_on(self, case: Case) -> bool:
        """Tells whether both sides answer the case, and alike. Two refusals prove nothing about a cause."""
        return self.can(case) and not self.differs(case) and self.other.ask(case).error is None

    def _on_the_servers_date(self, mismatch: Mismatch) -> Mismatch | None:
        tries = []
        for date in _dates_in_force():
            case = mismatch.case.on_date(date)
            if case is None or not self.can(case):
                return mismatch
            expected = self.expected(case)
            actual = mismatch.actual if self.other.info.live_clock else self.other.ask(case)
            if case.agree(expected, actual):
                return None
            tries.append(Mismatch(case, expected, actual))
        return max(tries, key=lambda each: first_difference(each.expected.ids or [], each.actual.ids or []))
