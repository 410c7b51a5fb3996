"""What a framework writes between two samples must be what the template writes there."""

import json
import re
from itertools import product

import pytest

from parity.cases import Chat
from parity.inputs.requests.rendered import Rendered
from parity.inputs.trained.conventions import conventions_of
from tests.logs.verdicts import inspect
from tests.servers import stock_templates

TOOLS = [{"type": "function", "function": {"name": "tide", "description": "-", "parameters": {}}}]
QUESTION = [{"role": "user", "content": "Tide?"}]
CALL = '<tool_call>\n{"name": "tide", "arguments": {}}\n</tool_call><|im_end|>'
HEADER = "<|im_end|>\n<|im_start|>assistant\n"
USER = "\n<|im_start|>user\n"
RESULT = "<tool_response>\nHigh.\n</tool_response>"
HARMONY_CALL = "<|channel|>commentary to=functions.tide<|message|>{}<|call|>"
HARMONY_ANSWER = "<|channel|>final<|message|>Noon.<|return|>"
HARMONY_RESULT = "<|start|>functions.tide to=assistant<|channel|>commentary<|message|>High.<|end|>"
HARMONY_USER, HARMONY_HEADER = "<|start|>user<|message|>And?<|end|>", "<|start|>assistant"
LLAMA_HEADER = "<|start_header_id|>{}<|end_header_id|>\n\n"
LLAMA_TURN = LLAMA_HEADER.format("user") + "{}<|eot_id|>" + LLAMA_HEADER.format("assistant")
GEMMA_CALL = "<|tool_call>call:tide{}<tool_call|><|tool_response>"
GEMMA_RESULT = 'response:tide{value:<|"|>High.<|"|>}<tool_response|>'

# For each template, its stop tokens, and then each sample, what follows it and the state of the rollout.
JOINS = {
    "qwen3": (
        ["<|im_end|>"],
        (CALL, USER + RESULT + HEADER, "agreed"),
        (CALL, f"{USER}{RESULT}\n{RESULT}{HEADER}", "agreed"),
        (CALL, f"{USER}{RESULT}<|im_end|>{USER}Go on.{HEADER}", "agreed"),
        (CALL, f"{USER}That is no tool.{HEADER}<think>\n\n</think>\n\n", "agreed"),
        ("Noon.", f"<|im_end|>{USER}And?{HEADER}", "agreed"),
        (CALL, USER[1:] + RESULT + HEADER, "newline-missing"),
        (CALL, USER + RESULT + RESULT + HEADER, "other-marks"),
        (CALL, USER + RESULT.replace("\n", "") + HEADER, "other-marks"),
        (CALL, USER + RESULT.removesuffix("</tool_response>") + HEADER, "other-marks"),
        (CALL, "\n<|im_start|>tool\nHigh." + HEADER, "other-marks"),
        (CALL, USER + RESULT + HEADER.replace("\n", "", 1), "other-marks"),
        (CALL, USER + RESULT + HEADER[:-1], "other-marks"),
        (CALL, USER + RESULT + HEADER + "\n", "other-marks"),
        (CALL, USER + RESULT + HEADER + "<|im_start|>assistant\n", "other-marks"),
        (CALL, RESULT, "other-marks"),
        (CALL, f"{USER}the ti|||de{HEADER}", "bridge-tokens"),
        (CALL, f"{USER}And?{HEADER}Well,", "not compared"),
        (CALL, f"{USER}Use <tool_response> tags.{HEADER}", "not compared"),
        ("Noon", " Wait,", "not compared"),
    ),
    "qwen3_5_think": (
        ["<|im_end|>"],
        (CALL, f"{USER}{RESULT}{HEADER}<think>\n", "agreed"),
        (CALL, USER + RESULT + HEADER, "other-marks"),
    ),
    "gptoss": (
        ["<|return|>", "<|call|>"],
        (HARMONY_CALL, HARMONY_RESULT + HARMONY_HEADER, "agreed"),
        (HARMONY_ANSWER, HARMONY_USER + HARMONY_HEADER, "agreed"),
        (HARMONY_ANSWER, HARMONY_USER + HARMONY_HEADER + "<|channel|>final<|message|>", "not compared"),
        (HARMONY_CALL, HARMONY_RESULT, "generation-prompt-missing"),
        (HARMONY_CALL, "<|call|>" + HARMONY_RESULT + HARMONY_HEADER, "stop-doubled"),
        (HARMONY_CALL.removesuffix("<|call|>"), HARMONY_RESULT + HARMONY_HEADER, "stop-missing"),
        (HARMONY_CALL, HARMONY_RESULT.replace(" to=assistant", "") + HARMONY_HEADER, "other-marks"),
        (HARMONY_CALL, HARMONY_RESULT.replace("tide", "ferry") + HARMONY_HEADER, "other-marks"),
        (HARMONY_ANSWER, "\n" + HARMONY_USER + HARMONY_HEADER, "other-marks"),
        (
            HARMONY_ANSWER,
            HARMONY_USER.replace("user", "system") + HARMONY_USER + HARMONY_HEADER,
            "other-marks",
        ),
        (
            HARMONY_CALL.replace("functions.tide", "python"),
            HARMONY_RESULT.replace("functions.tide", "python") + HARMONY_HEADER,
            "not compared",
        ),
    ),
    "llama3_1": (
        ["<|eot_id|>", "<|eom_id|>"],
        ("Noon.<|eot_id|>", LLAMA_TURN.format("And?"), "agreed"),
        ("{}<|eom_id|>", LLAMA_TURN.format('"High."').replace("user", "ipython"), "agreed"),
        ("Noon.<|eot_id|>", LLAMA_TURN.format("And?\n"), "other-marks"),
    ),
    "glm4moe": (
        ["<|user|>", "<|observation|>"],
        ("Noon.<|user|>", "\nAnd?<|assistant|>", "agreed"),
        ("tide<|observation|>", f"\n{RESULT}<|assistant|>", "agreed"),
        ("tide<|observation|>", f"<|observation|>\n{RESULT}<|assistant|>", "stop-doubled"),
        ("tide<|observation|>", "\nHigh.<|assistant|>", "other-marks"),
    ),
    "gemma4": (
        ["<turn|>", "<|tool_response>"],
        (GEMMA_CALL, GEMMA_RESULT, "agreed"),
        (GEMMA_CALL, "High.<tool_response|>", "other-marks"),
    ),
}


