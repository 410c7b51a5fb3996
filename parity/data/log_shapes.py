"""The keys by which a record of a server's log, or of a trainer's rollouts, is known."""

from collections.abc import Iterator
from typing import Any, Literal

PROMPT_ID_KEYS = ("prompt_token_ids", "prompt_ids")
OUTPUT_ID_KEYS = (
    *("token_ids", "generation_token_ids", "response_token_ids", "output_token_ids", "completion_token_ids"),
    *("response_ids", "completion_ids", "output_ids"),
)
ROLLOUT_KEYS = ("rollout_id", "trajectory_id", "episode_id")
RESPONSE_MASKS = ("response_mask", "loss_masks", "loss_mask")
_MOST_DEPTH = 5

Record = dict[str, Any]


def parts_of(entry: Any, depth: int = _MOST_DEPTH) -> Iterator[Record]:
    """Yields a log entry, and the places in it where a request and its response are usually put."""
    if isinstance(entry, list) and entry and depth:
        yield from parts_of(entry[0], depth - 1)
    elif isinstance(entry, dict) and depth:
        yield entry
        for key in ("request", "body", "response", "chunks", "choices"):
            yield from parts_of(entry.get(key), depth - 1)


def request_in(entry: Any) -> Record | None:
    return next(
        (part for part in parts_of(entry) if part.get("messages") or part.get("prompt") is not None), None
    )


def first_given(record: Record, keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def served_ids(entry: Any) -> Any:
    """Returns the prompt's IDs that a server reported for a request, if it did."""
    parts = list(parts_of(entry))
    # A choice's `token_ids` are the output. Those of a render route's reply are the prompt.
    of_the_prompt = [part for part in parts if not part.keys() & {"finish_reason", "index"}]
    found = [first_given(part, PROMPT_ID_KEYS) for part in parts]
    found += [part.get(key) for part in of_the_prompt for key in ("tokens", "token_ids")]
    return next(filter(None, found), None)


def turns_in(value: Any, depth: int = _MOST_DEPTH) -> Iterator[Record]:
    """Yields, in order, each object that holds a prompt's IDs, wherever a framework has put them."""
    if isinstance(value, dict) and first_given(value, PROMPT_ID_KEYS) is not None:
        yield value
    elif depth and isinstance(value, dict | list):
        members = list(value.values()) if isinstance(value, dict) else value
        if members and not (isinstance(value, list) and type(members[0]) in (int, float)):
            for member in members:
                yield from turns_in(member, depth - 1)


def log_kind(record: Any) -> Literal["requests", "rollouts"] | None:
    if not isinstance(record, dict):
        return None
    has_ids = any(turns_in(record))
    if "response_length" in record and isinstance(record.get("tokens"), list):
        return "rollouts"
    is_one_request = has_ids and any(
        first_given(each, PROMPT_ID_KEYS) is not None for each in parts_of(record)
    )
    is_exchange = isinstance(record.get("request"), dict) and "response" in record
    is_of_a_rollout = has_ids and record.keys() & {*ROLLOUT_KEYS, *RESPONSE_MASKS}
    if request_in(record) and (is_one_request or is_exchange) and not is_of_a_rollout:
        return "requests"
    return "rollouts" if has_ids else None
