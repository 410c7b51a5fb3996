"""A resumed run keeps its tokenizer, chat template, template arguments, system prompt and stop tokens.

Why it matters: the weights were trained on both sets of IDs, and a server can give only one of them.
`ParityCallback` compares a resumed run with the snapshot in its checkpoint, and keeps the rows of both.
It is also an error if every chat offered tools and now none does, or the reverse; if a tool that every chat
with tools had is gone or defined otherwise; and if all tools were swapped for others. More tools are no
error. It is one if every chat had reasoning and now none has, or the reverse.

Example: a job is restarted from `checkpoint-500` after someone edited `chat_template.jinja`.

Fix: undo the change and resume again. If it is meant, load the checkpoint as the model of a new run.
"""

from parity.cases.trained_row import TrainedRow
from parity.causes import Cause
from parity.inputs.trained import Document, noted_by_callback
from parity.inputs.trained.causes import OF_RESUMING, RESUME_AS_BEFORE
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "trained-resume",
    Cause.TEMPLATE_SOURCE,
    "resumed run",
    RESUME_AS_BEFORE,
    noted_by_callback(OF_RESUMING),
    takes=(Document, TrainedRow),
    seen=Seen.WRONG_TRAINED_ROW,
)
