"""One simulated turn of a conversation. Reports store it, so a new field needs a default."""

from typing import Any

from parity.cases import Chat, Message
from parity.cases.operations.base import StoredInput, with_options
from parity.text import as_json, quoted


class SimulatedTurn(StoredInput, frozen=True, omit_defaults=True, tag="turn"):
    messages: list[Message]
    """The conversation that the model answers."""
    written: str
    """What the model writes, up to and with the token that stops it."""
    meant: Message
    """The message that this stands for, as training data would hold it."""
    then: list[Message] = []
    """What follows the answer. With nothing, there is no next prompt."""
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    answer: str = ""
    """The part of `written` that is meant for the user."""
    reasoning: str = ""
    variation: str = ""
    """How `written` departs from the template's own spelling, if it does."""
    unvaried: str = ""
    """For a variation, the same message in the template's own spelling."""
    is_guess: bool = False
    """The template shows no calls, so these are in a common format, which the parser need not read."""
    is_likely: bool = True
    """The model can be expected to write this, with the options that the user chose."""

    @property
    def prompt(self) -> Chat:
        return Chat(self.messages, tools=self.tools, template_kwargs=self.template_kwargs)

    def describe(self) -> str:
        return with_options(
            f"the answer {quoted(self.written, 300)} to {as_json(self.messages, 200)}",
            then=[each.get("role") for each in self.then],
            tools=self.tools,
            template_kwargs=self.template_kwargs,
        )
