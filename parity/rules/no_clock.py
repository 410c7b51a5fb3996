"""The chat template does not print today's date.

Why it matters: The same request gets other token IDs each day, and never those of the day of training.

Example: SmolLM3's template calls `strftime_now` to write "Today Date" into the system prompt.

Fix: Put a fixed date in the template, or train on prompts with varied dates.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from parity.cases import Chat
from parity.cases.suites.chat import BRIEF, QUESTION
from parity.causes import Cause
from parity.compare.inspected import InspectedModel
from parity.compare.verdicts import Violation
from parity.rules.rule import Rule, if_templated

_ANOTHER_DATE = "2031-11-23"


def _reads_clock(inspected: InspectedModel, chat: Chat) -> Iterator[Violation]:
    now, later = inspected.side.answer([chat, replace(chat, date=_ANOTHER_DATE)])
    if not now.agrees_with(later):
        yield Violation(
            "the chat template prints the date, so a prompt's IDs change from day to day",
            sides={f"on {chat.date}": now, f"on {_ANOTHER_DATE}": later},
            proof="only the clock differs between the two",
        )


RULE = Rule(
    "no-clock",
    Cause.TEMPLATE_HIDDEN_INPUTS,
    "chat template",
    "Put a fixed date in the template, or train on prompts with varied dates.",
    _reads_clock,
    if_templated(Chat([QUESTION]), Chat([BRIEF, QUESTION])),
)
