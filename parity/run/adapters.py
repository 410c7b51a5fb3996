"""Checks that vLLM can load an adapter, and that the flags make it do so."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from parity.backends import Loaded
from parity.backends.worker.sglang_flags import is_about_adapters
from parity.causes import Cause
from parity.compare.verdicts import Violation
from parity.models import Model
from parity.models.files import ADAPTER_CONFIG, CANNOT_BE_MERGED, CONFIG
from parity.models.kind import POOLING, count_labels, model_kind
from parity.models.weights import (
    adapter_shapes,
    classifier_rows,
    file_sizes,
    read_weights,
    unloadable_adapter,
)
from parity.rules.adapter_loads import RULE, TRAIN_PLAIN_LORA
from parity.run.audits import judged_without_input
from parity.run.outcome import Outcome
from parity.run.plan import PlannedCell
from parity.run.served_files import loads_adapter
from parity.run.session import Session

ADAPTER = "adapter"
EMBEDDING_MODULES = "--enable-lora-embedding-modules"
MOST_LABELS = "--max-lora-cls-labels"
_AT_RUN_TIME = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"
_COMPILED = "_orig_mod"
"""torch.compile puts this before the names of a model's layers."""
_READS_HIDDEN_STATE = re.compile(
    r"base_model\.model\.model\.(?:language_model\.)?layers\.(\d+)\."
    r"(?:self_attn\.(?:q|qkv)_proj|mlp\.(?:gate|up|gate_up)_proj)\.lora_A\.weight"
)
_SERVE_ITS_BASE = "Serve the base model that the adapter was trained on."
_NO_FLAGS = "the flags load no adapter, so this one is taken to be loaded by your own code"
_UNREAD = (
    "the adapter's weights are not here and could not be read on the hub, so nothing shows that vLLM loads "
    "them. Download the adapter, and name its folder"
)
_ONLY_THE_ENGINE = (
    "only SGLang's engine loads an adapter, so it is not known whether it takes this one. Check the running "
    "server by its URL, or the merged model"
)


class AdapterNeeds(msgspec.Struct):
    refusal: str | None
    rank: int
    """The least `--max-lora-rank` with which vLLM takes it."""
    default_rank: int
    given_rank: int
    enabled: bool
    base_names: list[str]
    """The names under which the base model is served."""
    disabled_embeddings: list[str] = []
    """The adapter's layers that vLLM ignores for lack of `EMBEDDING_MODULES`."""
    untargeted: list[str] = []
    """The adapter's layers that `--lora-target-modules` leaves out."""
    given_labels: int | None = None
    stray_prefixes: list[str] = []
    """How the names start that fit no layer. It is empty for those that only lack `model.`."""


def _tensors(adapter: Model, served: Model) -> list[str]:
    """Where the weights are pickled or not here, the config shows which embeddings they change."""
    if names := list(adapter_shapes(adapter) or ()):
        return names
    config = adapter.settings(ADAPTER_CONFIG)
    targets = config.get("target_modules")
    layers = [str(each).rpartition(".")[2] for each in targets] if isinstance(targets, list) else []
    names = [f"{each}.lora_A.weight" for each in layers if each in ("embed_tokens", "lm_head")]
    if config.get("trainable_token_indices"):
        names.append("embed_tokens.token_adapter.trainable_tokens_delta")
    return [*(adapter_shapes(served) or ()), *(f"base_model.model.{name}" for name in names)]


def _served_copy(session: Session, adapter: Model) -> Model:
    return next(iter(session.sides.serve_flags().copies_of(adapter)), adapter)


def _served_config(session: Session) -> dict[str, Any]:
    overrides = session.sides.serve_flags().value("--hf-overrides")
    config = session.files.model.configured.settings(CONFIG)
    return config | (overrides if isinstance(overrides, dict) else {})


def lacks_classification(session: Session, adapter: Model) -> bool:
    """vLLM loads an adapter's classification head only into a model that it serves as a classifier."""
    is_classifier = adapter.settings(ADAPTER_CONFIG).get("task_type") == "SEQ_CLS"
    return is_classifier and session.files.kind() not in ("classification", "reranking")


