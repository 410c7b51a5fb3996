import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from parity.cases.suites.own_data import as_chat
from parity.data import Conversation, ReadOptions, read_chats
from parity.errors import InputError

PLAIN = [{"role": "user", "content": " hi\u2028 "}, {"role": "assistant", "content": "e\u0301\n"}]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
WITH_TOOL = [PLAIN[0], {"role": "assistant", "content": None, "tool_calls": [CALL]}]
TOOLS = [{"type": "function", "function": {"name": "add"}}]
RECORDS = [{"messages": PLAIN}, {"messages": WITH_TOOL, "tools": TOOLS}]
EXPECTED = [Conversation(PLAIN), Conversation(WITH_TOOL, TOOLS)]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def chats(name, **options):
    return read_chats([name], ReadOptions(**options))


def test_openai_messages_are_kept_in_every_format(save):
    assert chats(save("a.jsonl", jsonl(*RECORDS))).items == EXPECTED
    assert chats(save("a.json", json.dumps(RECORDS, indent=1))).items == EXPECTED
    pq.write_table(pa.table({"messages": [PLAIN, WITH_TOOL], "tools": [None, TOOLS]}), "a.parquet")
    assert [replace(each, with_nulls={}) for each in chats("a.parquet").items] == EXPECTED
    cells = [{key: json.dumps(value) for key, value in record.items()} for record in RECORDS]
    assert chats(save("a.csv", pd.DataFrame(cells).to_csv(index=False))).items == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("a.jsonl", jsonl(PLAIN), 1),
        ("a.jsonl", jsonl(PLAIN, PLAIN), 2),
        ("a.json", json.dumps([PLAIN, PLAIN]), 2),
        ("a.json", json.dumps(PLAIN, indent=2), 1),
        ("a.json", json.dumps({"model": "m", "messages": PLAIN}, indent=2), 1),
        ("a.json", json.dumps({"conversations": [{"messages": PLAIN}] * 2}), 2),
        ("a.jsonl", jsonl({"id": 1, "dialogue": PLAIN}), 1),
    ],
    ids=range(7),
)
def test_other_wrappings(save, name, content, count):
    assert chats(save(name, content)).items == [Conversation(PLAIN)] * count


def test_sharegpt_is_converted(save):
    turns = [
        ("human", " 1+? "),
        ("function_call", json.dumps(CALL["function"])),
        ("observation", "2"),
        ("gpt", "2"),
    ]
    record = {
        "conversations": [{"from": speaker, "value": value} for speaker, value in turns],
        "system": "Be brief.",
        "tools": json.dumps(TOOLS),
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": " 1+? "},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "2"},
    ]
    assert chats(save("a.jsonl", jsonl(record))).items == [Conversation(messages, TOOLS)]


def test_two_columns_of_chats_need_the_field(save):
    with pytest.raises(InputError, match="--field, with one of 'chosen', 'rejected'"):
        chats(save("a.jsonl", jsonl({"chosen": PLAIN, "rejected": PLAIN[:1]})))
    assert chats("a.jsonl", field="Rejected").items == [Conversation(PLAIN[:1])]


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"messages": []}, "no list of messages"),
        ({"messages": ["secret"]}, "message 1 is not an object"),
        ({"messages": [PLAIN[0], {"content": "secret"}]}, "message 2 has no `role`"),
        ({"messages": [{"role": "user", "content": 5}]}, "`content` of message 1"),
        ({"messages": [{"role": "user", "content": "secret\udc00"}]}, "lone surrogate"),
        ({"messages": [{"from": "secret", "value": "x"}]}, "unknown speaker"),
        ({"messages": PLAIN, "tools": ["secret"]}, "`tools`"),
        ({"messages": PLAIN, "functions": {"secret": 1}}, "`functions`"),
        ({"messages": PLAIN, "chat_template_kwargs": ["secret"]}, "`chat_template_kwargs`"),
        ({"messages": json.loads("[" * 150 + "]" * 150)}, "nested"),
        ({"text": "secret"}, "lacks the field"),
    ],
)
def test_a_bad_conversation_is_counted(save, record, problem):
    data = chats(save("a.jsonl", jsonl(RECORDS[0], record, RECORDS[1])))
    (bad,) = data.bad_lines.first
    assert (data.items, bad.place, data.place(1)) == (EXPECTED, "a.jsonl, line 2", "a.jsonl, line 3")
    assert problem in bad.problem and "secret" not in bad.problem


def test_a_system_key_beside_openai_messages_is_noted(save):
    record = '{"system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}\n'
    assert "`system` beside" in read_chats([save("c.jsonl", record)], ReadOptions()).notes[0]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "beside",
    [
        {"tools": TOOLS},
        {"Tools": TOOLS},
        {"functions": [TOOLS[0]["function"]]},
        {"FUNCTIONS": TOOLS, "tools": TOOLS},
    ],
    ids=["tools", "Tools", "functions", "both"],
)
def test_what_shapes_the_prompt_is_read_and_the_rest_is_noted(save, suffix, beside):
    record = {"id": 1, "messages": PLAIN, "Chat_Template_Kwargs": {"enable_thinking": False}, **beside}
    save("a.jsonl", jsonl(record))
    save(
        "a.csv", pd.DataFrame([{key: json.dumps(value) for key, value in record.items()}]).to_csv(index=False)
    )
    pq.write_table(pa.Table.from_pylist([record]), "a.parquet")
    data = chats(f"a.{suffix}")
    (chat,) = map(as_chat, data.items)
    assert (chat.messages, chat.tools, chat.template_kwargs) == (PLAIN, TOOLS, {"enable_thinking": False})
    assert data.notes == [f"a.{suffix}: these fields were not checked: 'id'."]


def test_a_second_spelling_of_a_key_is_noted(save):
    data = chats(save("a.jsonl", jsonl({"messages": PLAIN, "Tools": [], "tools": TOOLS})))
    assert data.items == [Conversation(PLAIN, TOOLS)] and "not checked: 'Tools'" in data.notes[0]
