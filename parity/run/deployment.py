"""Compares a server with the serving contract. The rows' own rules cover stop tokens and the longest row."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from parity.backends import Loaded, Side, traits_of
from parity.backends.serve_args import TEMPLATE_ARGUMENTS
from parity.cases import Chat
from parity.cases.contract import (
    ARGUMENT,
    CALLS,
    DIGEST,
    EMPTY_THINKING,
    REASONING,
    SYSTEM,
    TEMPLATE,
    THINKING,
    TOOLS,
    Contract,
)
from parity.cases.simulated_turn import SimulatedTurn
from parity.cases.suites.chat import QUESTION, REPLY
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.errors import NotRunError, ParityError
from parity.inputs.contract import hidden, needs_a_system_prompt
from parity.inputs.requests.training_form import only_starts_the_answer
from parity.models.kind import POOLING
from parity.rules.contract_met import RULE, unserved_system_prompt
from parity.run.audits import judged_without_input
from parity.run.baseline.snapshot_file import Trained
from parity.run.baseline.source import snapshot_of
from parity.run.contract import contract_in, recorded_contract
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.served_files import checked_flags
from parity.run.session import Session
from parity.run.target import Target
from parity.severity import Seen
from parity.turns.parsers import Parsers, Role, TrainedFormat, trained_format
from parity.turns.probes import probe_turns
from parity.turns.simulate import simulator_of

CONTRACT = "contract"
PARSER_FLAGS: dict[Role, str] = {
    "reasoning": "--reasoning-parser",
    "tool": "--enable-auto-tool-choice --tool-call-parser",
}
PARSED: dict[Role, str] = {"reasoning": "reasoning", "tool": "tool calls"}
THINKING_UNKNOWN = (
    "the trained answers open with an empty think block, and their IDs alone cannot show whether "
    f"{THINKING}=false put it there"
)
_MOST_NAMED = 5
_NO_THINKING = {THINKING: False}
_EFFORTS = {hidden(each): each for each in ("none", "minimal", "low", "medium", "high", "xhigh", "max")}
"""A template may print its reasoning effort without spelling out the choices, so only digests are kept."""


def _has_recorded_rows(session: Session) -> bool:
    snapshot = None if session.updates_snapshot else snapshot_of(session)
    return bool(snapshot and snapshot.of_kind(Trained))


def has_contract(session: Session) -> bool:
    with suppress(ParityError):  # The cells that need the model or the snapshot say what is wrong.
        return bool(session.target.trained) or _has_recorded_rows(session)
    return False


def _server_defaults(target: Target) -> dict[str, Any]:
    given = checked_flags(target).value(TEMPLATE_ARGUMENTS)
    return given if isinstance(given, dict) else {}


def with_trained_arguments(session: Session) -> Target:
    """Gives the reference the server's default template arguments, so that nobody need type them twice.

    The contract's cell then proves that they are training's. A running server's cannot be read, so there
    the reference gets those that the snapshot holds.
    """
    target = session.target
    with suppress(ParityError):  # The cells meet the same error, and report it.
        found, is_remote = _server_defaults(target), any(traits_of(each).remote for each in target.backends)
        if not target.template_kwargs and (found or is_remote) and has_contract(session):
            if not found and _has_recorded_rows(session) and (snapshot := snapshot_of(session)):
                found = recorded_contract(snapshot).arguments
            adopted = replace(target, template_kwargs=found)
            adopted.check()  # It refuses an argument that each chat sets itself.
            return adopted
    return target


def known_arguments(contract: Contract, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that every chat had. One that may be private is known only if it is given."""
    confirmed = {
        name: each for name, each in given.items() if contract.constant(ARGUMENT + name) == hidden(each)
    }
    return contract.arguments | confirmed


def unknown_arguments(contract: Contract, given: Mapping[str, Any]) -> list[str]:
    private = (
        name for name in contract.argument_names if DIGEST in (contract.constant(ARGUMENT + name) or "")
    )
    return [name for name in private if name not in known_arguments(contract, given)]


def possible_arguments(reference: Side, contract: Contract) -> dict[str, Any]:
    """Returns arguments that IDs alone cannot rule out. A server that has them fits the rows either way."""
    is_open = contract.had(EMPTY_THINKING) == "always" and not contract.values_of(REASONING)
    return dict(_NO_THINKING) if is_open and only_starts_the_answer(reference, {}, _NO_THINKING) else {}


def serve_either_way(possible: dict[str, Any]) -> str:
    return f"Serve with {_flag_for(possible)}, which fits either way, or record the rows with their messages"


