import json
import urllib.request
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from parity.backends.serve_args import read_serve_flags
from parity.backends.worker.vllm_flags import spelled
from parity.cases.trained_row import CONTINUED, SAMPLED
from tests.agents import (
    CALLING,
    EFFORT_TEMPLATE,
    FEW_SUITES,
    PLAIN,
    TEMPLATE,
    TOOLS,
    agent_model,
    as_adapter,
    reasoned,
    record,
    row,
)
from tests.folders import Folder
from tests.releases import adapter as adapter_in
from tests.releases import tokenizer_alone
from tests.servers import launch_render
from tests.trained.rows import write_rows

pytestmark = pytest.mark.usefixtures("needs_vllm")
CONFIG = Path("serve.yaml")
AGENTS_FLAGS = {
    "default-chat-template-kwargs": {"effort": "high"},
    "reasoning-parser": "qwen3",
    "tool-call-parser": "hermes",
    "enable-auto-tool-choice": True,
}


def derived(cli, model, *flags):
    """Paths are absolute, since the shared workers stay in the folder of the test that started them."""
    assert cli.run("serve-config", model, "-o", CONFIG.absolute(), *FEW_SUITES, *flags) == 0, cli.output
    return yaml.safe_load(CONFIG.read_text())


def release(cli, model, config=CONFIG):
    flags = ("--backend=vllm", "--report=report.json", f"--serve-args=--config {Path(config).absolute()}")
    return cli.run("check", model, "--gate", *FEW_SUITES, *flags)


def assert_that_each_flag_is_needed(cli, model, flags, by_a_new_check=()):
    assert release(cli, model) == 0, cli.output
    for name in flags:
        Path(f"{name}.yaml").write_text(yaml.safe_dump({key: flags[key] for key in flags if key != name}))
        assert cli.run("gate", "report.json", "--model", model, f"--serve-args=--config {name}.yaml") == 1
        assert f"--{name}" in cli.output
    for name in by_a_new_check:
        # vLLM itself does not start with --enable-auto-tool-choice alone.
        assert release(cli, model, f"{name}.yaml") == (2 if name == "tool-call-parser" else 1), cli.output


