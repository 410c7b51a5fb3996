"""Sends chats to vLLM's routes as a client would, over HTTP or within this process."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from .adapter import Json, Rendered, Unavailable
from .api_forms import api_request
from .http_client import Refusal
from .images import has_images
from .wire_form import chat_body

Route = Callable[[Json], Rendered]
OTHER_APIS = ("chat:responses", "chat:messages")
"""An adapter that lists these is also sent chats that have an `api`."""

_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
_FUNCTION = {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}}
_WITH_TOOL = {**_HELLO, "tools": [{"type": "function", "function": _FUNCTION}]}

ONLY_TOKENIZE = (
    "chats went through /tokenize, which cannot show what the chat route does to reasoning fields, nor what "
    "its parsers, tool_choice or Harmony change. Start the server with --enable-scale-out, or add --generate"
)
TOOLS_BY_TOKENIZE = (
    "chats with tools went through /tokenize: with no tool parser the chat route takes tools only under "
    'tool_choice "none", and this server then leaves them out'
)


def no_render_route(path: str) -> Unavailable:
    return Unavailable(f"it has no {path}, so it cannot show how it renders that API")


def _ids(route: Route, body: Json) -> list[int] | None:
    try:
        return list(route(body).ids)
    except Refusal:
        return None


def by_tokenize(tokenize: Route, case: Json) -> Rendered:
    body = chat_body(case)
    for message in body["messages"]:
        # The chat route takes reasoning under either name, and this route only under the newer one.
        if message.get("reasoning") is None and message.get("reasoning_content") is not None:
            message["reasoning"] = message.pop("reasoning_content")
    return tokenize(body)


class ChatClient:
    """Asks one chat route, with the `tool_choice` under which that route puts tools into the prompt."""

    def __init__(self, route: Route, tokenize: Route | None = None, uses_harmony: bool = False) -> None:
        self._route, self._tokenize, self._uses_harmony = route, tokenize, uses_harmony

    @cached_property
    def tool_choice(self) -> str:
        """Clients leave it at `auto`, which a server without a tool parser refuses."""
        return "none" if _ids(self._route, _WITH_TOOL) is None else "auto"

    @cached_property
    def loses_tools(self) -> bool:
        if self.tool_choice == "auto" or self._tokenize is None:
            return False
        plain = _ids(self._route, _HELLO)
        with_tool = _ids(self._route, {**_WITH_TOOL, "tool_choice": "none"})
        return plain is not None and with_tool == plain and _ids(self._tokenize, _WITH_TOOL) != plain

    def send_by_api(self, post: Callable[[str, Json], Json], case: Json) -> Json:
        """Returns the reply of the render route of the Responses API or the Messages API."""
        path, body = api_request(case)
        try:
            return post(path, body)
        except Refusal:
            # Which of these routes takes tools without a tool parser differs between vLLM's front ends.
            if not body.get("tools") or self.tool_choice == "auto":
                raise
        return post(path, {**body, "tool_choice": {"type": "none"} if case["api"] == "messages" else "none"})

    def send(self, case: Json) -> Rendered:
        try:
            return self._send(case)
        except Refusal as refusal:
            # Two adjacent images of Gemma 3 share a token. vLLM serves that, and cannot put it in this reply.
            if self._tokenize is None or "for MultiModalFeatures" not in str(refusal):
                raise
            return by_tokenize(self._tokenize, case)

    def _send(self, case: Json) -> Rendered:
        body = {**chat_body(case), "max_tokens": 1}
        # A request's own `reasoning_effort` is read as these two arguments. Harmony reads only that field.
        if self._uses_harmony and case["template_kwargs"].keys() >= {"reasoning_effort", "enable_thinking"}:
            body["reasoning_effort"] = case["template_kwargs"]["reasoning_effort"]
        if has_images(case):
            body["mm_payload"] = "none"  # Otherwise the reply holds the pixels.
        if "tools" not in body:
            return self._route(body)
        if self.loses_tools and self._tokenize is not None:
            return by_tokenize(self._tokenize, case)
        return self._route({**body, "tool_choice": self.tool_choice})
