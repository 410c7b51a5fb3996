"""Reads the turns out of verifiers' traces, which store each message once, with the IDs that it adds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from parity.cases import TokenIds
from parity.cases.logged import LoggedTurns
from parity.cases.trained_row import TrainedRow, spans_of
from parity.data import BadRecordError
from parity.data.log_shapes import Record
from parity.inputs.rollouts.joining import first_turn
from parity.inputs.rollouts.masks import Masked, joined
from parity.storage import digest


class _Node(msgspec.Struct):
    message: dict[str, Any] = {}
    parent: int | None = None
    sampled: bool = False
    token_ids: TokenIds = []
    mask: list[bool] = []


class _Agent(msgspec.Struct):
    trainable: bool = True


class _Trace(msgspec.Struct):
    nodes: list[_Node]
    agent: _Agent | None = None


class _Turn(NamedTuple):
    node: _Node
    prompt: list[int]
    output: list[int]
    number: int
    mask: list[bool]


class Graphs(NamedTuple):
    turns: list[LoggedTurns]
    """Each later turn with the one before it, and each first turn that none follows."""
    masked: list[Masked]
    lacks_ids: bool
    """A sample was logged as text alone."""


def read_graphs(traces: list[Record]) -> Graphs:
    try:
        graphs = msgspec.convert(traces, list[_Trace], strict=False)
    except msgspec.ValidationError:
        raise BadRecordError("a trace has a node with a value of the wrong type") from None
    # A judge or a simulated user may be another model, with another tokenizer.
    trained = [each for each in graphs if not each.agent or each.agent.trainable] or graphs
    turns = [each for graph in trained for each in _turns(graph.nodes)]
    followed = [(pair.prompt, pair.output) for pair, _ in turns if pair.turn == 2]
    pairs = [pair for pair, turn in turns if pair.turn > 1 or (turn.prompt, turn.output) not in followed]
    masked = joined(_masked(each) for _, each in turns)
    masked += [each for graph in trained for each in _unsound(graph.nodes)]
    lacks_ids = any(node.sampled and not node.token_ids for graph in trained for node in graph.nodes)
    return Graphs(pairs, masked, lacks_ids)


def _unsound(nodes: list[_Node]) -> Iterator[Masked]:
    """Yields what no turn shows: a mask of another length, a trained prompt, and samples that none trains."""
    has_turns = any(node.sampled and any(node.mask) for node in nodes)
    for at, node in enumerate(nodes):
        # The trainer joins the masks of a path, so one of another length moves all that follow.
        is_misfit = len(node.mask) not in (0, len(node.token_ids))
        if is_misfit or (node.token_ids and not has_turns if node.sampled else any(node.mask)):
            path = _path_to(nodes, at)
            ids = [token for each in path for token in each.token_ids]
            misfits = {"mask": len(ids) - len(node.token_ids) + len(node.mask)} if is_misfit else {}
            trained = spans_of(flag for each in path for flag in _flags(each))
            yield Masked(TrainedRow(ids, trained, sampled=True, misfits=misfits), [(len(ids), len(ids))])


def _masked(turn: _Turn) -> tuple[int, TrainedRow]:
    return len(turn.prompt), TrainedRow(turn.prompt + turn.output, spans_of(turn.mask))


def _turns(nodes: list[_Node]) -> Iterator[tuple[LoggedTurns, _Turn]]:
    """A prompt that does not keep the last turn forks the graph, and states that turn's message again."""
    dialogue: dict[int | None, str] = {None: ""}
    last_turn: dict[int | None, _Turn | None] = {None: None}
    answers: dict[str, list[_Turn]] = {}
    for at, node in enumerate(nodes):
        if node.parent not in dialogue:
            raise BadRecordError("a trace has a node whose `parent` is no earlier node")
        role, before = node.message.get("role"), last_turn[node.parent]
        # An answer that is stated again may have been respelled, so only its place counts.
        said = None if role == "assistant" else ascii(node.message.get("content"))
        dialogue[at] = digest([dialogue[node.parent], ascii(role), said])
        last_turn[at] = before
        if node.sampled and any(node.mask):
            start = node.mask.index(True)
            path = _path_to(nodes, node.parent)
            prompt = [token for each in path for token in each.token_ids] + node.token_ids[:start]
            # An earlier sample is judged under its own mask.
            mask = [flag and not each.sampled for each in path for flag in _flags(each)] + _flags(node)
            turn = _Turn(node, prompt, node.token_ids[start:], before.number + 1 if before else 1, mask)
            last_turn[at] = turn
            answers.setdefault(dialogue[at], []).append(turn)
            pair = (
                LoggedTurns(before.prompt, before.output, prompt, turn.number, turn.output)
                if before
                else first_turn(prompt, turn.output)
            )
            yield pair, turn
        elif role == "assistant" and (sampled := answers.get(dialogue[at])):
            last_turn[at] = max(reversed(sampled), key=lambda each: _said(each.node) == _said(node))


def _said(node: _Node) -> object:
    return str(node.message.get("content") or "").strip(), node.message.get("tool_calls") or None


def _flags(node: _Node) -> list[bool]:
    return (node.mask + [False] * len(node.token_ids))[: len(node.token_ids)]


def _path_to(nodes: list[_Node], last: int | None) -> list[_Node]:
    path = []
    while last is not None:
        path.append(nodes[last])
        last = nodes[last].parent
    return path[::-1]
