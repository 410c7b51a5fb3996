"""In a row with a `prompt` and a `completion`, the prompt's token IDs are a prefix of the row's.

Why it matters: A trainer tokenizes the two as one text, and a server gets the prompt alone. If they differ,
the model is asked to continue IDs that it was not trained on. This is an error.

Example: The prompt `"Answer: "` ends in a space, which merges with the completion `"yes"` into the token `"
yes"`.

Fix: End the prompt where a token ends: move its last space to the start of the completion.
"""

from collections.abc import Iterator

from parity.cases.completion import Completion
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.models.kind import GENERATING
from parity.rules.rule import Rule
from parity.severity import Seen


def _appends_a_token(inspected: InspectedModel) -> bool:
    bare, added = (inspected.side.encode(["Hi"], each)[0] for each in (False, True))
    return bare[-1:] != added[-1:]


def _breaks_boundary(inspected: InspectedModel, row: Completion) -> Iterator[Violation]:
    served, trained = inspected.side.answer(row.cases())
    if served.ids is None or trained.ids is None or trained.ids[: len(served.ids)] == served.ids:
        return
    sides = {"trained": trained, "served": served}
    if isinstance(row.prompt, str) and _appends_a_token(inspected):
        yield Violation(
            "the tokenizer ends a served prompt with a special token, and training has none there",
            "appended",
            sides,
            cause=Cause.BOS_EOS_COUNT,
            fix="Take that token out of the post-processor, or send prompts with add_special_tokens=false.",
        )
    elif not (trained.text or "").startswith(served.text or ""):
        yield Violation(
            "the chat template renders a prompt differently when its completion follows",
            "text",
            sides,
            cause=Cause.TEMPLATE_SOURCE,
            fix=(
                "Make the text that add_generation_prompt adds match the start of the assistant's turn in "
                "the template."
            ),
        )
    else:
        yield Violation(
            "the end of a prompt and the start of its completion merge into one token in training, and not "
            "in serving",
            "tokens",
            sides,
            proof="as text, the prompt is a prefix of the training row",
        )


RULE = Rule(
    "completion-boundary",
    Cause.BOUNDARY_MERGE,
    "pre-tokenizer or merges",
    "End the prompt where a token ends: move its last space to the start of the completion.",
    _breaks_boundary,
    takes=(Completion,),
    asks=lambda _, row: row.cases(),
    seen=Seen.BROKEN_GENERATION_RULE,
    kinds=GENERATING,
)
