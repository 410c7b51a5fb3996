"""A server that tells no IDs, but only how many tokens a prompt had, as Ollama and hosted APIs do."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import ClassVar

from .adapter import Json, NoCount, Unavailable
from .http_client import Client, Hidden, Refusal
from .http_server import HttpServer
from .wire_form import wire_messages, wrapped

MOST_REQUESTS = 2000
"""Each request may cost money, so a large file is not sent whole."""
MOST_FIRST_REQUESTS = 5
"""This many requests for a token go into finding out that a server counts, and on which routes."""
_CHATS, _TEXTS = "/v1/chat/completions", "/v1/completions"
_HELLO: dict[str, Json] = {
    _CHATS: {"messages": [{"role": "user", "content": "Hello"}]},
    _TEXTS: {"prompt": "Hello"},
}
_ABOUT_THE_REQUEST = (400, 413, 422)
"""Any other refusal, such as that of a spent quota, is no answer."""
_ABOUT_TOOLS = (404, 500, 501)
"""A server that has no tool calls may also say so with one of these, as llama.cpp does with 500."""
_PAUSE_SECONDS = 0.5
_FAILS = "the server fails on this prompt"


class CountingServer(HttpServer):
    traits: ClassVar[Json] = {
        "program": "the server",
        "may_be_rust_front_end": False,
        "gives_only_counts": True,
        "final_answer": "prompted",
    }
    concurrency = 1
    """So that nothing is sent while the server has asked for a wait."""

    def __init__(self, model: Json, client: Client) -> None:
        super().__init__(model, client)
        self._limit, self._sent, self._first = "max_tokens", 0, dict[str, int]()
        self._stopped: Unavailable | None = None
        self._hidden: Hidden | None = None
        routes = {"count:chat": _CHATS, "count:text": _TEXTS}
        offered = [name for name, route in routes.items() if self._counts(route)]
        if not offered:
            raise self._hidden or Unavailable(
                "it gives neither a prompt's IDs nor `usage.prompt_tokens`. Check the URL and "
                "--served-model-name"
            )
        self._require_the_first_count()
        self.operations = ("count", *offered)

    def details(self) -> Json:
        note = "it gives no IDs, so only token counts were compared. Equal counts do not show equal IDs"
        return {**super().details(), "notes": [note]}

    def _counts(self, route: str) -> bool:
        def probe() -> None:
            try:
                self._first[route] = self._prompt_tokens(route, _HELLO[route])
            except Refusal as refusal:
                if route != _CHATS or "max_completion_tokens" not in str(refusal):
                    raise
                self._limit = "max_completion_tokens"
                self._first[route] = self._prompt_tokens(route, _HELLO[route])

        try:
            return self._offers(route, probe)
        except Hidden as reason:
            self._hidden = self._hidden or reason
            self.missing.append(route)
            return False

    def _require_the_first_count(self) -> None:
        route, first = next(iter(self._first.items()))
        try:
            again = self._prompt_tokens(route, _HELLO[route])
        except (Refusal, LookupError, TypeError):
            raise Unavailable("the server no longer counts a prompt that it counted before") from None
        if again != first:
            raise Unavailable(
                f"it counts one prompt as {first:d} tokens and then as {again:d}, as a server does that "
                "leaves out cached tokens. Switch off its prompt cache"
            )

    def _prompt_tokens(self, route: str, body: Json) -> int:
        """Now and then a gateway loses a reply's count, or fails. Such a prompt is sent once more."""
        try:
            with suppress(LookupError, TypeError):
                return self._count_in_reply(route, body)
        except Refusal as refusal:
            if refusal.status < 500:
                raise
            time.sleep(_PAUSE_SECONDS)
        return self._count_in_reply(route, body)

    def _count_in_reply(self, route: str, body: Json) -> int:
        self._sent += 1
        if self._sent > MOST_REQUESTS - 1:  # One more was sent to see whether it gives IDs.
            raise Unavailable(
                f"a server that only counts is sent {MOST_REQUESTS:,} requests. Give it a sample"
            )
        limit = self._limit if route == _CHATS else "max_tokens"
        usage = self.client.call(route, {"model": self.name, **body, limit: 1})["usage"]
        count, generated = usage["prompt_tokens"], usage.get("completion_tokens")
        if type(generated) is int and generated > 1:
            raise Unavailable(f"it generated {generated:d} tokens where 1 was asked for, and was left alone")
        if type(count) is not int or count < 1:
            raise LookupError("no count")
        return count

    def count(self, case: Json) -> str:
        if self._stopped is None:
            try:
                return f"{self._count(case['prompt'])} tokens"
            except Unavailable as reason:
                self._stopped = reason  # So a server that has asked to be left alone is.
        raise self._stopped

    def _count(self, prompt: Json) -> int:
        try:
            return self._prompt_tokens(*_request(prompt))
        except (LookupError, TypeError):
            self._require_the_first_count()
            raise NoCount("a reply has no `usage.prompt_tokens`") from None
        except Hidden:
            self._require_the_first_count()
            raise NoCount(_FAILS) from None
        except Refusal as refusal:
            is_of_tools = refusal.status in _ABOUT_TOOLS and prompt.get("tools")
            is_refused = is_of_tools or refusal.status in _ABOUT_THE_REQUEST
            if not is_refused and refusal.status < 500:
                raise Unavailable(f"the server stopped answering (HTTP {refusal.status})", refusal) from None
            self._require_the_first_count()  # Some gateways answer a spent budget with 400 too.
            if is_refused:
                raise
            raise NoCount(_FAILS) from None


def _request(prompt: Json) -> tuple[str, Json]:
    """A hosted API may refuse any key that OpenAI's does not have."""
    if "text" in prompt:
        return _TEXTS, {"prompt": prompt["text"]}
    optional = {
        "tools": list(map(wrapped, prompt["tools"] or ())),
        "chat_template_kwargs": prompt["template_kwargs"],
    }
    given = {key: value for key, value in optional.items() if value}
    return _CHATS, {"messages": wire_messages(prompt["messages"]), **given}
