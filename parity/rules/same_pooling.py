"""vLLM pools the tokens of an input as training did.

Why it matters: the same IDs give another embedding or score if the server takes the first token where
training took the mean. sentence-transformers saves how it pools. A classifier of transformers takes the
`[CLS]` token, or else the last one that is not `pad_token_id`, where vLLM takes the very last. After the
pooling vLLM applies plain `Dense` modules and then `Normalize`, and silently skips any other module. A
difference is an error. It is a warning where the set-up may be meant: normalizing for cosine similarity,
fewer `dimensions`, or a module of the model's own code. A language model that ranks must be scored by the
tokens of its `LogitScore` module. If only texts or only chats end in the pad token, that is an error where
your data has that form, and otherwise a warning. With no data, texts are assumed. A LoRA adapter is served
with its base model's `Dense` modules, so its own must be the same.

Example: `1_Pooling/config.json` says `mean`, and the server has `--pooler-config '{"pooling_type": "CLS"}'`.

Fix: Serve without that setting, or train with a pooling that vLLM has: `mean`, `cls` or `lasttoken`.
"""

import filecmp
from collections.abc import Iterator
from os.path import getsize
from pathlib import Path
from typing import NamedTuple

from parity.cases import Chat
from parity.cases.suites.chat import QUESTION, REPLY
from parity.causes import Cause
from parity.compare.changes.pooling_settings import pooling_modes
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import Model, sentence_files
from parity.models.files import CONFIG, SENTENCE_CONFIG, Module
from parity.models.kind import GENERATING, POOLING, ModelKind, model_kind
from parity.rules.rule import Rule
from parity.severity import Seen

_IN_VLLM = {"mean": "MEAN", "cls": "CLS", "lasttoken": "LAST"}
_ACTIVATIONS = ("Identity", "Tanh", "GELU", "ReLU", "SiLU", "Sigmoid")
"""With any other, vLLM logs an error and serves the model without its Dense modules."""
_DENSE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Pooler(NamedTuple):
    """What vLLM makes of the folder and the flags."""

    type: str | None
    """It is None where vLLM takes the architecture's default."""
    normalizes: bool
    dimensions: int | None
    head_tokens: list[str] | None
    """The tokens from whose logits vLLM makes a language model's head."""


def _trained_modes(inspected: InspectedModel, kind: ModelKind, ids: list[int]) -> list[str]:
    """Returns none for an embedder whose files do not say how it was pooled."""
    model = inspected.model
    if (pooler := sentence_files.pooler_config(model)) is not None:
        modes = pooling_modes(pooler) or ["mean"]
        # Normalized, this mode gives the same embedding as the mean.
        is_normalized = [each.name for each in model.modules()[-2:]] == ["Pooling", "Normalize"]
        return ["mean"] if modes == ["mean_sqrt_len"] and is_normalized else modes
    if kind == "embedding":
        return []
    stated = model.configured.config_value("classifier_pooling")
    return [str(stated or ("cls" if ids[:1] == [inspected.facts.role_id("cls")] else "lasttoken"))]


def _why_not_applied(module: Module, before: list[str | None], model: Model) -> str | None:
    if module.name == "Pooling" and module.name not in before:
        return None
    if module.name not in ("Dense", "Normalize"):
        return "vLLM has no such module"
    if "Pooling" not in before or (module.name == "Dense" and "Normalize" in before):
        return "vLLM pools first, and normalizes last"
    if module.name == "Normalize":
        return None
    config, folder = sentence_files.module_config(module, model), model.folder / module.path
    needs_weights = any((model.folder / each).is_file() for each in model.weights) and not model.hub_id
    if not config or (needs_weights and not any((folder / each).is_file() for each in _DENSE_WEIGHTS)):
        return "its config.json or its weights are missing"
    if config.get("use_residual"):
        return "vLLM ignores use_residual"
    is_known = str(config.get("activation_function")).rpartition(".")[2] in _ACTIVATIONS
    return None if is_known else "vLLM does not have its activation function"


def _after_pooling(model: Model, served: Pooler) -> Iterator[Violation]:
    modules, settings = sentence_files.later_modules(model), model.settings(SENTENCE_CONFIG)
    names = [each.name for each in modules]
    for at, module in enumerate(modules):
        if reason := _why_not_applied(module, names[:at], model):
            yield Violation(
                "vLLM does not apply a module of modules.json as training did",
                "module" if module.name else "own-module",
                values={"module": module.path or module.type, "why": reason},
                fix="Ship each module's folder. Train with only Pooling, Dense and Normalize, in that order.",
                # vLLM's class for the architecture may do what such a module does.
                seen=None if module.name else Seen.BROKEN_INVARIANT,
            )
    if (normalizes := "Normalize" in names) != served.normalizes:
        is_harmless = served.normalizes and settings.get("similarity_fn_name") in (None, "cosine")
        yield Violation(
            "only one of training and vLLM normalizes the embeddings",
            "normalize",
            values={"training normalizes": normalizes, "vLLM normalizes": served.normalizes},
            fix="Leave use_activation out of --pooler-config.",
            seen=Seen.BROKEN_INVARIANT if is_harmless else None,
        )
    if (dimensions := settings.get("truncate_dim")) != served.dimensions:
        yield Violation(
            "vLLM does not cut the embeddings to the size that the model was saved with",
            "dimensions",
            values={"truncate_dim": dimensions, "vLLM's dimensions": served.dimensions},
            fix="Set `dimensions` to the saved truncate_dim, in --pooler-config or in each request.",
            seen=None if dimensions and served.dimensions else Seen.BROKEN_INVARIANT,
        )


