"""The `vllm` backend gives the IDs, the text or the refusal that a real `vllm launch render` gives.

That covers each call in vllm_internals.py. `make newest` runs this file on the newest vLLM too.
The server gets each request as it is written here, through none of our code. PARITY_LONG_TESTS=1 runs the
long form: every set of flags, every template in TRL's wheel, and more requests.
"""

import json
import random
import shutil
from collections import Counter
from datetime import date
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest
import urllib3

from parity.backends import LoadOptions
from parity.backends.serve_args import split_serve_args
from parity.cases import Chat, Decode, Encode, Reply, Stream, TokenPrompt
from parity.models import resolve_model
from tests.servers import QUICK_CONFIG, launch_render, stock_templates
from tests.skips import LONG

pytestmark = [pytest.mark.usefixtures("needs_vllm"), pytest.mark.xdist_group("vllm")]
TEXTS = [
    "Tide at Hull?",
    " padded ",
    "",
    "two\nlines\n",
    "Größe 雪 🙂",
    "<think>Hm.</think>\nYes",
    "</s> [INST]",
]


def shuffled(rng, mapping):
    return dict(rng.sample(list(mapping.items()), len(mapping)))


def some_of(rng, share, **options):
    return {key: value for key, value in options.items() if rng.random() < share}


def content(rng):
    parts = [{"type": "text", "text": text} for text in rng.sample(TEXTS, rng.randint(1, 2))]
    return rng.choices([rng.choice(TEXTS), parts, "ebb " * 500], [30, 8, 1])[0]


def tool(rng, name):
    schema = {"type": "object", "properties": {"port": {"type": "string", "description": "Où?"}}}
    function = {"name": name} | some_of(rng, 0.85, description='A "tide" <table>', parameters=schema)
    function |= some_of(rng, 0.2, strict=rng.choice([True, False, None]), **{"return": {"type": "string"}})
    return shuffled(rng, {"type": "function", "function": shuffled(rng, function)})


def assistant_turn(rng, tools):
    names = ["reasoning", "reasoning_content", "thinking"]
    message = {"role": "assistant", "content": content(rng)} | some_of(
        rng, 0.2, **dict.fromkeys(names, "Ebb.")
    )
    if not tools or rng.random() < 0.3:
        return [message | some_of(rng, 0.1, tool_calls=[])]
    calls = []
    for number in range(rng.randint(1, 2)):
        arguments = rng.choice(
            ['{"port": "Hull"}', '{"port":"S\\u00e8te","days":1.50}', "{}", "", "not JSON"]
        )
        function = shuffled(rng, {"name": "tide", "arguments": arguments})
        calls.append(shuffled(rng, {"id": f"abcdefgh{number}", "type": "function", "function": function}))
    results = [{"role": "tool", "tool_call_id": call["id"], "content": content(rng)} for call in calls]
    message |= {"tool_calls": calls} | some_of(rng, 0.6, content=rng.choice([None, ""]))
    return [message, *results, {"role": "assistant", "content": content(rng)}]


def chat_request(rng):
    tools = [tool(rng, name) for name in ("tide", "moon")[: rng.randint(0, 2)]]
    opening = rng.choice([[], [], ["system"], ["developer"]])
    messages = [{"role": role, "content": content(rng)} for role in opening]
    for _ in range(rng.randint(1, 2)):
        messages.append({"role": "user", "content": content(rng)} | some_of(rng, 0.1, name="ann", weight=0))
        messages += assistant_turn(rng, tools)
    ending = rng.choice(["prompt", "prompt", "whole", "continue"])
    kwargs = some_of(rng, 0.25, enable_thinking=rng.random() < 0.5, reasoning_effort="low", unused=None)
    return {
        "messages": messages[:-1] if ending == "prompt" else messages,
        "add_generation_prompt": ending == "prompt",
        "continue_final_message": ending == "continue",
    } | {key: value for key, value in (("tools", tools), ("chat_template_kwargs", kwargs)) if value}


def served(url, path, body):
    # The server drops a connection after an internal error, so none is used twice.
    once = {"headers": {"Connection": "close"}, "retries": False, "timeout": 120}
    reply = urllib3.request("POST", url + path, json=body | {"max_tokens": 1}, **once)
    return (
        reply.json() if reply.status == 200 else {"refusal": (reply.status, reply.json()["error"]["message"])}
    )


