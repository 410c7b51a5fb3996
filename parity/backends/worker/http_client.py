"""JSON over HTTP, gentle enough for a server in production."""

from __future__ import annotations

import http.client
import json
import os
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from .adapter import Json, Unavailable

KEY_VARIABLES = ("PARITY_API_KEY", "VLLM_API_KEY")
_TIMEOUT_SECONDS = 15
_WAITS = (0.5, 2.0)
_BUSY = (408, 429, 502, 503, 504)
_LARGEST_REPLY = 256 << 20


class Refusal(Exception):
    """The server understood the request and turned it down."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message}")
        self.status = status


class Client:
    """Follows no redirect and uses no proxy, so that the key goes to the named host alone."""

    def __init__(self, url: str, use_key: bool = True) -> None:
        self.url = urlsplit(url)
        self.root = self.url.path.rstrip("/").removesuffix("/v1")
        keys = [os.environ.get(name, "").strip() for name in KEY_VARIABLES if use_key]
        self.key = next(filter(None, keys), "")
        if not (self.key.isascii() and self.key.isprintable()):
            raise Unavailable(f"the API key holds a character that no header can. Check {KEY_VARIABLES[0]}")
        self.local = threading.local()

    def call(self, path: str, body: Json | None = None) -> Any:
        text = self.call_for_text(path, body)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise Unavailable(f"{path} did not answer in JSON. Is this a vLLM server?") from None

    def call_for_text(self, path: str, body: Json | None = None) -> str:
        for wait in (*_WAITS, None):
            try:
                status, text = self._exchange(path, body)
            except (OSError, http.client.HTTPException) as error:
                self.local.connection = None
                problem = (
                    "the server cannot be reached "
                    f"({getattr(error, 'strerror', None) or type(error).__name__})"
                )
            else:
                if status not in _BUSY:
                    return self._accept(path, status, text)
                problem = f"the server is busy or down (HTTP {status})"
            if wait is not None:
                time.sleep(wait)
        raise Unavailable(f"{problem}, on each of {len(_WAITS) + 1} tries")

    def _accept(self, path: str, status: int, text: str) -> str:
        if status == 200:
            return text
        if status == 401:
            raise Unavailable(
                f"the server wants {'another' if self.key else 'an'} API key (HTTP 401). "
                f"Set {KEY_VARIABLES[0]}"
            )
        if status < 400:
            raise Unavailable(f"{path} redirects (HTTP {status}). Name the server's own address")
        try:
            message = str(json.loads(text)["error"]["message"])
        except (ValueError, KeyError, TypeError, RecursionError):
            message = text
        raise Refusal(status, (message.replace(self.key, "***") if self.key else message)[:300])

    def _exchange(self, path: str, body: Json | None) -> tuple[int, str]:
        if getattr(self.local, "connection", None) is None:
            secure = self.url.scheme == "https"
            connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
            self.local.connection = connect(self.url.hostname or "", self.url.port, timeout=_TIMEOUT_SECONDS)
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        payload = None if body is None else json.dumps(body).encode()
        self.local.connection.request("GET" if body is None else "POST", self.root + path, payload, headers)
        response = self.local.connection.getresponse()
        content = response.read(_LARGEST_REPLY + 1)
        if len(content) > _LARGEST_REPLY:
            raise Unavailable(f"{path} sent over {_LARGEST_REPLY >> 20} MiB. Is this a vLLM server?")
        if response.length:
            raise http.client.IncompleteRead(b"")
        return response.status, content.decode("utf-8", "replace")
