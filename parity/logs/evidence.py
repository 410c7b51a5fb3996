"""Turns the tally of a log into evidence, and into notes on what it cannot show."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from parity.backends import Side
from parity.cases import Answer
from parity.cases.logged import LoggedOutput, LoggedTurns
from parity.cases.witness import Witness
from parity.explain import Evidence
from parity.explain.diagnosis import Diagnosis
from parity.explain.witness import make_witness, side_result
from parity.fingerprints import Fingerprints
from parity.logs.faults import KINDS
from parity.logs.judge import LogJudge
from parity.logs.outputs import plain_decode
from parity.logs.tally import Count, DifferingPrompt, FaultyRows, LogTally
from parity.severity import Circumstances
from parity.text import plural

RULE = "logs"
"""The name under which a repro file stores the fault of an output or a rollout, as `logs:KIND`."""


def log_evidence(
    tally: LogTally, judge: LogJudge, side: Side, explain: Callable[[DifferingPrompt, str], list[Evidence]]
) -> list[Evidence]:
    """`explain` diagnoses one logged prompt, given with its place."""
    evidence, by_cause = [], dict[object, tuple[Evidence, FaultyRows]]()
    for kind, rows in tally.faulty.items():
        if not isinstance(rows.sample, DifferingPrompt):
            evidence.append(_evidence(kind, rows, rows.sample, judge, side))
            continue
        for each in explain(rows.sample, rows.places[0]):
            if each.identity in by_cause:
                by_cause[each.identity][1].add(rows)
            else:
                by_cause[each.identity] = each, FaultyRows(rows.places, rows.count, rows.digest, rows.sample)
    return [*(_of_all(*each) for each in by_cause.values()), *evidence]


def _of_all(evidence: Evidence, rows: FaultyRows) -> Evidence:
    return replace(evidence, fingerprints=Fingerprints(rows.count, rows.digest), places=rows.places)


def _evidence(
    name: str, rows: FaultyRows, sample: LoggedOutput | LoggedTurns, judge: LogJudge, side: Side
) -> Evidence:
    kind = KINDS[name]
    diagnosis = Diagnosis(kind.cause, kind.summary, kind.stage, kind.proof, f"{RULE}:{name}", kind.fix)
    witness = log_witness(sample, judge, side, rows.places[0])
    facts = Circumstances(kind.seen, own_data=True)
    return Evidence(
        diagnosis,
        facts,
        Fingerprints(rows.count, rows.digest),
        lambda: (diagnosis, witness),
        (side,),
        RULE,
        rows.places,
    )


def log_witness(
    sample: LoggedOutput | LoggedTurns, judge: LogJudge, side: Side, place: str | None = None
) -> Witness:
    values: dict[str, object] = {}
    if isinstance(sample, LoggedOutput):
        sides = {"the IDs spell": side.ask(plain_decode(sample)), "the log": Answer(text=sample.text or "")}
        values = {name: each for name in ("reasoning", "calls") if (each := getattr(sample, name))}
    else:
        sides = {
            "prompt and output": Answer(sample.prompt + sample.output),
            "next prompt": Answer(sample.next_prompt),
        }
        if drift := judge.drift(sample):
            values = drift.values
    return make_witness(sample, [side_result(*each, judge.pipeline) for each in sides.items()], values, place)


def fault_of(sample: LoggedOutput | LoggedTurns, judge: LogJudge, side: Side) -> str | None:
    """Returns the kind of fault that a stored sample has today."""
    if isinstance(sample, LoggedOutput):
        return judge.output_fault(sample, side)
    if drift := judge.drift(sample):
        return judge.kind_of(sample, drift)
    if judge.lacks_newline(sample.next_prompt, len(sample.prompt) + len(sample.output)):
        return "newline-missing"
    return None if judge.first_foreign(sample.prompt) is None else "foreign"


def why_nothing_is_shown(name: str, tally: LogTally) -> str | None:
    if tally[Count.PROMPTS] or tally[Count.OUTPUTS] or tally[Count.TURNS] or tally[Count.SEQUENCES]:
        return None
    if tally[Count.PROMPTS_WITHOUT_IDS]:
        return f"{name} holds no token IDs, so it does not show what was served. Log with return_token_ids"
    if tally[Count.ROWS_OF_TEXT] == tally[Count.ROWS]:
        return (
            f"{name} holds text alone, which proves nothing about drift. "
            "Log each turn's prompt_token_ids and token_ids"
        )
    return f"no rollout in {name} has a second turn. Put its turns in one row, or give each row a rollout_id"


def what_was_not_compared(name: str, tally: LogTally) -> Iterator[str]:
    notes = {
        Count.PROMPTS_WITHOUT_IDS: "{} came with no prompt_token_ids to hold against the reference",
        Count.OUTPUTS_WITHOUT_TEXT: "{} came with output IDs and no text to hold them against",
        Count.ROWS_OF_TEXT: "{} came as text alone, which proves nothing about drift",
        Count.SEQUENCES: "{} came as one joined sequence, which cannot show each turn's prompt. "
        "Only what follows each answer was checked. --trained checks the rest",
    }
    for count, note in notes.items():
        if tally[count] and not why_nothing_is_shown(name, tally):
            yield f"{name}: {note.format(plural(tally[count], 'row'))}"
