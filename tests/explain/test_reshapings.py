"""Each thing that vLLM's request layer does to a chat is named alone, and its fix works."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from parity.backends import LoadOptions
from parity.cases import Chat
from parity.cases.suites.chat import conversations, tool_exchange, written_by_people
from parity.compare import Pair
from parity.explain import Comparison
from parity.explain.diagnose import diagnose
from parity.models import resolve_model
from tests.servers import stock_templates
from tests.skips import LONG

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]
PRINTS_ALL = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content | default(0) }}|"
    "{{ m.reasoning }}|{{ m.mood }}|"
    "{{ m.reasoning_content }}|{{ m.tool_calls | default('') | tojson }}{% endfor %}"
)
ASK = {"role": "user", "content": "Tide?"}
NAME, ABOUT, SCHEMA = {"name": "f"}, {"description": "d"}, {"parameters": {"type": "object"}}
WHOLE = NAME | ABOUT | SCHEMA


def tool(function):
    return Chat([ASK], tools=[{"type": "function", "function": function}])


def said(**message):
    return Chat([ASK, {"role": "assistant", "content": ""} | message])


def call(function, id="abcdefghi"):
    return said(tool_calls=[({"id": id} if id else {}) | {"function": function, "type": "function"}])


def result(content):
    return Chat([ASK, {"role": "tool", "content": content, "tool_call_id": "abcdefghi"}])


CALL = {"arguments": {"a": 1}} | NAME
# Each chat, and the same chat once the advice of its finding has been followed.
CHATS = {
    "tool-key-order": (tool(ABOUT | NAME | SCHEMA), tool(WHOLE)),
    "tool-dropped-key": (tool(WHOLE | {"return": {"type": "string"}}), tool(WHOLE)),
    "tool-added-null": (tool(NAME | SCHEMA), tool(WHOLE)),
    "tool-strict": (tool(NAME | {"strict": True} | WHOLE), tool(WHOLE | {"strict": True})),
    "tool-envelope": (Chat([ASK], tools=[WHOLE]), tool(WHOLE)),
    "no-tools": (Chat([ASK], tools=[]), Chat([ASK])),
    "arguments": (call(CALL | {"arguments": '{"a": 1}'}), call(CALL)),
    "call-key-order": (call(NAME | CALL), call(CALL)),
    "result-as-text": (result({"m": 3}), result('{"m": 3}')),
    "reasoning": (said(thinking="Hm"), said(reasoning="Hm", reasoning_content="Hm")),
    "message-dropped-key": (said(mood="calm"), said(content="calm")),
    "message-null": (said(content=None), said()),
    "developer-role": (Chat([ASK | {"role": "developer"}]), Chat([ASK | {"role": "system"}])),
    "parts": (said(content=[{"type": "text", "text": "a"}]), said(content="a")),
}


@pytest.fixture
def compared(pool, model_folder):
    def on(backend="vllm", model=None, **options):
        options, model = LoadOptions(**options), resolve_model(model or model_folder("smollm2"))
        return Comparison(Pair(*(pool.load(name, model, options) for name in ("hf", backend))), pool, options)

    return on


def causes(comparison, chat):
    mismatch = comparison.pair.differs(chat)
    return diagnose(comparison, mismatch) if mismatch else []


@pytest.mark.parametrize("key", CHATS)
def test_a_reshaping_is_named_alone_and_its_fix_works(compared, key):
    comparison, (chat, fixed) = compared(), (replace(each, template=PRINTS_ALL) for each in CHATS[key])
    (found,) = causes(comparison, chat)
    assert (found.cause, found.key, found.by_design) == ("template-renderer", key, True) and found.proof
    assert comparison.pair.agrees_on(fixed)


def test_a_call_without_an_id(compared):
    template = "{% for each in messages[-1].tool_calls %}[{{ each.id }}]{% endfor %}"
    comparison = compared()
    assert [each.key for each in causes(comparison, replace(call(CALL, None), template=template))] == [
        "call-id"
    ]
    assert comparison.pair.agrees_on(replace(call(CALL), template=template))


def test_several_reshapings_of_one_chat_are_each_named(compared):
    chat = replace(call(NAME | CALL), tools=tool(SCHEMA | NAME | {"return": {}}).tools, template=PRINTS_ALL)
    keys = {each.key for each in causes(compared(), chat)}
    assert keys == {"tool-dropped-key", "tool-added-null", "tool-key-order", "call-key-order"}


def test_a_null_that_makes_the_template_fail_on_the_server_alone(compared):
    template = "{{ 'About: ' + tools[0].function.get('description', '') }}"
    comparison = compared()
    (found,) = causes(comparison, replace(tool(NAME | SCHEMA), template=template))
    assert found.key == "tool-added-null" and found.proof
    assert comparison.pair.agrees_on(replace(tool(WHOLE), template=template))


def test_a_template_that_takes_arguments_only_as_text(compared):
    template = stock_templates()["deepseekv3"].read_text()
    (found,) = causes(compared(), Chat([ASK, *tool_exchange("tide", "6 m")], template=template))
    assert found.key == "arguments-as-text-only" and found.proof


def test_a_template_that_reads_only_parts_is_not_told_to_take_strings(compared):
    comparison, template = compared(), stock_templates()["idefics3"].read_text()
    (found,) = causes(comparison, Chat([ASK], template=template))
    assert (found.key, found.by_design) == ("only-parts", True)
    as_parts = ASK | {"content": [{"type": "text", "text": "Tide?"}]}
    assert comparison.pair.agrees_on(Chat([as_parts], template=template))


def test_the_rust_front_end_has_its_own_order(compared, copy_of):
    comparison = compared("vllm-rs", copy_of("smollm2").set_template(PRINTS_ALL))
    (found,) = causes(comparison, call(CALL))
    assert found.key == "call-key-order" and "`name` before `arguments`" in found.summary
    in_its_order = {"id": "abcdefghi", "type": "function", "function": NAME | CALL}
    assert comparison.pair.agrees_on(said(tool_calls=[in_its_order]))


def test_every_difference_on_a_stock_template_has_a_proven_reshaping(compared):
    """The long form takes every template in TRL's wheel."""
    comparison, seen = compared(), Counter()
    templates = list(stock_templates().items())[:: 1 if LONG else 12]
    wrong = []
    for name, path in templates:
        for chat in (*conversations([]), *written_by_people()):
            for found in causes(comparison, replace(chat, template=path.read_text())):
                seen[found.key, found.by_design] += 1
                if not (found.proof and found.stage == "request"):
                    wrong.append((name, found.summary, json.dumps([chat.messages, chat.tools])[:300]))
                elif not found.by_design:
                    seen[name] += 1
    print(len(templates), dict(seen))
    assert not wrong, "\n".join(map(str, wrong))
    assert seen["tool-dropped-key", True] and seen["arguments", True]
