"""What every operation says about itself: how it is compared, shrunk and shown.

Reports, snapshots and repro files store cases, and a waiver covers a user's row by its digest. So a released
operation gains no field. A new option is a new operation.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec.structs import replace

from parity.cases.answer import Answer
from parity.cases.shrink import Shrinker
from parity.cases.snippets import Library
from parity.models.pipeline import Pipeline
from parity.text import as_json

Message = dict[str, Any]
Date = Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d$")]
FROZEN_DATE = "2025-07-08"
TokenIds = list[Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]]
ServerRoute = Literal["default", "render", "engine"]
"""A server turns text into IDs in several places: /tokenize, its render routes, and its engine."""


@cache
def _needs(operation: str, *options: str) -> frozenset[str]:
    return frozenset((operation, *(f"{operation}:{name}" for name in options)))


class StoredInput(msgspec.Struct, frozen=True, tag_field="operation"):
    """An input that a report can store and show: an operation, or a row or a turn that a rule judges."""

    @property
    def operation(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def input_text(self) -> str | None:
        """The input, where it is one text."""
        return None

    def describe(self) -> str:
        """Returns one safe line with the operation, its input and every option that matters."""
        raise NotImplementedError


class Operation(StoredInput, frozen=True):
    """A subclass holds one input with all its options. Its tag names the adapter's method that answers."""

    @property
    def needs(self) -> frozenset[str]:
        """What a backend must declare to be asked: the operation, and each unusual option in use."""
        options = self.unusual_options()
        return _needs(self.operation, *compress(options, options.values()))

    def unusual_options(self) -> dict[str, object]:
        """Returns the options that not every backend has, each with a true value if this case uses it."""
        return {}

    def questions(self) -> list[Any]:
        """Returns the cases that the reference is asked, in order to know the right answer to this one.

        A route belongs to a server, so the reference is asked without it.
        """
        return [self if getattr(self, "route", "default") == "default" else replace(self, route="default")]

    def right_answer(self, answers: Sequence[Answer]) -> Answer:
        """Works out the right answer from the reference's answers to `questions`."""
        return answers[0]

    def agree(self, expected: Answer, actual: Answer) -> bool:
        return expected.agrees_with(actual)

    def as_asked(self, is_served: bool) -> Any:
        """Returns the case that an adapter is sent: a server's, or one that stands for training."""
        return self

    def fits_final_answer(self, treatment: str) -> bool:
        """Tells whether a backend can be asked this, given its trait `final_answer`."""
        return True

    def on_date(self, date: str) -> Self | None:
        """Returns the same case on another day, or None if the date is no input of this operation."""
        return replace(self, date=date) if "date" in self.__struct_fields__ else None

    def answer_with(self, pipeline: Pipeline) -> Answer:
        """Runs the case on a bare pipeline. `backends.Local` lists the operations that can."""
        raise NotImplementedError

    def with_template_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Returns the case with these arguments for the chat template, wherever it does not set its own."""
        return self

    def simplify(self, shrinker: Shrinker) -> None:
        """Tries once each way of making this case smaller."""
        raise NotImplementedError

    def contents(self) -> list[str]:
        """Returns the texts in the input that are meant to reach the model as they are."""
        return []

    def snippet(self, library: Library) -> str | None:
        """Returns Python code that asks a library's `tokenizer` this case, if there is a short call."""
        return None

    def http_request(self) -> tuple[str, dict[str, Any]] | None:
        """Returns the path and the body with which a vLLM server is asked this case."""
        return None


def with_options(head: str, **options: Any) -> str:
    """Adds to a description the options that are in use."""
    shown = [
        f"{name}={as_json(value, 80)}" for name, value in options.items() if value and value != "default"
    ]
    return f"{head}  ({', '.join(shown)})" if shown else head
