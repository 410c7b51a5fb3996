"""The keys by which a record of a server's log, or of a trainer's rollouts, is known."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from typing import Any, Literal

from parity.data.log_dialects import DIALECT_KEYS, as_vllm_logs, is_of_litellm

PROMPT_ID_KEYS = ("prompt_token_ids", "prompt_ids")
OUTPUT_ID_KEYS = (
    *("token_ids", "generation_token_ids", "response_token_ids", "output_token_ids", "completion_token_ids"),
    *("response_ids", "completion_ids", "output_ids"),
)
OLLAMA_COUNT = "prompt_eval_count"
ROLLOUT_KEYS = ("rollout_id", "trajectory_id", "traj_uid", "episode_id")
RESPONSE_MASKS = ("response_mask", "loss_masks", "loss_mask")
SAMPLE_MASKS = (*RESPONSE_MASKS, "token_loss_mask", "tool_mask", "env_mask", "action_mask")
"""Each leaves tokens of a sample out of the loss."""
BODY_KEYS = ("request", "body", "response", "chunks", "choices")
_JSON_KEYS = frozenset(
    (
        *(*BODY_KEYS, *PROMPT_ID_KEYS, *OUTPUT_ID_KEYS, *SAMPLE_MASKS, "completion_mask", "prompt_mask"),
        *("messages", "message", "tools", "documents", "chat_template_kwargs", "error", "stop_token_ids"),
        *("add_generation_prompt", "continue_final_message", "add_special_tokens", "echo"),
        *("created", "truncate_prompt_tokens", "turns", "tokens", "response_length"),
        *(*DIALECT_KEYS, "usage", "input_ids", "traces", "nodes", "is_last_step"),
        *("ignore_eos", "min_tokens", "min_new_tokens", "tool_choice", "return_logprob", "logprob_start_len"),
    )
)
_PARTS_OF_A_COUNT = (
    ("prompt_tokens",),
    ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
)
"""The Messages API counts cached tokens apart."""
_EVENT = re.compile(r"(data|event|id|retry|):")
_SPELLED_IN_A_CELL = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false", "": "null"}
_MOST_DEPTH = 5

Record = dict[str, Any]


def unpacked(entry: Any, depth: int = _MOST_DEPTH) -> Any:
    """Reads what a log holds as text: a body, a stream's events, or the cells and dotted names of a CSV."""
    if not isinstance(entry, dict) or not depth:
        return entry
    record: Record = {}
    arguments: Record = {}
    for name, value in entry.items():
        key = name if depth < _MOST_DEPTH or _plain(name) in entry else _plain(name)
        outer, _, inner = key.partition(".")
        if inner and outer in (*BODY_KEYS, *DIALECT_KEYS, "usage") and outer not in entry:
            record.setdefault(outer, {})[inner] = value
        elif inner and outer == "chat_template_kwargs":
            arguments[inner] = _parsed(value) if isinstance(value, str) else value
        else:
            record[key] = value
    if arguments := {name: value for name, value in arguments.items() if value is not None}:
        record["chat_template_kwargs"] = arguments
    for key in record.keys() & _JSON_KEYS:
        # Beside the output's IDs, `response` is the model's own text, even if that is JSON.
        if not (key == "response" and first_given(record, OUTPUT_ID_KEYS)):
            record[key] = _from_text(record[key])
        if key in (*BODY_KEYS, *DIALECT_KEYS, "usage"):
            value = record[key]
            record[key] = as_vllm_logs(value) if isinstance(value, list) else unpacked(value, depth - 1)
    return as_vllm_logs(record)


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """A spreadsheet's export may have `Prompt Token IDs` for `prompt_token_ids`."""
    return "_".join(name.casefold().split())


