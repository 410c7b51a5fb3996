"""A logged request's `usage.prompt_tokens` is the number of IDs that training would give.

Why it matters: Another count proves that the model got another prompt. An equal count does not prove equal
IDs, so it is reported as an equal count, and the IDs are listed as not proven.

Example: A hosted API counts one token more than transformers for each chat, because it adds a second BOS.

Fix: Serve the tokenizer and the chat template that training used. Log with `return_token_ids` to see where
the prompts differ.
"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from parity.cases import Chat, Encode
from parity.cases.logged import LoggedPrompt, Request
from parity.causes import Cause
from parity.compare import cuts
from parity.compare.inspected import InspectedModel
from parity.compare.pair import expected_answers
from parity.compare.verdicts import Agreed, NotCompared, Verdict, Violation
from parity.inputs.contract import is_system
from parity.inputs.requests.key_order import ORDER_LOST, may_differ_by_order
from parity.inputs.requests.training_form import may_count_a_system_prompt
from parity.rules.rule import Rule
from parity.severity import Seen
from parity.turns.messages import content_of

_REFUSED = NotCompared("the reference refuses a request, so its count of prompt tokens has nothing to equal")
_GATEWAY = NotCompared(
    "a request lacks training's system prompt, and its count suggests that a gateway added one. A count "
    "cannot show which, so log requests as the gateway sends them on, or with return_token_ids"
)
_OTHER = "the server counted another number of prompt tokens than training would give"
_Guess = tuple[str, Cause, str]
"""A violation's key, its cause, and what would give the logged count."""


def _judge(inspected: InspectedModel, prompt: LoggedPrompt) -> Iterator[Verdict]:
    if prompt.count is None:
        return
    (expected,) = expected_answers(inspected.side, [prompt.case])
    if expected.ids is None or len(expected.ids) == prompt.count:
        yield _REFUSED if expected.ids is None else Agreed()
        return
    if may_differ_by_order(inspected.side, prompt, prompt.case):
        yield ORDER_LOST
        return
    if may_count_a_system_prompt(inspected, prompt):
        yield _GATEWAY
        return
    values = {"tokens in training": len(expected.ids), "usage.prompt_tokens": prompt.count}
    # A count can fit a guess by chance, so none is a proof.
    for key, cause, guess in _guesses(inspected, prompt, expected.ids):
        yield Violation(f"{_OTHER}, as it would {guess}", key, values=values, cause=cause, fix=cause.fix)
        return
    if cuts.looks_cut(prompt.case, prompt.count, partial(_count, inspected)):
        summary = f"{_OTHER}, as it would if it cut long prompts down to its context"
        yield Violation(summary, "cut", values=values, cause=Cause.TRUNCATION, fix=cuts.FIX)
    else:
        yield Violation(_OTHER, "count", values=values)


def _count(inspected: InspectedModel, case: Request) -> int:
    return len(expected_answers(inspected.side, [case])[0].ids or ())


def _guesses(inspected: InspectedModel, prompt: LoggedPrompt, expected: list[int]) -> Iterator[_Guess]:
    case, side, bos = prompt.case, inspected.side, inspected.facts.role_id("bos")

    def fits(other: Chat | Encode) -> bool:
        return side.can(other) and len(side.ask(other).ids or ()) == prompt.count

    if bos is not None and prompt.count == len(expected) + 1:
        yield "bos-added", Cause.BOS_EOS_COUNT, "with one BOS more"
    if expected[:1] == [bos] and prompt.count == len(expected) - 1:
        yield "bos-missing", Cause.BOS_EOS_COUNT, "without BOS"
    if not isinstance(case, Chat):
        return
    if case.tools and fits(replace(case, tools=None)):
        yield "tools-dropped", Cause.TEMPLATE_DROPS_CONTENT, "without the request's tools"
    others = [each for each in case.messages if not is_system(each)]
    if others and others != case.messages and fits(replace(case, messages=others)):
        yield "system-dropped", Cause.TEMPLATE_DROPS_CONTENT, "without the request's system prompt"
    if case.template_kwargs and fits(replace(case, template_kwargs={})):
        yield (
            "arguments-dropped",
            Cause.TEMPLATE_HIDDEN_INPUTS,
            "without the request's `chat_template_kwargs`",
        )
    for value in (True, False):
        if fits(replace(case, template_kwargs=case.template_kwargs | {"enable_thinking": value})):
            yield "thinking", Cause.TEMPLATE_HIDDEN_INPUTS, "with another value of `enable_thinking`"
    texts = (separator.join(map(content_of, case.messages)) for separator in ("\n", "\n\n", " "))
    if any(fits(Encode(text, True)) for text in texts):
        yield "no-template", Cause.TEMPLATE_SOURCE, "with no chat template"


RULE = Rule(
    "logged-count",
    Cause.UNKNOWN,
    "chat template",
    "Serve the tokenizer and the chat template that training used. Log with return_token_ids to see where "
    "the prompts differ.",
    _judge,
    takes=(LoggedPrompt,),
    seen=Seen.MISMATCH,
)
