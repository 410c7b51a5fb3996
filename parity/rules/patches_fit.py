"""A processor that cuts images into patches uses the sizes that `config.json` states.

Why it matters: Qwen-VL, GLM-4V and their like are given an image as patches. With another `patch_size` or
`merge_size` than the model's, transformers and vLLM still agree on the input, and the model crashes on it or
reads scrambled pixels. This is an error. Only a processor that states a `merge_size` is compared.

Example: A Qwen3-VL model, whose patches have 16 pixels, is shipped with Qwen2.5-VL's processor, which has 14.

Fix: Ship the processor that training used.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.files import CONFIG, PREPROCESSOR_CONFIG, PROCESSOR_CONFIG
from parity.rules.rule import Rule, only_metadata
from parity.severity import Seen

_IN_CONFIG = {"patch_size": "patch_size", "merge_size": "spatial_merge_size"}


def _misfits(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    model = inspected.model.configured
    processor = model.settings(PROCESSOR_CONFIG).get("image_processor") or model.settings(PREPROCESSOR_CONFIG)
    vision = model.settings(CONFIG).get("vision_config")
    # Other processors mean something else by `patch_size`, such as the tokens along a tile's side.
    if not (isinstance(processor, dict) and isinstance(vision, dict) and "merge_size" in processor):
        return
    for name, in_config in _IN_CONFIG.items():
        given, taken = processor.get(name), vision.get(in_config)
        if type(given) is type(taken) is int and given != taken:
            values = {"the processor": given, "config.json": taken}
            yield Violation(f"the processor has another {name} than the model", name, values=values)


RULE = Rule(
    "patches-fit",
    Cause.IMAGE_PROCESSING,
    "loader",
    "Ship the processor that training used. This one may be another model's.",
    _misfits,
    only_metadata,
    seen=Seen.DOES_NOT_FIT,
    kinds=frozenset({"vision"}),
)
