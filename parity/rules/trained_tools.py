"""A trained answer calls only tools that its prompt declares, and gives their arguments as an object.

Why it matters: vLLM parses tool calls only for a request that has `tools`, and the chat template writes those
into the prompt. A model that was trained without them has never seen such a prompt. This is an error. It is a
warning if the row declares other tools than it calls, or if the template writes none. A tool that a system
prompt or a template argument names counts as declared. Rejected and sampled answers may call anything.
Arguments that the data holds as a JSON string are an error where the template quotes them a second time.

Example: the data set has its tools in a column named `tool_defs`, and TRL reads only `tools`.

Fix: put each row's tools into a column named `tools`, and prepare the rows again.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from parity.cases import Chat
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.verdicts import Verdict
from parity.inputs.contract import is_system, templates_of
from parity.inputs.trained import Document, each_document
from parity.inputs.trained.causes import OF_TOOLS, Fault, text_of, violation
from parity.rules.rule import Rule
from parity.severity import Seen

_CALL = {"id": "call00000", "type": "function", "function": {"name": "tide", "arguments": {"port": 1}}}
_CALLING = Chat(
    [{"role": "user", "content": "When?"}, {"role": "assistant", "content": "", "tool_calls": [_CALL]}], False
)


def _functions(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    lists = (each["tool_calls"] for each in messages if isinstance(each.get("tool_calls"), list))
    functions = (call.get("function", call) for calls in lists for call in calls if isinstance(call, dict))
    return [each for each in functions if isinstance(each, dict)]


def _quotes_twice(document: Document, arguments: object) -> bool:
    if not (isinstance(arguments, str) and arguments.lstrip().startswith("{")):
        return False
    quoted = (json.dumps(arguments, ensure_ascii=is_ascii).encode() for is_ascii in (False, True))
    # A format may quote an object's JSON too, and then the model is meant to write it so.
    return any(each in document.text for each in quoted) and '\\"port' not in (
        document.model.inspected.side.ask(_CALLING).text or ""
    )


def _judge(document: Document) -> Iterator[Verdict]:
    yield from document.violations(OF_TOOLS)
    row, source = document.row, document.row.source
    if source is None or source.messages is None or row.rejected or row.sampled:
        return
    functions = _functions(source.messages)
    if row.withheld is None and any(_quotes_twice(document, each.get("arguments")) for each in functions):
        yield violation(Fault("arguments-quoted"), row, document.model)
    names = {each["name"] for each in functions if isinstance(each.get("name"), str)}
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
