"""Turns a conversation into IDs, through the chat template."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from msgspec.structs import replace

from parity.cases.operations.base import FROZEN_DATE, Date, Message, Operation, ServerRoute, with_options
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library, keywords, literal
from parity.data import images
from parity.text import as_json

WITH_IMAGES = "chat:image"


class Chat(Operation, frozen=True, tag="chat"):
    messages: list[Message]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    date: Date = FROZEN_DATE
    template: str | None = None
    """A template to use in place of the folder's."""
    route: ServerRoute = "default"

    def unusual_options(self) -> dict[str, object]:
        is_routed = self.route != "default"
        return {"template": self.template is not None, self.route: is_routed, "image": self.has_images}

    @property
    def has_images(self) -> bool:
        return any(map(images.is_image, images.media_in(self.messages)))

    def _with_images(self, change: Callable[[images.Part], images.Part | None]) -> Self:
        if not self.has_images:
            return self
        messages = images.with_media(
            self.messages, lambda part: change(part) if images.is_image(part) else part
        )
        return replace(self, messages=messages)

    def without_images(self) -> Self:
        return self._with_images(lambda _: None)

    def with_images_opened_by(self, library: str) -> Self:
        return self._with_images(lambda part: part | {images.OPENED_BY: library})

    def as_asked(self, is_served: bool) -> "Chat":
        if not is_served:
            return self
        return self._with_images(lambda part: {"type": "image_url", "image_url": {"url": part["url"]}})

    def fits_final_answer(self, treatment: str) -> bool:
        if treatment == "prompted":
            return self.add_generation_prompt != self.continue_final_message
        if treatment == "as-asked" or not self.messages or self.messages[-1].get("role") != "assistant":
            return treatment == "as-asked" or not self.continue_final_message
        return self.continue_final_message == (treatment == "continued")

    def without_final_answer(self) -> Self:
        """Returns the prompt that a server is sent for the last message."""
        return replace(self, messages=self.messages[:-1], add_generation_prompt=True)

    def with_template_defaults(self, defaults: Mapping[str, Any]) -> Self:
        return replace(self, template_kwargs={**defaults, **self.template_kwargs})

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(route="default", tools=None, template_kwargs={})
        shrinker.attempt(messages=shrinker.probe._with_images(images.drawn_like).messages)
        shrinker.shorten_with_members("messages")

    def contents(self) -> list[str]:
        messages = self.without_images().messages
        return list(_strings_in([[each.get("content"), each.get("tool_calls")] for each in messages]))

    def describe(self) -> str:
        return with_options(
            f"chat {as_json(images.described(self.messages))}",
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            tools=self.tools,
            template_kwargs=self.template_kwargs,
            template=self.template,
            route=self.route,
        )

    def _request_options(self) -> dict[str, Any]:
        return {
            "add_generation_prompt": self.add_generation_prompt,
            "continue_final_message": self.continue_final_message,
            "tools": self.tools,
            "chat_template": self.template,
        }

    def snippet(self, library: Library) -> str | None:
        if library not in (Library.TRANSFORMERS, Library.SWAPPED_TRANSFORMERS) or self.has_images:
            return None
        return (
            f"# A template that prints the date was given {literal(self.date)}.\n"
            f"print(tokenizer.apply_chat_template({literal(self.messages)}"
            f"{keywords(**self._request_options())}, return_dict=False, **{literal(self.template_kwargs)}))"
        )

    def http_request(self) -> tuple[str, dict[str, Any]]:
        return "/v1/chat/completions/render", {
            "messages": self.as_asked(is_served=True).messages,
            **self._request_options(),
            "chat_template_kwargs": self.template_kwargs,
        }


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(member)
