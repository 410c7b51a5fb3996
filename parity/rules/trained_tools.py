"""A trained answer calls only tools that its prompt declares.

Why it matters: vLLM parses tool calls only for a request that has `tools`, and the chat template writes those
into the prompt. A model that was trained without them has never seen such a prompt. This is an error. It is a
warning if the row declares other tools than it calls, or if the template writes none. A tool that a system
prompt or a template argument names counts as declared. Rejected and sampled answers may call anything.

Example: the data set has its tools in a column named `tool_defs`, and TRL reads only `tools`.

Fix: put each row's tools into a column named `tools`, and prepare the rows again.
"""

import json
import re
from collections.abc import Iterator

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.verdicts import Verdict
from parity.inputs.contract import is_system, templates_of
from parity.inputs.trained import Document, each_document
from parity.inputs.trained.causes import OF_TOOLS, Fault, text_of, violation
from parity.rules.rule import Rule
from parity.severity import Seen


def _name_of(call: object) -> object:
    function = call.get("function", call) if isinstance(call, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def _judge(document: Document) -> Iterator[Verdict]:
    yield from document.violations(OF_TOOLS)
    row, source = document.row, document.row.source
    if source is None or source.messages is None or row.rejected or row.sampled:
        return
    calls = (each["tool_calls"] for each in source.messages if isinstance(each.get("tool_calls"), list))
    names = {name for each in calls for name in map(_name_of, each) if isinstance(name, str)}
    if not names:
        return
    declared = json.dumps([source.tools, source.template_kwargs], ensure_ascii=False)
    declared += " ".join(map(text_of, filter(is_system, source.messages)))
    # A question may use a tool's name as a plain word, so there it counts only in quotes.
    asked = " ".join(text_of(each) for each in source.messages if each.get("role") == "user")
    missing = (name for name in names if f'"{name}"' not in asked)
    if all(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", declared) for name in missing):
        return
    is_served_otherwise = not source.tools and "tools" in templates_of(document.model.inspected)
    yield violation(Fault("no-tools" if is_served_otherwise else "unknown-tool"), row, document.model)


RULE = Rule(
    "trained-tools",
    Cause.TEMPLATE_HIDDEN_INPUTS,
    "chat template",
    "Put each row's tools into a column named `tools`, and prepare the rows again.",
    each_document(_judge),
    takes=(Document, TrainedRow),
    seen=Seen.WRONG_TRAINED_ROW,
)
