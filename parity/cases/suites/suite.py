"""A suite is a seeded list of cases, built for one model."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from parity.cases import Answer, Case, Chat, Decode, Encode, Stream, case_key
from parity.memo import Cached, uncached
from parity.models import Facts, Model, Profile
from parity.models.kind import GENERATING, ModelKind
from parity.models.pipeline import Pipeline
from parity.records import Layout, Route
from parity.records.frames import Encoder

Depth = Literal["quick", "full"]
_STREAMED_TOKENS = 300


@dataclass(frozen=True)
class SuiteInputs:
    """What a suite is built from: the model as the reference reads it, and the run's options."""

    facts: Facts
    pipeline: Pipeline | None
    """It is None for a tokenizer that is not built on `tokenizers`."""
    encode: Encoder
    render: Callable[[Sequence[Chat]], list[Answer]]
    profile: Callable[[], Profile]
    seed: int = 0
    depth: Depth = "quick"
    route: Route = "ids"
    kind: ModelKind = "text"
    model: Model | None = None
    """Its files, for a suite whose probes depend on more than the tokenizer."""
    apis: Sequence[str] = field(default=("chat",), kw_only=True)
    cached: Cached = field(default=uncached, kw_only=True)
    """Keeps probes that are slow to make from one run to the next."""

    def random(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed}/{purpose}")

    def special_texts(self, most: int = 6) -> list[str]:
        """Returns the texts of the special tokens that have a role, and then of the first of the others."""
        tokens = (*self.facts.roles.values(), *self.facts.special_tokens)
        return list(dict.fromkeys(token.content for token in tokens))[:most]

    def round_trips(self, texts: Sequence[str]) -> list[Case]:
        """Returns cases that encode, decode and stream each text, with special tokens and without."""
        prompt = self.encode(["Hello"], True)[0]
        cases: list[Case] = [Encode(text, added) for text in texts for added in (False, True)]
        for ids in self.encode(texts, True):
            for skip in (False, True):
                cases.append(Decode(ids, skip))
                if ids and self.kind in GENERATING:  # A stream has at least one step.
                    cases.append(Stream(prompt, ids[:_STREAMED_TOKENS], skip))
        return cases


class Coverage(msgspec.Struct, frozen=True):
    """How much of the tokenizer the vocabulary suite exercises."""

    entries: int
    entries_encoded: int
    merges: int
    merges_live: int
    """The merges that are the last step in forming their own token. No other merge ever fires."""
    merges_fired: int


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    own_data: bool = False
    """The inputs are the user's, not our probes."""
    layout: Layout | None = None
    profile: Profile | None = None
    coverage: Coverage | None = None
    origins: dict[bytes, str] = field(default_factory=dict)
    """Where in the user's file each case came from, by `case_key`."""
    table_digest: str | None = None
    """The digest of the table's values, whatever pandas makes of them as JSON."""
    note: str | None = None
    """Why there are no cases."""
    controls: list[Case] = field(default_factory=list)
    """A snapshot records these too, since it cannot be asked when a cause is looked for."""


def unique(cases: Iterable[Case]) -> list[Case]:
    return list({case_key(case): case for case in cases}.values())


def by_each_route(cases: Iterable[Case]) -> list[Case]:
    """Returns the cases, and then each plain text and chat again for each of a server's other routes."""
    cases = list(cases)
    plain = [case for case in cases if isinstance(case, Encode | Chat) and len(case.needs) == 1]
    return cases + [
        msgspec.structs.replace(case, route=route) for route in ("render", "engine") for case in plain
    ]


def packed(probes: Sequence[str], separator: str, size: int) -> list[str]:
    """Joins many small probes into each text, since most of a backend's cost is paid for each request."""
    return [separator.join(probes[start : start + size]) for start in range(0, len(probes), size)]
