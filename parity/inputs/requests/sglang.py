"""Reads a log's rows of SGLang's own /generate as rows of the Completions API."""

from itertools import pairwise
from typing import Any

from parity.data.log_shapes import Record, generated_in, parts_of
from parity.inputs.requests.api_requests import CannotRender

_UNFOLLOWED = ("image_data", "video_data", "audio_data", "input_embeds", "session_params")


def from_sglang(record: Record) -> Record:
    """Returns a row of any other route as it is."""
    parts, replies = list(parts_of(record)), generated_in(record)
    if any(part.get("choices") or part.get("messages") for part in parts):
        return record
    # A request that failed has no reply to be known by.
    holders = parts if replies else (part for part in parts[1:] if part.get("prompt") is None)
    request = next((each for each in holders if _prompt(each)), None)
    if request is None:
        return record
    if key := next((key for key in _UNFOLLOWED if request.get(key)), None):
        raise CannotRender(f"a request to SGLang with `{key}` cannot be replayed")
    streams: dict[object, list[Record]] = {}
    for number, reply in enumerate(replies):
        streams.setdefault(reply["meta_info"].get("id") or number, []).append(reply)
    choices = list(map(_choice, sorted(streams.values(), key=lambda each: each[0].get("index") or 0)))
    options = request.get("sampling_params")
    if isinstance(options, list):  # A batch may have them for each prompt.
        options = {name: value for each in options for name, value in each.items() if value}
    start = request.get("logprob_start_len")
    is_scored = request.get("return_logprob") and start not in (None, "", -1)
    sent = {"prompt": _prompt(request), "sampling_params": options, "prompt_logprobs": is_scored or None}
    if not replies:
        return sent | record
    usage = {"prompt_tokens": choices[0]["prompt_tokens"]}
    return {"request": sent, "response": {"choices": choices, "usage": usage}}


def _prompt(part: Record) -> Any:
    """Beside `meta_info`, `text` is the answer, unless a flat row has that as its `response`."""
    is_answer = "meta_info" in part and not isinstance(part.get("response"), str)
    given = (part.get("input_ids"), part.get("prompt"), None if is_answer else part.get("text"))
    return next((each for each in given if each and isinstance(each, str | list)), None)


def _choice(chunks: list[Record]) -> Record:
    last, about = chunks[-1], chunks[-1]["meta_info"]
    count, ending = int(about.get("completion_tokens") or 0), about.get("finish_reason") or {}
    outputs = [each.get("output_ids") or [] for each in chunks]
    # Each chunk repeats those before it, unless the server has --incremental-streaming-output.
    if len(outputs[-1]) >= count and all(a == b[: len(a)] for a, b in pairwise(outputs)):
        chunks, outputs = [last], outputs[-1:]
    texts = [
        each["response"] if isinstance(each.get("response"), str) else each.get("text") for each in chunks
    ]
    return {
        "prompt_token_ids": last.get("prompt_token_ids"),
        "prompt_tokens": about["prompt_tokens"],
        "token_ids": [token for each in outputs for token in each],
        "text": None if texts[-1] is None else "".join(filter(None, texts)),
        "finish_reason": ending.get("type"),
        "stop_reason": ending.get("matched"),
    }
