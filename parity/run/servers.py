"""What only some servers are asked: their token counts, their stop tokens, and a chat that ends oddly."""

import sys

from parity.backends import Loaded
from parity.cases import Case, Chat
from parity.cases.answer import ErrorKind
from parity.cases.suites import Suite, counts
from parity.cases.suites.chat import QUESTION, REPLY
from parity.errors import NotRunError
from parity.explain import metadata_evidence
from parity.explain.causes.conversions import stop_differences
from parity.explain.evidence import SAME_ANSWER
from parity.inputs.contract import templates_of
from parity.memo import once
from parity.models.facts import AddedToken
from parity.run.comparing import compare_suite, comparison_with
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.severity import Circumstances, Seen
from parity.text import visible

SUITE = "chat"
"""The cells of this suite also hold what is compared here."""


def compare_server(session: Session, side: Loaded, suite: str, outcome: Outcome) -> None:
    if suite != SUITE:
        is_unasked = SUITE not in session.suites.names() and not session.target.own_suites
        if side.traits.gives_only_counts and is_unasked:
            raise NotRunError(f"it gives only token counts, which the {SUITE} suite compares. Add that suite")
        return
    has_template, cases = bool(session.sides.inspected().facts.chat_templates), list[Case]()
    if side.traits.gives_only_counts:
        cases += _count_probes(session)
        if not any(map(side.can, cases)):
            raise NotRunError("it counts only on the other of its two routes. Check --served-as")
        outcome.notes.append(announce_requests(session, side))
        cases += _added_token_probes(session, side, outcome)
    elif side.traits.final_answer == "prompted" and has_template:
        cases.append(Chat([QUESTION, REPLY]))
    if cases:
        compare_suite(comparison_with(session, side), Suite(cases), outcome)
    if any(side.ask(each).error_kind == ErrorKind.NO_COUNT for each in filter(side.can, cases)):
        raise NotRunError("some replies have no `usage.prompt_tokens`, so not every probe was counted")
    if side.info.stop_ids is not None:
        _compare_stops(session, side, side.info.stop_ids, outcome)


def _counts_chats(session: Session) -> bool:
    return bool(session.sides.inspected().facts.chat_templates) and session.target.served_as != "completions"


def _count_probes(session: Session) -> list[Case]:
    return list(counts.probes(_counts_chats(session)))


def _added_tokens(session: Session) -> list[AddedToken]:
    """A special token that the template writes is in the other probes, or else stands for an image."""
    inspected = session.sides.inspected()
    facts, templates = inspected.facts, templates_of(inspected)
    roles = {each.content for each in facts.roles.values()}
    return [
        each
        for each in sorted(facts.added_tokens, key=lambda each: each.id)
        if each.content.strip()
        and not (each.special and (each.content in roles or each.content in templates))
    ]


def _added_token_probes(session: Session, side: Loaded, outcome: Outcome) -> list[Case]:
    """The other probes count alike on the tokenizer of a base model, which lacks a fine-tune's tokens."""
    tokens, inspected, of_chats = _added_tokens(session), session.sides.inspected(), _counts_chats(session)
    if any(each.special for each in tokens):
        # A server may rightly read all special tokens in a message as text. EOS shows whether it does.
        eos, pair = inspected.facts.roles.get("eos"), comparison_with(session, side).pair
        if (
            not eos
            or inspected.use.kind == "vision"
            or pair.differs(counts.of_tokens([eos.content], of_chats))
        ):
            tokens = [each for each in tokens if not each.special]
            outcome.notes.append("its counts cannot show whether it has the model's special tokens")
    return [counts.of_tokens([each.content for each in tokens], of_chats)] if tokens else []


@once
def announce_requests(session: Session, side: Loaded) -> str:
    """Says what a server that only counts will be sent, before the probes and the user's rows are."""
    from parity.backends.worker.counting_server import MOST_FIRST_REQUESTS, MOST_REQUESTS  # Slow to import.

    probes = len(_count_probes(session))
    has_rows = bool(session.target.own_suites or session.files.snapshot())
    if has_rows:  # A row of the other kind is diagnosed by the other probes.
        probes = len(counts.probes(True)) + len(counts.probes(False))
    probes += 2 * bool(_added_tokens(session))
    rows = (
        f", and one or two for each prompt in your data, up to {MOST_REQUESTS:,} in all" if has_rows else ""
    )
    notice = f"{side.name} is sent at most {probes + MOST_FIRST_REQUESTS:d} requests for one token each{rows}"
    notice += ". A request that fails may be followed by another"
    print(f"parity: {visible(notice)}", file=sys.stderr, flush=True)  # `logging` is off in CI.
    return notice


def _compare_stops(session: Session, side: Loaded, served: list[int], outcome: Outcome) -> None:
    comparison, inspected = comparison_with(session, side), session.sides.inspected()
    found = list(stop_differences(inspected, served))
    outcome.count_judged("stop tokens", 1, bool(found))
    for diagnosis, values in found:
        facts = Circumstances(Seen.MISMATCH, by_design=diagnosis.by_design)
        outcome.evidence.append(metadata_evidence(comparison.named(diagnosis), facts, values, SAME_ANSWER))
