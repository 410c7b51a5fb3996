"""Conversations that agents send by the Responses API and the Messages API."""

from parity.cases import ApiChat, Chat
from parity.cases.operations.api_chat import other_apis
from parity.cases.suites import chat, images
from parity.cases.suites.chat import BRIEF, QUESTION, REPLY, TOOLS, assistant, parts, system, user
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.data.images import drawn

APIS = "apis"


def _of_agents() -> list[Chat]:
    again, thought = user("And tomorrow?"), {"reasoning_content": "The table says so."}
    call, result = chat.tool_exchange("look_up_tide", "6.2 m")
    other_id = "f5g6h7i8j"
    both = {
        "content": "Let me look.",
        "tool_calls": [*call["tool_calls"], call["tool_calls"][0] | {"id": other_id}],
    }
    with_tools = (
        [call | both, result, result | {"tool_call_id": other_id}],
        [call | thought, result],
        [call, result | {"content": parts("6.2 m", "Rising.")}],
        [call, result, REPLY, again],
    )
    return [
        *(Chat([QUESTION, *messages], tools=TOOLS) for messages in with_tools),
        Chat([QUESTION, REPLY | thought, again]),
        Chat([system(parts("Answer in one line.", "Use metres.")), QUESTION]),
        Chat([QUESTION, assistant(parts("At 14:05.", "It is 6.2 m.")), again]),
        Chat([BRIEF, QUESTION, REPLY, system("Now answer in French."), again]),
        Chat([BRIEF | {"role": "developer"}, QUESTION]),
        Chat([QUESTION], template_kwargs={"enable_thinking": True, "reasoning_effort": "high"}),
    ]


def _with_a_tools_image() -> Chat:
    """Its texts are in parts, which a vision model's template may demand."""
    call, result = chat.tool_exchange("look_up_tide", "6.2 m")
    chart = result | {"content": [*parts("6.2 m"), drawn(400, 100)]}
    return Chat(
        [user(parts("Show the tide.")), call | {"content": parts("Let me look.")}, chart], tools=TOOLS
    )


def suite(inputs: SuiteInputs) -> Suite:
    if not inputs.facts.chat_templates:
        return Suite([], note="the model has no chat template")
    chats = [*chat.conversations(inputs.special_texts(3)), *_of_agents(), *chat.written_by_people()]
    if inputs.kind == "vision":
        chats += [*images.conversations(inputs.facts, inputs.model), _with_a_tools_image()]
    # Neither API can ask for a chat without the start of an answer.
    prompts = [each for each in chats if each.add_generation_prompt or each.continue_final_message]
    return Suite(unique(ApiChat.of(each, api) for api in other_apis(inputs.apis) for each in prompts))
