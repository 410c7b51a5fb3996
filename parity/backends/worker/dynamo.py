"""NVIDIA Dynamo's front end, which has a tokenizer and a template engine of its own."""

from __future__ import annotations

from contextlib import suppress
from typing import ClassVar

from .adapter import Json, Rendered, Unavailable
from .chat_client import ChatClient
from .http_client import Client
from .http_server import HttpServer, token_ids

_ONE_TOKEN = {"max_tokens": 1, "nvext": {"extra_fields": ["prompt_token_ids"]}}


def dynamo_version(client: Client) -> str | None:
    """Returns None if the server is not Dynamo."""
    with suppress(Unavailable, LookupError, TypeError):
        about = client.optional("/openapi.json")["info"]
        return str(about["version"]) if "Dynamo" in about["title"] else None
    return None


class Dynamo(HttpServer):
    operations = ("encode", "ids", "chat")
    traits: ClassVar[Json] = {"program": "Dynamo"}

    def __init__(self, model: Json, client: Client, version: str) -> None:
        super().__init__(model, client)
        self.version = version
        if not model["generate"]:
            raise Unavailable(
                "it is Dynamo, which tells a prompt's IDs only when it generates. Add --generate, "
                "and it is asked for one token for each case"
            )
        if not self._offers("nvext.prompt_token_ids", lambda: token_ids(self.encode({"text": "Hello"}))):
            raise Unavailable(f"Dynamo {version} does not return `prompt_token_ids` in `nvext`. Upgrade it")
        self._chats = ChatClient(lambda body: Rendered(self._prompt_ids("/v1/chat/completions", body)))

    def details(self) -> Json:
        return {
            **super().details(),
            "versions": {"dynamo": self.version},
            "context": self.context,
            "notes": ["Dynamo has no route that decodes, so only prompts were compared"],
        }

    def _prompt_ids(self, route: str, body: Json) -> list[int]:
        return list(self._post(route, {**body, **_ONE_TOKEN})["nvext"]["prompt_token_ids"])

    def encode(self, case: Json) -> list[int]:
        """Its completions take no `add_special_tokens`, so a text has one answer, whichever was asked."""
        return self._prompt_ids("/v1/completions", {"prompt": case["text"]})

    def ids(self, case: Json) -> list[int]:
        return self._prompt_ids("/v1/completions", {"prompt": case["ids"]})

    def chat(self, case: Json) -> Rendered:
        return self._chats.send(case)
