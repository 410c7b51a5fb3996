"""Rows of a server's log and of a trainer's rollouts. Reports store some, so a new field needs a default."""

from typing import Any

import msgspec

from parity.cases import ApiChat, Chat, Encode, TokenIds, TokenPrompt
from parity.cases.operations.base import StoredInput
from parity.text import as_json, plural, quoted

Request = Chat | ApiChat | Encode | TokenPrompt


class LoggedPrompt(StoredInput, frozen=True, omit_defaults=True, tag="prompt"):
    case: Request
    """The request as the client spelled it."""
    ids: TokenIds | None = None
    """The IDs that the server reported."""
    add_special_tokens: bool = False
    """This and `truncate` are a chat's options, which apply once it is rendered."""
    truncate: int | None = None
    hides_tools: bool = False
    """Its `tool_choice` is `none`, so a server may be set to leave the tools out."""
    count: int | None = None
    """The server's `usage.prompt_tokens`, where no logged IDs have that length."""
    hides_arguments: bool = False
    """The log leaves out a request's `chat_template_kwargs`, as LiteLLM's does."""
    is_scored: bool = False
    """The client asks for the prompt's own log probabilities, so the prompt need not ask for an answer."""
    sglang_arguments: dict[str, Any] = {}
    """What SGLang makes of the request's `thinking` and `reasoning`, which vLLM ignores."""
    forced_tool: str | None = None
    """The tool that its `tool_choice` names. SGLang leaves the others out."""
    hides_order: bool = False
    """It offers tools, and the log has put the keys of its objects in an order of its own."""

    def describe(self) -> str:
        return self.case.describe()


class LoggedOutput(StoredInput, frozen=True, omit_defaults=True, tag="output"):
    ids: TokenIds
    text: str | None = None
    """A completion's text, or a message's content."""
    reasoning: str = ""
    calls: list[dict[str, Any]] = []
    stop: list[str] = []
    echo: bool = False
    echoed: str = ""
    """The text that `echo` puts before the output, where the request shows it."""
    stop_ids: list[int] = []
    """The IDs that stop this request, beside the model's own."""
    ignore_eos: bool = False
    min_tokens: int = 0
    is_cut: bool = False
    """It ended at `max_tokens`, or was aborted."""

    def describe(self) -> str:
        return f"the output {as_json(self.ids)}, logged as {quoted(self.text or self.reasoning)}"


class LoggedRequest(msgspec.Struct, frozen=True, omit_defaults=True, tag="request"):
    prompts: list[LoggedPrompt]
    outputs: list[LoggedOutput] = []
    gap: str | None = None
    """Why the row, or a part of it, cannot be compared."""
    apart: bool = False
    """It is plainly no request that the model saw."""


class LoggedTurns(StoredInput, frozen=True, omit_defaults=True, tag="turns"):
    """One turn of a rollout, and the prompt of the next."""

    prompt: TokenIds
    output: TokenIds
    next_prompt: TokenIds
    turn: int = 2
    """The turn that `next_prompt` opens, counted from 1."""
    next_output: TokenIds = []
    """What was sampled for `next_prompt`, unless a later turn is known to follow."""

    def describe(self) -> str:
        return (
            f"a prompt of {plural(len(self.prompt), 'token')} with {len(self.output):,} sampled, "
            f"and a next prompt of {len(self.next_prompt):,}"
        )
