"""A trained document fits into the context with which the model is served.

Why it matters: the server refuses a request that is as long as those that the model was trained for.

Example: conversations of 8,000 tokens are trained, and the model is served with `--max-model-len 4096`.

Fix: raise the server's `--max-model-len`, or `--context` where that sets the limit. Or split the document.
"""

from collections.abc import Iterator
from itertools import pairwise

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.verdicts import Verdict, Violation
from parity.inputs.trained import Document, each_document
from parity.rules.rule import Rule
from parity.severity import Seen


def _judge(document: Document) -> Iterator[Verdict]:
    edges, room = (0, *document.seams, len(document.row.ids)), document.model.inspected.use.context
    tokens = max(stop - start for start, stop in pairwise(edges))
    if tokens > room and not document.model.is_frame(document.row):
        values = {"tokens": tokens, "room": room}
        summary = "a trained document is longer than the context"
        fix = f"Raise {document.model.inspected.use.context_flag}, or split the document."
        yield Violation(summary, "too-long", values=values, case=document.row, fix=fix)


RULE = Rule(
    "trained-length",
    Cause.INPUT_HANDLING,
    "length",
    "Raise --max-model-len or --context, or split the document.",
    each_document(_judge),
    takes=(Document, TrainedRow),
    seen=Seen.DOES_NOT_FIT,
)
