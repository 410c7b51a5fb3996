"""vLLM pools the tokens of an input as training did.

Why it matters: the same IDs give another embedding or score if the server takes the first token where
training took the mean. sentence-transformers saves how it pools. A classifier of transformers takes the
`[CLS]` token, or the last one if there is none. A difference is an error.

Example: `1_Pooling/config.json` says `mean`, and the server has `--pooler-config '{"pooling_type": "CLS"}'`.

Fix: Serve without that setting, or train with a pooling that vLLM has: `mean`, `cls` or `lasttoken`.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.changes.pooling_settings import pooling_modes
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import sentence_files
from parity.models.kind import POOLING, ModelKind
from parity.rules.rule import Rule
from parity.severity import Seen

_IN_VLLM = {"mean": "MEAN", "cls": "CLS", "lasttoken": "LAST"}


def _trained_modes(inspected: InspectedModel, kind: ModelKind) -> list[str]:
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
    return [str(stated or ("cls" if "cls" in inspected.facts.roles else "lasttoken"))]


def violations(inspected: InspectedModel, kind: ModelKind, pooling_type: str | None) -> Iterator[Violation]:
    """`pooling_type` is vLLM's. It is None where vLLM takes the architecture's default."""
    modes, pooler = _trained_modes(inspected, kind), sentence_files.pooler_config(inspected.model)
    is_stated = pooling_type is not None or pooler is not None
    if modes and is_stated and [_IN_VLLM.get(each, each) for each in modes] != [pooling_type]:
        values = {"training pools by": " and ".join(modes), "vLLM pools by": pooling_type or "its default"}
        yield Violation("vLLM pools the tokens in another way than training did", "type", values=values)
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
