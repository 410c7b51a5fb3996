"""SGLang's routes, as a client asks them, and a running SGLang server."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, ClassVar

from .adapter import Json, Rendered, Unavailable
from .http_client import Client, Refusal
from .http_server import HttpServer, NoRouteToIds, token_ids
from .wire_form import chat_body

CHAT_ROUTE = "/v1/chat/completions"
HELLO_TEXT = {"text": "Hello", "add_special_tokens": True}
ONE_TOKEN = {"max_tokens": 1, "return_token_ids": True}
LAST_ANSWERS = (
    "its chat route always opens an answer, so a chat that ends in one was compared up to that answer"
)


def sglang_chat_body(case: Json) -> Json:
    """The chat route has no `add_generation_prompt`, and with that key /tokenize takes another path."""
    return {key: value for key, value in chat_body(case).items() if key != "add_generation_prompt"}


def prompt_ids(reply: Any) -> list[int]:
    try:
        return token_ids(reply["choices"][0]["prompt_token_ids"])
    except (LookupError, TypeError):
        raise Unavailable("SGLang was asked for a prompt's IDs, and its reply has none") from None


def is_sglang(client: Client) -> bool:
    """Recognises it behind a gateway, which gives its models another owner."""
    with suppress(Unavailable):
        return {"tokenizer_path", "is_generation"} <= client.optional("/model_info").keys()
    return False


class SglangRoutes:
    def _post(self, path: str, body: Json) -> Any:
        raise NotImplementedError

    def _tokens(self, body: Json) -> list[int]:
        reply = self._post("/tokenize", body)
        if not (isinstance(reply, dict) and isinstance(reply.get("tokens"), list)):
            raise Unavailable("SGLang's /tokenize answered with no `tokens`")
        return list(reply["tokens"])

    def _tokenize(self, case: Json) -> list[int]:
        return self._tokens({"prompt": case["text"], "add_special_tokens": case["add_special_tokens"]})

    def _chat_route(self, case: Json) -> Rendered:
        return Rendered(prompt_ids(self._post(CHAT_ROUTE, {**sglang_chat_body(case), **ONE_TOKEN})))

    def decode(self, case: Json) -> Any:
        body = {"tokens": case["ids"], "skip_special_tokens": case.get("skip_special_tokens", False)}
        return self._post("/detokenize", body)["text"]


class SglangServer(HttpServer, SglangRoutes):
    traits: ClassVar[Json] = {"program": "SGLang", "may_be_rust_front_end": False, "final_answer": "prompted"}

    def __init__(self, model: Json, client: Client) -> None:
        super().__init__(model, client)
        if not self._offers(
            "/tokenize", lambda: token_ids(self._post("/tokenize", {"prompt": "a"})["tokens"])
        ):
            raise NoRouteToIds("it is SGLang, and its /tokenize gives no IDs")
        hello = {"messages": [{"role": "user", "content": "Hello"}]}
        self._generates = bool(model["generate"]) and self._offers(
            "return_token_ids", lambda: self._returns_ids({**hello, **ONE_TOKEN})
        )
        if model["generate"] and not self._generates and self._tokenizes(hello):
            raise Unavailable(
                "it is SGLang, and its chat route does not return `prompt_token_ids`. Upgrade it, or leave "
                "out --generate"
            )
        if not model["generate"]:
            self.missing.append("generation (not asked for)")
        self.operations = ("encode", "chat", *(["chat:engine"] if self._generates else []))
        if self._offers("/detokenize", lambda: self.decode({"ids": self.encode(HELLO_TEXT)})):
            self.operations += ("decode", "decode:skip-special")
        about = client.optional("/server_info")
        # Its memory may hold less than the model's context, and it keeps a margin beside the prompt.
        self._version, self.context = about.get("version"), about.get("max_req_len") or self.context
        longest_prompt = about.get("max_req_input_len")
        self._too_long = longest_prompt + 1 if isinstance(longest_prompt, int) else self.context

    def _returns_ids(self, body: Json) -> None:
        token_ids(self._post(CHAT_ROUTE, body)["choices"][0]["prompt_token_ids"])

    def _tokenizes(self, body: Json) -> bool:
        try:
            return bool(self._tokens(body))
        except Refusal:
            return False

    def _confirm_alive(self, refusal: Refusal) -> None:
        """Its /health generates a token. A server whose engine dies ends, and then nothing answers."""
        self.client.optional("/v1/models")

    def details(self) -> Json:
        return {
            **super().details(),
            "versions": {"sglang": str(self._version)} if self._version else {},
            "context": self._too_long,
            "notes": [LAST_ANSWERS],
        }

    def encode(self, case: Json) -> list[int]:
        return self._tokenize(case)

    def chat(self, case: Json) -> Rendered:
        if case["route"] == "engine":
            return self._chat_route(case)
        return Rendered(self._tokens(sglang_chat_body(case)))
