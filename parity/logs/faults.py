"""The faults of logged outputs and of rollouts. The names are part of findings' IDs, so they never change."""

from dataclasses import dataclass

from parity.causes import Cause
from parity.severity import Seen

PROMPT = "prompt"
"""A logged prompt's fault has this name before a colon. It is diagnosed as any mismatch is."""


@dataclass(frozen=True)
class Kind:
    cause: Cause
    seen: Seen
    stage: str
    summary: str
    proof: str | None = None
    fix: str | None = None


def _broken(why: str) -> Kind:
    summary = f"a turn's prompt does not start with the last prompt and its output: {why}"
    return Kind(Cause.TURN_DRIFT, Seen.DRIFT_IN_ROLLOUT, "chat template", summary)


KINDS = {
    "output": Kind(
        Cause.WRONG_TOKENIZER_SERVED,
        Seen.MISMATCH,
        "decoder",
        "the logged output IDs do not spell the logged text",
        fix="Check that the server runs this tokenizer, and that the log pairs each text with its own IDs.",
    ),
    "output-cleaned": Kind(
        Cause.DECODE_OPTIONS,
        Seen.MISMATCH,
        "decoder",
        "the logged text has lost spaces that the output IDs spell",
        "with clean_up_tokenization_spaces=True they give the logged text",
    ),
    "foreign": Kind(
        Cause.STALE_TOKEN_IDS,
        Seen.DOES_NOT_FIT,
        "vocabulary",
        "a rollout's first prompt holds IDs that this tokenizer lacks",
        fix="Check the rollouts with the model that made them.",
    ),
    "retokenized": Kind(
        Cause.RETOKENIZATION_DRIFT,
        Seen.DRIFT_IN_ROLLOUT,
        "model",
        "a turn's prompt holds the last prompt and its output as the same text in other tokens",
        "both decode to the same text",
    ),
    "reasoning-dropped": _broken("reasoning is dropped"),
    "opening-dropped": _broken("an empty think block is dropped, and no text is lost"),
    "lost": _broken("text is lost"),
    "moved": _broken("a part has moved, and nothing is lost"),
    "respelled": _broken("text is respelled, and nothing is lost"),
    "newline-missing": Kind(
        Cause.TURN_DRIFT,
        Seen.DRIFT,
        "chat template",
        "the newline that the template puts after a stop token is missing, so a server would give other IDs",
        fix="Append the whole bridge that the `turns` suite reports after each answer.",
    ),
}
