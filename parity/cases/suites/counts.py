"""Probes for a server that gives only token counts.

Each differs from the first in one thing, so the first whose count is off by another amount names that thing.
"""

import re
from collections.abc import Sequence
from typing import Any

from parity.cases import Chat, Count, Encode
from parity.cases.suites.chat import assistant, system, user

SHORT, WORDS, ENDS = "short", "plain words", "white space at the ends of a text"
_SUBJECTS = {
    SHORT: "tides",
    WORDS: "harbourmasters who painstakingly recalibrated their barometers throughout unseasonably stormy "
    "weeks while fishermen overhauled trawlers beneath limestone breakwaters",
    "digits": "1234567 and 2026 and 3.14159 and x   1",
    "white space": "steps:\n\n1. boil\n\n\n2. stir  twice\tand\r\n    wait",
    "punctuation": '<b>Tom\'s "ebb & flow"</b>, {a} and C:\\piers...',
    "other scripts": "Größe, Việt, прилив, 潮の満ち引き, 🌊 and e\u0301",
}
_TEXTS = {name: f"Tell me about {subject} in a line." for name, subject in _SUBJECTS.items()}
_TEXTS[ENDS] = f" {_TEXTS[SHORT]} \n"
_QUESTION, _EXCHANGE = user(_TEXTS[SHORT]), [user(_TEXTS[SHORT]), assistant("They rise and fall.")]


def _tool(name: str, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": "Looks it up.", "parameters": parameters}
    return {"type": "function", "function": function}


_TIDE = _tool("tide", harbour={"type": "string"})
_WIND = _tool("wind", cape={"type": "string"}, days={"type": "integer"})
_CALL = {
    "id": "a1b2c3d4e",
    "type": "function",
    "function": {"name": "tide", "arguments": {"harbour": "Brest"}},
}
_RESULT = {"role": "tool", "content": "high", "tool_call_id": _CALL["id"]}

COMPLETIONS = {name: Count(Encode(text, True)) for name, text in _TEXTS.items()}
CONTENTS = {name: Count(Chat([user(text)])) for name, text in _TEXTS.items()}
SYSTEM = [Count(Chat([system(text), _QUESTION])) for text in ("Be brief.", "Answer as a sailor would. \n")]
TURNS = [Count(Chat([*_EXCHANGE * times, _QUESTION])) for times in (1, 3)]
TOOLS = [Count(Chat([_QUESTION], tools=tools)) for tools in ([_TIDE], [_WIND], [_TIDE, _WIND])]
CALL = Count(Chat([_QUESTION, assistant("") | {"tool_calls": [_CALL]}, _RESULT], tools=[_TIDE]))
PLAIN_CHATS = [*CONTENTS.values(), *SYSTEM, *TURNS]
_LIST, _MOST_TOKENS = "Tell me about each of these:", 100


def of_tokens(tokens: Sequence[str], of_chats: bool) -> Count:
    """Lists added tokens. Of those that differ only in a number, as reserved ones do, the last will do."""
    kinds = {re.sub(r"\d+", "", each): each for each in tokens}
    # Commas keep white space away from a token that strips it.
    text = f"{_LIST}{','.join([*kinds.values()][-_MOST_TOKENS:])}."
    return Count(Chat([user(text)]) if of_chats else Encode(text, True))


def lists_tokens(case: Count) -> bool:
    return any(each.startswith(_LIST) for each in case.contents())


def probes(of_chats: bool) -> list[Count]:
    return [*PLAIN_CHATS, *TOOLS, CALL] if of_chats else list(COMPLETIONS.values())
