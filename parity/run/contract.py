"""Gathers the serving contract of a run from its snapshot and its trained rows."""

from parity.cases import Chat
from parity.cases.contract import (
    ARGUMENT,
    CALLS,
    ORDERED_TOOLS,
    REASONING,
    SYSTEM,
    SYSTEM_SPACE,
    TOOL_KEYS,
    UNKNOWN,
    Contract,
)
from parity.inputs.contract import traits_of_chat
from parity.memo import once
from parity.run.baseline.snapshot_file import Answered, Snapshot, Trained
from parity.run.baseline.source import snapshot_of
from parity.run.rows.cells import checked_rows
from parity.run.session import Session


def recorded_contract(snapshot: Snapshot) -> Contract:
    lines = snapshot.of_kind(Trained)
    earlier = {line.suite for line in lines if line.contract is None}
    # An earlier release stored no contract. Its stand-ins for the prompts show a part of it.
    templates = "".join(snapshot.facts.chat_templates.values()) if snapshot.facts else ""
    chats = (line.case for line in snapshot.of_kind(Answered) if line.suite in earlier)
    shapes = (_shown_by_stand_in(chat, templates) for chat in chats if isinstance(chat, Chat))
    return Contract.joined([*(line.contract for line in lines if line.contract), *shapes])


def _shown_by_stand_in(prompt: Chat, templates: str) -> Contract:
    """It lacks the last answer. Its texts, its numbers and its own keys were replaced."""
    traits = traits_of_chat(prompt, templates)
    for trait, values in traits.items():
        if trait == SYSTEM or trait.startswith(ARGUMENT):
            traits[trait] = [each if each[0] in 'tf"' else UNKNOWN for each in values]
    unshown = [
        TOOL_KEYS,
        ORDERED_TOOLS,
        SYSTEM_SPACE,
        *(trait for trait in (CALLS, REASONING) if not traits[trait]),
    ]
    return Contract.of({trait: values for trait, values in traits.items() if trait not in unshown})


@once
def contract_in(session: Session) -> Contract:
    """Waits until the trained rows have been streamed, which happens only once."""
    snapshot = None if session.updates_snapshot else snapshot_of(session)
    suites = [name for name, (kind, _) in session.target.own_suites.items() if kind == "trained"]
    given = [checked_rows(session, name).tally.contract for name in suites]
    return Contract.joined([*given, recorded_contract(snapshot) if snapshot else Contract()])
