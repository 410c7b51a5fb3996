"""Checks that vLLM can load an adapter, and that the flags make it do so."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from parity.backends import Loaded
from parity.causes import Cause
from parity.compare.verdicts import Violation
from parity.models import Model
from parity.models.files import ADAPTER_CONFIG
from parity.models.weights import read_weights, tensor_names
from parity.rules.adapter_loads import RULE
from parity.run.audits import judged_without_input
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.served_files import loads_adapter
from parity.run.session import Session

ADAPTER = "adapter"
_AT_RUN_TIME = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"
_NO_FLAGS = "the flags load no adapter, so this one is taken to be loaded by your own code"


class AdapterNeeds(msgspec.Struct):
    refusal: str | None
    rank: int
    """The least `--max-lora-rank` with which vLLM takes it."""
    default_rank: int
    given_rank: int
    enabled: bool


def adapter_needs(side: Loaded, adapter: Model) -> AdapterNeeds:
    needs = side.call("adapter_needs", adapter.settings(ADAPTER_CONFIG), tensor_names(adapter))
    return msgspec.convert(needs, AdapterNeeds)


def beyond_base_embedding(session: Session) -> Violation | None:
    base, inspected = session.files.release().served_base, session.sides.inspected()
    rows = base and (read_weights(base).input_rows or base.config_value("vocab_size"))
    if base is None or type(rows) is not int:
        return None
    last = inspected.facts.size - 1
    # Some base models have unused tokens with no row of their own.
    if last < rows or ((of_base := session.sides.of_base(base).facts()) and last < of_base.size):
        return None
    summary = (
        f"the adapter's tokenizer has the ID {last}, and the base model's embedding has {rows} rows. "
        "vLLM does not resize it, so the adapter must be merged"
    )
    return Violation(summary, "new-ids", values={"the highest ID": last, "the base model's rows": rows})


def _unloaded(session: Session, side: Loaded, adapter: Model, outcome: Outcome) -> Iterator[Violation]:
    needs, flags = adapter_needs(side, adapter), session.sides.serve_flags()
    kind = adapter.settings(ADAPTER_CONFIG).get("peft_type") or "LORA"
    if refusal := needs.refusal if kind == "LORA" else f"its peft_type is {kind}, and not LORA":
        summary = f"vLLM does not load this adapter, so it must be merged: {refusal.rstrip('.')}"
        yield Violation(summary, "refused", values={ADAPTER_CONFIG: adapter.digests().get(ADAPTER_CONFIG)})
        return
    if not (needs.enabled or flags.adapters()):
        outcome.notes.append(_NO_FLAGS)
        return
    lacking = {
        "--enable-lora": not needs.enabled,
        f"--max-lora-rank {needs.rank}": needs.given_rank < needs.rank,
    }
    is_loaded_later = not flags.adapters() and os.environ.get(_AT_RUN_TIME, "").lower() in ("1", "true")
    if not (is_loaded_later or loads_adapter(flags, session.files.release())):
        lacking["--lora-modules NAME=FOLDER"] = True
    for flag in filter(lacking.get, lacking):
        yield Violation(
            f"vLLM does not serve this adapter without {flag}",
            flag.split()[0].strip("-"),
            values={"the flags lack": flag},
            cause=Cause.LOADER_ROUTING,
            fix=f"Serve with {flag}. `parity serve-config` writes all the flags that the adapter needs.",
        )


@dataclass(frozen=True)
class AdapterCell(PlannedCell):
    def run(self, session: Session, outcome: Outcome) -> None:
        side, adapter = session.sides.chosen(self.backend), session.files.release().adapter
        assert adapter is not None
        if side.refusal is not None or "stream" not in side.operations:
            outcome.not_applicable = f"{side.name} cannot be asked whether it loads an adapter"
        else:
            judged_without_input(RULE, 1, list(_unloaded(session, side, adapter, outcome)), outcome)