def left_to_clients(inspected: InspectedModel, contract: Contract) -> Iterator[str]:
    """Says what training depended on that no flag can supply."""
    if needs_a_system_prompt(inspected, contract):
        which = "the same" if contract.constant(SYSTEM) else "a"
        yield f"every trained chat has {which} system prompt. No flag adds one, so clients must send it"
    if contract.had(TOOLS) == "always":
        yield "every trained chat offers tools, so clients must send them"
    if contract.values_of(TOOLS) and not contract.values_of(CALLS):
        yield (
            "trained chats offer tools, and none has `tool_calls`, so no tool parser is demanded. "
            'Without one, vLLM takes tools only with tool_choice "none"'
        )
    for name in contract.argument_names:
        if contract.constant(ARGUMENT + name) is None:
            yield f"the template argument `{name}` varies among the trained chats, so clients must send it"


def _prompts(session: Session, contract: Contract) -> list[Chat]:
    """Returns prompts of several shapes, since an argument may bear only on tools or on earlier turns."""

    def around(turn: SimulatedTurn) -> Iterator[Chat]:
        yield Chat(turn.messages, tools=turn.tools)
        yield Chat([*turn.messages, turn.meant, *turn.then], tools=turn.tools)

    turns = (each for each in probe_turns(simulator_of(session.sides.inspected())) if not each.variation)
    prompts = (chat for turn in turns for chat in around(turn))
    chats = [Chat([QUESTION]), *(each for each in prompts if contract.values_of(TOOLS) or not each.tools)]
    if session.files.kind() in POOLING:  # It reads a whole chat, with no generation prompt.
        return [Chat([*each.messages, REPLY], False, tools=each.tools) for each in chats]
    return chats


def _changes_a_prompt(side: Side, prompts: list[Chat], one: dict[str, Any], other: dict[str, Any]) -> bool:
    first, second = ([replace(each, template_kwargs=given) for each in prompts] for given in (one, other))
    pairs = [pair for pair in zip(first, second, strict=True) if all(map(side.can, pair))]
    answers = side.answer([each for pair in pairs for each in pair])
    return [each.ids for each in answers[::2]] != [each.ids for each in answers[1::2]]


def _choices(contract: Contract, name: str) -> list[Any]:
    """Returns an argument's trained values, the most common first, or none if one may be the user's text."""
    counts = contract.values[ARGUMENT + name]
    try:
        return [_EFFORTS.get(each) or json.loads(each) for each in sorted(counts, key=lambda v: -counts[v])]
    except (ValueError, RecursionError):
        return []


