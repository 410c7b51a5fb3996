"""A logged prompt has the IDs that training would give that request.

Why it matters: The log shows what the model really received. Any other ID is a prompt that it was not
trained on.

Example: The server was started with another `--chat-template`, so each logged prompt lacks the system prompt.

Fix: Serve the tokenizer and the chat template that training used. The finding names the cause where it can.
"""

from collections.abc import Iterator

from parity.cases import Answer
from parity.cases.logged import LoggedPrompt
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.requests.key_order import ORDER_LOST, may_differ_by_order
from parity.rules.rule import Rule
from parity.sequences import first_difference
from parity.severity import Seen


def _judge(inspected: InspectedModel, prompt: LoggedPrompt) -> Iterator[Verdict]:
    if prompt.ids is None:
        if prompt.count is None:
            yield NotCompared("a request failed or has no prompt_token_ids. Log with return_token_ids")
        return
    (expected,) = expected_answers(inspected.side, [prompt.case])
    if expected.ids == prompt.ids:
        yield Agreed()
        return
    if may_differ_by_order(inspected.side, prompt, prompt.case):
        yield ORDER_LOST
        return
    yield Violation(
        "the logged prompt has other IDs than training would give that request",
        sides={inspected.side.name: expected, "the log": Answer(prompt.ids)},
        case=prompt.case,
        position=first_difference(expected.ids or [], prompt.ids),
        is_mismatch=True,
    )


RULE = Rule(
    "logged-prompt",
    Cause.UNKNOWN,
    "chat template",
    "Serve the tokenizer and the chat template that training used.",
    _judge,
    takes=(LoggedPrompt,),
    seen=Seen.MISMATCH,
)
