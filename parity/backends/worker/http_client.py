"""JSON over HTTP, gentle enough for a server in production.

The client is urllib3, since `vllm-rs@PYTHON` runs in vLLM's interpreter, and every vLLM brings that one.
"""

from __future__ import annotations

import json
import os
import re
import time
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, ReadTimeoutError, SSLError

from .adapter import LONGEST_WAIT, Json, Unavailable

KEY_VARIABLES = ("PARITY_API_KEY", "VLLM_API_KEY")
CONNECTIONS = 4
_TIMEOUT_SECONDS = 15
_WAITS = (0.5, 2.0, 4.0, 8.0, 16.0, 32.0)
"""Together they outlast a limit for each minute. Only a server that limits requests gets them all."""
_USUAL_TRIES = 3
_LIMITED = (429, 529)
_BUSY = (*_LIMITED, 408, 502, 503, 504)
_GENERATING = ("/v1/chat/completions", "/v1/completions")
_OPENAI_ROUTES = ("/v1/models", *_GENERATING)
_OTHER_BASE = re.compile(r"https?://.+/v\d\w*(/openai)?")
_LARGEST_REPLY = 256 << 20


class Refusal(Exception):
    """The server understood the request and turned it down."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message[:300]}")
        self.status = status


class Hidden(Unavailable):
    """A web page, a redirect, a demand for a key or a lasting 5xx. A gateway answers so for hidden routes."""


def refusal_message(text: str) -> str:
    """Returns the message in an error's body."""
    try:
        problem = json.loads(text)
        return str(problem.get("error", problem)["message"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return text


class _Reply(NamedTuple):
    status: int
    text: str
    retry_after: float


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    seconds = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(
        r"[0-9]*\.[0-9]+", seconds
    ):  # The standard has no fractions, but rate limiters send them.
        return float(seconds)
    try:
        return urllib3.Retry().get_retry_after(response) or 0
    except InvalidHeader:
        return 0


def _why_unreachable(error: HTTPError) -> str:
    if isinstance(error, SSLError):
        return f"TLS failed: {error}. For a private CA, name its certificate in SSL_CERT_FILE"
    return getattr(error.__cause__, "strerror", None) or type(error).__name__


class Client:
    """Follows no redirect and uses no proxy, so that the key goes to the named host alone."""

    def __init__(self, url: str, use_key: bool = True) -> None:
        self.root = url.rstrip("/").removesuffix("/v1")
        self._api = f"{self.root}/v1"
        self.is_behind_gateway = False
        """Only OpenAI's own routes are then asked. Every other counts as absent."""
        keys = [os.environ.get(name, "").strip() for name in KEY_VARIABLES if use_key]
        self.key = next(filter(None, keys), "")
        if not (self.key.isascii() and self.key.isprintable()):
            raise Unavailable(f"the API key holds a character that no header can. Check {KEY_VARIABLES[0]}")
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        # urllib3's own retries would not cover a reply that breaks off while it is read.
        self.pool = urllib3.PoolManager(headers=headers, maxsize=CONNECTIONS, retries=False)

    def find_api(self) -> None:
        """A hosted API may have its routes under `/v4` or `/v1/openai`, in the place of `/v1`."""
        if _OTHER_BASE.fullmatch(self.root):
            with suppress(Hidden):
                if self.optional("/v1/models").get("data"):
                    return
            self._api = self.root

    def call(self, path: str, body: Json | None = None) -> Any:
        text = self.call_for_text(path, body)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise Hidden(f"{path} did not answer in JSON. Is this a model's server?") from None

    def call_for_text(self, path: str, body: Json | None = None) -> str:
        if self.is_behind_gateway and path not in _OPENAI_ROUTES:
            raise Refusal(404, "a gateway hides this route")
        waited = 0.0
        for tries, wait in enumerate((*_WAITS, None), 1):
            asked_wait, is_limited, may_be_hidden = 0.0, False, False
            # A server may have to load its model, or read a long prompt on a CPU, before its first token.
            seconds = max(_TIMEOUT_SECONDS, LONGEST_WAIT - waited if path in _GENERATING else 0)
            try:
                reply = self._exchange(path, body, seconds)
            except HTTPError as error:
                if isinstance(error, ReadTimeoutError) and seconds > _TIMEOUT_SECONDS:
                    raise Unavailable(f"the server generated no token in {seconds:.0f} s") from None
                problem = f"the server cannot be reached ({_why_unreachable(error)})"
            else:
                if reply.status not in _BUSY:
                    return self._accept(path, reply.status, reply.text)
                problem, asked_wait = f"the server is busy or down (HTTP {reply.status})", reply.retry_after
                is_limited = reply.status in _LIMITED or asked_wait > 0
                may_be_hidden = reply.status >= 500 and not is_limited
            if wait is None or (tries >= _USUAL_TRIES and not is_limited):
                break
            wait = max(wait, asked_wait)
            waited += wait
            if waited > LONGEST_WAIT:
                raise Unavailable(f"{problem}, and asks for a wait of {waited:.0f} s. Try again later")
            time.sleep(wait)
        raise (Hidden if may_be_hidden else Unavailable)(f"{problem}, on each of {tries:d} tries")

    def optional(self, path: str) -> Json:
        """Returns a route's reply, or nothing if the server has no such route."""
        try:
            reply = self.call(path)
        except Refusal:
            return {}
        return reply if isinstance(reply, dict) else {}

    @cached_property
    def model_cards(self) -> dict[str, Json]:
        listed = self.optional("/v1/models").get("data")
        return {card["id"]: card for card in listed or [] if isinstance(card, dict) and "id" in card}

    def is_busy(self, path: str) -> bool:
        """Asks once, with no second try."""
        try:
            return self._exchange(path, None, _TIMEOUT_SECONDS).status in _BUSY
        except HTTPError:
            return True

    def _accept(self, path: str, status: int, text: str) -> str:
        if status == 200:
            return text
        if status == 401:
            raise Hidden(
                f"the server wants {'another' if self.key else 'an'} API key (HTTP 401). "
                f"Set {KEY_VARIABLES[0]}"
            )
        if status < 400:
            raise Hidden(f"{path} redirects (HTTP {status}). Name the server's own address")
        message = refusal_message(text)
        raise Refusal(status, message.replace(self.key, "***") if self.key else message)

    def _exchange(self, path: str, body: Json | None, seconds: float) -> _Reply:
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        url = self._api + path.removeprefix("/v1") if path.startswith("/v1/") else self.root + path
        content = bytearray()
        timeout = urllib3.Timeout(connect=_TIMEOUT_SECONDS, read=seconds)
        with self.pool.request(
            method, url, body=payload, timeout=timeout, redirect=False, preload_content=False
        ) as response:
            for chunk in response.stream():
                content += chunk
                if len(content) > _LARGEST_REPLY:
                    raise Unavailable(
                        f"{path} sent over {_LARGEST_REPLY >> 20} MiB. Is this a model's server?"
                    )
        return _Reply(response.status, content.decode("utf-8", "replace"), _retry_after(response))
