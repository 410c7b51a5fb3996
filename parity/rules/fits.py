"""Each row of a table, or each group of rows, fits the context length along with the prompt.

Why it matters: A training example holds whole rows, so one that is too long cannot be trained on. This is an
error.

Example: One row has a free-text cell of 3,000 tokens, and the context is 2,048.

Fix: Raise `--context`, shorten the row or split the group.
"""

from collections.abc import Iterator

from parity.cases.table_probe import TableProbe
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Profile
from parity.records import Layout, build_frames
from parity.records.frames import DoesNotFitError, PromptDoesNotFitError, room_for_records
from parity.redaction import private
from parity.rules.rule import Rule
from parity.severity import Seen

A_GROUP = "a group"


def fit_probes(
    inspected: InspectedModel, layout: Layout, profile: Profile
) -> Iterator[tuple[TableProbe, str]]:
    """Yields the rows, or in grouped mode the groups, that do not fit, each with its place."""
    prompt, *records = inspected.side.encode([profile.fill(layout.schema), *layout.records])
    room = room_for_records(profile, prompt)
    for group in layout.groups:
        for unit in (
            [group.records] if layout.options.mode == "grouped" else [[each] for each in group.records]
        ):
            if sum(len(records[record]) for record in unit) > room:
                label = private(f" (group {group.key!r})", "") if layout.options.mode == "grouped" else ""
                yield TableProbe.of(layout, profile, unit, group.opening), layout.place(unit[0]) + label


def too_long_summary(what: str, tokens: int, context: int, room: int) -> str:
    return f"{what} takes {tokens} tokens, and a context of {context} has room for {room}"


def _does_not_fit(inspected: InspectedModel, probe: TableProbe) -> Iterator[Violation]:
    try:
        build_frames(probe.layout(), probe.profile, inspected.side.encode)
    except DoesNotFitError as error:
        what = A_GROUP if probe.options.mode == "grouped" else "a record"
        what = "the prompt" if isinstance(error, PromptDoesNotFitError) else what
        yield Violation(
            too_long_summary(what, error.length, probe.profile.context, error.room),
            key=what,
            values={"tokens": error.length, "room": error.room},
        )


RULE = Rule(
    "fits",
    Cause.INPUT_HANDLING,
    "frames",
    "Raise --context, shorten the row or split the group. Nothing is truncated.",
    _does_not_fit,
    seen=Seen.DOES_NOT_FIT,
)
