"""The steps of a run that simulate turns, which the `turns` suite, the user's chats and a scan share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from parity.backends import Loaded
from parity.backends.kept import asking_probes
from parity.cases import Chat
from parity.cases.contract import Contract
from parity.cases.simulated_turn import SimulatedTurn
from parity.compare.inspected import InspectedModel
from parity.explain import Evidence, violation_evidence
from parity.memo import once
from parity.models.spelling import Spelling
from parity.rules import RULES
from parity.rules.stream_agrees import KNOWN_FAULTS
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.text import plural
from parity.turns.bridges import Bridge, bridge_in
from parity.turns.messages import END_THINK
from parity.turns.own_chats import MOST_TURNS, answers_in, own_turns
from parity.turns.parsers import likely_turns, with_inline_reasoning
from parity.turns.probes import probe_turns
from parity.turns.simulate import simulator_of

TURN = "turn"
"""What a cell counts a simulated turn as."""

_RULES = [rule for rule in RULES.values() if SimulatedTurn in rule.takes]


def simulate_probes(
    session: Session, side: Loaded, outcome: Outcome, trained: Callable[[], Contract]
) -> None:
    if not session.sides.inspected().facts.chat_templates:
        outcome.not_applicable = "the model has no chat template"
    elif "chat" not in side.operations:
        outcome.not_applicable = f"{side.name} renders no chats"
    else:
        inspected = replace(session.sides.inspected(), side=side)
        _simulate(inspected, ((turn, None) for turn in _probes_as_trained(inspected, trained)), outcome)
        if not outcome.was_answered:
            outcome.not_applicable = (
                "the template writes no answer that ends in a token which stops generation"
            )
        elif side is session.sides.reference():
            outcome.bridges = bridges_of(session)


def _probes_as_trained(inspected: InspectedModel, trained: Callable[[], Contract]) -> list[SimulatedTurn]:
    simulator = simulator_of(inspected)
    turns = list(probe_turns(simulator))
    if "reasoning" not in simulator.parsers:
        return turns
    with asking_probes(False):  # The trained rows may be read now, and are the user's text.
        contract = trained()
    turns = with_inline_reasoning(simulator, contract, turns)
    likely = likely_turns(turns, contract)
    return [
        each if each in likely or END_THINK in each.written else structs.replace(each, is_likely=False)
        for each in turns
    ]


def simulate_own_chats(
    session: Session, side: Loaded, chats: Sequence[tuple[Chat, str]], outcome: Outcome
) -> None:
    """Simulates them on the reference, and on a side with a parser. Any other would only repeat the first."""
    inspected = replace(session.sides.inspected(), side=side)
    simulator = simulator_of(inspected)
    if side is not session.sides.reference() and not simulator.parsers:
        return
    answers = answers_in(chats, with_last=bool(simulator.parsers))
    _simulate(inspected, own_turns(simulator, answers), outcome)
    if len(answers) > MOST_TURNS:
        outcome.notes.append(
            f"{MOST_TURNS} of {plural(len(answers), 'answer')} in your chats were simulated as model output "
            f"on {side.label}, starting with one of each kind"
        )


def _simulate(
    inspected: InspectedModel, turns: Iterable[tuple[SimulatedTurn, str | None]], outcome: Outcome
) -> None:
    simulator = simulator_of(inspected)
    # One fault may be an error in some turns and a warning in others, so those are judged apart.
    alike: dict[tuple[bool, bool, bool], list[tuple[SimulatedTurn, str | None]]] = {}
    for turn, place in turns:
        kind = turn.is_likely, simulator.by_parser(turn), place is not None
        alike.setdefault(kind, []).append((turn, place))
        if (simulated := simulator.simulate(turn)) and not simulated.is_refused:
            outcome.count_judged(TURN, 1, any(rule.violations(inspected, turn) for rule in _RULES))
        elif place is None:  # The user's chats that are refused have been counted.
            outcome.count_refused(1)
    outcome.evidence += [
        _marked_if_known(each)
        for (_, _, own_data), group in alike.items()
        for rule in _RULES
        for each in violation_evidence(inspected, rule, group, own_data)
    ]


def _marked_if_known(evidence: Evidence) -> Evidence:
    if evidence.diagnosis.key.partition(":")[2] not in KNOWN_FAULTS:
        return evidence
    known = replace(evidence.diagnosis, known_fault=True)
    return replace(evidence.under(known_fault=True), example=lambda: (known, evidence.example()[1]))


@once
def bridges_of(session: Session) -> list[Bridge]:
    """Returns the reference's bridge to a user's turn and to a tool's result, as far as it has them."""
    inspected = session.sides.inspected()
    if inspected.pipeline is None or not inspected.facts.chat_templates:
        return []
    simulator, spelling, bridges = simulator_of(inspected), Spelling(inspected.pipeline), {}
    for turn in probe_turns(simulator):
        role = turn.then[0]["role"]
        simulated = None if role in bridges or len(turn.then) > 1 else simulator.simulate(turn)
        if simulated and (bridge := bridge_in(simulated, role, spelling)):
            bridges[role] = bridge
    return list(bridges.values())
