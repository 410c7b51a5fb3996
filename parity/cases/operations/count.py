"""Asks how many tokens a prompt has, of a server that does not tell its IDs."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from parity.cases.answer import Answer, ErrorKind
from parity.cases.operations.base import Operation
from parity.cases.operations.chat import Chat
from parity.cases.operations.encode import Encode
from parity.cases.operations.padded_chat import PaddedChat
from parity.cases.shrink import Shrinker

_UNIT = " tokens"


class Count(Operation, frozen=True, tag="count"):
    """Its answer is a text such as `31 tokens`, so that nothing can take equal counts for equal IDs."""

    prompt: Chat | PaddedChat | Encode

    def unusual_options(self) -> dict[str, object]:
        """No server has the last: a plain request has no options, and a completion gets special tokens."""
        is_chat = isinstance(self.prompt, Chat)
        is_plain = len(self.prompt.needs) == 1 and getattr(self.prompt, "add_special_tokens", True)
        is_prefill = getattr(self.prompt, "continue_final_message", False)
        return {"chat": is_chat, "text": not is_chat, "options": is_prefill or not is_plain}

    def questions(self) -> list[Any]:
        return [self.prompt]

    def right_answer(self, answers: Sequence[Answer]) -> Answer:
        ids = answers[0].ids
        return answers[0] if ids is None else Answer(text=f"{len(ids)}{_UNIT}")

    def agree(self, expected: Answer, actual: Answer) -> bool:
        """A reply with no count shows no difference. Like a refusal, it is never counted as compared."""
        return actual.error_kind == ErrorKind.NO_COUNT or super().agree(expected, actual)

    def as_asked(self, is_served: bool) -> "Count":
        return Count(self.prompt.as_asked(is_served))

    def fits_final_answer(self, treatment: str) -> bool:
        return self.prompt.fits_final_answer(treatment)

    def on_date(self, date: str) -> Self | None:
        prompt = self.prompt.on_date(date)
        return None if prompt is None else replace(self, prompt=prompt)

    def simplify(self, shrinker: Shrinker) -> None:
        """Each try would be one more request than the user was told of."""

    def contents(self) -> list[str]:
        return self.prompt.contents()

    def describe(self) -> str:
        return f"count the tokens of: {self.prompt.describe()}"

    def kind_of_difference(self, expected: Answer, actual: Answer) -> str:
        """Returns a key that prompts share if they have one shape, and their counts are off alike."""
        right, served = tokens_in(expected), tokens_in(actual)
        excess = served - right if right and served else (right is None, served is None)
        chat = self.prompt if isinstance(self.prompt, Chat) else Chat([])
        first_is_system = any(each.get("role") == "system" for each in chat.messages[:1])
        return str((excess, len(chat.messages), first_is_system, len(chat.tools or ())))


def tokens_in(answer: Answer) -> int | None:
    """Returns the number in an answer to a `Count`, or None for a refusal."""
    number = (answer.text or "").removesuffix(_UNIT)
    return int(number) if number.isdecimal() else None
