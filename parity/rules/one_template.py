"""A folder holds one version of its chat template.

Why it matters: transformers reads `chat_template.jinja`, and older libraries read `tokenizer_config.json`, so
they render different prompts.

Example: `chat_template.jinja` was edited, and `tokenizer_config.json` still holds the old template.

Fix: Keep one template, or two identical copies.
"""

from collections.abc import Iterator

from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.files import TOKENIZER_CONFIG
from parity.rules.rule import Rule, only_metadata
from parity.storage import digest


def _two_templates(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    inline = inspected.model.settings(TOKENIZER_CONFIG).get("chat_template")
    used = inspected.facts.chat_templates.get("default")
    if isinstance(inline, str) and used is not None and inline.strip() != used.strip():
        name = (
            "chat_template.json" if "chat_template.json" in inspected.model.files else "chat_template.jinja"
        )
        yield Violation(
            f"{name} differs from the template in {TOKENIZER_CONFIG}, which older libraries use",
            values={
                name: f"sha256 {digest(used)[:12]}",
                TOKENIZER_CONFIG: f"sha256 {digest(inline)[:12]}",
            },
        )


RULE = Rule(
    "one-template",
    Cause.TEMPLATE_SOURCE,
    "chat template",
    "Keep one template, or two identical copies.",
    _two_templates,
    only_metadata,
    concerns_other_readers=True,
)
