"""A trained row's IDs are the served prompt, the whole answer and a stop token, turn by turn.

Why it matters: a model answers well only after the IDs that it saw in training. The row is compared with its
`messages`, its `prompt` and `completion`, or its `text`. With no source, the chat or the text is read back
from the IDs and tokenized again. Any difference is an error, even where its cause is unknown.

Example: a chat is rendered to text, and the trainer tokenizes that text and adds a second BOS.

Fix: give the trainer the messages, and ship the tokenizer and the chat template that it used.
"""

from collections.abc import Iterator

from parity.cases import Case
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.verdicts import Agreed, NotCompared, Verdict
from parity.inputs.trained import Document, each_document
from parity.inputs.trained.causes import KINDS, NOT_COMPARED, OF_IDS
from parity.rules.rule import Rule
from parity.severity import Seen


def _asks(document: Document) -> list[Case]:
    wholes = [request.whole for request in document.requests if request.whole]
    marked = [document.marked_source[0]] if document.marked_source else []
    return [*wholes, *marked, *document.served]


def _judge(document: Document) -> Iterator[Verdict]:
    yield from document.violations(OF_IDS)
    if reason := document.outcome.not_compared:
        yield NotCompared(NOT_COMPARED[reason], apart=reason == "filtered")
    elif all(KINDS[fault.key].seen is not Seen.WRONG_TRAINED_ROW for fault in document.outcome.faults):
        yield Agreed()


RULE = Rule(
    "trained-ids",
    Cause.UNKNOWN,
    "IDs",
    "Ship the tokenizer and the chat template that prepared these rows.",
    each_document(_judge),
    takes=(Document, TrainedRow),
    asks=each_document(_asks),
    seen=Seen.WRONG_TRAINED_ROW,
)
