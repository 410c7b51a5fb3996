"""Compares a side with the reference on a suite's cases. Cells of every kind share this."""

from dataclasses import replace

from parity.backends import Loaded, Side
from parity.cases import ApiChat, Case, Chat, Encode, case_key
from parity.cases.operations.api_chat import other_apis
from parity.cases.suites import Suite
from parity.cases.suites.suite import unique
from parity.compare.apis import by_apis
from parity.compare.unasked import UNASKED, is_meant_for
from parity.counting import Counts
from parity.explain import Comparison, mismatch_evidence
from parity.memo import once
from parity.run.outcome import Outcome
from parity.run.session import Session

HELLO = Encode("Hello")
"""The one case that is asked of a side which would not load the model."""
_NO_IMAGES = (
    "the processor refuses most chats with an image. Save a chat template that writes the image's token. "
    "If no images are served, pass --serve-args=--language-model-only"
)


@once
def comparison_with(session: Session, side: Side) -> Comparison:
    """Returns the comparison of a side with the reference."""
    base = session.files.base() if side.traits.remote else None
    comparison = session.comparison(session.sides.reference(), side)
    comparison = replace(comparison, apis=tuple(session.target.apis))
    return replace(comparison, base=session.sides.of_base(base)) if base else comparison


def compare_suite(comparison: Comparison, suite: Suite, outcome: Outcome) -> None:
    """Compares those of a suite's cases that both sides can answer, and diagnoses the mismatches."""
    would_not_load = isinstance(comparison.other, Loaded) and comparison.other.refusal is not None
    if (
        suite.own_data
        and not would_not_load
        and (other_apis(comparison.apis) or comparison.other.info.uses_harmony)
    ):
        suite = _by_apis(comparison, suite, outcome)
    if suite.own_data and comparison.other.traits.takes_only_prompts:
        suite = _up_to_last_answers(suite, comparison.other)
    cases: list[Case] = [HELLO] if would_not_load else list(filter(comparison.pair.can, suite.cases))
    mismatches = outcome.count(comparison.pair.ask_both(cases))
    if not would_not_load and len(cases) < len(suite.cases):
        _count_unasked(comparison, suite, outcome)
    if not suite.own_data and _refuses_images(comparison, cases):
        outcome.not_run = outcome.not_run or _NO_IMAGES
    own_data = suite.own_data and not would_not_load
    evidence = mismatch_evidence(comparison, mismatches, own_data, suite.origins)
    original = comparison.before_saving
    if would_not_load and original is not None:
        outcome.not_applicable = f"{comparison.other.name} cannot load the saved copy"
        if original.other is not comparison.reference:
            # The folder under test loads. Only a copy that nobody asked for does not.
            evidence = [each.under(chosen=False) for each in evidence]
    outcome.evidence += evidence


def _count_unasked(comparison: Comparison, suite: Suite, outcome: Outcome) -> None:
    """Our probes are for whichever backend takes them. The user's own data and APIs must be asked."""
    side = comparison.other
    if side.traits.gives_only_counts:  # It is sent the user's rows as counts, in a cell of their own.
        return
    wanted = (case for case in suite.cases if suite.own_data or isinstance(case, ApiChat))
    asked = [comparison.pair.can(case) for case in wanted if is_meant_for(side, case)]
    if not all(asked):
        unasked = Counts.left_out(UNASKED.reason, asked.count(False))
        outcome.cases += unasked
        counts = Counts.of(sum(asked)) + unasked
        outcome.not_run = outcome.not_run or counts.shortfall("this suite")


def _refuses_images(comparison: Comparison, cases: list[Case]) -> bool:
    """Two refusals are no difference, so a model that takes no image at all would pass."""
    with_images = [case for case in cases if isinstance(case, Chat) and case.has_images]
    return 2 * sum(comparison.pair.expected(case).is_refusal for case in with_images) > len(with_images)


def _by_apis(comparison: Comparison, suite: Suite, outcome: Outcome) -> Suite:
    """Puts the requests of the chosen APIs in the place of each chat."""
    sent, gaps = by_apis(
        {at: [case] for at, case in enumerate(suite.cases)}, comparison.apis, comparison.other
    )
    unsent = sum((Counts.left_out(each.reason) for each in gaps.values()), Counts())
    outcome.cases += unsent
    if gaps:
        counts = Counts.of(sum(isinstance(case, Chat) for case in suite.cases) - len(gaps)) + unsent
        outcome.not_run = outcome.not_run or counts.shortfall("your chats")
    return replace(suite, cases=unique(case for cases in sent.values() for case in cases))


def _up_to_last_answers(suite: Suite, side: Side) -> Suite:
    """Puts its prompt in the place of each chat whose last answer the side would continue."""
    cases, origins = [], dict(suite.origins)
    for case in suite.cases:
        asked = case
        if isinstance(case, Chat) and len(case.messages) > 1 and not side.can(case):
            asked = case.without_final_answer()
            if case_key(case) in origins:
                origins.setdefault(case_key(asked), origins[case_key(case)])
        cases.append(asked)
    return replace(suite, cases=unique(cases), origins=origins)