def _from_text(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        lines = [line for each in value for line in _lines(each)]
    elif isinstance(value, str) and _EVENT.match(value.lstrip()):
        lines = _lines(value)
    elif isinstance(value, str):
        parsed = _parsed(value)
        if isinstance(parsed, str) and value.startswith("{") and f'"{OLLAMA_COUNT}"' in value:
            parsed = [value]  # Ollama streams a line of JSON for each chunk.
        return _from_text(parsed) if isinstance(parsed, list) else parsed
    elif isinstance(value, list) and value[-1:] in (["[DONE]"], ["data: [DONE]"]):
        return value[:-1]
    else:
        return value
    events = (line.removeprefix("data:").strip() for line in lines)
    return [_parsed(each) for each in events if each.startswith("{")] or value


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, it leaves whole a JSON string that holds U+2028."""
    return re.split("[\r\n]+", text)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(_SPELLED_IN_A_CELL.get(text.strip(), text))
    return text


def parts_of(entry: Any, depth: int = _MOST_DEPTH) -> Iterator[Record]:
    """Yields a log entry, and the places in it where a request and its response are usually put."""
    if isinstance(entry, list) and entry and depth:
        yield from parts_of(entry[0], depth - 1)
    elif isinstance(entry, dict) and depth:
        yield entry
        for key in BODY_KEYS:
            yield from parts_of(entry.get(key), depth - 1)


def request_in(entry: Any) -> Record | None:
    return next(
        (part for part in parts_of(entry) if part.get("messages") or part.get("prompt") is not None), None
    ) or next((part for part in parts_of(entry) if part.get("input")), None)


def first_given(record: Record, keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def served_ids(entry: Any) -> Any:
    """Returns the prompt's IDs that a server reported for a request, if it did."""
    parts = list(parts_of(entry))
    # A choice's `token_ids` are the output. Those of a render route's reply are the prompt.
    of_the_prompt = [part for part in parts if not part.keys() & {"finish_reason", "index"}]
    found = [first_given(part, PROMPT_ID_KEYS) for part in parts]
    for part in of_the_prompt:
        # A gateway may log under `tokens` how many there were.
        found += [part["tokens"] if isinstance(part.get("tokens"), list) else None, part.get("token_ids")]
    return next(filter(None, found), None)


def served_count(responses: Iterable[Any]) -> int | None:
    """Returns `prompt_tokens` or `input_tokens`, of `usage` or else of a flat row. A gateway may write 0."""
    holders = [each for each in responses if isinstance(each, dict)]
    # LiteLLM's own column may come from a tokenizer of its own.
    usages = [*(each.get("usage") for each in holders), *filterfalse(is_of_litellm, holders)]
    counts = (
        _total(usage, keys) for usage in usages if isinstance(usage, dict) for keys in _PARTS_OF_A_COUNT
    )
    return next(filter(None, counts), None)


def _total(usage: Record, keys: tuple[str, ...]) -> int:
    # In a cell, 1.024 may be a thousand and more, so it is no count.
    given = (usage.get(keys[0]), *(usage.get(key) or 0 for key in keys[1:]))
    found = [re.fullmatch(r"(\d{1,9})(\.0)?", str(each).strip()) for each in given]
    return sum(int(each[1]) for each in found if each) if all(found) else 0


def generated_in(record: Record) -> list[Record]:
    """Returns the replies of SGLang's own /generate: one, those of a batch, or the chunks of a stream."""
    for part in parts_of(record):
        for replies in ([part], *(part[key] for key in BODY_KEYS if isinstance(part.get(key), list))):
            about = (each.get("meta_info") if isinstance(each, dict) else None for each in replies)
            if replies and all(isinstance(each, dict) and "prompt_tokens" in each for each in about):
                return replies
    return []


def batch_half(record: Any) -> Literal["request", "response"] | None:
    """Tells whether a record is a line of a batch job's input, or of its output."""
    if not isinstance(record, dict) or record.get("custom_id") in (None, ""):
        return None
    record = unpacked(record)
    if record.get("response") or record.get("error"):
        return None if record.get("body") or record.get("request") or request_in(record) else "response"
    return "request" if isinstance(record.get("body"), dict) else None


def graphs_in(record: Record) -> list[Record]:
    """Returns the traces of one of verifiers' episodes, or the record itself if it is a trace."""

    def is_trace(each: Any) -> bool:
        nodes = each.get("nodes") if isinstance(each, dict) else None
        if nodes == []:  # Nodes are written only once a turn has been sampled.
            return "errors" in each
        return isinstance(nodes, list) and any(isinstance(node, dict) and "sampled" in node for node in nodes)

    if record.get("traces") == [] and record.get("errors"):  # It failed before any agent ran.
        return [{"nodes": []}]
    return list(filter(is_trace, record["traces"] if isinstance(record.get("traces"), list) else [record]))


def turns_in(value: Any, depth: int = _MOST_DEPTH) -> Iterator[Record]:
    """Yields, in order, each object that holds a prompt's IDs, wherever a framework has put them."""
    if isinstance(value, dict) and first_given(value, PROMPT_ID_KEYS) is not None:
        yield value
    elif depth and isinstance(value, dict | list):
        members = list(value.values()) if isinstance(value, dict) else value
        if members and not (isinstance(value, list) and type(members[0]) in (int, float)):
            for member in members:
                yield from turns_in(member, depth - 1)


def _is_no_training_chat(part: Record) -> bool:
    """A chat that another model wrote for training may have kept its `usage`."""
    last = part["messages"][-1:] if isinstance(part.get("messages"), list) else []
    return (
        bool(part.get("choices"))
        or part.get("object") == "response"
        or any(isinstance(each, dict) and each.get("role") == "user" for each in last)
    )


def log_kind(record: Any) -> Literal["requests", "rollouts"] | None:
    if not isinstance(record, dict):
        return None
    record = unpacked(record)
    has_ids = any(isinstance(first_given(each, PROMPT_ID_KEYS), list) for each in turns_in(record))
    if graphs_in(record) or ("response_length" in record and isinstance(record.get("tokens"), list)):
        return "rollouts"
    if batch_half(record) and (request_in(record) or any("choices" in each for each in parts_of(record))):
        return "requests"
    is_one_request = has_ids and any(
        first_given(each, PROMPT_ID_KEYS) is not None for each in parts_of(record)
    )
    is_exchange = isinstance(record.get("request"), dict) and "response" in record
    is_exchange = is_exchange or "input_messages" in record  # The Responses API has its IDs there.
    is_exchange |= served_count(filter(_is_no_training_chat, parts_of(record))) is not None
    is_exchange |= any(
        part.get(OLLAMA_COUNT) and (_is_no_training_chat(part) or not part.get("messages"))
        for part in parts_of(record)
    )
    is_of_a_rollout = has_ids and record.keys() & {*ROLLOUT_KEYS, *RESPONSE_MASKS}
    is_request = request_in(record) and (is_one_request or is_exchange)
    is_generated = generated_in(record) and not record.keys() & {*RESPONSE_MASKS, "labels"}
    if (is_request or is_generated) and not is_of_a_rollout:
        return "requests"
    return "rollouts" if has_ids else None
