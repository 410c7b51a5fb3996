"""What the rules say about each row of a log, without the rest of a run."""

import json

from parity.compare.verdicts import Agreed, NotCompared, Violation
from parity.data import ReadOptions
from parity.engine.judging import verdicts_on
from parity.inputs.kinds import ROW_KINDS
from parity.run import Target
from parity.run.session import Session


def inspect(pool, folder):
    return Session(Target(model=str(folder), backends=["rust"]), pool).sides.inspected()


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def states(inspected, kind, *paths, chunk_bytes=1 << 20):
    """Returns the state of each row: `agreed`, `apart`, `not compared`, or the key of its first violation."""
    with ROW_KINDS[kind].open(list(map(str, paths)), ReadOptions(), chunk_bytes) as reader:
        chunks = list(reader)
    assert not [line for chunk in chunks for line in chunk.bad_lines]
    return list(
        map(state_of, verdicts_on(inspected, ROW_KINDS[kind], [row for each in chunks for row in each.items]))
    )


def state_of(verdicts):
    if broken := [each.key or "differed" for each in verdicts if isinstance(each, Violation)]:
        return min(broken, key="template-unused".__eq__)  # That is only a warning.
    if gaps := [each.apart for each in verdicts if isinstance(each, NotCompared)]:
        return "apart" if all(gaps) else "not compared"
    assert Agreed() in verdicts
    return "agreed"
