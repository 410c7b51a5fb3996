"""The steps that cells of every kind share: comparing cases, and noting what stopped the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from parity.backends import FatalCaseError, Loaded, RefusedError, Side
from parity.cases import Case, Chat, Encode, case_key
from parity.cases.suites import Suite
from parity.cases.suites.suite import unique
from parity.compare import Mismatch, Pair
from parity.errors import ModelUnavailableError, NotRunError
from parity.explain import Comparison, Evidence, mismatch_evidence
from parity.memo import once
from parity.run.outcome import Outcome
from parity.run.session import Session

HELLO = Encode("Hello")
"""The one case that is asked of a side which would not load the model."""


@once
def comparison_with(session: Session, side: Side) -> Comparison:
    """Returns the comparison of a side with the reference."""
    base = session.files.base() if side.traits.remote else None
    base_side = (
        session.sides.load(session.sides.inspected().side.name, base, reference=True) if base else None
    )
    pair = Pair(session.sides.reference(), side)
    return Comparison(pair, session.pool, session.target.load_options, base=base_side)


def compare_suite(comparison: Comparison, suite: Suite, outcome: Outcome) -> None:
    """Compares those of a suite's cases that both sides can answer, and diagnoses the mismatches."""
    would_not_load = isinstance(comparison.other, Loaded) and comparison.other.refusal is not None
    if suite.own_data and comparison.other.traits.final_answer == "continued":
        suite = _up_to_last_answers(suite, comparison.other)
    cases: list[Case] = [HELLO] if would_not_load else list(filter(comparison.pair.can, suite.cases))
    mismatches = outcome.count(comparison.pair.ask_both(cases))
    own_data = suite.own_data and not would_not_load
    evidence = mismatch_evidence(comparison, mismatches, own_data, suite.origins)
    original = comparison.before_saving
    if would_not_load and original is not None:
        outcome.not_applicable = f"{comparison.other.name} cannot load the saved copy"
        if original.other is not comparison.reference:
            # The folder under test loads. Only a copy that nobody asked for does not.
            evidence = [each.under(chosen=False) for each in evidence]
    outcome.evidence += evidence


def _up_to_last_answers(suite: Suite, side: Side) -> Suite:
    """Puts its prompt in the place of each chat whose last answer the side would continue."""
    cases, origins = [], dict(suite.origins)
    for case in suite.cases:
        is_cut = isinstance(case, Chat) and len(case.messages) > 1 and not side.can(case)
        cases.append(case.without_final_answer() if is_cut and isinstance(case, Chat) else case)
        if is_cut and case_key(case) in origins:
            origins.setdefault(case_key(cases[-1]), origins[case_key(case)])
    return replace(suite, cases=unique(cases), origins=origins)


@contextmanager
def noting_what_stops(session: Session, outcome: Outcome, own_data: bool) -> Iterator[None]:
    """Turns a backend that crashes, or cannot be asked, into an outcome that did not run."""
    try:
        yield
    except FatalCaseError as fatal:
        outcome.not_run = str(fatal)
        outcome.evidence += _crash_evidence(session, fatal, own_data)
    except (NotRunError, RefusedError, ModelUnavailableError) as error:
        outcome.not_run, outcome.model_missing = str(error), isinstance(error, ModelUnavailableError)


def _crash_evidence(session: Session, fatal: FatalCaseError, own_data: bool) -> list[Evidence]:
    try:
        comparison = comparison_with(session, fatal.side)
        if fatal.side is comparison.reference:
            return []
        expected = comparison.pair.expected(fatal.case)
    except NotRunError:
        return []
    return mismatch_evidence(comparison, [Mismatch(fatal.case, expected, fatal.answer)], own_data)
