"""Rules of the record contract: every record fits, and generation sees what training saw."""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer
from parity.cases.table_probe import TableProbe
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Profile
from parity.records import GenerationPrompt, Layout, Route, build_frames, generation_prompts
from parity.records.frames import (
    NO_LIMIT,
    DoesNotFitError,
    PromptDoesNotFitError,
    frame_prompt,
    room_for_records,
)
from parity.records.generation import HISTORY
from parity.redaction import private
from parity.rules.rule import Rule
from parity.severity import Seen

A_GROUP = "a group"


def route_probes(layout: Layout, profile: Profile, route: Route) -> Iterator[tuple[TableProbe, str]]:
    """Yields the probes of a route, each with its place. Only a time series' prompt depends on the rows."""
    series = layout.options.mode == "time-series"
    for group in layout.groups if series else layout.groups[:1]:
        if group.records:
            probe = TableProbe.of(layout, profile, group.records[: HISTORY if series else 1], group.opening)
            yield replace(probe, options=replace(probe.options, route=route)), layout.place(group.records[0])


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


def _breaks_route(inspected: InspectedModel, probe: TableProbe) -> Iterator[Violation]:
    layout, profile, route = probe.layout(), replace(probe.profile, context=NO_LIMIT), probe.options.route
    frames = build_frames(layout, profile, inspected.side.encode)
    for prompt in generation_prompts(layout, profile, frames, route, inspected.side.encode):
        if prompt.breaks_rule is None:
            continue
        sides = {"training": Answer(prompt.breaks_rule.training_ids), f"{route} route": Answer(prompt.ids)}
        if route == "text" and (framing := _misframed(inspected, profile, prompt)):
            yield Violation(
                f"the text route {framing[0]}",
                "text:framing",
                sides,
                proof=framing[1],
                cause=Cause.BOS_EOS_COUNT,
            )
        elif route == "ids":
            yield Violation(
                "the opening of a record ends in a token that training merged onward", "ids", sides
            )
        else:
            proof = "without the prefill, the prompt is training's"
            bare = frame_prompt(profile, inspected.side.encode([frames.prompt_text])[0]) == frames.prompt_ids
            summary = f"the {route} route puts history inside the prompt, where training had none"
            yield Violation(summary, route, sides, proof=proof if bare else None)
        return


def _misframed(
    inspected: InspectedModel, profile: Profile, prompt: GenerationPrompt
) -> tuple[str, str] | None:
    framed = frame_prompt(profile, inspected.side.encode([prompt.text])[0])
    if framed == prompt.ids:
        return None
    faults = [
        f"{'loses the' if wanted > got else 'adds a'} {name}"
        for name, token in (("BOS", profile.bos_id), ("EOS", profile.eos_id))
        if (wanted := framed.count(token)) != (got := prompt.ids.count(token))
    ]
    proof = "encoded without special tokens and framed by the profile, the text has training's delimiters"
    return " and ".join(faults) + " of the training prompt" if faults else "adds other special tokens", proof


FITS = Rule(
    "fits",
    Cause.INPUT_HANDLING,
    "frames",
    "Raise --context, shorten the row or split the group. Nothing is truncated.",
    _does_not_fit,
    seen=Seen.DOES_NOT_FIT,
)
ROUTE = Rule(
    "route",
    Cause.BOUNDARY_MERGE,
    "generation prompt",
    "Send the training prompt as IDs (--route ids), and end a record's opening on a token boundary.",
    _breaks_route,
    seen=Seen.BROKEN_GENERATION_RULE,
)
