"""Moves what SGLang and LiteLLM log in places of their own to where vLLM has it."""

from typing import Any

Record = dict[str, Any]

DIALECT_KEYS = (
    "model_parameters",
    "extra_body",
    "sglext",
    "error_information",
    "sampling_params",
    "nvext",
    "meta_info",
)
"""These hold objects, which a CSV file has as JSON text."""


def as_vllm_logs(part: Any) -> Any:
    """Takes a log entry, a request, a response or a stream's chunks. Anything else is returned as it is."""
    if isinstance(part, list):
        return [as_vllm_logs(each) if isinstance(each, dict) else each for each in part]
    if not isinstance(part, dict):
        return part
    # LiteLLM has a request's options in the first, and OpenAI's client has vLLM's own in the second.
    part = lifted(lifted(part, "model_parameters"), "extra_body")
    if str(part.get("call_type")).endswith("text_completion") and part.get("messages"):
        part = part | {"prompt": _prompt_in(part["messages"]), "messages": None}
    if isinstance(failure := part.get("error_information"), dict) and failure.get("error_code"):
        part = part | {"error": {"code": failure["error_code"]}}
    if isinstance(part.get("choices"), list):
        part = part | {"choices": list(map(_choice, part["choices"]))}
    return _with_sglext(part, part["sglext"]) if isinstance(part.get("sglext"), dict) else part


def is_of_litellm(record: Record) -> bool:
    return "call_type" in record and isinstance(record.get("model_parameters"), dict)


def lifted(holder: Record, key: str) -> Record:
    if not isinstance(holder.get(key), dict):
        return holder
    return holder | {name: value for name, value in holder[key].items() if holder.get(name) is None}


def _prompt_in(messages: Any) -> Any:
    """LiteLLM logs the prompt of a completion as a user's message."""
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        return messages
    prompts = [each.get("content") for each in messages]
    return prompts if prompts[1:] else prompts[0]


def _choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    choice = lifted(choice, "provider_specific_fields")
    names = {"response_token_ids": "token_ids", "matched_stop": "stop_reason"}
    return choice | {
        ours: choice[theirs] for theirs, ours in names.items() if theirs in choice and not choice.get(ours)
    }


def _with_sglext(response: Record, extension: Record) -> Record:
    """A stream has the IDs in a last chunk with no choices."""
    if extension.get("input_ids") and not response.get("prompt_token_ids"):
        response = response | {"prompt_token_ids": extension["input_ids"]}
    outputs, choices = extension.get("output_ids"), response.get("choices") or []
    if not (isinstance(outputs, list) and isinstance(choices, list)):
        return response
    choices = choices or [{"index": at} for at in range(len(outputs))]
    if len(choices) != len(outputs) or not all(isinstance(each, dict) for each in choices):
        return response
    pairs = zip(choices, outputs, strict=True)
    return response | {"choices": [each | {"token_ids": each.get("token_ids") or ids} for each, ids in pairs]}
