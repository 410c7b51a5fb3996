"""Sends JSON requests to a web application within this process, with no socket."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from .adapter import Json
from .http_client import Refusal, refusal_message
from .http_server import ABSENT


class NoSuchRoute(LookupError):
    pass


class AsgiClient:
    """A request meets the application's middleware, validation and error handlers, as over HTTP."""

    def __init__(self, app: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._app, self._loop = app, loop

    def call(self, path: str, body: Json) -> Any:
        return json.loads(self._post(path, body))

    def replies(self, path: str, body: Json) -> list[Json]:
        """Returns the one reply, or the chunks of a stream. An error within a stream is a `Refusal` too."""
        if not body.get("stream"):
            return [self.call(path, body)]
        events = self._post(path, body).split("\n\n")
        chunks = [json.loads(each.removeprefix("data:")) for each in events if each.startswith("data: {")]
        for problem in filter(None, (each.get("error") for each in chunks)):
            raise Refusal(problem["code"], problem["message"])
        return chunks

    def _post(self, path: str, body: Json) -> str:
        status, text = self._loop.run_until_complete(self._exchange(path, json.dumps(body).encode()))
        if status in ABSENT:
            raise NoSuchRoute(f"{path} gives HTTP {status}")
        if status != 200:
            raise Refusal(status, refusal_message(text))
        return text

    async def _exchange(self, path: str, payload: bytes) -> tuple[int, str]:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "method": "POST",
            "scheme": "http",
            "path": path,
            "query_string": b"",
            "headers": [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(payload))],
        }
        # Once the request is read, this stays empty, as for a client that does not hang up.
        incoming: asyncio.Queue[Json] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": payload})
        sent: list[Json] = []

        async def send(message: Json) -> None:
            sent.append(message)

        try:
            await self._app(scope, incoming.get, send)
        except (ImportError, MemoryError):
            raise  # These say what this machine lacks, and nothing of the request.
        except Exception:
            # After it has answered an unexpected error, the application raises it for the server's log.
            if not sent or sent[0]["status"] == 200:
                raise
        return sent[0]["status"], b"".join(each.get("body", b"") for each in sent[1:]).decode()
