"""What the rules say about each row of a log, without the rest of a run."""

import json

from parity.compare.verdicts import NotCompared, Violation, Agreed
from parity.data import ReadOptions
from parity.inputs import requests, rollouts
from parity.rules import RULES
from parity.run import Target
from parity.run.session import Session

KINDS = {each.KIND.name: each.KIND for each in (requests, rollouts)}


def verdicts_on(inspected, kind, rows):
    def of(each):
        if isinstance(each, NotCompared):
            return [each]
        found = [
            v for rule in RULES.values() if isinstance(each, rule.takes) for v in rule.judge(inspected, each)
        ]
        return found or [NotCompared("none")]

    return [
        [v for each in row.inputs for v in of(each)] for row in kind.parts(inspected, rows, range(len(rows)))
    ]


def inspect(pool, folder):
    return Session(Target(model=str(folder), backends=["rust"]), pool).inspected()


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def states(inspected, kind, *paths, chunk_bytes=1 << 20):
    """Returns the state of each row: `agreed`, `apart`, `not compared`, or the key of its first violation."""
    with KINDS[kind].open(list(map(str, paths)), ReadOptions(), chunk_bytes) as reader:
        chunks = list(reader)
    assert not [line for chunk in chunks for line in chunk.bad_lines]
    return list(
        map(state_of, verdicts_on(inspected, KINDS[kind], [row for each in chunks for row in each.items]))
    )


def state_of(verdicts):
    if broken := [each.key or "differed" for each in verdicts if isinstance(each, Violation)]:
        return broken[0]
    if gaps := [each.apart for each in verdicts if isinstance(each, NotCompared)]:
        return "apart" if all(gaps) else "not compared"
    assert Agreed() in verdicts
    return "agreed"
