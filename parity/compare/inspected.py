"""A model as one backend loaded it, which is all that a rule may look at."""

from dataclasses import dataclass
from typing import Literal, cast

import msgspec

from parity.backends import Loaded, Side
from parity.cases import Decode, Encode
from parity.cases.contract import Contract
from parity.errors import InputError
from parity.memo import once
from parity.models import Facts, Model, Profile
from parity.models.declared import as_ids
from parity.models.files import CONFIG, MISTRAL_CONFIG, advice_to_load
from parity.models.kind import ModelKind
from parity.models.pipeline import Pipeline
from parity.models.stopping import StopIds, stop_ids
from parity.records.frames import NO_LIMIT

ServedAs = Literal["chat", "completions"]


class Use(msgspec.Struct, frozen=True, kw_only=True):
    """How the model will be served, as far as the user's rows are judged by that."""

    context: int = NO_LIMIT
    context_flag: str = "--context"
    """The flag that raises the context."""
    served_as: ServedAs | None = None
    """What the user said with `--served-as`. By default, a model with a chat template serves chats."""
    apis: tuple[str, ...] = ("chat",)
    """The APIs by which clients send chats."""
    profile: Profile | None = None
    """The profile by which a table's training frames are built and recognised."""
    kind: ModelKind = "text"
    training: Contract = msgspec.field(default_factory=Contract)
    """What training had, for logged requests to be compared with."""
    training_is_unknown: bool = False
    """Only the model's own files tell which tokenizer trained it."""


@dataclass(frozen=True)
class InspectedModel:
    side: Side
    model: Model
    facts: Facts
    pipeline: Pipeline | None
    assumed_stop_ids: list[int] | None = None
    """The stop IDs, where they are known from elsewhere, such as the baseline of a tokenizer saved alone."""
    source_of_stop_ids: Model | None = None
    """The folder that a flag of `vllm serve` names in place of the model's."""
    has_config_elsewhere: bool = False
    """`--hf-config-path` names the folder of config.json."""
    use: Use = Use()  # noqa: RUF009 (it is frozen)
    reference: Side = cast("Side", None)  # noqa: RUF009
    """The side that loaded the model. It stays when `side` is replaced, to judge another backend."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reference", self.reference or self.side)

    @property
    def lacks_config(self) -> bool:
        """Whether it has weights, and no config with which vLLM could load them."""
        model = self.model.configured
        has_config = self.has_config_elsewhere or not {CONFIG, MISTRAL_CONFIG}.isdisjoint(model.files)
        return model.has_weights and not has_config

    @once
    def stops(self) -> StopIds:
        eos = self.facts.role_id("eos")
        if self.assumed_stop_ids is not None and self.source_of_stop_ids is None:
            return StopIds(sorted({*self.assumed_stop_ids, *as_ids(eos)}), [], None)
        return stop_ids(self.source_of_stop_ids or self.model, eos, self.reference.config_stop_ids)

    def round_trip(self, text: str) -> str | None:
        return self.side.ask(Decode(self.side.ask(Encode(text)).ids or [])).text

    def likely_ids(self, text: str) -> list[int]:
        """Predicts a text's IDs, so that their decoding can be asked for in the same batch as they are."""
        return self.pipeline.tokenizer.encode(text, add_special_tokens=False).ids if self.pipeline else []

    def piece(self, token_id: int) -> str:
        return (self.pipeline.pieces if self.pipeline else {}).get(token_id, f"#{token_id}")


def inspect_model(side: Loaded) -> InspectedModel:
    if side.refusal is not None:
        advice = advice_to_load(side.refusal)
        raise InputError(f"transformers cannot load {side.model.name}: {side.refusal}. {advice}")
    facts = side.facts()
    assert facts is not None
    return InspectedModel(side, side.model, facts, side.pipeline())
