"""Reads a log's rows of Ollama's own /api/chat and /api/generate as rows of the OpenAI API."""

from parity.data.log_shapes import OLLAMA_COUNT, Record, parts_of, request_in
from parity.inputs.requests.api_requests import CannotRender

_UNFOLLOWED = ("context", "template", "suffix", "images")


def from_ollama(record: Record) -> Record:
    """Returns a row of any other server as it is."""
    parts, request = list(parts_of(record)), request_in(record)
    lists = (part.get(key) for part in parts for key in ("response", "chunks", "body"))
    replies = [*parts, *(each[-1] for each in lists if each and isinstance(each, list))]
    reply = next((each for each in replies if isinstance(each, dict) and each.get(OLLAMA_COUNT)), None)
    if reply is None or request is None:
        return record
    # A flat row has the reply's own `context`, which may have replaced the request's.
    holders = [request | ({"context": None} if request is reply else {}), *(request.get("messages") or ())]
    if key := next((key for key in _UNFOLLOWED for each in holders if each.get(key)), None):
        raise CannotRender(f"a request to Ollama with `{key}` cannot be replayed")
    sent: Record = {"prompt": request.get("prompt")}
    if request.get("raw") not in (True, "true", "True"):
        turns = (("system", request.get("system")), ("user", request.get("prompt")))
        messages = request.get("messages") or [
            {"role": role, "content": text} for role, text in turns if text
        ]
        sent = {
            "messages": [
                each | ({"reasoning": each["thinking"]} if each.get("thinking") else {}) for each in messages
            ],
            "tools": request.get("tools"),
            "chat_template_kwargs": _arguments(request.get("think")),
        }
    return {"request": sent, "response": {"usage": {"prompt_tokens": reply[OLLAMA_COUNT]}}}


def _arguments(think: object) -> Record:
    """`think` is a switch, or a level such as `high`."""
    if (said := str(think).lower()) in ("none", "", "true", "false"):
        return {"enable_thinking": said == "true"} if said in ("true", "false") else {}
    return {"enable_thinking": True, "reasoning_effort": said}
