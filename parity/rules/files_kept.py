"""A folder with weights has the configs and the tokenizer that were saved with them.

Why it matters: vLLM cannot load weights without `config.json` (or Mistral's `params.json`), nor an adapter
without `adapter_config.json`. Without `tokenizer_config.json` a tokenizer still loads, but with other special
tokens, and perhaps no chat template. Some models never had that file, so its loss counts only where the other
files show it. A stop ID that has a row in the embedding and no token shows a lost token. Each is an error,
and needs no baseline. A folder with only a tokenizer needs none of these files.

Example: An upload script copied `*.safetensors` and `tokenizer*`, and left `config.json` behind.

Fix: Copy the missing file from the folder that training saved.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models import files
from parity.models.declared import declared
from parity.models.kind import GENERATING
from parity.models.weights import configured_rows
from parity.rules.rule import Rule
from parity.severity import Seen

PUT_CONFIG_BACK = "Put config.json back beside the weights. vLLM cannot load the model without it."
OF_TOKENIZER = "files-kept:tokenizer"
"""The key of the finding that a file of the tokenizer is lost."""


def _if_it_has_weights(inspected: InspectedModel) -> list[None]:
    return [None] if inspected.model.configured.weights else []


def _lost_tokenizer_config(inspected: InspectedModel) -> bool:
    model, eos = inspected.model, inspected.facts.role_id("eos")
    if files.TOKENIZER_CONFIG in model.files:
        return False
    if any(files.matches(name, files.MISTRAL_TOKENIZERS) for name in model.files):
        return False
    has_template = bool(inspected.facts.chat_templates)
    is_another = any(eos not in ids for ids in declared(model, "eos_token_id").values())
    if is_another and (eos is not None or has_template):
        return True
    # transformers 4 saved the two files together, and kept the chat template in the one that is gone.
    is_half_saved = "special_tokens_map.json" in model.files and model.config_value("transformers_version")
    return bool(is_half_saved) and not has_template


def _stop_with_no_token(inspected: InspectedModel) -> int | None:
    """Returns a stop ID in a spare row of the embedding, where a fine-tune's new token was."""
    model = inspected.model
    rows = configured_rows(model) if files.TOKENIZER in model.files else None
    return next((each for each in inspected.stops().ids if inspected.facts.size <= each < (rows or 0)), None)


def _lost(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    model = inspected.model.configured
    if not model.has_weights:
        if files.ADAPTER_CONFIG not in model.files:
            summary = "this folder has an adapter's weights, and no adapter_config.json"
            fix = "Put adapter_config.json back beside the weights. vLLM cannot load the adapter without it."
            yield Violation(summary, "adapter", fix=fix)
        return
    # A static embedding of sentence-transformers has weights, and no model of transformers.
    needs_config = not model.modules() or any(each.name == "Transformer" for each in model.modules()[:1])
    if needs_config and inspected.lacks_config:
        summary = "config.json is missing beside the weights"
        yield Violation(summary, "config", fix=PUT_CONFIG_BACK)
    if not inspected.use.training_is_unknown or inspected.use.kind not in GENERATING:
        return  # A baseline or trained rows show the rest for certain.
    if _lost_tokenizer_config(inspected):
        summary = "this folder has no tokenizer_config.json, which holds its special tokens and settings"
        fix = "Copy tokenizer_config.json from the training's checkpoint."
        yield Violation(summary, "tokenizer", fix=fix)
    elif stop := _stop_with_no_token(inspected):
        summary = f"generation stops on the ID {stop}, and the tokenizer has no such token"
        fix = "Copy the tokenizer files of the training's checkpoint: these may be the base model's."
        yield Violation(summary, "tokenizer", fix=fix)


RULE = Rule(
    "files-kept",
    Cause.LOADER_ROUTING,
    "files",
    "Copy the missing file from the folder that training saved.",
    _lost,
    _if_it_has_weights,
    seen=Seen.DOES_NOT_FIT,
)
