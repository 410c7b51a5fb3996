"""How a chat is spelled in each API, and read back from one."""

import msgspec
import pytest

from parity.backends.worker.api_forms import CannotSpell, api_request
from parity.cases import ApiChat, Case, Chat, PaddedChat
from parity.cases.suites.chat import QUESTION, assistant, user
from parity.inputs.requests.api_requests import chat_request
from parity.inputs.requests.training_form import usual_form

APIS = ("responses", "messages")


def as_chat(request):
    fields = {key: value for key, value in request.items() if key in Chat.__struct_fields__}
    return msgspec.convert(fields, Chat)


def body_of(chat, api):
    return api_request(msgspec.structs.asdict(ApiChat.of(chat, api).as_asked(is_served=True)))[1]


@pytest.mark.parametrize("api", APIS)
def test_our_spelling_and_a_clients_both_read_back_as_the_chat(spelled, api):
    for name, row in spelled.items():
        chat = as_chat(row["chat/completions"])
        for request in (row[api], body_of(chat, api)):
            assert usual_form(as_chat(chat_request(api, request))) == usual_form(chat), name


@pytest.mark.parametrize(
    ("arguments", "responses", "messages"),
    [
        (
            {"enable_thinking": False},
            {"reasoning": {"effort": "none"}},
            {"thinking": {"type": "disabled"}},
        ),
        (
            {"enable_thinking": True},
            {"chat_template_kwargs": {"enable_thinking": True}},
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        ),
        (
            {"reasoning_effort": "low", "tone": "dry"},
            {"reasoning": {"effort": "low"}, "chat_template_kwargs": {"tone": "dry"}},
            {"output_config": {"effort": "low"}, "chat_template_kwargs": {"tone": "dry"}},
        ),
    ],
)
def test_thinking_goes_into_each_apis_own_field(arguments, responses, messages):
    for api, expected in zip(APIS, (responses, messages), strict=True):
        body = body_of(Chat([QUESTION], template_kwargs=arguments), api)
        usual = ("input", "messages", "max_tokens", "max_output_tokens")
        assert {key: value for key, value in body.items() if key not in usual} == expected


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "chat",
    [
        Chat([{"role": "ipython", "content": "6.2"}]),
        Chat([{"role": "tool", "content": "6.2"}]),
        Chat([user([{"type": "image_url", "image_url": {"url": "data:,"}}])]),
        Chat([QUESTION, assistant("") | {"tool_calls": ["look"]}]),
        Chat([QUESTION], tools=[{"type": "web_search"}]),
        Chat([QUESTION], template="{{ messages }}"),
    ],
)
def test_what_an_api_cannot_say_is_not_sent_as_something_else(chat, api):
    with pytest.raises(CannotSpell):
        body_of(chat, api)


def test_the_messages_api_cannot_ask_for_an_answer_after_an_answer():
    with pytest.raises(CannotSpell, match="prefill"):
        body_of(Chat([QUESTION, assistant("Well.")]), "messages")


def test_only_training_is_given_parquets_nulls():
    padded = PaddedChat([QUESTION | {"name": None}], padded=["messages"])
    case = msgspec.json.decode(msgspec.json.encode(ApiChat.of(padded, "messages")), type=Case)
    assert case.questions() == [padded] and case.as_asked(is_served=True).messages == [QUESTION]


def test_a_case_needs_its_operation_and_not_its_stored_tag():
    """Otherwise no backend can be asked it, and its row is left out."""
    chat = [QUESTION]
    assert ApiChat(chat, api="messages").needs == {"chat:messages"}
    assert ApiChat(chat, api="messages", padded=["messages"]).as_trained().needs == {"chat"}
