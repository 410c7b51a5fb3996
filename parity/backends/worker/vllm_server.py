"""A running vLLM server. What it offers is found by asking, and each route is its own operation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from .adapter import Json, Rendered
from .chat_client import (
    ONLY_TOKENIZE,
    OTHER_APIS,
    TOOLS_BY_TOKENIZE,
    ChatClient,
    by_tokenize,
    no_render_route,
)
from .client_message import joined, reply_body, with_stable_ids
from .http_client import Client, Refusal
from .http_server import ABSENT, HttpServer, NoRouteToIds, token_ids
from .images import CHAT_WITH_IMAGES, served_spans
from .request_keys import unread_keys
from .vllm_releases import cannot_drive, derender_ignores_prompt

_HELLO = {"text": "Hello", "add_special_tokens": True, "truncate": None}
_CHAT_DERENDER, _COMPLETION_DERENDER = "/v1/chat/completions/derender", "/v1/completions/derender"
_PROMPT = "prompt_token_ids"
# For each route, the optional keys that we send, and what we read of a choice in its reply.
_DERENDER_ROUTES: dict[str, tuple[tuple[str, ...], Callable[[Json], object]]] = {
    _CHAT_DERENDER: (
        (_PROMPT, "chat_request", "chat_request.skip_special_tokens"),
        lambda choice: choice["message"]["content"],
    ),
    _COMPLETION_DERENDER: (
        (_PROMPT, "completion_request.skip_special_tokens"),
        lambda choice: choice["text"],
    ),
}
_PARSED_BY_DERENDER = (
    "replies went through the derender route, which keeps special tokens for a parser even where the chat "
    "route strips them. The `vllm` backend shows that difference"
)


class Server(HttpServer):
    def __init__(self, model: Json, client: Client) -> None:
        super().__init__(model, client)
        self.tokenizes = self._offers("/tokenize", lambda: token_ids(self._tokenize(_HELLO)))
        self.renders = self._offers("/v1/completions/render", lambda: token_ids(self._render(_HELLO)))
        self.generates = bool(model["generate"]) and self._offers(
            "return_token_ids", lambda: token_ids(self._complete(_HELLO))
        )
        if not model["generate"]:
            self.missing.append("generation (not asked for)")
        if not (self.tokenizes or self.renders or self.generates):
            raise NoRouteToIds("it has no /tokenize and no render route. On a full engine, add --generate")
        tokenize = self._tokenize_chat if self.tokenizes else None
        self._chat_routes = {"render": self._render_chat} if self.renders else {}
        if self.generates:
            self._chat_routes["engine"] = self._complete_chat
        self.chats = {name: ChatClient(route, tokenize) for name, route in self._chat_routes.items()}
        hello = self.encode(_HELLO)
        offered = {
            "encode": True,
            "chat": self._answers_chats(),
            "encode:render chat:render": self.renders and self.tokenizes,
            "encode:engine chat:engine": self.generates and (self.tokenizes or self.renders),
            " ".join(OTHER_APIS): self.renders,
            "ids encode:truncate": self.renders or self.generates,
            "decode": self._offers("/detokenize", lambda: self.decode({"ids": hello})),
        }
        self.version = self._vllm_version()
        offered["stream stream:slow"] = self._derenders(
            _COMPLETION_DERENDER, self._stream_body(hello, hello, True)
        )
        offered[CHAT_WITH_IMAGES] = bool(self.version) and model["kind"] == "vision"
        offered["reply"] = self.renders and self._derenders_chats(hello)
        self.operations = tuple(name for names, on in offered.items() if on for name in names.split())
        self.tokenizer_class = self.client.optional("/tokenizer_info").get("tokenizer_class")

    def details(self) -> Json:
        return {
            **super().details(),
            "versions": {"vllm": self.version} if self.version else {},
            "tokenizer_class": self.tokenizer_class and str(self.tokenizer_class),
            "context": self.context,
            "notes": self._notes(),
            "parsers": {"tool": "the server's"} if self._parses_calls() else {},
        }

    def _vllm_version(self) -> str | None:
        version = self.client.optional("/version").get("version")
        return str(version) if version else None

    def _answers_chats(self) -> bool:
        """vLLM does on every route. If it refuses them, that is an answer."""
        return True

    def _parses_calls(self) -> bool:
        return "reply" in self.operations and self.chats["render"].tool_choice == "auto"

    def _derenders_chats(self, hello: list[int]) -> bool:
        case: Json = {
            "messages": [{"role": "user", "content": "Hello"}],
            "tools": None,
            "template_kwargs": {},
        }
        try:
            body = self._reply_body({**case, "output": hello, "skip_special_tokens": True})
        except (Refusal, LookupError, TypeError):
            return False  # It renders no chat, and each chat's own answer says so.
        return self._derenders(_CHAT_DERENDER, body)

    def _derenders(self, path: str, body: Json) -> bool:
        """Tells whether it has this route. A vLLM that has it, and does not read our request, is not run."""
        send, (keys, read) = partial(self._post, path), _DERENDER_ROUTES[path]
        try:
            read(send(body)["choices"][0])
            unread = unread_keys(send, body, keys)
        except (Refusal, LookupError, TypeError) as error:
            if self.version and not (isinstance(error, Refusal) and error.status in ABSENT):
                raise cannot_drive(self.version, f"{path} on a plain request ({error!r})") from None
            self.missing.append(path)
            return False
        if unread == [_PROMPT] and (not self.version or derender_ignores_prompt(self.version)):
            # It decodes in one shot. That still shows what its parsers do, but it is no stream.
            if path == _COMPLETION_DERENDER:
                self.missing.append(f"incremental {path}")
            return path == _CHAT_DERENDER
        if unread and self.version:
            raise cannot_drive(self.version, f"{path} ignores {', '.join(unread)}")
        if unread:
            self.missing.append(path)
        return not unread

    def _notes(self) -> list[str]:
        if not self.chats:
            return [ONLY_TOKENIZE]
        notes = [TOOLS_BY_TOKENIZE] if any(client.loses_tools for client in self.chats.values()) else []
        return notes + ([_PARSED_BY_DERENDER] if self._parses_calls() else [])

    def _tokenize(self, case: Json) -> Any:
        body = {"prompt": case["text"], "add_special_tokens": case["add_special_tokens"]}
        return self._post("/tokenize", body)["tokens"]

    def _completion_body(self, case: Json) -> Json:
        return {
            "prompt": case["text"] if "text" in case else case["ids"],
            "add_special_tokens": case.get("add_special_tokens", False),
            "truncate_prompt_tokens": case.get("truncate"),
            "max_tokens": 1,
        }

    def _render(self, case: Json) -> Any:
        return self._post("/v1/completions/render", self._completion_body(case))[0]["token_ids"]

    def _complete(self, case: Json) -> Any:
        body = {**self._completion_body(case), "return_token_ids": True, "temperature": 0}
        return list(self._post("/v1/completions", body)["choices"][0]["prompt_token_ids"])

    def encode(self, case: Json) -> Any:
        route = case.get("route", "default")
        if route == "default":
            # /tokenize takes no IDs, and ignores truncation without a word.
            if self.tokenizes and "ids" not in case and case.get("truncate") is None:
                return self._tokenize(case)
            route = "render" if self.renders else "engine"
        return {"render": self._render, "engine": self._complete}[route](case)

    ids = encode

    def _tokenize_chat(self, body: Json) -> Rendered:
        return Rendered(self._post("/tokenize", body)["tokens"])

    def _render_chat(self, body: Json) -> Rendered:
        reply = self._post("/v1/chat/completions/render", body)
        return Rendered(reply["token_ids"], images=served_spans(reply))

    def _complete_chat(self, body: Json) -> Rendered:
        reply = self._post("/v1/chat/completions", {**body, "return_token_ids": True})
        return Rendered(reply["prompt_token_ids"])

    def _post_if_offered(self, path: str, body: Json) -> Any:
        try:
            return self._post(path, body)
        except Refusal as refusal:
            raise no_render_route(path) if refusal.status in ABSENT else refusal from None

    def chat(self, case: Json) -> Any:
        """/tokenize skips part of what a chat request meets, so it is asked only where nothing else is."""
        if "api" in case:
            reply = self.chats["render"].send_by_api(self._post_if_offered, case)
            return Rendered(reply["token_ids"], images=served_spans(reply))
        route = next(iter(self.chats), None) if case["route"] == "default" else case["route"]
        return by_tokenize(self._tokenize_chat, case) if route is None else self.chats[route].send(case)

    def chat_template(self) -> str | None:
        """The template in use, if the server was started with --enable-tokenizer-info-endpoint."""
        template = self.client.optional("/tokenizer_info").get("chat_template")
        return template if isinstance(template, str) else None

    def decode(self, case: Json) -> Any:
        return self._post("/detokenize", {"tokens": case["ids"]})["prompt"]

    def stream(self, case: Json) -> Any:
        body = self._stream_body(case["prompt"], case["output"], case["skip_special_tokens"])
        return self._post(_COMPLETION_DERENDER, body)["choices"][0]["text"]

    def _stream_body(self, prompt: list[int], output: list[int], skip: bool) -> Json:
        sampled = {"index": 0, "token_ids": output, "finish_reason": "length"}
        return {
            "generate_responses": [{"choices": [sampled]}],
            _PROMPT: [prompt],
            "completion_request": {"model": self.name, "prompt": "x", "skip_special_tokens": skip},
        }

    def _reply_body(self, case: Json) -> Json:
        request = {"model": self.name, **reply_body(case)}
        if "tools" in request:
            request["tool_choice"] = self.chats["render"].tool_choice
        rendered = self._post("/v1/chat/completions/render", {**request, "max_tokens": 1})
        # The derender route knows nothing of the server's defaults. The render route names those that differ.
        skip = rendered["sampling_params"].get("skip_special_tokens", True)
        sampled = {"index": 0, "token_ids": case["output"], "finish_reason": "stop"}
        return {
            "generate_response": {"choices": [sampled]},
            _PROMPT: rendered["token_ids"],
            "chat_request": {**request, "skip_special_tokens": skip},
        }

    def reply(self, case: Json) -> Json:
        written = self.decode({"ids": case["output"]}) if "decode" in self.operations else ""
        message = self._post(_CHAT_DERENDER, self._reply_body(case))["choices"][0]["message"]
        return {"message": with_stable_ids(joined([message]), written)}


class UnknownServer(Server):
    """A server that does not say it is vLLM. It is asked only by those of vLLM's routes that it answers."""

    traits: ClassVar[Json] = {"may_be_rust_front_end": False, "program": "the server"}

    def __init__(self, model: Json, client: Client) -> None:
        try:
            super().__init__(model, client)
        except NoRouteToIds:
            raise NoRouteToIds(
                "it is not vLLM, llama.cpp or Dynamo, and none of vLLM's routes gave a prompt's IDs"
                + ("" if model["generate"] else ". If it takes return_token_ids, add --generate")
            ) from None

    def _vllm_version(self) -> None:
        """Whatever version it gives is not vLLM's."""

    def _answers_chats(self) -> bool:
        """It must tell two chats apart, since it might read only a key that we do not send."""
        ask = next(iter(self._chat_routes.values()), self._tokenize_chat)

        def probe() -> None:
            chats = ({"messages": [{"role": "user", "content": each}], "max_tokens": 1} for each in "ab")
            first, second = (token_ids(ask(each).ids) for each in chats)
            if first == second:
                raise LookupError("the same IDs")

        return self._offers("chats", probe)

    def _notes(self) -> list[str]:
        return [
            "it is not vLLM, llama.cpp or Dynamo, so it was asked only by those of vLLM's routes that it has"
        ]
