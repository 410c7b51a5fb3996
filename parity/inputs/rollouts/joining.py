"""Finds the turn that came before each one, in a log that has a row for each turn, in any order.

The turns are sorted in a database on disk, so a log of any size takes the same memory.
"""

import sqlite3
import struct
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from parity.cases.logged import LoggedTurns
from parity.cases.trained_row import TrainedRow
from parity.inputs.rollouts.texts import Said
from parity.sequences import first_difference

_WIDTH = 4
_TABLES = """
CREATE TABLE turns (row INTEGER PRIMARY KEY, rollout, number, time, file, prompt, history);
CREATE TABLE earlier (number, history, row, turn, prompt_size, file);
CREATE INDEX by_history ON earlier (number, history);
CREATE TABLE links (row INTEGER PRIMARY KEY, before, turn, doubt);
CREATE TABLE trained (rollout PRIMARY KEY);
CREATE TABLE longer (rollout PRIMARY KEY);
"""
# Samples with one prompt stand together, at the time of the first of them.
_IN_ORDER = """
SELECT rollout, number, prompt, row, history, file FROM turns
ORDER BY rollout, number, min(time) OVER (PARTITION BY rollout, number, prompt), length(prompt), prompt, row
"""
# Where no number comes twice in several rollouts, it counts through the whole log and shows no gaps.
_NUMBERING = """
SELECT min(number), count(DISTINCT number) = count(*) AND count(DISTINCT rollout) > 3 FROM turns
"""
_BY_PROMPT = """
SELECT row, substr(prompt, 1, length(prompt) - ?) AS stem, number, count(*) OVER (PARTITION BY rollout)
FROM turns WHERE length(prompt) ORDER BY stem
"""
_LONGEST_PREFILL = 12
_EARLIER = "SELECT history, row, turn, prompt_size, file FROM earlier WHERE number IS ?"
_TURN_MISSING = "the turn before this one is not in the log. Give all shards, and a rollout's turns one ID"
_ID_OF_ITS_OWN = (
    "a turn goes on from another row's prompt, and no ID ties the two. Give each row its `rollout_id`, and "
    "its number as `turn`"
)
_ID_REUSED = "rows in several files share a rollout's ID, and do not continue each other. Number the turns"


class LooseTurn(NamedTuple):
    """A turn that has a row of its own."""

    rollout: str | None
    """With no ID, it is taken for a rollout of its own."""
    number: int | None
    time: float | None
    prompt: list[int]
    output: list[int]
    sequence: TrainedRow | None = None
    """The same turn as a trained row, if it has a loss mask."""
    start: int = 0
    """Where the output starts in that row."""
    said: Sequence[Said] = ()
    is_listed: bool = False
    """It stands with its mask in a list of turns, so its row is no joined sequence."""


class _Earlier(NamedTuple):
    history: bytes
    row: int
    turn: int
    prompt_size: int
    file: str


