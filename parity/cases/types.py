"""One operation, its input and every option; and what a backend made of it.

These are stored in reports, snapshots and repro files. A new field needs a default that keeps
the old meaning, and a name in `needs`, so that backends which lack it are not asked.
"""

from typing import Annotated, Any, Literal, get_args

import msgspec

FROZEN_DATE = "2025-07-08"

TokenIds = list[Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]]
ServerRoute = Literal["default", "render", "engine"]
"""A server turns text into IDs in several places: /tokenize, its render routes, and its engine."""


class _Case(msgspec.Struct, frozen=True, tag_field="operation"):
    @property
    def operation(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def needs(self) -> frozenset[str]:
        """What a backend must declare to be asked: the operation, and each unusual option."""
        options = (f"{self.operation}:{name}" for name, used in self._unusual().items() if used)
        return frozenset((self.operation, *options))

    def _unusual(self) -> dict[str, object]:
        return {}


class Encode(_Case, frozen=True, tag="encode"):
    text: str
    add_special_tokens: bool = False
    split_special_tokens: bool = False
    pair: str | None = None
    truncate: int | None = None
    """Keep this many tokens, from the end, as vLLM's `truncate_prompt_tokens` does."""
    route: ServerRoute = "default"

    def _unusual(self) -> dict[str, object]:
        return {
            "split-special": self.split_special_tokens,
            "pair": self.pair is not None,
            "truncate": self.truncate is not None,
            self.route: self.route != "default",
        }


class Decode(_Case, frozen=True, tag="decode"):
    ids: TokenIds
    skip_special_tokens: bool = False
    clean_up: bool | None = False
    """`clean_up_tokenization_spaces`; None leaves it to the folder's configuration."""

    def _unusual(self) -> dict[str, object]:
        return {"skip-special": self.skip_special_tokens}


class Stream(_Case, frozen=True, tag="stream"):
    """The text of `output`, decoded one ID at a time after `prompt`."""

    prompt: TokenIds
    output: TokenIds
    skip_special_tokens: bool = True
    stop: list[str] = []
    slow: bool = False
    """Use vLLM's slow detokenizer, which its derender route and its other tokenizer modes use."""

    def _unusual(self) -> dict[str, object]:
        return {"stop": self.stop, "slow": self.slow}


class Chat(_Case, frozen=True, tag="chat"):
    messages: list[dict[str, Any]]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] = {}
    date: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d$")] = FROZEN_DATE
    template: str | None = None
    """Replaces the folder's template."""
    route: ServerRoute = "default"

    def _unusual(self) -> dict[str, object]:
        return {"template": self.template is not None, self.route: self.route != "default"}


class TokenPrompt(_Case, frozen=True, tag="ids"):
    """A prompt sent as IDs, which must reach the model unchanged."""

    ids: TokenIds


class Batch(_Case, frozen=True, tag="batch"):
    """Texts encoded in one call, with no padding asked for; the answer is the rows, joined."""

    texts: list[str]


class Pad(_Case, frozen=True, tag="pad"):
    """Texts encoded as one padded batch; the answer is the rows, joined. EOS stands in for a missing pad."""

    texts: list[str]


Case = Encode | Decode | Stream | Chat | TokenPrompt | Batch | Pad
OPERATIONS = frozenset(str(kind.__struct_config__.tag) for kind in get_args(Case))


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    ids: list[int] | None = None
    text: str | None = None
    """The result of a decode or a stream. Beside a chat's IDs, the rendered prompt, if known."""
    error: str | None = None
    fatal: bool = False
    """The worker crashed or hung on this case, twice."""

    def agrees_with(self, other: "Answer") -> bool:
        if self.fatal or other.fatal:
            return False
        if self.error is not None or other.error is not None:
            return self.error is not None and other.error is not None
        return self.ids == other.ids and (self.ids is not None or self.text == other.text)


def case_key(case: Case) -> bytes:
    return msgspec.json.encode(case)
