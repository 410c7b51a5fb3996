"""The routes of vLLM's web application, called within this process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from .vllm_startup import start

# isort: split
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.tokenize.protocol import TokenizeChatRequest

from .adapter import Json, Rendered
from .http_client import Refusal


class Routes:
    """`state.online_renderer.parser` is the class of the parsers that the flags chose, or None."""

    def __init__(self, model: Json) -> None:
        self.loop = asyncio.new_event_loop()
        self.state = start(model, self.loop)
        online = self.state.online_renderer
        self._prompt: str | None = None
        self._preprocess, online.preprocess_chat = online.preprocess_chat, self._keep_prompt

    async def _keep_prompt(self, *arguments: Any, **options: Any) -> Any:
        """A reply holds only IDs, and a diagnosis wants the text too."""
        conversation, inputs = await self._preprocess(*arguments, **options)
        self._prompt = inputs[0].get("prompt")
        return conversation, inputs

    def call(self, handle: Callable[[Any], Any], request_class: Any, body: Json) -> Any:
        """The handler's reply. What the server would turn down raises the `Refusal` that it would send."""
        self._prompt = None
        try:
            reply = self.loop.run_until_complete(handle(request_class.model_validate(deepcopy(body))))
        except (ImportError, MemoryError, Refusal):
            raise
        except Exception as error:
            reply = self.state.serving_render.create_error_response(error)
        if (problem := getattr(reply, "error", None)) is not None:
            raise Refusal(problem.code, problem.message[:300])
        return reply

    def render_chat(self, body: Json) -> Rendered:
        reply = self.call(self.state.serving_render.render_chat_request, ChatCompletionRequest, body)
        return Rendered(reply.token_ids, self._prompt)

    def tokenize_chat(self, body: Json) -> Rendered:
        handle = self.state.serving_tokenization.create_tokenize
        reply = self.call(lambda request: handle(request, None), TokenizeChatRequest, body)
        return Rendered(reply.tokens, self._prompt)

    def close(self) -> None:
        self.state.online_renderer.renderer.shutdown()
        self.loop.close()
