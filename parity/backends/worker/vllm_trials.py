"""Tries what the flags did not ask vLLM for: each of its parsers, and its checks of a LoRA adapter."""

from __future__ import annotations

import re
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, get_args
from unittest.mock import patch

from . import vllm_internals as internals
from .adapter import Json
from .client_message import reply_body
from .vllm_app import App
from .vllm_releases import driving

_PEFT_DEFAULTS = {"r": 8, "lora_alpha": 8, "target_modules": []}
_EMBEDDINGS = {"embed_tokens", "lm_head"}
_NOT_IN_A_DECODER = re.compile(r".*_wrapped_module\.|(?!.*language_model)(?:.+\.model\.)?(?=layers\.\d)")
"""A text model has its layers under `model`, and vLLM applies a tensor only to a layer of its exact name."""
_USUALLY_PACKED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
"""Some classes work out which layers they fuse only when a model is built."""


class Trials:
    app: App

    def _message(self, body: Json, output: list[int], tokens_per_delta: int | None) -> Json:
        raise NotImplementedError

    def parser_names(self) -> dict[str, list[str]]:
        with driving():
            from vllm.reasoning import ReasoningParserManager
            from vllm.tool_parsers import ToolParserManager

            managers = {"tool": ToolParserManager, "reasoning": ReasoningParserManager}
            return {role: list(each.list_registered()) for role, each in managers.items()}

    def replies_with(self, parsers: dict[str, str], cases: list[Json]) -> list[Json] | None:
        """Returns what the chat route replies with these parsers, or None if it fails with them.

        They are swapped into the running handlers, since vLLM has over a hundred, and a start takes seconds.
        """

        def compose(tool: str | None, reasoning: str | None) -> object:
            from vllm.parser import ParserManager

            return ParserManager.get_parser(
                tool_parser_name=tool, reasoning_parser_name=reasoning, enable_auto_tools=bool(tool)
            )

        with ExitStack() as swapped:
            with driving():
                chat, renderer = self.app.state.openai_serving_chat, self.app.state.online_renderer
                for owner, name in ((chat, "parser_cls"), (renderer, "parser")):
                    swapped.enter_context(patch.object(owner, name))
                    swapped.enter_context(patch.object(owner, "enable_auto_tools", "tool" in parsers))
                compose(None, None)  # A call that no longer fits must not pass for a parser's failure.
            try:
                chat.parser_cls = renderer.parser = compose(parsers.get("tool"), parsers.get("reasoning"))
                return [
                    self._message(reply_body(each), each["output"], each["tokens_per_delta"])
                    for each in cases
                ]
            except Exception:  # Most parsers refuse a tokenizer that lacks their tags.
                return None

    def adapter_needs(self, config: Json, tensors: list[str], architectures: list[str]) -> Json:
        """Returns why vLLM refuses an adapter under any flags, and what it needs of the flags."""
        with driving():
            from vllm.config.lora import LoRAConfig, MaxLoRARanks
            from vllm.lora import utils
            from vllm.lora.peft_helper import PEFTHelper
            from vllm.model_executor.models.interfaces import supports_lora

            ranks, is_skipped = sorted(get_args(MaxLoRARanks)), utils.is_base_embedding_weights
            given = self.app.given.args
            by_default = getattr(given, "enable_tower_connector_lora", False)
            enabled = by_default if given.enable_lora is None else given.enable_lora
            flags: Json = {"enabled": bool(enabled), "given_rank": given.max_lora_rank}
            flags["given_labels"] = getattr(given, "max_lora_cls_labels", None)
            flags["default_rank"] = LoRAConfig.max_lora_rank
            flags["base_names"] = given.served_model_name or [given.model]
            model = None if given.model_impl == "transformers" else internals.model_class(architectures)
            unsupported = None
            if model is not None and not supports_lora(model):
                unsupported = f"its class {model.__name__} takes no LoRA adapters"
        modules: list[str] = []

        def refusal(rank: int) -> str | None:
            try:
                helper = PEFTHelper.from_dict({**_PEFT_DEFAULTS, **config})
                helper.validate_legal(SimpleNamespace(max_lora_rank=rank))
            except (ValueError, TypeError, AttributeError) as error:
                return str(error)
            return None

        def unreadable_tensor() -> str | None:
            try:
                for name in tensors:
                    if not (is_skipped(name) or "base_layer" in name):
                        modules.append(utils.parse_fine_tuned_lora_name(name)[0])
            except ValueError as error:
                return str(error)
            return None

        # What the highest rank does not cure is no matter of the rank.
        rank = next(each for each in ranks if refusal(each) == refusal(ranks[-1]))
        flags.update(rank=rank, refusal=unsupported or refusal(rank) or unreadable_tensor())
        with driving():
            flags["stray_prefixes"] = [] if flags["refusal"] else _stray_prefixes(model, tensors)
            return {**flags, **_ignored_layers(given, model, modules)}


def _stray_prefixes(model: Any, tensors: list[str]) -> list[str]:
    """Returns the stray starts of the names that fit none of a text model's layers."""
    from vllm.lora import utils
    from vllm.model_executor.models.interfaces import supports_multimodal

    if model is None or supports_multimodal(model):
        return []
    mapper = getattr(model, "hf_to_vllm_mapper", None)
    renames = getattr(mapper, "get_rename_mapper", lambda: mapper)()
    names = (each for each in tensors if each.endswith(".lora_A.weight") and "base_layer" not in each)
    found = (_NOT_IN_A_DECODER.match(utils.parse_fine_tuned_lora_name(each, renames)[0]) for each in names)
    return sorted({each[0] for each in found if each})


def _ignored_layers(given: Any, model: Any, modules: list[str]) -> dict[str, list[str]]:
    """vLLM loads an adapter without the layers that its flags leave out, and serves the rest."""
    from vllm.lora import utils

    layers = {each: each.rpartition(".")[2] for each in modules if each not in ("score", "classifier")}
    if (targets := getattr(given, "lora_target_modules", None)) is None:
        is_enabled = getattr(given, "enable_lora_embedding_modules", True)
        return {"disabled_embeddings": [] if is_enabled else sorted(_EMBEDDINGS & {*layers.values()})}
    packed = getattr(model, "packed_modules_mapping", None) or _USUALLY_PACKED

    def is_targeted(module: str) -> bool:
        wholes = [whole for whole, parts in packed.items() if layers[module] in parts]
        return any(utils.is_in_target_modules(each, targets, packed) for each in (module, *wholes))

    dense = (each for each in layers if ".experts" not in each)  # Only a built model names its experts.
    return {"untargeted": sorted({layers[each] for each in dense if not is_targeted(each)})}
