"""`vllm serve` with its engine, whose routes are called within this process and not over HTTP."""

from __future__ import annotations

import asyncio
import json
from argparse import Namespace
from typing import Any
from unittest.mock import patch

from vllm import AsyncEngineArgs
from vllm.entrypoints.cli.serve import run_server
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest

from .adapter import Json
from .client_message import replies_to


def download_weights(args: Namespace) -> None:
    """Fetches just the files that the engine will read, since a repository may hold its weights twice."""
    from vllm.model_executor.model_loader import get_model_loader

    engine_args = AsyncEngineArgs.from_cli_args(args)
    model_config = engine_args.create_model_config()
    get_model_loader(engine_args.create_load_config()).download_model(model_config)


class Serving:
    """`state` is that of vLLM's web application. The engine's core runs in a child, as in any server."""

    def __init__(self, args: Namespace) -> None:
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        started, self._stopped = self._loop.create_future(), self._loop.create_future()

        async def serve_nobody(app: Any, *_: Any, **__: Any) -> Any:
            started.set_result(app.state)
            await self._stopped
            return asyncio.sleep(0)

        args.host, args.port = "127.0.0.1", 0  # vLLM binds this socket, and nothing listens on it.
        with patch.dict(run_server.__globals__, serve_http=serve_nobody):
            self._server = self._loop.create_task(run_server(args))
            either = asyncio.wait([started, self._server], return_when=asyncio.FIRST_COMPLETED)
            self._loop.run_until_complete(either)
        if self._server.done():
            self._server.result()  # Raises what stopped it.
        self.state = started.result()

    def stop(self) -> None:
        self._stopped.set_result(None)
        self._loop.run_until_complete(self._server)

    def post(self, body: Json) -> list[Json]:
        """Sends a chat or a completion request. Returns its one reply, or the chunks of its stream."""
        return self._loop.run_until_complete(self._replies(body))

    async def _replies(self, body: Json) -> list[Json]:
        if "messages" in body:
            handle, request = self.state.openai_serving_chat.create_chat_completion, ChatCompletionRequest
        else:
            handle, request = self.state.openai_serving_completion.create_completion, CompletionRequest
        return await replies_to(handle(request.model_validate_json(json.dumps(body))))