def compare_chats(url, side, requests, tool_choice):
    """Counts the requests that both sides answered and that both refused. Any other fails the test."""
    counts = Counter()
    for request in requests:
        while True:
            today = date.today()
            extra = {"tool_choice": tool_choice} if "tools" in request else {}
            theirs = served(url, "/v1/chat/completions/render", request | extra)
            if date.today() == today:
                break
        ours = side.ask(
            Chat(
                *(request[key] for key in ("messages", "add_generation_prompt", "continue_final_message")),
                tools=request.get("tools"),
                template_kwargs=request.get("chat_template_kwargs", {}),
                template=request.get("chat_template"),
                date=str(today),
            )
        )
        assert ours.ids == theirs.get("token_ids"), (request, ours, theirs)
        if ours.ids is None:
            status, message = theirs["refusal"]
            assert " ".join(f"HTTP {status}: {message[:200]}".split()) in ours.error, request
        counts["refused" if ours.ids is None else "answered"] += 1
    return counts


def compare_texts(url, side):
    """Covers bulk encoding, decoding and the context."""
    (card,) = urllib3.request("GET", f"{url}/v1/models").json()["data"]
    assert side.call("max_model_len") == card["max_model_len"]
    for text in filter(None, TEXTS):
        for case in (Encode(text), Encode(text, True), Encode(text, True, truncate=3)):
            body = {"add_special_tokens": case.add_special_tokens, "truncate_prompt_tokens": case.truncate}
            (theirs,) = served(url, "/v1/completions/render", body | {"prompt": text})
            assert side.ask(case).ids == theirs["token_ids"]
        ids = side.ask(Encode(text)).ids
        assert side.ask(Decode(ids)).text == served(url, "/detokenize", {"tokens": ids})["prompt"]
        assert (
            side.ask(TokenPrompt(ids)).ids
            == served(url, "/v1/completions/render", {"prompt": ids})[0]["token_ids"]
        )
    too_long = "ebb " * card["max_model_len"]
    body = {"prompt": too_long, "add_special_tokens": False}
    assert side.ask(Encode(too_long)).ids == served(url, "/tokenize", body)["tokens"]


def compare_streams(url, side):
    """Covers both detokenizers. On whole characters, the fast one must agree with the server's slow one."""
    prompt = side.ask(Encode("Hello", True)).ids
    for text, skip, slow in product(filter(None, TEXTS), (True, False), (True, False)):
        if "[INST]" in text and not slow:
            continue  # The slow one prints a special token that has no role.
        output = side.ask(Encode(text)).ids
        body = {
            "generate_responses": [
                {"choices": [{"index": 0, "token_ids": output, "finish_reason": "length"}]}
            ],
            "prompt_token_ids": [prompt],
            "completion_request": {"prompt": "x", "skip_special_tokens": skip},
        }
        (theirs,) = served(url, "/v1/completions/derender", body)["choices"]
        assert side.ask(Stream(prompt, output, skip, slow=slow)).text == theirs["text"], (text, skip, slow)


def compare_clocks(url, side):
    """Covers the frozen clock, and the prompt's text, which no route returns."""
    template, messages = "{{ strftime_now('%Y-%m-%d') }}", [{"role": "user", "content": "a"}]
    before = date.today()
    theirs = served(url, "/v1/chat/completions/render", {"messages": messages, "chat_template": template})
    days = {str(before), str(date.today())}
    ours = {day: side.ask(Chat(messages, template=template, date=day)) for day in (*days, "2001-02-03")}
    assert all(answer.text == day for day, answer in ours.items())
    assert [day for day, answer in ours.items() if answer.ids == theirs["token_ids"]] in [
        [day] for day in days
    ]


def essence(message):
    calls = [each["function"] for each in message.get("tool_calls") or ()]
    texts = [(message.get(key) or "").strip() for key in ("content", "reasoning")]
    return texts, [(call["name"], json.loads(call["arguments"])) for call in calls]


