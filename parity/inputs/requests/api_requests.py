"""What a logged request of the Responses API or the Messages API says, as a chat request."""

import json
from collections.abc import Iterator
from typing import Any

from parity.cases.operations.api_chat import OtherApi
from parity.data.images import NO_TEXT, holds_media
from parity.data.log_shapes import Record

PROMPT_KEYS: dict[str, tuple[str, ...]] = {
    "responses": ("instructions", "input", "reasoning", "text", "truncation", "parallel_tool_calls"),
    "messages": ("system", "messages", "thinking", "output_config"),
}
"""With `SHARED_KEYS`, all of a request that can bear on its prompt."""
SHARED_KEYS = ("tools", "tool_choice", "chat_template_kwargs")
_ON_THE_SERVER = ("previous_response_id", "conversation", "previous_input_messages", "prompt")
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
_IMAGE_PARTS = ("input_image", "image")
# Claude Code's first block is a header for Anthropic's servers, and no part of a prompt.
BILLING_HEADER = "x-anthropic-billing-header"


class CannotRender(Exception):
    """The log does not show which chat the request stands for. The message is a fixed sentence."""


def chat_request(api: OtherApi, request: Record) -> Record:
    if any(map(request.get, _ON_THE_SERVER)):
        raise CannotRender(
            "a request with `previous_response_id` or another stored history cannot be rendered, since only "
            "the server holds that. Send the whole conversation in `input`"
        )
    messages, choice = messages_in(api, request), request.get("tool_choice")
    last = request["input"][-1] if isinstance(request.get("input"), list) else {}
    is_prefill = api == "messages" or last.get("status") in ("in_progress", "incomplete")
    is_prefill = is_prefill and bool(messages) and messages[-1]["role"] == "assistant"
    effort = (request.get("reasoning") or request.get("output_config") or {}).get("effort")
    switch = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}.get(
        (request.get("thinking") or {}).get("type", "")
    )
    variables = {} if switch is None else {"enable_thinking": switch}
    if isinstance(choice, dict):
        choice = {"function": {"name": choice["name"]}} if choice.get("name") else choice.get("type")
    return {
        "messages": messages,
        "add_generation_prompt": not is_prefill,
        "continue_final_message": is_prefill,
        "tools": list(map(_tool, request.get("tools") or ())) or None,
        "tool_choice": choice,
        "reasoning_effort": None if switch is False else effort,
        "chat_template_kwargs": variables | (request.get("chat_template_kwargs") or {}),
    }


def _tool(tool: Record) -> Record:
    is_function = tool.get("type") == "function" or "input_schema" in tool
    if not is_function or tool.get("defer_loading"):
        raise CannotRender("a request has a tool that is no plain function, so no chat stands for it")
    function = {
        "name": tool["name"],
        "description": tool.get("description"),
        "parameters": tool.get("parameters", tool.get("input_schema")),
        "strict": tool.get("strict"),
    }
    return {"type": "function", "function": {key: each for key, each in function.items() if each is not None}}


def messages_in(api: OtherApi, request: Record) -> list[Record]:
    """Returns the chat's messages. Text that the client sent in several parts stays in parts."""
    system = request.get("instructions" if api == "responses" else "system")
    if api == "messages":
        turns = [{"role": "system", "content": system}] * bool(system) + request["messages"]
        return [message for turn in turns for message in _of_turn(turn)]
    given = request["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"role": "system", "content": system}] * bool(system) + of_items(items)


def _texts(content: Any) -> list[str]:
    if not isinstance(content, list):
        return ["" + (content or "")]
    if any(part["type"] not in _TEXT_PARTS for part in content) or holds_media({"content": content}):
        raise CannotRender(NO_TEXT)
    return ["" + part["text"] for part in content]


def _content(content: Any) -> str | list[Record]:
    texts = _texts(content)
    return [{"type": "text", "text": text} for text in texts] if texts[1:] else "".join(texts)


def _with_images(content: Any) -> str | list[Record]:
    """Returns what a user or a tool said. Its images are then read like those of a chat request."""
    if not (isinstance(content, list) and any(part["type"] in _IMAGE_PARTS for part in content)):
        return _content(content)
    return [
        _image(part) if part["type"] in _IMAGE_PARTS else {"type": "text", "text": _texts([part])[0]}
        for part in content
    ]


def _image(part: Record) -> Record:
    source = part.get("source") or {}
    url = f"data:;base64,{source['data']}" if "data" in source else source.get("url") or part.get("image_url")
    return {"type": "image_url", "image_url": url}


def _call(call_id: str, name: str, arguments: str) -> Record:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def of_items(items: list[Record]) -> list[Record]:
    """One answer is its reasoning, its text and its calls, which the Responses API lists one by one."""
    messages: list[Record] = []

    def answer_without(*keys: str) -> Record:
        if not messages or messages[-1]["role"] != "assistant" or messages[-1].keys() & set(keys):
            messages.append({"role": "assistant"})
        return messages[-1]

    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type") or "message"
        if kind == "reasoning" and not item.get("encrypted_content"):
            reasoning = "".join(_texts(item.get("content") or item.get("summary")))
            # Between a text and its call, it starts no new answer.
            said = () if following.get("type") == "function_call" else ("content",)
            answer_without("reasoning", "tool_calls", *said)["reasoning"] = reasoning
        elif kind == "function_call" and not item.get("namespace"):
            call = _call(item["call_id"], item["name"], item["arguments"])
            answer_without().setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item["call_id"], "content": _with_images(item["output"])}
            messages.append({"role": "tool", **result})
        elif kind != "message":
            raise CannotRender("a request has an item that no chat holds, such as a built-in tool's call")
        elif item["role"] == "assistant":
            answer_without("content")["content"] = _content(item["content"])
        else:
            messages.append({"role": item["role"], "content": _with_images(item["content"])})
    return messages


def _of_turn(turn: Record) -> Iterator[Record]:
    role, blocks = turn["role"], turn["content"]
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    if role == "system":
        blocks = [each for each in blocks if not each.get("text", "").startswith(BILLING_HEADER)]
    if role == "assistant":
        yield of_blocks(blocks)
        return
    for block in blocks:
        if block["type"] == "tool_result":
            content = _with_images(block.get("content"))
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
    if said := [each for each in blocks if each["type"] != "tool_result"]:
        yield {"role": role, "content": _with_images(said)}


def of_blocks(blocks: list[Record]) -> Record:
    """Returns the assistant's message that the Messages API spells in these blocks."""
    said = [each for each in blocks if each["type"] not in ("thinking", "redacted_thinking", "tool_use")]
    reasoning = "".join(each["thinking"] for each in blocks if each["type"] == "thinking")
    calls = [
        _call(each["id"], each["name"], json.dumps(each["input"], ensure_ascii=False))
        for each in blocks
        if each["type"] == "tool_use"
    ]
    given = {"reasoning": reasoning, "tool_calls": calls}
    return {
        "role": "assistant",
        "content": _content(said),
        **{key: each for key, each in given.items() if each},
    }