@pytest.fixture
def agent(cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent")
    rows = [row(model, reasoned(CALLING), TOOLS, effort="high"), row(model, reasoned(PLAIN), effort="high")]
    return record(cli, model, rows)


def test_an_agents_flags_pass_the_gate_and_each_is_needed(cli, agent):
    assert derived(cli, agent) == AGENTS_FLAGS
    lines = CONFIG.read_text().splitlines()
    assert all(lines[at - 1].startswith("# ") for at, line in enumerate(lines) if line[:1].isalpha())
    assert_that_each_flag_is_needed(cli, agent, AGENTS_FLAGS, AGENTS_FLAGS)


@pytest.mark.long
def test_an_agents_flags_start_a_real_server(cli, check, agent, tmp_path):
    derived(cli, agent)
    # `vllm launch render` puts a config's flags before its own subcommand, and so cannot take --config.
    flags = read_serve_flags(["--config", str(CONFIG)]).significant
    words = [word for flag, values in flags.items() for word in spelled(flag, values)]
    trained = row(agent, reasoned(CALLING), TOOLS, effort="high")
    agent.set("config.json", architectures=["TokenizerOnly"])
    with launch_render(agent, tmp_path, *words) as (url, _):
        body = json.dumps({"messages": CALLING[:1], "tools": TOOLS, "max_tokens": 1}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/v1/chat/completions/render", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            served = json.load(reply)["token_ids"]
        report = check(agent, backends=[url], suites=["chat"])
    (cell,) = (each for each in report.models[0].cells if each.suite == "contract")
    assert (report.verdict, cell.counts.agreed) == ("pass", 3), report.findings
    assert served == trained["input_ids"][: [each != -100 for each in trained["labels"]].index(True)]


def test_an_adapter_gets_its_tokenizer_and_its_rank(cli, tiny_model, tmp_path):
    adapter = as_adapter(
        agent_model(tiny_model, tmp_path / "lora"), tiny_model, ["lm_head.lora_A.weight"], r=24
    )
    flags = derived(cli, record(cli, adapter, [row(adapter)]))
    modules = {"enable-lora": True, "lora-modules": [f"lora={adapter}"], "max-lora-rank": 32}
    modules["enable-lora-embedding-modules"] = True
    assert flags == {"tokenizer": str(adapter), **modules}
    assert f"vllm serve {tiny_model} --config " in CONFIG.read_text()
    assert_that_each_flag_is_needed(cli, adapter, flags)


def test_a_classifiers_adapter_gets_a_head_for_its_labels(cli, tiny_model, tmp_path):
    adapter = as_adapter(
        Folder(tiny_model, tmp_path / "lora"), tiny_model, ["score.weight"], task_type="SEQ_CLS"
    )
    flags = derived(cli, adapter)
    assert (flags["convert"], flags["max-lora-cls-labels"]) == ("classify", 8)


def test_an_adapter_with_only_another_template_gets_only_that(cli, tiny_model, tmp_path):
    adapter = as_adapter(Folder(tiny_model, tmp_path / "lora").set_template(TEMPLATE), tiny_model)
    assert list(derived(cli, adapter)) == ["chat-template", "enable-lora", "lora-modules"]


def test_a_lost_template_and_an_unlisted_stop_token_come_from_the_snapshot(cli, tiny_model, tmp_path):
    trained = TEMPLATE.replace("eos_token", "'<|done|>'")
    model = agent_model(tiny_model, tmp_path / "agent", trained).add_token("<|done|>", special=True)
    record(cli, model, [row(model)], "chat").set_template(TEMPLATE)
    flags = derived(cli, model)
    assert list(flags) == ["chat-template", "generation-config"]
    assert Path(flags["chat-template"]).read_text() == trained
    assert_that_each_flag_is_needed(cli, model, flags, ["generation-config"])


def test_a_template_that_loops_over_content_is_served_strings(cli, copy_of, tmp_path):
    model = copy_of("tiny")
    model.set_template(model.template.replace("{{ part.text }}", "[{{ part.text }}]"))
    rows = write_rows(tmp_path / "rows.jsonl", [row(model)])
    assert derived(cli, model, "--trained", rows) == {"chat-template-content-format": "string"}


def test_a_folder_that_vllm_would_give_to_mistral_common_stays_with_transformers(cli, copy_of, tmp_path):
    model = copy_of("mistral").set("config.json", model_type="mistral", architectures=["MistralForCausalLM"])
    rows = write_rows(tmp_path / "rows.jsonl", [row(model)])
    (model / "tokenizer.model.v3").write_bytes(next(files("mistral_common").glob("data/*.v3")).read_bytes())
    (model / "consolidated.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    assert derived(cli, model, "--trained", rows) == {"tokenizer-mode": "hf"}


@pytest.mark.parametrize("always", [True, False])
def test_inline_reasoning_gets_a_parser_though_the_template_knows_of_none(cli, tiny_model, tmp_path, always):
    thought = {"role": "assistant", "content": "<think>\nAsk.\n</think>\n\nIt is high."}
    messages = [PLAIN[0], thought, CALLING[2], thought if always else PLAIN[1]]
    rows = write_rows(tmp_path / "rows.jsonl", [row(tiny_model, messages)])
    # That parser takes an answer with no tags for reasoning.
    assert (derived(cli, tiny_model, "--trained", rows)["reasoning-parser"] == "qwen3") == always
    flags = ("--backend=vllm", "--trained", rows, "--serve-args=--reasoning-parser qwen3")
    assert cli.run("check", tiny_model, *FEW_SUITES, *flags) == (0 if always else 1), cli.output


def test_samples_whose_truncation_is_masked_are_no_pieces_of_each_other(cli, copy_of):
    model = copy_of("tiny")
    model.set_template(model.template.replace("{{- bos_token }}", ""))
    record(cli, model, [row(model) | {SAMPLED: True, CONTINUED: True}] * 2)
    assert derived(cli, model) == {}


def test_a_model_that_needs_no_flags_gets_a_file_that_vllm_reads(cli, tiny_model, tmp_path):
    assert derived(cli, tiny_model, "--trained", write_rows(tmp_path / "rows.jsonl", [row(tiny_model)])) == {}


def test_an_argument_that_varies_gets_a_trained_default(cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent", EFFORT_TEMPLATE)
    record(cli, model, [row(model, effort=each) for each in ("high", "low", "low")])
    assert derived(cli, model) == {"default-chat-template-kwargs": {"effort": "low"}}


def test_nothing_is_written_where_no_flags_serve_the_model(cli, tiny_model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [row(tiny_model, CALLING, TOOLS)])
    assert cli.run("serve-config", tiny_model, "-o", CONFIG, "--trained", rows, *FEW_SUITES) == 1
    assert "No flags serve this model" in cli.output and not list(tmp_path.glob("serve*"))


@pytest.mark.parametrize("keeps_old_eos", [True, False])
def test_a_merged_model_with_its_base_models_stops_is_told_to_fix_its_folder(cli, copy_of, keeps_old_eos):
    model = copy_of("tiny").add_token("<|done|>", special=True).set(eos_token="<|done|>")
    eos = model.read("tokenizer.json")["added_tokens"][-1]["id"]
    model.set("generation_config.json", eos_token_id=(trained := [eos, 1] if keeps_old_eos else eos))
    record(cli, model, [row(model)]).set("generation_config.json", eos_token_id=1)
    assert cli.run("serve-config", model, "-o", CONFIG, *FEW_SUITES) == 1
    assert "own files must first be fixed" in cli.output and not CONFIG.exists()
    assert derived(cli, model.set("generation_config.json", eos_token_id=trained)) == {}


def test_a_private_argument_must_be_given(cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent")
    record(cli, model, [row(model, persona="Ada")])
    for given in ("{}", '{"persona": "Bob"}'):
        assert cli.run("serve-config", model, "-o", CONFIG, "--template-kwargs", given) == 2
        assert "`persona`" in cli.output
    flags = derived(cli, model, "--template-kwargs", '{"persona": "Ada"}')
    assert flags == {"default-chat-template-kwargs": {"persona": "Ada"}}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-o", "serve.yaml"], "Nothing shows how"),
        (["-o", "serve.json"], ".yaml or .yml"),
        (["-o", "serve.yaml", "--backend", "rust"], "only on vLLM"),
        (["-o", "serve.yaml", "--trained", "-"], "stdin"),
    ],
)
def test_bad_usage(cli, tiny_model, flags, words):
    assert cli.run("serve-config", tiny_model, *flags) == 2 and words in cli.output


def test_an_adapter_that_vllm_refuses_gets_no_rank_that_it_does_not_need(cli, tiny_model, tmp_path):
    adapter = as_adapter(Folder(tiny_model, tmp_path / "lora"), tiny_model, use_dora=True)
    assert cli.run("serve-config", adapter, "-o", CONFIG, *FEW_SUITES) == 1
    assert "must be merged" in cli.output and "--max-lora-rank" not in cli.output


def test_the_parent_of_a_named_adapter_is_not_taken_for_a_model(cli, tiny_model, tmp_path):
    parent = tokenizer_alone(tiny_model, tmp_path / "model")
    adapter_in(parent / "tides", tiny_model)
    rows = write_rows(tmp_path / "rows.jsonl", [row(tiny_model)])
    assert cli.run("serve-config", parent, "-o", CONFIG, "--trained", rows) == 2
    assert str(parent / "tides") in cli.output and not CONFIG.exists()
    assert cli.run("check", parent, f"--serve-args=--enable-lora --lora-modules t={parent / 'tides'}") == 2
    assert "Name the adapter's own folder" in cli.output
