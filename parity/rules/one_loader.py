"""No file makes vLLM load the tokenizer with another library than transformers.

Why it matters: mistral-common reads neither `tokenizer.json` nor the chat template, so what a fine-tune
changed there is not served.

Example: The folder holds `tekken.json` and Mistral's `consolidated.safetensors` beside `tokenizer.json`.

Fix: Serve with `--tokenizer-mode hf`, and check with the same flag.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.files import routes_to_mistral_common
from parity.rules.rule import Rule, only_metadata


def _leaves_transformers(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    if files := routes_to_mistral_common(inspected.model.files):
        yield Violation(
            "with --tokenizer-mode auto, vLLM loads this folder with mistral-common, and transformers does "
            "not",
            values={
                "files that pick mistral-common": files,
                "transformers loads": inspected.side.info.tokenizer_class,
            },
        )


RULE = Rule(
    "one-loader",
    Cause.LOADER_ROUTING,
    "loader",
    "Serve with --tokenizer-mode hf, and check with the same flag.",
    _leaves_transformers,
    only_metadata,
    concerns_other_readers=True,
)
