"""For a table, the generation prompt is a prefix of the training examples.

Why it matters: Otherwise the model is asked to continue IDs that it was not trained on. For the `--route`
that you chose, this is an error.

Example: Training put BOS before the prompt. The prompt is sent as text, and the tokenizer adds none.

Fix: Send the training prompt as IDs (`--route ids`), and end it on a token boundary.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Answer
from parity.cases.table_probe import TableProbe
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Profile
from parity.records import GenerationPrompt, Layout, Route, build_frames, generation_prompts
from parity.records.frames import NO_LIMIT, frame_prompt
from parity.records.generation import HISTORY
from parity.rules.rule import Rule
from parity.severity import Seen


def route_probes(layout: Layout, profile: Profile, route: Route) -> Iterator[tuple[TableProbe, str]]:
    """Yields the probes of a route, each with its place. Only a time series' prompt depends on the rows."""
    series = layout.options.mode == "time-series"
    for group in layout.groups if series else layout.groups[:1]:
        if group.records:
            probe = TableProbe.of(layout, profile, group.records[: HISTORY if series else 1], group.opening)
            yield replace(probe, options=replace(probe.options, route=route)), layout.place(group.records[0])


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
                "the prompt ends partway into a row, on a token that merged with the next one in training",
                "ids",
                sides,
            )
        else:
            proof = "without those rows, the prompt matches training's"
            bare = frame_prompt(profile, inspected.side.encode([frames.prompt_text])[0]) == frames.prompt_ids
            summary = f"the {route} route puts earlier rows inside the prompt, where training had none"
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
    proof = "with BOS and EOS added as the profile says, and not by the tokenizer, they match training's"
    return " and ".join(faults) + " of the training prompt" if faults else "adds other special tokens", proof


RULE = Rule(
    "route",
    Cause.BOUNDARY_MERGE,
    "generation prompt",
    "Send the training prompt as IDs (--route ids), and end it on a token boundary.",
    _breaks_route,
    seen=Seen.BROKEN_GENERATION_RULE,
)