@pytest.fixture
def model_with(pool, copy_of):
    """Gives the tiny tokenizer a released model's template, with its special tokens and its stop tokens."""

    def make(name, *stops):
        template, stops = stock_templates()[name].read_text(), stops or JOINS[name][0]
        folder = copy_of("tiny").set_template(template)
        for token in dict.fromkeys([*stops, *re.findall(r'<\|[\w"]+\|?>|<\w+\|>', template)]):
            if token not in [each["content"] for each in folder.read("tokenizer.json")["added_tokens"]]:
                folder.add_token(token, special=True)
        ids = {each["content"]: each["id"] for each in folder.read("tokenizer.json")["added_tokens"]}
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [*map(ids.get, stops)]}))
        return inspect(pool, folder.path)

    return make


def encoded(model, text):
    """`|||` stands where the framework joined two lists of IDs."""
    return [token for ids in model.side.encode(text.split("|||")) for token in ids]


def rollout(prompt, output, bridge):
    return {
        "turns": [{"prompt_ids": each, "token_ids": output} for each in (prompt, prompt + output + bridge)]
    }


@pytest.mark.parametrize("name", JOINS)
def test_messages_between_samples(states, model_with, name):
    model, (_, *joins) = model_with(name), JOINS[name]
    prompt = model.side.ask(Chat(QUESTION, tools=TOOLS)).ids
    rows = [rollout(prompt, encoded(model, output), encoded(model, bridge)) for output, bridge, _ in joins]
    found = states("rollouts", rows, model=model)
    assert [(*each[:2], state) for each, state in zip(joins, found, strict=True)] == joins


