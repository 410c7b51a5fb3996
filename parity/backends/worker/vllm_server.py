"""A running vLLM server. What it offers is found by asking, and each route is its own operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .adapter import Adapter, Json, Rendered, Unavailable
from .chat_client import ONLY_TOKENIZE, TOOLS_BY_TOKENIZE, ChatClient, by_tokenize
from .client_message import joined, reply_body, with_stable_ids
from .http_client import CONNECTIONS, Client, Refusal

_ABSENT = (403, 404, 405, 501)
_HELLO = {"text": "Hello", "add_special_tokens": True, "truncate": None}


class Server(Adapter):
    reads = "other"
    independent = False
    concurrency = CONNECTIONS

    def __init__(self, model: Json, client: Client | None = None) -> None:
        self.client = client or Client(model["url"])
        self.name, self.context = self._served_model(model)
        self.missing: list[str] = []
        self.tokenizes = self._offers("/tokenize", lambda: self._tokenize(_HELLO))
        self.renders = self._offers("/v1/completions/render", lambda: self._render(_HELLO))
        self.generates = bool(model["generate"]) and self._offers(
            "return_token_ids", lambda: self._complete(_HELLO)
        )
        if not model["generate"]:
            self.missing.append("generation (not asked for)")
        if not (self.tokenizes or self.renders or self.generates):
            raise Unavailable("it has no /tokenize and no render route. On a full engine, add --generate")
        tokenize = self._tokenize_chat if self.tokenizes else None
        routes = (
            ("render", self.renders, self._render_chat),
            ("engine", self.generates, self._complete_chat),
        )
        self.chats = {name: ChatClient(route, tokenize) for name, offered, route in routes if offered}
        hello = self.encode({**_HELLO, "route": "default"})
        offered = {
            "encode": True,
            "chat": True,
            "encode:render chat:render": self.renders and self.tokenizes,
            "encode:engine chat:engine": self.generates and (self.tokenizes or self.renders),
            "ids encode:truncate": self.renders or self.generates,
            "decode": self._offers("/detokenize", lambda: self.decode({"ids": hello})),
            "stream stream:slow": self._offers(
                "/v1/completions/derender", lambda: self._derender(hello, hello, True)
            ),
        }
        if self.renders and self._derenders_chats(hello):
            offered["reply"] = True
        self.operations = tuple(name for names, on in offered.items() if on for name in names.split())
        self.version = self._optional("/version").get("version")
        self.tokenizer_class = self._optional("/tokenizer_info").get("tokenizer_class")
        if "stream" in self.operations and not self._derender_sees_prompt():
            self.operations = tuple(name for name in self.operations if not name.startswith("stream"))
            self.missing.append("incremental /v1/completions/derender")

    def details(self) -> Json:
        return {
            "versions": {"vllm": str(self.version)} if self.version else {},
            "python": None,
            "tokenizer_class": self.tokenizer_class and str(self.tokenizer_class),
            "served_name": self.name,
            "live_clock": True,
            "context": self.context,
            "not_offered": self.missing,
            "notes": self._notes(),
            "parsers": {"tool": "the server's"} if self._parses_calls() else {},
        }

    def _parses_calls(self) -> bool:
        return "reply" in self.operations and self.chats["render"].tool_choice == "auto"

    def _derenders_chats(self, hello: list[int]) -> bool:
        case: Json = {
            "messages": [{"role": "user", "content": "Hello"}],
            "tools": None,
            "template_kwargs": {},
        }
        try:
            self._derender_chat({**case, "output": hello, "skip_special_tokens": True})
        except (Refusal, LookupError, TypeError):
            return False
        return True

    def _notes(self) -> list[str]:
        if not self.chats:
            return [ONLY_TOKENIZE]
        return [TOOLS_BY_TOKENIZE] if any(client.loses_tools for client in self.chats.values()) else []

    def _optional(self, path: str) -> Json:
        try:
            reply = self.client.call(path)
        except Refusal:
            return {}
        return reply if isinstance(reply, dict) else {}

    def _served_model(self, model: Json) -> tuple[str, int | None]:
        listed = self._optional("/v1/models").get("data")
        cards = {card["id"]: card for card in listed or [] if isinstance(card, dict) and "id" in card}
        name = model["served_name"]
        if name is None:
            matching = [key for key, card in cards.items() if model["name"] in (key, card.get("root"))]
            names = matching[:1] or list(cards)
            if len(names) != 1:
                raise Unavailable(f"it lists the models {list(cards)}. Name one with --served-model-name")
            name = names[0]
        elif cards and name not in cards:
            raise Unavailable(f"it does not serve {name!r}, only {list(cards)}. Check --served-model-name")
        context = cards.get(name, {}).get("max_model_len")
        return name, context if isinstance(context, int) else None

    def _offers(self, route: str, probe: Callable[[], object]) -> bool:
        try:
            probe()
        except (Refusal, LookupError, TypeError) as error:
            if isinstance(error, Refusal) and error.status >= 500 and error.status not in _ABSENT:
                raise Unavailable(f"{route} fails on a plain request ({error})") from None
            self.missing.append(route)
            return False
        return True

    def _derender_sees_prompt(self) -> bool:
        """Before 0.35 the route decodes in one shot and ignores the prompt, so it is no stream."""
        fields = self._optional("/openapi.json").get("components", {}).get("schemas", {})
        request = fields.get("DerenderCompletionRequest")
        return request is None or "prompt_token_ids" in request.get("properties", {})

    def _post(self, path: str, body: Json) -> Any:
        try:
            return self.client.call(path, {"model": self.name, **body})
        except Refusal as refusal:
            if refusal.status >= 500 and self.operations:
                self._confirm_alive(refusal)
            raise

    def _confirm_alive(self, refusal: Refusal) -> None:
        """An engine that has died fails every request, and that is no answer to this one."""
        try:
            self.client.call_for_text("/health")
        except Refusal:
            raise Unavailable("the server is no longer healthy", refusal) from None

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

    def _route(self, case: Json) -> str:
        if case.get("route", "default") != "default":
            return str(case["route"])
        # /tokenize takes no IDs, and ignores truncation without a word.
        if self.tokenizes and "ids" not in case and case.get("truncate") is None:
            return "tokenize"
        return "render" if self.renders else "engine"

    def encode(self, case: Json) -> Any:
        routes = {"tokenize": self._tokenize, "render": self._render, "engine": self._complete}
        return routes[self._route(case)](case)

    ids = encode

    def _tokenize_chat(self, body: Json) -> Rendered:
        return Rendered(self._post("/tokenize", body)["tokens"], None)

    def _render_chat(self, body: Json) -> Rendered:
        return Rendered(self._post("/v1/chat/completions/render", body)["token_ids"], None)

    def _complete_chat(self, body: Json) -> Rendered:
        reply = self._post("/v1/chat/completions", {**body, "return_token_ids": True})
        return Rendered(reply["prompt_token_ids"], None)

    def chat(self, case: Json) -> Any:
        """/tokenize skips part of what a chat request meets, so it is asked only where nothing else is."""
        route = next(iter(self.chats), None) if case["route"] == "default" else case["route"]
        sent = by_tokenize(self._tokenize_chat, case) if route is None else self.chats[route].send(case)
        return sent.ids

    def chat_template(self) -> str | None:
        """The template in use, if the server was started with --enable-tokenizer-info-endpoint."""
        template = self._optional("/tokenizer_info").get("chat_template")
        return template if isinstance(template, str) else None

    def decode(self, case: Json) -> Any:
        return self._post("/detokenize", {"tokens": case["ids"]})["prompt"]

    def stream(self, case: Json) -> Any:
        return self._derender(case["prompt"], case["output"], case["skip_special_tokens"])

    def _derender(self, prompt: list[int], output: list[int], skip: bool) -> Any:
        body = {
            "generate_responses": [
                {"choices": [{"index": 0, "token_ids": output, "finish_reason": "length"}]}
            ],
            "prompt_token_ids": [prompt],
            "completion_request": {"model": self.name, "prompt": "x", "skip_special_tokens": skip},
        }
        return self._post("/v1/completions/derender", body)["choices"][0]["text"]

    def _derender_chat(self, case: Json) -> Json:
        request = {"model": self.name, **reply_body(case)}
        if "tools" in request:
            request["tool_choice"] = self.chats["render"].tool_choice
        sampled = {"index": 0, "token_ids": case["output"], "finish_reason": "stop"}
        body = {
            "generate_response": {"choices": [sampled]},
            "prompt_token_ids": self._render_chat({**request, "max_tokens": 1}).ids,
            "chat_request": request,
        }
        return joined([self._post("/v1/chat/completions/derender", body)["choices"][0]["message"]])

    def reply(self, case: Json) -> Json:
        written = self.decode({"ids": case["output"]}) if "decode" in self.operations else ""
        return {"message": with_stable_ids(self._derender_chat(case), written)}
