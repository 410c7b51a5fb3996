"""The steps of a run that play turns, which the `turns` suite, the user's chats and a scan share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from parity.backends import Loaded
from parity.cases import Chat
from parity.cases.played_turn import PlayedTurn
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
from parity.turns.own_chats import MOST_TURNS, answers_in, own_turns
from parity.turns.play import player_of
from parity.turns.probes import probe_turns

TURN = "turn"
"""What a cell counts a played turn as."""

_RULES = [rule for rule in RULES.values() if PlayedTurn in rule.takes]


def play_probes(session: Session, side: Loaded, outcome: Outcome) -> None:
    if not session.sides.inspected().facts.chat_templates:
        outcome.not_applicable = "the model has no chat template"
    elif "chat" not in side.operations:
        outcome.not_applicable = f"{side.name} renders no chats"
    else:
        inspected = replace(session.sides.inspected(), side=side)
        _play(inspected, ((turn, None) for turn in probe_turns(player_of(inspected))), outcome)
        if not outcome.was_answered:
            outcome.not_applicable = (
                "the template writes no answer that ends in a token which stops generation"
            )
        elif side is session.sides.reference():
            outcome.bridges = bridges_of(session)


def play_own_chats(
    session: Session, side: Loaded, chats: Sequence[tuple[Chat, str]], outcome: Outcome
) -> None:
    """Plays them on the reference, and on a side with a parser. Any other would only repeat the first."""
    inspected = replace(session.sides.inspected(), side=side)
    player = player_of(inspected)
    if side is not session.sides.reference() and not player.parsers:
        return
    answers = answers_in(chats, with_last=bool(player.parsers))
    _play(inspected, own_turns(player, answers), outcome)
    if len(answers) > MOST_TURNS:
        outcome.notes.append(
            f"{MOST_TURNS} of {plural(len(answers), 'answer')} in your chats were simulated as model output "
            f"on {side.label}, starting with one of each kind"
        )


def _play(
    inspected: InspectedModel, turns: Iterable[tuple[PlayedTurn, str | None]], outcome: Outcome
) -> None:
    player = player_of(inspected)
    # One fault may be an error in some turns and a warning in others, so those are judged apart.
    alike: dict[tuple[bool, bool, bool], list[tuple[PlayedTurn, str | None]]] = {}
    for turn, place in turns:
        kind = turn.is_likely, player.by_parser(turn), place is not None
        alike.setdefault(kind, []).append((turn, place))
        if (played := player.play(turn)) and not played.is_refused:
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
    return replace(evidence.under(known_fault=True), witness=lambda: (known, evidence.witness()[1]))


@once
def bridges_of(session: Session) -> list[Bridge]:
    """Returns the reference's bridge to a user's turn and to a tool's result, as far as it has them."""
    inspected = session.sides.inspected()
    if inspected.pipeline is None or not inspected.facts.chat_templates:
        return []
    player, spelling, bridges = player_of(inspected), Spelling(inspected.pipeline), {}
    for turn in probe_turns(player):
        role = turn.then[0]["role"]
        played = None if role in bridges or len(turn.then) > 1 else player.play(turn)
        if played and (bridge := bridge_in(played, role, spelling)):
            bridges[role] = bridge
    return list(bridges.values())
