"""Sends a prompt as IDs."""

from collections.abc import Sequence
from typing import Any

from parity.cases.answer import Answer
from parity.cases.operations.base import Operation, TokenIds
from parity.cases.shrink import Shrinker
from parity.text import as_json


class TokenPrompt(Operation, frozen=True, tag="ids"):
    """A prompt sent as IDs, which must reach the model unchanged."""

    ids: TokenIds

    def questions(self) -> list[Any]:
        return []

    def right_answer(self, answers: Sequence[Answer]) -> Answer:
        return Answer(self.ids)

    def simplify(self, shrinker: Shrinker) -> None:
        shrinker.shorten("ids")

    def describe(self) -> str:
        return f"prompt {as_json(self.ids)}"

    def http_request(self) -> tuple[str, dict[str, Any]]:
        return "/v1/completions/render", {"prompt": self.ids}
