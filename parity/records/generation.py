"""Builds the generation prompts of each route, and checks that generation sees what training saw."""

from collections.abc import Iterator

import msgspec

from parity.models import Profile
from parity.records.frames import Encoder, Frames, frame_prompt
from parity.records.layout import Group, Layout
from parity.records.options import Route
from parity.sequences import first_difference

HISTORY = 3
"""How many records of a time series the model is shown."""


class RuleBreak(msgspec.Struct, frozen=True):
    position: int
    training_ids: list[int]
    """The IDs that training had in this prompt's place."""


class GenerationPrompt(msgspec.Struct, frozen=True):
    route: Route
    group: str | None
    text: str
    """The profile's template, filled in. On the `text` route it is all that is sent."""
    segments: list[str]
    """The texts that follow the prompt and a BOS, each of which is encoded alone."""
    ids: list[int]
    breaks_rule: RuleBreak | None


def generation_prompts(
    layout: Layout, profile: Profile, frames: Frames, route: Route, encode: Encoder
) -> list[GenerationPrompt]:
    if layout.options.mode == "time-series":
        return [
            prompt
            for group in layout.groups
            for prompt in _series_prompts(layout, profile, frames, route, encode, group)
        ]
    ids = encode([frames.prompt_text], True)[0] if route == "text" else frames.prompt_ids
    broken = _judge(ids, frames.prompt_ids, [*frames.prompt_ids, profile.bos_id])
    return [GenerationPrompt(route, None, frames.prompt_text, [], ids, broken)]


def _series_prompts(
    layout: Layout, profile: Profile, frames: Frames, route: Route, encode: Encoder, group: Group
) -> Iterator[GenerationPrompt]:
    window = group.records[:HISTORY]
    history = [layout.records[record] for record in window]
    start = [*frames.prompt_ids, profile.bos_id]
    trained = start + [token for record in window for token in frames.record_ids[record]]

    def prompt(text: str, segments: list[str], ids: list[int]) -> GenerationPrompt:
        return GenerationPrompt(
            route, group.key, text, segments, ids, _judge(ids, frames.prompt_ids, trained)
        )

    if route == "ids":
        for segments in ([group.opening or ""], history):
            yield prompt(frames.prompt_text, segments, start + [t for ids in encode(segments) for t in ids])
        return
    text = profile.fill(layout.schema, " " + "".join(history))
    ids = encode([text], True)[0] if route == "text" else frame_prompt(profile, encode([text])[0])
    yield prompt(text, [], ids)


def _judge(ids: list[int], prompt_ids: list[int], trained: list[int]) -> RuleBreak | None:
    """Returns where `ids` depart from training, or None if they do not.

    They must hold the whole training prompt, and may then go on only as `trained` does.
    """
    position = first_difference(ids, trained)
    if position == len(ids) and position >= len(prompt_ids):
        return None
    return RuleBreak(position, trained[: max(len(ids), len(prompt_ids), position + 1)])
