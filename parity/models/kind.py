"""Tells what a model is served for. It follows vLLM's `ModelConfig`, without the time that vLLM takes."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from parity.models import files
from parity.models.locate import Model

ModelKind = Literal["text", "vision", "embedding", "reranking", "classification"]
"""The first two generate text. vLLM serves the others with its pooling runner."""
EVERY_KIND: frozenset[ModelKind] = frozenset(get_args(ModelKind))
GENERATING: frozenset[ModelKind] = frozenset({"text", "vision"})
POOLING = EVERY_KIND - GENERATING

_GENERATES = re.compile(
    r"(ChatModel|LMHeadModel)$|^(ChatGLM|MiDashengLM|MossAudio|NemotronLabsDiffusion|Ultravox)Model$"
)
_CLASSIFIES = re.compile(
    r"(For(Sequence|Token|Audio|Image|Video)Classification|ClassificationModel|VLForRanking|ForJointSchema)$"
)
_EMBEDS = re.compile(
    r"(Model|ForTextEncoding|ForRewardModeling|ForRetrieval|ForRanking)$"
    r"|^((Bert|Roberta)ForMaskedLM|HF_ColBERT|ColQwen3(_5)?|OmniEVIEBackbone|Terratorch)$"
)
_OF_IMAGES = re.compile(r"vision|visual|image|img|vit_")
_DEFAULT_LABELS = 2


def model_kind(
    model: Model, runner: str = "auto", convert: str = "auto", overrides: Mapping[str, Any] | None = None
) -> ModelKind:
    """The arguments are the values of `--runner`, `--convert` and `--hf-overrides`."""
    config = {**model.settings(files.CONFIG), **(overrides or {})}
    architecture = _architecture(config)
    classifies = bool(_CLASSIFIES.search(architecture))
    embeds = not classifies and bool(_EMBEDS.search(architecture)) and not _GENERATES.search(architecture)
    if runner == "auto":
        has_pooler = any(module.name == "Pooling" for module in model.modules())
        pools = classifies or embeds or has_pooler or convert not in ("auto", "none")
    else:
        pools = runner == "pooling"
    if not pools:
        return "vision" if takes_images(model, config) else "text"
    if convert == "classify" or (classifies and convert != "embed"):
        return "reranking" if count_labels(config) == 1 and "Token" not in architecture else "classification"
    return "embedding"


def _architecture(config: Mapping[str, Any]) -> str:
    named = config.get("architectures")
    return str(named[0]) if named and isinstance(named, list) else ""


def count_labels(config: Mapping[str, Any]) -> Any:
    if from_tokens := config.get("classifier_from_token"):  # vLLM makes the head from these tokens' rows.
        return 1 if config.get("method") == "from_2_way_softmax" else len(from_tokens)
    names = config.get("id2label")
    return config.get("num_labels") or (len(names) if isinstance(names, dict) else _DEFAULT_LABELS)


def takes_images(model: Model, config: Mapping[str, Any]) -> bool:
    """A text model that was cut out of a vision model may keep its processor or its config, but not both."""
    if "vision_config" in config and not _architecture(config).endswith("ForCausalLM"):
        return True
    has_processor = "image_processor" in model.settings(files.PROCESSOR_CONFIG) or any(
        map(_OF_IMAGES.search, model.settings(files.PREPROCESSOR_CONFIG))
    )
    return has_processor and (not config or any(map(_OF_IMAGES.search, config)))
