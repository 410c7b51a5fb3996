"""A model that is served with a chat template was trained with that template.

Why it matters: a row in another format shows nothing about the prompts that the server will build. Such a
row with a masked prompt is an error. A plain document is not compared.

Example: a model is fine-tuned on "### Instruction:" prompts, and shipped with its base model's ChatML.

Fix: train on `messages`, or ship a template that renders the trained format. If clients send only
completions, pass `--served-as completions`.
"""

from collections.abc import Iterator

from parity.cases import Chat
from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.compare.verdicts import NotCompared, Verdict, Violation
from parity.inputs.trained import Document, each_document
from parity.inputs.trained.causes import KINDS, NOT_COMPARED, sides_of
from parity.rules.rule import Rule
from parity.severity import Seen

_KEY = "no-template"
_EXAMPLE = Chat([{"role": "user", "content": "Hi"}])


def _is_in_another_format(document: Document) -> bool:
    row = document.row
    if row.withheld is None:
        routes = {request.route for request in document.requests}
        return bool(routes) and routes.isdisjoint(("chat", "frame"))
    if row.stops is None:  # The first release did not store this.
        return not (document.has_turns or document.model.is_frame(row))
    return _KEY in row.withheld or "plain" in row.withheld


def _judge(document: Document) -> Iterator[Verdict]:
    row, model = document.row, document.model
    if model.inspected.use.served_as == "chat" and not model.serves_chats:
        summary = "--served-as chat was given, and the model has no chat template"
        fix = "Ship the chat template that training used, or pass --served-as completions."
        yield Violation(summary, "none-shipped", sides_of(row, None, model), fix=fix, case=row)
    if not model.serves_chats or not _is_in_another_format(document):
        return
    if any(KINDS[fault.key].cause is Cause.STALE_TOKEN_IDS for fault in document.outcome.faults):
        return  # Another tokenizer's IDs show no format.
    if model.chat is None:
        yield NotCompared(NOT_COMPARED["unmarked"])
    elif document.is_whole_text or not row.trained:
        yield NotCompared(NOT_COMPARED["plain"])
    else:
        sides = sides_of(row, model.inspected.side.ask(_EXAMPLE).ids, model)
        summary = "the trained prompts do not use the chat template with which the model is served"
        yield Violation(summary, _KEY, sides, case=row, position=0)


RULE = Rule(
    "trained-template",
    Cause.TEMPLATE_SOURCE,
    "chat template",
    "Train with the model's chat template, or ship one that renders the trained format. If no chats are "
    "served, pass --served-as completions.",
    each_document(_judge),
    takes=(Document, TrainedRow),
    seen=Seen.WRONG_TRAINED_ROW,
)
