"""SGLang's chat route, detokenizer and parsers, with no GPU, no weights and no socket."""

from __future__ import annotations

import asyncio
from typing import Any

from .adapter import Adapter, Json, Rendered, Unavailable
from .asgi_client import AsgiClient, NoSuchRoute
from .client_message import joined, reply_body, with_stable_ids
from .http_client import Refusal
from .introspect import facts_of, pipeline_of
from .sglang_app import App, driving
from .sglang_flags import is_about_adapters
from .sglang_server import CHAT_ROUTE, HELLO_TEXT, LAST_ANSWERS, ONE_TOKEN, SglangRoutes, prompt_ids
from .templates import frozen_clock
from .vllm_config import unless_stand_in
from .vllm_flags import grouped

_HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
_ADAPTERS = "it ran without its adapters. An adapter's tokenizer is checked where it is given as the model"


class Sglang(Adapter, SglangRoutes):
    operations = ("encode", "chat", "decode", "decode:skip-special", "reply", "reply:stream")
    packages = ("sglang", "transformers", "tokenizers")
    reads = "transformers"
    independent = False

    def __init__(self, model: Json) -> None:
        self._app, self._flags = App(model), list(model["sglang_args"])
        self._tokenizer, self._loop = self._app.manager.tokenizer, asyncio.new_event_loop()
        self._client = AsgiClient(self._app.asgi, self._loop)
        if getattr(self._tokenizer, "backend_tokenizer", None) is None:
            self.reads, self.independent = "other", True
        with driving():
            self._self_test()

    def _self_test(self) -> None:
        """A call that no longer fits must pass neither for an answer nor for a refusal of each case."""
        ids = self.encode(HELLO_TEXT)
        self.decode({"ids": [0]})
        if ids != prompt_ids(self._post("/v1/completions", {"prompt": HELLO_TEXT["text"], **ONE_TOKEN})):
            raise RuntimeError("/tokenize and /v1/completions give different IDs")
        try:
            self._tokens(_HELLO)
        except Refusal as refusal:
            if refusal.status >= 500:
                raise
            return  # The model renders no chat, and each chat's own answer says so.
        prompt_ids(self._post(CHAT_ROUTE, {**_HELLO, **ONE_TOKEN}))
        for size in (None, 1):
            self._message(_HELLO, [*ids, 0], size)

    def details(self) -> Json:
        with driving():
            named = {"tool": self._app.chat.tool_call_parser, "reasoning": self._app.chat.reasoning_parser}
        flags = grouped(self._flags)
        return {
            "tokenizer_class": type(self._tokenizer).__name__,
            "context": self._app.manager.max_req_input_len + 1,
            "notes": [LAST_ANSWERS, *[_ADAPTERS] * any(is_about_adapters(flag) for flag, _ in flags)],
            "parsers": {role: str(name) for role, name in named.items() if name},
            "flags": self._flags,
        }

    def max_model_len(self) -> int | None:
        return unless_stand_in(self._app.manager.max_req_len)

    def close(self) -> None:
        self._loop.close()

    def facts(self) -> Json:
        return facts_of(self._tokenizer)

    def pipeline(self) -> str | None:
        return pipeline_of(self._tokenizer)

    def _replies(self, path: str, body: Json, steps: list[list[int]]) -> list[Json]:
        manager = self._app.manager
        self._app.activate()
        manager.steps, manager.failure = steps, None
        try:
            return self._client.replies(path, {"model": manager.served_model_name, **body})
        except NoSuchRoute as error:
            raise Unavailable("this SGLang lacks a route", error) from None
        finally:
            if manager.failure is not None:
                raise manager.failure

    def _post(self, path: str, body: Json) -> Any:
        return self._replies(path, body, [])[0]

    def encode(self, case: Json) -> list[int]:
        return self._tokenize(case)

    def chat(self, case: Json) -> Rendered:
        with frozen_clock(case["date"]):
            return self._chat_route(case)

    def _message(self, body: Json, output: list[int], tokens_per_delta: int | None) -> Json:
        size, stream = tokens_per_delta or len(output), tokens_per_delta is not None
        steps = [output[start : start + size] for start in range(0, len(output), size)]
        replies = self._replies(CHAT_ROUTE, {**body, "stream": stream}, steps)
        with driving():
            part = "delta" if stream else "message"
            message = joined(choice[part] for each in replies for choice in each["choices"])
        # A client sends reasoning back under the name that it got it by.
        return {"reasoning_content" if key == "reasoning" else key: each for key, each in message.items()}

    def reply(self, case: Json) -> Json:
        with frozen_clock(case["date"]):
            message = self._message(reply_body(case), case["output"], case["tokens_per_delta"])
        return {"message": with_stable_ids(message, self._tokenizer.decode(case["output"]))}
