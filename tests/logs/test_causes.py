"""What a server did to a request, as the IDs in its log show it."""

import pytest
from transformers import AutoTokenizer

from parity.cases import Chat
from parity.explain.causes.other_prompts import explain_by_prompt
from tests.findings import errors

ASKED = [{"role": "user", "content": "When does the ferry leave?"}]
GUIDED = [
    {"role": "system", "content": "Be brief."},
    *ASKED,
    {"role": "assistant", "content": "Noon."},
    *ASKED,
]
FUNCTION = {"name": "tide", "description": "It's {high}.", "parameters": {"type": "object", "properties": {}}}
PROMPT = {"add_generation_prompt": True, "return_dict": False}


def tools(**added):
    return [{"type": "function", "function": FUNCTION | added}]


@pytest.mark.parametrize("judge", ["scan"], indirect=True)
def test_three_faults_of_servers_are_each_named_with_their_own_fix(judge, with_tools):
    tokenizer = AutoTokenizer.from_pretrained(with_tools)
    built_in = f"<|im_start|>user\n{ASKED[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
    served = [
        ({"tools": tools()}, tokenizer.apply_chat_template(ASKED, tools=tools(strict=False), **PROMPT)),
        ({}, tokenizer.encode(ASKED[0]["content"])),
        ({}, tokenizer.encode(built_in)),
        ({}, tokenizer.apply_chat_template(ASKED, **PROMPT)),
    ]
    rows = [{"messages": ASKED, "prompt_token_ids": ids, **options} for options, ids in served]
    found = errors(judge("requests", rows, model=with_tools))
    assert [(each.name.split()[1:3], each.proven) for each in found] == [
        (["template-renderer", "(tool-added-keys)"], True),
        (["template-source", "(no-template)"], True),
        (["template-source", "(built-in-template)"], True),
    ]
    assert "`strict`" in found[0].summary and "--jinja" in found[2].fix
    assert len({each.fix for each in found}) == 3
    assert all("1 of the 4 requests in log.jsonl (25%)" in each.summary for each in found)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("smollm2", "system: Be brief.\nuser: {0}\nassistant: Noon.\nuser: {0}\nassistant:", "no-template"),
        ("mistral", "<s>Be brief. {0} Noon. {0}", "no-template"),
        ("mistral", "<s>{0}", "no-template"),
        ("mistral", "<s>[INST] Be brief.\n\n{0}[/INST] Noon.</s>[INST] {0}[/INST]", "built-in-template"),
        (
            "tinyllama",
            "<s><|system|>\nBe brief.<|endoftext|>\n<|user|>\n{0}<|endoftext|>\n<|assistant|>\nNoon."
            "<|endoftext|>\n<|user|>\n{0}<|endoftext|>\n<|assistant|>\n",
            "built-in-template",
        ),
        (
            "tinyllama",
            "<s><|system|>\nBe brief.<|user|>\n{0}<|assistant|>\nNoon.<|user|>\n{0}<|assistant|>",
            "built-in-template",
        ),
        ("smollm2", "### Instruction:\n{0}\n### Response:\n", None),
        ("smollm2", "<|im_start|>user\n{0}<|im_end|>\n<|im_start|>assistant\n", None),
    ],
)
def test_a_format_is_named_only_if_the_ids_spell_it(loaded, name, text, key):
    side = loaded(name).side
    found = explain_by_prompt(side, Chat(GUIDED), side.encode([text.format(ASKED[0]["content"])])[0])
    assert (found and found.key) == key


def test_keys_are_read_at_any_depth(loaded):
    side = loaded("smollm3").side
    closed = tools(parameters=FUNCTION["parameters"] | {"additionalProperties": False}, strict=None)
    chat = Chat(ASKED, tools=tools())
    found = explain_by_prompt(side, chat, side.ask(Chat(ASKED, tools=closed)).ids)
    assert found.proof and found.summary.endswith("`additionalProperties`, `strict`")
    assert explain_by_prompt(side, chat, side.ask(Chat(ASKED)).ids).key == "tools-dropped"
    told = Chat([{"role": "system", "content": "Be brief."}, *ASKED])
    assert explain_by_prompt(side, told, side.ask(Chat(ASKED)).ids).key == "system-dropped"


def test_a_gateway_that_drops_template_arguments_is_named(judge, model_folder):
    model = model_folder("smollm3")
    ids = AutoTokenizer.from_pretrained(model).apply_chat_template(ASKED, **PROMPT)
    sent = {"messages": ASKED, "chat_template_kwargs": {"enable_thinking": False}}
    rows = [sent | {"prompt_token_ids": ids}, sent | {"usage": {"prompt_tokens": len(ids)}}]
    found = errors(judge("requests", rows, model=model))
    assert sorted((each.rule, each.cause, each.proven) for each in found) == [
        ("logged-count", "template-hidden-inputs", False),
        ("logged-prompt", "template-hidden-inputs", True),
    ]
    assert all("chat_template_kwargs" in each.summary for each in found)


@pytest.mark.parametrize("judge", ["scan"], indirect=True)
def test_the_id_of_a_call_is_no_sign_of_another_tokenizer(judge, with_tools):
    call = {"id": "call_9f3a7c1e5b2d8x4y6z", "type": "function"}
    call["function"] = {"name": "tide", "arguments": '{"harbour": "Brest"}'}
    messages = [*ASKED, {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages.append({"role": "tool", "content": "high", "tool_call_id": call["id"]})
    # The server left the arguments as text, so the template quoted them.
    ids = AutoTokenizer.from_pretrained(with_tools).apply_chat_template(messages, tools=tools(), **PROMPT)
    rows = [{"messages": messages, "tools": tools(), "prompt_token_ids": ids}]
    assert [each.cause for each in errors(judge("requests", rows, model=with_tools))] == ["template-renderer"]
