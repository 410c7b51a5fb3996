"""A prompt with its completion. A trainer encodes the two as one, and a server is sent the prompt alone."""

from typing import Any

from parity.cases import Chat, Encode
from parity.cases.operations.base import Message, StoredInput, with_options
from parity.cases.shrink import Shrinker
from parity.text import as_json

Part = str | list[Message]


class Completion(StoredInput, frozen=True, omit_defaults=True, tag="completion"):
    """Its two parts are both texts, or both lists of messages."""

    prompt: Part
    completion: Part
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if type(self.prompt) is not type(self.completion):
            raise ValueError("a prompt and its completion must both be texts, or both be lists of messages")

    @staticmethod
    def between(served: Encode | Chat, trained: Encode | Chat) -> "Completion":
        if isinstance(served, Encode) and isinstance(trained, Encode):
            return Completion(served.text, trained.text[len(served.text) :])
        assert isinstance(served, Chat) and isinstance(trained, Chat)
        rest = trained.messages[len(served.messages) :]
        return Completion(served.messages, rest, trained.tools, trained.template_kwargs)

    def cases(self) -> tuple[Encode, Encode] | tuple[Chat, Chat]:
        """Returns the case for what is served, and the one for what is trained."""
        if isinstance(self.prompt, str):
            return Encode(self.prompt, True), Encode(f"{self.prompt}{self.completion}", True)
        assert isinstance(self.completion, list)
        options: dict[str, Any] = {"tools": self.tools, "template_kwargs": self.template_kwargs}
        return Chat(self.prompt, True, **options), Chat(self.prompt + self.completion, False, **options)

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.reset(tools=None, template_kwargs={})
        shorten = shrinker.shorten if isinstance(self.prompt, str) else shrinker.shorten_with_members
        shorten("prompt")
        shorten("completion")

    def describe(self) -> str:
        return with_options(
            f"the prompt {as_json(self.prompt)} and the completion {as_json(self.completion)}",
            tools=self.tools,
            template_kwargs=self.template_kwargs,
        )