class TurnIndex:
    def __init__(self) -> None:
        # SQLite keeps a database with no name in a temporary file, which ends with the process.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)
        self._ending: list[int] = []
        """What all prompts end in, from the last token backwards, with one token that is no prefill."""

    def close(self) -> None:
        self._db.close()

    def add(self, row: int, file: str, turn: LooseTurn) -> None:
        packed = _packed(turn.prompt), _packed(turn.prompt + turn.output)
        ending = turn.prompt[: -_LONGEST_PREFILL - 2 : -1]
        self._ending = ending[: first_difference(ending, self._ending)] if row else ending
        values = row, turn.rollout or row, turn.number, turn.time, file, *packed
        self._db.execute("INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        if turn.rollout and turn.sequence and turn.sequence.trained:
            self._db.execute("INSERT OR IGNORE INTO trained VALUES (?)", [turn.rollout])

    def trains(self, rollout: str | None) -> bool:
        return bool(self._db.execute("SELECT 1 FROM trained WHERE rollout = ?", [rollout]).fetchone())

    def goes_on(self, rollout: str | None) -> bool:
        """Tells whether a rollout has a second turn, by more than a shared ID."""
        return bool(self._db.execute("SELECT 1 FROM longer WHERE rollout = ?", [rollout]).fetchone())

    def join(self) -> None:
        lowest, is_one_count = self._db.execute(_NUMBERING).fetchone()
        for rollout, turns in groupby(self._db.execute(_IN_ORDER), lambda each: each[0]):
            self._db.execute("DELETE FROM earlier")
            last_number = None
            for number, alike in groupby(turns, lambda each: each[1]):
                for prompt, samples in groupby(alike, lambda each: each[2]):
                    before, is_proven = self._before(prompt, last_number, is_numbered=number is not None)
                    turn = before.turn + 1 if before else 1
                    if before and is_proven:
                        self._db.execute("INSERT OR IGNORE INTO longer VALUES (?)", [rollout])
                    for *_, row, history, file in samples:
                        doubt = None
                        if not (before or is_one_count) and number is not None and number > min(lowest, 1):
                            doubt = _TURN_MISSING
                        elif before and not is_proven and before.file != file:
                            doubt = _ID_REUSED
                        link = row, before and before.row, turn, doubt
                        self._db.execute("INSERT INTO links VALUES (?, ?, ?, ?)", link)
                        seen = number, history, row, turn, len(prompt), file
                        self._db.execute("INSERT INTO earlier VALUES (?, ?, ?, ?, ?, ?)", seen)
                last_number = number
        self._doubt_lone_sequels(is_one_count)

    def _doubt_lone_sequels(self, is_one_count: bool) -> None:
        """A later turn with an ID of its own would pass for a first one, and so escape the count."""
        # A template may drop the end of a generation prompt, such as `<think>`, from the next prompt.
        opening, prefill = b"", _WIDTH * max(len(self._ending) - 1, 0)
        for row, prompt, number, turns in self._db.execute(_BY_PROMPT, [prefill]):
            if not (opening and prompt.startswith(opening)):
                opening = prompt
            elif prompt != opening and turns == 1 and (number is None or is_one_count):
                self._db.execute("UPDATE links SET doubt = ? WHERE row = ?", [_ID_OF_ITS_OWN, row])

    def joined(self, row: int, prompt: list[int]) -> LoggedTurns | str:
        """Returns a row's prompt with the turn before it, or why that cannot be told."""
        turn, doubt, last_prompt, history = self._db.execute(
            "SELECT turn, doubt, prompt, history FROM links LEFT JOIN turns ON turns.row = before "
            "WHERE links.row = ?",
            [row],
        ).fetchone()
        if doubt or history is None:
            return doubt or first_turn(prompt, [])
        return LoggedTurns(_ids(last_prompt), _ids(history[len(last_prompt) :]), prompt, turn)

    def _before(self, prompt: bytes, number: int | None, is_numbered: bool) -> tuple[_Earlier | None, bool]:
        """Returns the turn that a prompt follows, and whether more than a shared ID speaks for that."""
        # In sorted order, a prompt's neighbours share the longest start with it. The latest turn wins a tie.
        near = [
            *self._latest(number),
            *self._find("AND history <= ? ORDER BY history DESC LIMIT 1", number, prompt),
            *self._find("AND history > ? ORDER BY history LIMIT 1", number, prompt),
        ]
        if not near:
            return None, True
        closest = max(near, key=lambda each: _shared(each.history, prompt))
        is_extended = _shared(closest.history, prompt) >= closest.prompt_size
        continued = self._continued(prompt, number)
        # If several samples wrote that history, the closest turn may be another one's sequel.
        if continued and (is_numbered or (len(continued) > 1 and not is_extended)):
            return continued[0], True
        return closest, is_numbered or is_extended or bool(continued)

    def _continued(self, prompt: bytes, number: int | None) -> list[_Earlier]:
        """Returns up to two of the turns with the longest history that the prompt starts with."""
        while found := self._find("AND history <= ? ORDER BY history DESC LIMIT 2", number, prompt):
            if prompt.startswith(found[0].history):
                return [each for each in found if each.history == found[0].history]
            prompt = prompt[: _shared(found[0].history, prompt)]
        return []

    def _latest(self, number: int | None) -> list[_Earlier]:
        return self._find("AND rowid = (SELECT max(rowid) FROM earlier)", number)

    def _find(self, condition: str, *values: object) -> list[_Earlier]:
        return [_Earlier(*each) for each in self._db.execute(f"{_EARLIER} {condition}", values)]


def first_turn(prompt: list[int], output: list[int]) -> LoggedTurns:
    return LoggedTurns(prompt, [], prompt, 1, output)


def pairs_of(turns: list[tuple[list[int], list[int]]]) -> list[LoggedTurns]:
    """Takes the prompt and the sample of each turn of a rollout."""
    return [
        LoggedTurns(*last, prompt, turn, output if turn == len(turns) else [])
        for turn, (last, (prompt, output)) in enumerate(pairwise(turns), 2)
    ] or [first_turn(*turns[0])]


def _shared(history: bytes, prompt: bytes) -> int:
    """Returns how many bytes of whole IDs both start with."""
    if prompt.startswith(history):
        return len(history)
    return first_difference(history, prompt) // _WIDTH * _WIDTH


def _packed(ids: list[int]) -> bytes:
    return struct.pack(f">{len(ids)}I", *ids)


def _ids(packed: bytes) -> list[int]:
    return list(struct.unpack(f">{len(packed) // _WIDTH}I", packed))
