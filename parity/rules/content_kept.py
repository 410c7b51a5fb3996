"""The chat template writes the content of every message, and every tool call.

Why it matters: What the template leaves out never reaches the model, and nothing reports that. In your own
chats this is an error.

Example: Mistral's template writes the system message only if the user speaks last, so a training chat that
ends with an answer loses it.

Fix: Change the template, or convert the messages in the same way in training and serving.
"""

from collections.abc import Iterator

from parity.cases import Chat
from parity.cases.suites.chat import BRIEF, QUESTION, REPLY, TOOLS, parts, tool_exchange, user
from parity.causes import Cause
from parity.compare.chats import ANSWERED, PARTS, TOOL_TURNS, as_plain_text, for_its_text, marked
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule, if_templated
from parity.severity import Seen


def _drops_content(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    messages, markers = marked(chat.messages)
    text = inspected.side.ask(for_its_text(chat, messages)).text
    lost = {what: marker for marker, what in markers.items() if text is not None and marker not in text}
    if not lost:
        return
    reshaped = {
        "given as a string": as_plain_text(messages),
        "when the user speaks last": [*messages, QUESTION],
    }
    template = inspected.facts.template_for(chat.template, chat.tools) or ""
    rendered, *others = inspected.side.answer(
        [chat, *(for_its_text(chat, each) for each in reshaped.values())]
    )
    renders = {how: answer.text for how, answer in zip(reshaped, others, strict=True)}
    for what, marker in lost.items():
        yield Violation(
            f"the chat template drops {what}",
            what,
            {"rendered": rendered},
            proof=next(
                (f"it is kept {how}" for how, render in renders.items() if marker in (render or "")), None
            ),
            incidental=what == PARTS or (what == TOOL_TURNS and "tools" not in template),
        )


RULE = Rule(
    "content-kept",
    Cause.TEMPLATE_DROPS_CONTENT,
    "chat template",
    Cause.TEMPLATE_DROPS_CONTENT.fix,
    _drops_content,
    if_templated(
        Chat([BRIEF, QUESTION, REPLY, QUESTION]),
        *ANSWERED,
        Chat([user(parts("First part.", "Second part."))]),
        Chat([QUESTION, *tool_exchange("look_up_tide", "6.2 m")], tools=TOOLS),
    ),
    takes=(Chat,),
    asks=lambda _, chat: [for_its_text(chat, marked(chat.messages)[0])],
    seen=Seen.LOST_CONTENT,
)
