"""Each chat template renders at least one plain chat.

Why it matters: A template that raises an error on every chat, or writes nothing, makes every chat request
fail. This is an error.

Example: The template was cut short when it was copied, and lacks its `{% endfor %}`.

Fix: Correct the template, or copy it again from the base model.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Chat
from parity.cases.suites.chat import BRIEF, REPLY, TOOLS, parts, user
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule
from parity.severity import Seen


def _each_template(inspected: InspectedModel) -> list[Chat]:
    names = inspected.facts.chat_templates
    return [Chat([user("Hi")], template=None if name == "default" else name) for name in names]


def _never_renders(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    """Finds a template that refuses every chat.

    Some templates need a system message, parts, tools or documents, so each of those is tried.
    """
    documents = {"documents": [{"title": "Tides", "text": "High at noon."}]}
    shapes = [
        chat,
        replace(chat, messages=[BRIEF, *chat.messages]),
        replace(chat, messages=[user(parts("Hi"))]),
        replace(chat, messages=[*chat.messages, REPLY], add_generation_prompt=False),
        replace(chat, tools=TOOLS, template_kwargs=documents),
    ]
    answers = inspected.side.answer(list(filter(inspected.side.can, shapes)))
    if answers and all(answer.error or not answer.ids for answer in answers):
        template = f"the chat template {chat.template}" if chat.template else "the chat template"
        yield Violation(f"{template} renders no plain chat", chat.template or "", {"chat": answers[0]})


RULE = Rule(
    "renders",
    Cause.TEMPLATE_SOURCE,
    "chat template",
    "Fix the chat template, or copy it again from the base model.",
    _never_renders,
    _each_template,
    seen=Seen.UNUSABLE_TEMPLATE,
)
