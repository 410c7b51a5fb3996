"""The post-processor adds BOS and EOS at most once each.

Why it matters: Every completion prompt would carry a doubled token, which the base model never saw.

Example: The post-processor's template is `<s> <s> $A`.

Fix: Remove the second one from `post_processor` in `tokenizer.json`.
"""

from collections.abc import Iterator

from parity.cases import Encode
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule


def _added_twice(inspected: InspectedModel, case: Encode) -> Iterator[Violation]:
    bare, framed = inspected.side.answer([Encode(case.text), Encode(case.text, True)])
    allowed = 2 if inspected.facts.role_id("bos") == inspected.facts.role_id("eos") else 1
    for role in ("bos", "eos"):
        token = inspected.facts.role_id(role)
        if token is not None and (framed.ids or []).count(token) - (bare.ids or []).count(token) > allowed:
            sides = {"without special tokens": bare, "with them": framed}
            yield Violation(f"the post-processor adds {role.upper()} twice", role, sides)


RULE = Rule(
    "added-once",
    Cause.BOS_EOS_COUNT,
    "post-processor",
    "Fix post_processor in tokenizer.json.",
    _added_twice,
    lambda _: [Encode("Hi", True)],
)
