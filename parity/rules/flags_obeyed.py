"""`add_bos_token` and `add_eos_token` agree with the post-processor.

Why it matters: transformers 4 obeys the flags and transformers 5 obeys the post-processor, so the two give
different IDs.

Example: `tokenizer_config.json` has `"add_bos_token": true`, and the post-processor in `tokenizer.json` adds
nothing.

Fix: Make the flag and the post-processor agree.
"""

from collections.abc import Iterator

from parity.cases import Encode
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.files import TOKENIZER_CONFIG
from parity.rules.rule import Rule, only_metadata


def _flags_ignored(inspected: InspectedModel, _: None) -> Iterator[Violation]:
    config, ids = inspected.model.settings(TOKENIZER_CONFIG), inspected.side.ask(Encode("Hi", True)).ids or []
    for role, end in (("bos", ids[:1]), ("eos", ids[-1:])):
        flag, token = config.get(f"add_{role}_token"), inspected.facts.role_id(role)
        if isinstance(flag, bool) and token is not None and flag != (added := end == [token]):
            yield Violation(
                f"add_{role}_token contradicts the post-processor: transformers 4 follows the flag, and 5 "
                "the post-processor",
                role,
                values={
                    f"{TOKENIZER_CONFIG} add_{role}_token": flag,
                    f"the post-processor adds {role.upper()}": added,
                },
            )


RULE = Rule(
    "flags-obeyed",
    Cause.BOS_EOS_COUNT,
    "post-processor",
    "Make that flag in tokenizer_config.json agree with post_processor in tokenizer.json.",
    _flags_ignored,
    only_metadata,
    concerns_other_readers=True,
)
