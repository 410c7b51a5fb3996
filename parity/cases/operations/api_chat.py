"""A chat that a client sends by the Responses API or the Messages API."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import asdict

from parity.cases.operations.chat import WITH_IMAGES, Chat
from parity.cases.operations.padded_chat import PaddedChat
from parity.cases.shrink import Shrinker

OtherApi = Literal["responses", "messages"]
Api = Literal["chat", "responses", "messages"]
API_TITLES = {"responses": "the Responses API", "messages": "the Messages API"}


def other_apis(apis: Sequence[str]) -> list[OtherApi]:
    every: tuple[OtherApi, ...] = ("responses", "messages")
    return [api for api in every if api in apis]


class _Sent(Chat, frozen=True, tag="chat", kw_only=True):
    """What an adapter is sent. Its `chat` method answers."""

    api: OtherApi
    body: dict[str, Any] | None


class ApiChat(PaddedChat, frozen=True, tag="api-chat", kw_only=True):
    """Its other fields are the chat as training holds it, whose IDs it must get."""

    api: OtherApi
    body: dict[str, Any] | None = None
    """The request as a log holds it. Without one, the chat is spelled as that API's clients would."""

    @staticmethod
    def of(chat: Chat, api: OtherApi, body: dict[str, Any] | None = None) -> "ApiChat":
        return ApiChat(**asdict(chat), api=api, body=body)

    @property
    def operation(self) -> str:
        return f"chat:{self.api}"

    @property
    def needs(self) -> frozenset[str]:
        """A backend that takes images takes them by each of its APIs."""
        return frozenset(WITH_IMAGES if each.endswith(":image") else each for each in super().needs)

    def as_trained(self) -> Chat:
        fields = {name: getattr(self, name) for name in Chat.__struct_fields__}
        return PaddedChat(**fields, padded=self.padded) if self.padded else Chat(**fields)

    def questions(self) -> list[Any]:
        return self.as_trained().questions()

    def as_asked(self, is_served: bool) -> Chat:
        chat: Chat = self.as_trained().as_asked(is_served)
        return _Sent(**asdict(chat), api=self.api, body=self.body) if is_served else chat

    def simplify(self, shrinker: Shrinker) -> None:
        # A logged request and its chat must not shrink apart.
        if self.body is None or shrinker.attempt(body=None):
            super().simplify(shrinker)

    def describe(self) -> str:
        return f"by {API_TITLES[self.api]}: {super().describe()}"
