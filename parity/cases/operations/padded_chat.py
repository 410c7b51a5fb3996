"""A chat from Parquet or Arrow, whose objects have a null for each key that only other rows use."""

from typing import Any, Literal

from msgspec.structs import asdict

from parity.cases.operations.chat import Chat
from parity.data.padding import without_padding


class PaddedChat(Chat, frozen=True, tag="padded-chat"):
    """`datasets` hands these nulls to a trainer's template, and no client sends them to a server."""

    padded: list[Literal["messages", "tools", "template_kwargs"]] = []
    """The fields in which a null is padding."""

    @property
    def operation(self) -> str:
        return "chat"

    def as_asked(self, is_served: bool) -> Chat:
        fields = asdict(self)
        padded = fields.pop("padded")
        chat = Chat(**fields | {name: without_padding(fields[name]) for name in padded if is_served})
        return chat.as_asked(is_served)

    def http_request(self) -> tuple[str, dict[str, Any]]:
        return self.as_asked(is_served=True).http_request()