def compare_replies(url, side, stop_id):
    """Covers the scripted engine: a parsed reply, whole and streamed, is the derender route's."""
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
    request = {"messages": [{"role": "user", "content": "Tide?"}], "tools": tools, "tool_choice": "auto"}
    call = '<tool_call>\n{"name": "tide", "arguments": {"port": "Sète"}}\n</tool_call>'
    prompt, calls = served(url, "/v1/chat/completions/render", request)["token_ids"], 0
    for text in ("Größe 雪 🙂", call, f"Looking.\n{call}\n{call}", "<think>\nHm.\n</think>\n\nEbb."):
        output = [*side.ask(Encode(text)).ids, stop_id]
        body = {
            "generate_response": {"choices": [{"index": 0, "token_ids": output, "finish_reason": "stop"}]},
            "prompt_token_ids": prompt,
            "chat_request": request,
        }
        (theirs,) = served(url, "/v1/chat/completions/derender", body)["choices"]
        calls += len(essence(theirs["message"])[1])
        for size in (None, 1):
            ours = side.ask(Reply(request["messages"], output, tools, tokens_per_delta=size))
            assert essence(ours.message) == essence(theirs["message"]), (text, size)
    assert calls == 3


def in_mistrals_layout(folder):
    data = Path(find_spec("mistral_common").origin).with_name("data")
    shutil.copyfile(data / "mistral_instruct_tokenizer_240323.model.v3", folder / "tokenizer.model.v3")
    (folder / "consolidated.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")


PARSERS = "--enable-auto-tool-choice --tool-call-parser hermes"
CONFIG_FILE = """
chat-template: {qwen3}
default-chat-template-kwargs: {{enable_thinking: false}}
enable-auto-tool-choice: true
tool-call-parser: hermes
exclude-tools-when-tool-choice-none: true
tensor-parallel-size: 4
"""
# `vllm launch render` cannot read --config, as `vllm serve` does, so that server is given the flags.
IN_CONFIG_FILE = (
    "--chat-template {qwen3} --default-chat-template-kwargs.enable_thinking false "
    f"{PARSERS} --exclude-tools-when-tool-choice-none -tp 4"
)
DEEPSEEK = {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32"}
HARMONY = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"}
SET_UPS = {
    "defaults": ("mistral", "--trust-request-chat-template", {}, "none"),
    "config-file": ("smollm2", f"{IN_CONFIG_FILE} --max-model-len 400", {}, "auto"),
    "real-architecture": ("smollm3", f"{PARSERS} --reasoning-parser qwen3", None, "auto"),
    "openai-format": (
        "smollm2",
        "--chat-template {qwen3_vl} --chat-template-content-format openai",
        {},
        "none",
    ),
    "string-format": (
        "smollm2",
        "--chat-template {gemma4} --chat-template-content-format=string",
        {},
        "none",
    ),
    "mistral-common": ("mistral", "--enable-auto-tool-choice --tool-call-parser mistral", {}, "auto"),
    "deepseek": ("smollm2", "", DEEPSEEK, "none"),
    "harmony": ("smollm2", "", HARMONY, "auto"),
}


@pytest.mark.parametrize("name", list(SET_UPS)[: None if LONG else 2])
def test_the_backend_is_the_server(name, pool, copy_of, tmp_path):
    model, flags, config, tool_choice = SET_UPS[name]
    folder, templates, rng = copy_of(model), stock_templates(), random.Random(name)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(QUICK_CONFIG | config))
    if name == "mistral-common":
        in_mistrals_layout(folder)
    (tmp_path / "serve.yaml").write_text(CONFIG_FILE.format(**templates))
    ours = flags.replace(IN_CONFIG_FILE, f"--config {tmp_path}/serve.yaml").format(**templates)
    side = pool.load("vllm", resolve_model(folder), LoadOptions(serve_args=split_serve_args(ours)))

    with launch_render(folder, tmp_path, *flags.format(**templates).split()) as (url, _):
        size = 400 if LONG else 150
        # mistral-common refuses five in six of them, so it is sent more.
        requests = [chat_request(rng) for _ in range(size * (3 if name == "mistral-common" else 1))]
        counts = compare_chats(url, side, requests, tool_choice)
        print(name, dict(counts))
        assert counts["answered"] > size / 4
        compare_texts(url, side)
        if name == "config-file":
            compare_replies(url, side, side.facts().role_id("eos"))
        if name == "defaults":
            compare_streams(url, side)
            compare_clocks(url, side)
            chosen = list(templates.values())[:: 1 if LONG else 9]
            requests = [
                chat_request(rng) | {"chat_template": path.read_text()}
                for path in chosen
                for _ in range(20 if LONG else 8)
            ]
            counts = compare_chats(url, side, requests, tool_choice)
            print(len(chosen), "templates", dict(counts))
            assert counts["answered"] > len(requests) / 4 and counts["refused"]