def shares_dense(adapter: Model, base: Model) -> bool | None:
    """Tells whether an adapter's Dense modules are its base model's. None is for weights that cannot tell."""
    own, served = ([each for each in model.modules() if each.name == "Dense"] for model in (adapter, base))
    if not adapter.modules():
        return True
    if len(own) != len(served):
        return False
    found: list[bool | None] = []
    for one, other in zip(own, served, strict=True):
        pairs = (
            (adapter.folder / one.path / name, base.folder / other.path / name) for name in _DENSE_WEIGHTS
        )
        # A file of another size may hold the same weights in another precision.
        alike = (each for each in pairs if all(map(Path.is_file, each)) and len({*map(getsize, each)}) == 1)
        found.append(next((filecmp.cmp(*each, shallow=False) for each in alike), None))
    return False if False in found else None if None in found else True


OTHER_DENSE = Violation(
    "the adapter was trained with other Dense modules than its base model's, which vLLM applies",
    "adapter-dense",
    fix="Merge the adapter, and serve it with its own modules. Or train with the base model's, frozen.",
)


def _of_scoring_tokens(inspected: InspectedModel, served: Pooler) -> Iterator[Violation]:
    model = inspected.model
    scorer = next((each for each in model.modules() if each.name == "LogitScore"), None)
    if scorer is None or model_kind(model.configured) not in GENERATING:
        return
    ids = map(sentence_files.module_config(scorer, model).get, ("false_token_id", "true_token_id"))
    tokens = [inspected.piece(each) for each in ids if each is not None]
    if tokens and tokens != served.head_tokens:
        yield Violation(
            "vLLM does not score by the tokens that training did",
            "scoring-tokens",
            values={"training scores by": tokens, "classifier_from_token": served.head_tokens},
            fix="Set classifier_from_token in --hf-overrides to training's tokens, in their order.",
        )


def _ends_in_pad(inspected: InspectedModel, ids: list[int], forms: set[str]) -> Iterator[Violation]:
    model = inspected.model.configured
    if "ForSequenceClassification" not in str(model.settings(CONFIG).get("architectures")):
        return
    inputs, pad = {"texts": ids}, model.config_value("pad_token_id")
    if inspected.facts.chat_templates:  # A reward model is given a finished chat.
        inputs["chats"] = inspected.side.ask(Chat([QUESTION, REPLY], False)).ids or []
    if padded := [form for form, each in inputs.items() if each[-1:] == [pad]]:
        yield Violation(
            "each input ends in the pad token, which transformers' head skips and vLLM's reads"
            if len(padded) == len(inputs)
            else "a text or a chat ends in the pad token, which transformers' head skips and vLLM's reads",
            "ends-in-pad",
            values={"pad_token_id": pad, "it ends": " and ".join(padded)},
            fix="Train with a pad token of its own. If training had one, set pad_token_id in config.json to "
            "it. Otherwise serve a tokenizer and a chat template that do not append this token.",
            seen=None if (forms & inputs.keys() or {"texts"}) & set(padded) else Seen.BROKEN_INVARIANT,
        )


def violations(
    inspected: InspectedModel, kind: ModelKind, served: Pooler, ids: list[int], forms: set[str]
) -> Iterator[Violation]:
    """`ids` are what training gives the model for a plain request. The user's data has these `forms`."""
    modes, pooler = _trained_modes(inspected, kind, ids), sentence_files.pooler_config(inspected.model)
    is_stated = served.type is not None or pooler is not None
    if modes and is_stated and [_IN_VLLM.get(each, each) for each in modes] != [served.type]:
        values = {"training pools by": " and ".join(modes), "vLLM pools by": served.type or "its default"}
        yield Violation("vLLM pools the tokens in another way than training did", "type", values=values)
    if not (modes or is_stated) and SENTENCE_CONFIG in inspected.model.files:
        yield Violation(
            "sentence-transformers saved this model, and without modules.json vLLM guesses the pooling",
            "lost-modules",
            fix="Copy the model again, with modules.json and its subfolders, such as 1_Pooling.",
        )
    if pooler is None and modes == ["lasttoken"]:
        yield from _ends_in_pad(inspected, ids, forms)
    yield from _of_scoring_tokens(inspected, served)
    if pooler is not None and kind == "embedding":
        yield from _after_pooling(inspected.model, served)
    has_prompts = bool(sentence_files.prompts(inspected.model))
    if pooler and pooler.get("include_prompt") is False and has_prompts and modes != ["lasttoken"]:
        yield Violation(
            "training leaves the prompt's tokens out of the pooling, and vLLM includes them",
            "prompt",
            values={"include_prompt": False},
            cause=Cause.EMBEDDING_PROMPT,
            fix="Train with include_prompt=True, or without prompts.",
        )


RULE = Rule(
    "same-pooling",
    Cause.INPUT_HANDLING,
    "pooling",
    "Leave the pooling type out of --pooler-config, or train with one that vLLM has: mean, cls or lasttoken.",
    seen=Seen.MISMATCH,
    kinds=POOLING,
)
