"""Conversations in the shapes that requests take."""

import json
from collections.abc import Iterable
from typing import Any

from parity.cases import Case, Chat, Decode, Encode, Mask, Message, Stream
from parity.cases.suites.suite import Suite, SuiteInputs, by_each_route, unique
from parity.models import Facts

NO_TEMPLATE = "the model has no chat template"
# In the key order of the OpenAI API, which servers restore before they render.
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look_up_tide",
            "description": 'Tide height at a harbour, e.g. "São Luís" <in metres> & the hour\'s trend',
            "parameters": {
                "type": "object",
                "properties": {"harbour": {"type": "string"}, "days": {"type": "integer"}},
                "required": ["harbour"],
            },
        },
    }
]
_CALL_ID = "a1b2c3d4e"  # Mistral's template demands nine letters or digits.


def system(content: Any) -> Message:
    return {"role": "system", "content": content}


def user(content: Any) -> Message:
    return {"role": "user", "content": content}


def assistant(content: Any) -> Message:
    return {"role": "assistant", "content": content}


QUESTION, BRIEF, REPLY = user("When is high tide?"), system("Answer in one line."), assistant("At 14:05.")


def parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def tool_exchange(name: str, result: str) -> list[Message]:
    function = {"arguments": '{"harbour": "Brest"}', "name": name}
    call = {"id": _CALL_ID, "function": function, "type": "function"}
    return [
        assistant("") | {"tool_calls": [call]},
        {"role": "tool", "content": result, "tool_call_id": _CALL_ID},
    ]


def conversations(special: list[str]) -> list[Chat]:
    history = [QUESTION, REPLY, user("And tomorrow?")]
    contents = (
        "", " leading space", "trailing space ", "\nframed\n", "two\r\nlines", "Größe 雪 🙂",
        "{{ 7 * 7 }} {% if %}", "<b>&amp; \"quoted\"</b>",
        *(f"What does {token} mean?" for token in special),
    )  # fmt: skip
    return [
        Chat([user("Hi")]),
        *(Chat(start + history[:turns]) for start in ([], [BRIEF]) for turns in (1, 3)),
        *(Chat(start + history[:2], add_generation_prompt=False) for start in ([], [BRIEF])),
        Chat([QUESTION], add_generation_prompt=False),
        *(Chat([user(content)]) for content in contents),
        *(Chat([QUESTION, assistant(content), QUESTION]) for content in contents[1:6]),
        *(Chat([system(content), QUESTION]) for content in contents[1:6]),
        *(
            Chat([QUESTION, assistant(start)], add_generation_prompt=False, continue_final_message=True)
            for start in ("Sure, ", '{"hour":')
        ),
        *(Chat([QUESTION], template_kwargs={"enable_thinking": thinking}) for thinking in (True, False)),
        Chat([QUESTION, QUESTION]),
        Chat([user(parts("First part.", "Second part."))]),
        Chat([QUESTION], tools=TOOLS),
        Chat([BRIEF, QUESTION, *tool_exchange("look_up_tide", "6.2 m")], tools=TOOLS),
    ]


def answered_conversations() -> list[Chat]:
    """Returns whole training examples. A mask rests on offsets, so their answers start and end oddly."""
    examples = (
        [QUESTION, REPLY],
        [BRIEF, QUESTION, REPLY],
        [QUESTION, REPLY, user("And tomorrow?"), assistant("At 14:50.")],
        *([QUESTION, assistant(content)] for content in (" leading space", "雪 Größe 🙂", "\nframed\n")),
    )
    with_tools = [QUESTION, *tool_exchange("look_up_tide", "6.2 m"), REPLY]
    return [*(Chat(messages, False) for messages in examples), Chat(with_tools, False, tools=TOOLS)]


def mask_cases(facts: Facts, chats: Iterable[Chat]) -> list[Case]:
    """Returns a case for each chat that has an answer, where its template has generation marks."""
    return [
        Mask.of(chat)
        for chat in chats
        if any(message.get("role") == "assistant" for message in chat.messages)
        and facts.marks_answers(chat.template, chat.tools)
    ]


def written_by_people() -> list[Chat]:
    """Returns chats as training data and tool libraries write them, which is not in a server's form."""
    function = TOOLS[0]["function"]
    assert isinstance(function, dict)
    name, parameters = function["name"], function["parameters"]
    functions = (
        function | {"return": {"type": "string", "description": "The height."}},  # get_json_schema
        {"name": name, "parameters": parameters},
        {"name": name, "strict": True} | function,  # The OpenAI SDK's pydantic_function_tool
    )
    tools = [{"type": "function", "function": each} for each in functions]
    tools.append(json.loads(json.dumps(TOOLS[0], sort_keys=True)))
    call = {"id": _CALL_ID, "type": "function", "function": {"name": name, "arguments": {"harbour": "Sète"}}}
    result = {"role": "tool", "content": "6.2 m", "tool_call_id": _CALL_ID}
    reasoned = REPLY | {"reasoning_content": "The table says so."}
    return [
        *(Chat([QUESTION], tools=[tool]) for tool in tools),
        *(
            Chat([QUESTION, assistant(content) | {"tool_calls": [call]}, result], tools=TOOLS)
            for content in ("", None, "Let me look.")
        ),
        Chat([QUESTION, reasoned], add_generation_prompt=False),
    ]


def suite(inputs: SuiteInputs) -> Suite:
    if not inputs.facts.chat_templates:
        return Suite([], note=NO_TEMPLATE)
    chats = conversations(inputs.special_texts(3))
    cases: list[Case] = list(chats)
    stop = [token.id for role, token in inputs.facts.roles.items() if role == "eos"]
    reply = inputs.encode(["Around 14:50, at 6.2 m 🌊"])[0] + stop
    for answer in inputs.render(chats):
        if answer.ids is None or answer.text is None:
            continue
        # A rendered chat is also sent as a completion, where it meets the post-processor.
        cases += [Encode(answer.text), Encode(answer.text, True)]
        for skip in (False, True):
            cases += [Decode(answer.ids, skip), Stream(answer.ids, reply, skip)]
    cases = by_each_route(unique(cases)) + by_each_route(written_by_people())
    return Suite(cases + mask_cases(inputs.facts, answered_conversations()))