@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_a_joined_sequence_with_tools_shows_wrong_marks_too(states, model_with, name):
    model, (_, right, *joins) = model_with(name), JOINS[name]
    wrong = next(each for each in joins if each[2] == "other-marks")
    prompt, rows = model.side.ask(Chat(QUESTION, tools=TOOLS)).ids, []
    for output, bridge in ([encoded(model, text) for text in each[:2]] for each in (right, wrong)):
        mask = [1] * len(output) + [0] * len(bridge) + [1] * len(output)
        rows.append({"prompt_ids": prompt, "response_ids": output + bridge + output, "response_mask": mask})
    late = rows[0] | {"response_mask": [0, *rows[0]["response_mask"][1:]]}
    first, second, third = states("rollouts", [*rows, late], model=model)
    assert first == ("agreed" if name == "qwen3" else "not compared")
    assert second == "other-marks" and third != "agreed"


def test_a_prefill_that_every_prompt_has_is_meant(states, model_with):
    model = model_with("qwen3")
    prompt = model.side.ask(Chat(QUESTION)).ids + encoded(model, "Well,")
    row = rollout(prompt, encoded(model, CALL), encoded(model, f"{USER}And?{HEADER}Well,"))
    assert states("rollouts", [row], model=model) == ["agreed"]


def test_the_first_prompt_must_be_the_templates(states, inspected):
    whole = inspected.side.ask(Chat(QUESTION)).text
    prompts = [whole, whole[whole.index("<|im_start|>user") :], whole.replace("|>\n", "|>", 1)]
    output, bridge = encoded(inspected, "Noon.<|im_end|>"), encoded(inspected, f"{USER}And?{HEADER}")
    rows = [rollout(encoded(inspected, each), output, bridge) for each in prompts]
    assert states("rollouts", rows) == ["agreed", "first-prompt", "first-prompt"]


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss"])
def test_a_first_prompt_with_tools_has_the_templates_marks_and_the_servers_tokens(states, model_with, name):
    model, (_, (output, bridge, _), *_) = model_with(name), JOINS[name]
    whole = model.side.ask(Chat(QUESTION, tools=TOOLS)).text
    prompts = {whole: "agreed", whole.replace("the", "t|||he", 1): "first-prompt-tokens"}
    if name == "qwen3":
        prompts[whole.replace("\n</tools>", "</tools> ")] = "first-prompt"
        prompts[whole.replace("system\n", "system ")] = "first-prompt"
        for cut in (whole.removesuffix("assistant\n"), whole.rstrip(), whole + "\n"):
            prompts[cut] = "first-prompt"
        prompts[whole + "<think>\n"] = "agreed"
        prompts[whole.replace("# Tools\n\nYou may call", "Our own words for")] = "agreed"
    rows = [rollout(*(encoded(model, text) for text in (each, output, bridge))) for each in prompts]
    assert states("rollouts", rows, model=model) == list(prompts.values())


@pytest.mark.parametrize(
    ("name", "stop"), [("qwen3_8", "<|im_end|>"), ("glm5_3", "<|user|>"), ("mistral_medium_3_5", "</s>")]
)
def test_the_effort_of_reasoning_is_read_back_from_a_prompt(model_with, name, stop):
    model, read = model_with(name, stop), 0
    settings = [
        {"enable_thinking": False},
        *({"reasoning_effort": each} for each in ("low", "medium", "high")),
    ]
    for arguments, tools in product(settings, (None, TOOLS)):
        if ids := model.side.ask(Chat(QUESTION, tools=tools, template_kwargs=arguments)).ids:
            prompt, read = Rendered.read(conventions_of(model), ids), read + 1
            assert tools or model.side.ask(prompt.chat).ids == ids, arguments
            assert prompt.is_rendering_of(prompt.chat) and not prompt.misframes_its_tools
    assert read >= 4


def test_a_sample_does_not_start_with_bos(states, model_with):
    model = model_with("qwen3")
    prompt, output = model.side.ask(Chat(QUESTION)).ids, encoded(model, "Noon.<|im_end|>")
    bridge, with_bos = encoded(model, f"{USER}And?{HEADER}"), [model.facts.role_id("bos"), *output]
    mask = [1] * len(with_bos) + [0] * len(bridge) + [1] * len(with_bos)
    joined = {"prompt_ids": prompt, "response_ids": with_bos + bridge + with_bos, "response_mask": mask}
    rows = [rollout(prompt, output, bridge), rollout(prompt, with_bos, bridge), joined]
    first, second, third = states("rollouts", rows, model=model)
    assert (first, second) == ("agreed", "sample-bos") and third not in ("agreed", "not compared")