def labels_beyond_the_limit(session: Session, adapter: Model, needs: AdapterNeeds) -> int | None:
    """Returns the number of the adapter's labels, if vLLM leaves room for fewer."""
    shapes = adapter_shapes(_served_copy(session, adapter)) or {}
    heads = (shapes.get(f"base_model.model.{each}.weight") for each in ("score", "classifier"))
    labels = max((each[0] for each in heads if each), default=0)
    room = needs.given_labels or count_labels(_served_config(session))
    return labels if isinstance(room, int) and labels > room else None


def _without_a_head(session: Session, adapter: Model) -> Iterator[Violation]:
    """A base model with no head of its own must get a whole one from the adapter."""
    base, config = session.files.release().served_base, _served_config(session)
    shapes, classifying = adapter_shapes(_served_copy(session, adapter)), POOLING - {"embedding"}
    if (
        not (base and shapes)
        or session.files.kind() not in classifying
        or config.get("classifier_from_token")
    ):
        return
    if model_kind(base) in classifying or classifier_rows(base) or config.get("auto_map"):
        return
    if "base_model.model.score.weight" in shapes:
        return
    if "base_model.model.classifier.weight" not in shapes:
        yield Violation(
            "neither the adapter nor its base model has a classification head, so the trained one is lost",
            "no-head",
            fix='Train with task_type="SEQ_CLS" in LoraConfig, which trains the head and saves it.',
        )
    elif model_kind(base, overrides=config) not in classifying:
        summary = "--convert classify makes no place for this adapter's head, so it must be merged"
        yield Violation(summary, "other-head")


def adapter_needs(session: Session, side: Loaded, adapter: Model) -> AdapterNeeds:
    base, tensors = session.files.release().served_base, _tensors(adapter, _served_copy(session, adapter))
    named = base.settings(CONFIG).get("architectures") if base else None
    architectures = list(map(str, named)) if isinstance(named, list) else []
    needs = side.call("adapter_needs", adapter.settings(ADAPTER_CONFIG), tensors, architectures)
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


def _without_weights(session: Session, adapter: Model) -> Iterator[Violation]:
    for each in (adapter, *session.sides.serve_flags().copies_of(adapter)):
        if problem := unloadable_adapter(each):
            which = "this adapter" if each is adapter else "the copy of this adapter in --lora-modules"
            yield Violation(
                f"vLLM cannot load {which}: {problem}",
                "weights",
                values={"bytes": file_sizes(each)},
                fix="Copy, download or save the adapter's weights again. In a Git clone, run `git lfs pull`.",
            )
            return


def _misfits(session: Session, adapter: Model, needs: AdapterNeeds) -> Iterator[Violation]:
    """Yields what shows that the adapter was put on another model than the one that is served."""
    served = _served_copy(session, adapter)
    if any(_COMPILED in name.split(".") for name in _tensors(adapter, served)):
        yield Violation(
            f"the adapter's tensors have {_COMPILED} in their names, so vLLM applies none of them and serves "
            "the base model",
            "compiled-names",
            fix=f"Take `{_COMPILED}.` out of the names in the weights file. In training, call torch.compile "
            "after get_peft_model.",
        )
    # vLLM also looks for a pooling model's layers with no prefix.
    elif any(each or session.files.kind() not in POOLING for each in needs.stray_prefixes):
        yield Violation(
            "the adapter's tensors are not named as the base model's layers are, so vLLM does not apply them",
            "other-names",
            fix="Rename them in the weights file, like `base_model.model.model.layers.0.self_attn.q_proj`. "
            "In training, give get_peft_model the model of AutoModelForCausalLM, with no wrapper around it.",
        )
    shapes, base = adapter_shapes(served) or {}, session.files.release().served_base
    widths = {each[-1] for name, each in shapes.items() if each and _READS_HIDDEN_STATE.fullmatch(name)}
    width = base.config_value("hidden_size") if base else None
    if type(width) is int and widths - {0} and width not in widths:
        yield Violation(
            f"the adapter is for a model of hidden size {max(widths)}, and the base model's is {width}",
            "other-size",
            fix=_SERVE_ITS_BASE,
        )
    # An adapter may leave layers out, so only one that the base model lacks shows another depth.
    layers = [int(found[1]) for found in map(_READS_HIDDEN_STATE.fullmatch, shapes) if found]
    depth = base.config_value("num_hidden_layers") if base else None
    if type(depth) is int and max(layers, default=-1) >= depth:
        yield Violation(
            f"the adapter's model has at least {max(layers) + 1} layers, and the base model has {depth}",
            "other-depth",
            fix=_SERVE_ITS_BASE,
        )


