"""The steps of a run that play turns, which the `turns` suite, the user's chats and a scan share."""

from collections.abc import Iterable, Sequence

from parity.backends import Loaded
from parity.cases import Chat
from parity.cases.played_turn import PlayedTurn
from parity.memo import once
from parity.models.spelling import Spelling
from parity.run.outcome import Outcome
from parity.run.session import Session
from parity.text import plural
from parity.turns.bridges import Bridge, bridge_in
from parity.turns.evidence import FaultyTurn, turn_evidence
from parity.turns.own_chats import MOST_TURNS, answers_in, own_turns
from parity.turns.play import Player
from parity.turns.probes import probe_turns
from parity.turns.script import Script

TURN = "turn"
"""What a cell counts a played turn as."""


@once
def script_of(session: Session) -> Script:
    return Script(session.inspected())


def play_probes(session: Session, side: Loaded, outcome: Outcome) -> None:
    if not session.inspected().facts.chat_templates:
        outcome.not_applicable = "the model has no chat template"
    elif "chat" not in side.operations:
        outcome.not_applicable = f"{side.name} renders no chats"
    else:
        player = Player(script_of(session), side)
        _play(session, player, ((turn, None) for turn in probe_turns(script_of(session), player)), outcome)
        if not outcome.was_answered:
            outcome.not_applicable = (
                "the template writes no answer that ends in a token which stops generation"
            )
        elif side is session.reference():
            outcome.bridges = bridges_of(session)


def play_own_chats(
    session: Session, side: Loaded, chats: Sequence[tuple[Chat, str]], outcome: Outcome
) -> None:
    """Plays them on the reference, and on a side with a parser. Any other would only repeat the first."""
    player = Player(script_of(session), side)
    if side is not session.reference() and not player.parsers:
        return
    answers = answers_in(chats, with_last=bool(player.parsers))
    _play(session, player, own_turns(script_of(session), player, answers), outcome)
    if len(answers) > MOST_TURNS:
        outcome.notes.append(
            f"{MOST_TURNS} of {plural(len(answers), 'answer')} in your chats were played as turns "
            f"on {side.label}, one of each shape first"
        )


def _play(
    session: Session, player: Player, turns: Iterable[tuple[PlayedTurn, str | None]], outcome: Outcome
) -> None:
    found = []
    for turn, place in turns:
        result = player.judge(turn)
        found += [FaultyTurn(turn, fault, place) for fault in result.faults]
        if result.played is not None and (result.faults or not result.played.next_prompt.is_refusal):
            outcome.operations[TURN] += 1
        elif place is None:  # The user's chats that are refused have been counted.
            outcome.refused += 1
    evidence = turn_evidence(found, player.side, session.inspected().pipeline)
    outcome.evidence += evidence
    outcome.differing += max((each.count for each in evidence if each.severity == "error"), default=0)


@once
def bridges_of(session: Session) -> list[Bridge]:
    """Returns the reference's bridge to a user's turn and to a tool's result, as far as it has them."""
    inspected = session.inspected()
    if inspected.pipeline is None or not inspected.facts.chat_templates:
        return []
    player, spelling, bridges = Player(script_of(session), inspected.side), Spelling(inspected.pipeline), {}
    for turn in probe_turns(script_of(session), player):
        role = turn.then[0]["role"]
        played = None if role in bridges or len(turn.then) > 1 else player.judge(turn).played
        if played and (bridge := bridge_in(played, role, spelling)):
            bridges[role] = bridge
    return list(bridges.values())
