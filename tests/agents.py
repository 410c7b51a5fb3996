"""A tiny fine-tune that reasons and calls tools, with its trained rows and its snapshot."""

import json
import shutil

from tests.folders import Folder
from tests.trained.rows import chat_row, write_rows
from tests.weights import INPUT, matrix, save_weights

TEMPLATE = """\
{{- bos_token }}
{%- if persona is defined %}{{ '<|turn|>persona\\n' + persona + eos_token }}{% endif %}
{%- if effort is defined and effort == 'high' %}{{ '<|turn|>effort\\nhigh' + eos_token }}{% endif %}
{%- if tools %}{{ '<|turn|>tools\\n' + tools | tojson + eos_token }}{% endif %}
{%- for message in messages %}
    {{- '<|turn|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' and enable_thinking is defined and not enable_thinking %}
        {{- '<think></think>' }}
    {%- elif message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}\\n</tool_call>' }}
    {%- endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn|>assistant\\n' }}
    {%- if enable_thinking is defined and not enable_thinking %}{{ '<think></think>' }}{% endif %}
{%- endif %}"""
EFFORT_TEMPLATE = TEMPLATE.replace("{{- bos_token }}", "{{- bos_token + effort | default('medium') }}")
_PARAMETERS = {"type": "object", "properties": {"harbour": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "Tides", "parameters": _PARAMETERS}}
]
_CALL = {"type": "function", "function": {"name": "tide", "arguments": {"harbour": "Paris"}}}
SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
PLAIN = [{"role": "user", "content": "What is the tide?"}, {"role": "assistant", "content": "It is high."}]
CALLING = [
    PLAIN[0],
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "12:30"},
    PLAIN[1],
]
FEW_SUITES = ("--suite=turns", "--suite=invariants")


def reasoned(messages):
    return [
        each | {"reasoning_content": "Ask."} if each["role"] == "assistant" else each for each in messages
    ]


def agent_model(tiny_model, path, template=TEMPLATE):
    folder = Folder(tiny_model, path).set_template(template)
    for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>"):
        folder.add_token(tag)
    return folder


def row(folder, messages=PLAIN, tools=None, **arguments):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(str(folder))
    return chat_row(tokenizer, messages, tools=tools, **arguments) | {
        "tools": tools,
        "chat_template_kwargs": arguments,
    }


def record(cli, folder, rows, suite="invariants"):
    """Leaves a snapshot without text in the folder, as recorded from the trainer's checkpoint."""
    checkpoint = shutil.copytree(str(folder), f"{folder}-checkpoint")
    (folder / f"../{folder.path.name}-checkpoint/trainer_state.json").write_text("{}")
    trained = write_rows(folder.path.with_suffix(".jsonl"), rows)
    flags = ("--trained", trained, "--suite", suite)
    assert cli.run("record", checkpoint, "-o", folder / "parity_snapshot.jsonl", *flags) == 0, cli.output
    return folder


def as_adapter(folder, base, tensors=(), **config):
    """Makes a model's folder that of a LoRA adapter with the same tokenizer."""
    for name in ("config.json", "generation_config.json"):
        (folder / name).unlink()
    plain = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(
        json.dumps(plain | config | {"base_model_name_or_path": str(base)})
    )
    names = [f"model.layers.0.self_attn.q_proj.lora_{side}.weight" for side in "AB"]
    rows = {f"base_model.model.{name}": 448 if name == INPUT else 8 for name in (*names, *tensors)}
    rows[f"base_model.model.{names[0]}"] = matrix(8, 64)  # The tiny model's hidden size.
    save_weights(folder.path, rows, "adapter_model.safetensors")
    return folder


def errors(report):
    return sorted(each.name for each in report.findings if each.blocks)