def untrained_defaults(
    session: Session, side: Side, contract: Contract, served: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a trained value for each argument that varied, and whose default on `side` is none of them.

    `served` holds the defaults that a flag gives to `side`.
    """
    varied = [name for name in contract.argument_names if contract.constant(ARGUMENT + name) is None]
    if not varied:
        return {}
    trained, prompts = known_arguments(contract, served), _prompts(session, contract)
    reference = session.sides.plain_reference()

    def is_as_if_absent(name: str) -> bool:
        # Rows that have their text were just rendered with the server's defaults.
        if name not in served or not _has_recorded_rows(session):
            return True
        given = trained | {name: served[name]}
        return not _changes_a_prompt(reference, prompts, trained, given) or (
            contract.had(EMPTY_THINKING) != "never" and only_starts_the_answer(reference, trained, given)
        )

    found = {}
    for name in varied:
        if contract.had(ARGUMENT + name) != "always" and is_as_if_absent(name):
            continue
        choices = _choices(contract, name)
        if choices and all(_changes_a_prompt(side, prompts, trained, trained | {name: v}) for v in choices):
            found[name] = choices[0]
    return found


def _flag_for(arguments: dict[str, Any]) -> str:
    return f"{TEMPLATE_ARGUMENTS} {shlex.quote(json.dumps(arguments, ensure_ascii=False))}"


def _other_arguments(session: Session, side: Side, contract: Contract) -> Iterator[Violation]:
    served, reference = _server_defaults(session.target), session.sides.plain_reference()
    given = session.target.template_kwargs | served
    trained, prompts = known_arguments(contract, given), _prompts(session, contract)
    if trained and _changes_a_prompt(side, prompts, {}, trained):
        shown = json.dumps(contract.arguments)
        yield Violation(
            f"every trained chat has the template arguments {shown}, and {side.label} renders without them",
            "arguments",
            values={"training's arguments": contract.arguments},
            proof="with those arguments in the request, it renders another prompt",
            fix=f"Serve with {_flag_for(contract.arguments)}. {RULE.fix}",
            fixed_by_flags=True,
        )
    for name in unknown_arguments(contract, given):
        yield Violation(
            f"every trained chat has one value for the template argument `{name}`, and the server lacks it",
            f"argument:{name}",
            values={name: contract.constant(ARGUMENT + name)},
            fix=f"Give it in {TEMPLATE_ARGUMENTS}. With a running server, use --template-kwargs.",
        )
    for name, value in untrained_defaults(session, side, contract, served).items():
        yield Violation(
            f"the template argument `{name}` varies among the trained chats, and a request without it gets "
            f"a prompt from {side.label} that none of them had",
            f"default:{name}",
            values={name: contract.values_of(ARGUMENT + name)},
            proof="with each trained value in the request, it renders another prompt",
            fix=f"Make a trained value the default: {_flag_for(contract.arguments | {name: value})}. "
            f"{RULE.fix}",
            fixed_by_flags=True,
        )
    # Rows that have their text were just rendered with the server's defaults. Recorded ones cannot be.
    if not _has_recorded_rows(session) and contract.values_of(TEMPLATE):
        return
    extra = {name: each for name, each in served.items() if name not in contract.argument_names}
    if extra and _changes_a_prompt(reference, prompts, trained, trained | extra):
        may_be_trained = not contract.values_of(REASONING) and contract.had(EMPTY_THINKING) != "never"
        if may_be_trained and only_starts_the_answer(reference, trained, trained | extra):
            return
        yield Violation(
            f"the server passes {json.dumps(extra)} to the chat template, and no trained chat had that",
            "extra-arguments",
            values={"the server's arguments": extra},
            proof="without those arguments, the template renders another prompt",
            fix=f"Take them out of {TEMPLATE_ARGUMENTS}. {RULE.fix}",
            fixed_by_flags=True,
        )


def _missing_parser(side: Loaded, written: TrainedFormat, role: Role, contract: Contract) -> Violation | None:
    fix, has_parser = f"Start the server with {PARSER_FLAGS[role]} NAME. {RULE.fix}", True
    if side.traits.takes_serve_args:
        beside: Parsers = (
            {"reasoning": side.info.parsers["reasoning"]} if "reasoning" in side.info.parsers else {}
        )
        names = list(written.readers(side, role, beside)) or list(written.readers(side, role, {}))
        if not names and role == "reasoning" and contract.values_of(REASONING) == ["content"]:
            return None  # The client then gets the very message that training had.
        fix = "No flags can serve this: none of vLLM's parsers reads this format. Write a parser plug-in."
        if has_parser := bool(names):
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            fix = f"Serve with {PARSER_FLAGS[role]} {names[0]}. "
            fix += f"The parsers that read this format are {', '.join(names[:_MOST_NAMED])}{more}. {RULE.fix}"
    parser = side.info.parsers.get(role)
    problem = (
        f"has the {role} parser {parser}, which does not read that" if parser else f"has no {role} parser"
    )
    return Violation(
        f"the trained answers have {PARSED[role]}, and {side.label} {problem}",
        f"{role}-parser",
        values={f"{role} parser": parser},
        cause=Cause.OUTPUT_PARSER,
        fix=fix,
        fixed_by_flags=has_parser,
        stage="output parser",
        seen=Seen.LOST_ANSWER,
    )


@dataclass(frozen=True)
class ContractCell(PlannedCell):
    needs_every_backend = True

    def run(self, session: Session, outcome: Outcome) -> None:
        side, inspected = session.sides.chosen(self.backend), session.sides.inspected()
        serves_chats = inspected.facts.chat_templates and session.target.served_as != "completions"
        if not serves_chats or "chat" not in side.operations:
            outcome.not_applicable = f"{side.name} is sent no chats, so it needs no arguments and no parsers"
            return
        if session.sides.reference().refusal is not None:
            raise NotRunError(f"the reference, {session.target.reference}, cannot load the model")
        contract = contract_in(session)
        written = trained_format(inspected, contract)
        asked = list(written.needed) if "reply" in side.operations else []
        unread = [role for role in asked if not written.is_read_by(side, role)]
        violations = [
            *_other_arguments(session, side, contract),
            *unserved_system_prompt(inspected, contract),
            *filter(None, (_missing_parser(side, written, role, contract) for role in unread)),
        ]
        judged_without_input(RULE, 1 + len(asked), violations, outcome)
        possible = possible_arguments(session.sides.plain_reference(), contract)
        if possible and _changes_a_prompt(side, [Chat([QUESTION])], {}, possible):
            outcome.not_run = f"{THINKING_UNKNOWN}. {serve_either_way(possible)}"
        outcome.notes += left_to_clients(inspected, contract)
        for role in (*written.unwritten, *(each for each in written.needed if each not in asked)):
            reason = (
                "the template does not write that" if role in written.unwritten else "it shows no replies"
            )
            outcome.notes.append(
                f"the trained answers have {PARSED[role]}. {side.label}'s parser was not checked: {reason}"
            )
