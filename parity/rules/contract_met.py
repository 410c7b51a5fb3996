"""The server has what training depended on: its template arguments, and parsers for its calls and reasoning.

Why it matters: The trained rows show what the model expects, and vLLM's defaults know nothing of that. A
missing argument changes every prompt. With no parser, a request with tools is refused, and reasoning reaches
the client as part of the answer. Each is an error. So is a trained system prompt that is the template's
default but for white space or its last punctuation mark, since no client sends that. Any other that every row
has is left to clients, with a warning if the rows have IDs alone, where it may be the trainer's own. Where an
argument varied among the rows, the server's default must be one of its values, unless they are free text.

Example: Every row has `chat_template_kwargs={"enable_thinking": false}`, and the server has no such default.

Fix: Serve with the flags that `parity serve-config` writes.
"""

from collections.abc import Iterator

from parity.cases.contract import SYSTEM, UNSOURCED, Contract
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.inputs.contract import default_system, hidden, needs_a_system_prompt
from parity.rules.rule import Rule
from parity.severity import Seen

_ENDINGS = {
    "": "no punctuation",
    ".": "a full stop",
    "!": "an exclamation mark",
    "\u3002": "a Chinese full stop",
}
_OF_THE_TRAINER = "In LLaMA-Factory, `default_system` sets the trained one."


def unserved_system_prompt(inspected: InspectedModel, contract: Contract) -> Iterator[Violation]:
    """A server cannot show what its clients send, so only a prompt that nobody would send is an error."""
    if not needs_a_system_prompt(inspected, contract):
        return
    default = default_system(inspected) or ""
    words = default.rstrip("".join(_ENDINGS))
    near = {words + ending: f"ends in {name}" for ending, name in _ENDINGS.items()}
    near[default] = "has other white space at its ends"
    for text, in_words in near.items() if words else ():
        if (trained := hidden(text)) in contract.values_of(SYSTEM):
            yield Violation(
                f"the trained system prompt is the template's default, but {in_words}. "
                "A request without one is served the default, which was never trained",
                "system-default",
                values={"the trained system prompt": trained},
                proof="with that change, the default is the trained system prompt",
                fix=f"Train with the template's default. {_OF_THE_TRAINER} To keep a finished model, change "
                "the default in its chat template, and `parity accept` that change.",
            )
            return
    if (constant := contract.constant(SYSTEM)) and contract.had(UNSOURCED) == "always":
        yield Violation(
            "every trained chat has one system prompt, which a request without one is not served. "
            "The rows have IDs alone, so it may be the trainer's own",
            "system-unsourced",
            values={"the trained system prompt": constant},
            fix=f"Have clients send it, and check their log with --requests. {_OF_THE_TRAINER}",
            seen=Seen.DOUBTFUL_TRAINED_ROW,
        )


RULE = Rule(
    "contract-met",
    Cause.TEMPLATE_HIDDEN_INPUTS,
    "chat template",
    "`parity serve-config` writes the flags that training calls for.",
    seen=Seen.MISMATCH,
)