def _unloaded(session: Session, side: Loaded, adapter: Model, outcome: Outcome) -> Iterator[Violation]:
    needs = adapter_needs(session, side, adapter)
    flags = session.sides.serve_flags()
    kind = adapter.settings(ADAPTER_CONFIG).get("peft_type") or "LORA"
    if refusal := needs.refusal if kind == "LORA" else f"its peft_type is {kind}, and not LORA":
        summary = f"vLLM does not load this adapter, so it must be merged: {refusal.rstrip('.')}"
        values = {ADAPTER_CONFIG: adapter.digests().get(ADAPTER_CONFIG)}
        if any(map(adapter.settings(ADAPTER_CONFIG).get, CANNOT_BE_MERGED)):
            summary = f"vLLM does not load this adapter, and PEFT cannot merge it: {refusal.rstrip('.')}"
            yield Violation(summary, "refused", values=values, fix=TRAIN_PLAIN_LORA)
        else:
            yield Violation(summary, "refused", values=values)
        return
    served = _served_copy(session, adapter)
    if adapter_shapes(served) is None and not any(_without_weights(session, adapter)):
        outcome.not_run = _UNREAD
    yield from _misfits(session, adapter, needs)
    if not (needs.enabled or flags.adapters()):
        outcome.notes.append(_NO_FLAGS)
        return
    has_token_head = "TokenClassification" in str(_served_config(session).get("architectures"))
    if adapter.settings(ADAPTER_CONFIG).get("task_type") == "TOKEN_CLS" and not has_token_head:
        summary = "the adapter classifies tokens, and its base model has no such head, so it must be merged"
        yield Violation(summary, "token-head")
    else:
        yield from _without_a_head(session, adapter)
    labels = labels_beyond_the_limit(session, adapter, needs)
    lacking = {
        "--enable-lora": not needs.enabled,
        f"--max-lora-rank {needs.rank}": needs.given_rank < needs.rank,
        EMBEDDING_MODULES: bool(needs.disabled_embeddings),
        "--convert classify": lacks_classification(session, adapter),
        f"{MOST_LABELS} {labels}": labels is not None,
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
            fixed_by_flags=True,
        )
    if needs.untargeted:
        yield Violation(
            f"vLLM ignores the adapter's {', '.join(needs.untargeted)}, which --lora-target-modules lacks",
            "lora-target-modules",
            values={"the ignored layers": needs.untargeted},
            cause=Cause.LOADER_ROUTING,
            fix="Add those layers to --lora-target-modules, or serve without that flag.",
        )
    names = [name for name, _ in flags.adapters()]
    if taken := sorted({name for name in names if name in needs.base_names or names.count(name) > 1}):
        yield Violation(
            "vLLM does not start, since two of its models have the same name",
            "name",
            values={"the names that are used twice": taken},
            cause=Cause.LOADER_ROUTING,
            fix="Give each adapter in --lora-modules a name of its own, which is not the base model's.",
        )


@dataclass(frozen=True)
class AdapterCell(PlannedCell):
    def run(self, session: Session, outcome: Outcome) -> None:
        side, adapter = session.sides.chosen(self.backend), session.files.release().adapter
        assert adapter is not None
        violations = list(_without_weights(session, adapter))
        serves = side.refusal is None and not {"stream", "pooled"}.isdisjoint(side.operations)
        if side.traits.takes_serve_args and serves:
            violations += _unloaded(session, side, adapter, outcome)
        elif side.traits.takes_sglang_args and any(
            map(is_about_adapters, session.sides.sglang_flags().flags)
        ):
            outcome.not_run = _ONLY_THE_ENGINE
            if not violations:
                return
        elif not violations:
            outcome.not_applicable = f"{side.name} cannot be asked whether it loads an adapter"
            return
        judged_without_input(RULE, 1, violations, outcome)
