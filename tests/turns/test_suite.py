"""The `turns` suite, on vLLM's own detokenizer, parsers and serving code."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from parity.report.terminal import render_terminal
from tests.findings import errors, finding_of, only_error

pytestmark = pytest.mark.xdist_group("turns")

TOOLS = "--enable-auto-tool-choice --tool-call-parser "
HERMES = TOOLS + "hermes"
CHATML = (
    "{% for m in messages %}{% set text = m.content %}RULE"
    "{{ '<|im_start|>' + m.role + '\n' + text + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
WITHOUT_OLD_REASONING = CHATML.replace(
    "RULE", "{% if not loop.last %}{% set text = text.rpartition('</think>')[2].lstrip() %}{% endif %}"
)


def drifts(report):
    return [each.summary for each in report.findings if each.cause == "turn-drift"]


def test_smollm3_keeps_plain_answers_and_reasoning_and_its_bridge_starts_with_a_newline(
    simulate, model_folder
):
    report = simulate(model_folder("smollm3"))
    assert report.verdict == "pass" and not drifts(report)
    assert all(cell.operations["turn"] > 5 for cell in report.models[0].cells)
    tokenizer, bridge = AutoTokenizer.from_pretrained(model_folder("smollm3")), report.models[0].bridges[0]
    assert bridge.role == "user" and bridge.before_text.startswith("\n")
    first = [{"role": "user", "content": "Hi"}]
    later = [*first, {"role": "assistant", "content": "Yes"}, {"role": "user", "content": "More"}]
    prompt, following = (
        tokenizer.apply_chat_template(each, add_generation_prompt=True, return_dict=False)
        for each in (first, later)
    )
    answer, content = (tokenizer.encode(each, add_special_tokens=False) for each in ("Yes<|im_end|>", "More"))
    assert following == prompt + answer + bridge.before + content + bridge.after
    assert str(bridge.before) in render_terminal(report, verbose=True)


def test_with_hermes_smollm3s_calls_vanish_and_the_finding_replays(simulate, model_folder, qwen3, run_cli):
    report = simulate(model_folder("smollm3"), HERMES)
    finding = only_error(report)
    assert (finding.cause, finding.proven, finding.backends) == ("template-drops-content", True, ["vllm"])
    assert "call vanishes" in finding.summary and "Büsum" in finding.witness.values["lost"]
    assert run_cli("repro", finding.repro).exit_code == 1
    assert run_cli("repro", finding.repro, "--model", qwen3).exit_code == 0


@pytest.mark.parametrize("parser", ["qwen3", "deepseek_r1"])
def test_a_reasoning_parser_breaks_smollm3s_prefix(simulate, model_folder, parser):
    report = simulate(model_folder("smollm3"), f"--reasoning-parser {parser}")
    finding = finding_of(report, "turn-drift", "takes reasoning out")
    assert finding.proven and "loses text" in finding.summary and report.verdict == "pass"


def test_a_correct_template_passes_with_its_parsers_and_each_break_is_named(simulate, qwen3):
    report = simulate(qwen3, f"{HERMES} --reasoning-parser qwen3")
    assert report.verdict == "pass"
    for words, effect in {
        "compact JSON": "reformatted",
        "1.50": "reformatted",
        "\\u00fc": "reformatted",
        "text before a call": "reformatted",
        "text after a call": "loses text",
        "drops earlier reasoning": "loses text",
        "empty think block": "reformatted",
    }.items():
        finding = finding_of(report, "turn-drift", words)
        assert effect in finding.summary and finding.proven and "vllm" in finding.backends
        assert f"keeps {finding.witness.position} of" in finding.summary
    assert len(drifts(report)) == 7  # So a call in canonical JSON is kept.
    assert finding_of(report, "output-parser", "reformats their JSON").known_fault


def test_mistral_moves_its_tools_and_gives_a_call_an_id(simulate, model_folder):
    report = simulate(model_folder("mistral"), TOOLS + "mistral")
    moved = finding_of(report, "turn-drift", "moves the tools")
    assert moved.witness.position == 1 and moved.proven and "nothing is lost" in moved.summary
    assert finding_of(report, "turn-drift", "gains an `id`").proven and report.verdict == "pass"


def test_a_parser_for_another_format_loses_the_call(simulate, model_folder):
    finding = only_error(simulate(model_folder("mistral"), HERMES))
    assert finding.cause == "output-parser" and "hermes" in finding.summary


def test_a_reasoning_parser_on_a_model_that_never_reasons_loses_the_answer(simulate, copy_of):
    model = copy_of("smollm3").set_template(CHATML.replace("RULE", ""))
    assert (
        "does not reach the client as content"
        in only_error(simulate(model, "--reasoning-parser deepseek_r1")).summary
    )


def test_the_templates_half_needs_no_vllm(check, copy_of):
    correct = check(copy_of("tiny"), suites=["turns"])
    assert (correct.verdict, correct.findings) == ("pass", [])
    shouting = copy_of("smollm2").set_template(
        CHATML.replace(
            "RULE", "{% if m.role == 'assistant' and not loop.last %}{% set text = '' %}{% endif %}"
        )
    )
    report = check(shouting, suites=["turns"])
    assert finding_of(report, "template-drops-content", "an answer vanishes").backends == ["hf", "rust"]
    assert not errors(report)


def test_a_model_with_no_template_has_no_turns(check, model_folder):
    report = check(model_folder("bert"), suites=["turns", "edge"], backends=["tokenizers"])
    assert {cell.status for cell in report.models[0].cells if cell.suite == "turns"} == {"not-applicable"}


def write_chats(*conversations, **settings):
    rows = [{"messages": messages, **settings} for messages in conversations]
    Path("chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("command", ["check", "scan"])
def test_reasoning_that_the_users_chats_lose_is_named(run_cli, copy_of, command):
    turns = ("Two ropes?", "<think>Ten metres each.</think>\nTwenty.", "Three?", "Thirty.")
    write_chats([{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)])
    only = ["--suite", "edge"] if command == "check" else []
    for template, is_lost in ((WITHOUT_OLD_REASONING, True), (CHATML.replace("RULE", ""), False)):
        model = copy_of("smollm2").set_template(template)
        done = run_cli(command, model, "--chats", "chats.jsonl", "--backend", "rust", "-v", *only)
        assert done.exit_code == 0
        assert ("drops earlier reasoning" in done.stdout and "line 1, message 2" in done.stdout) == is_lost


def test_a_call_in_the_users_chat_goes_through_their_parser(
    simulate, model_folder, qwen3, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    function = {"name": "moor", "description": "Moors.", "parameters": {"type": "object", "properties": {}}}
    call = {"type": "function", "function": {"name": "moor", "arguments": {"quay": "Nord"}}}
    asked = [
        {"role": "user", "content": "Moor us"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    write_chats(
        [*asked, {"role": "tool", "content": "done"}], tools=[{"type": "function", "function": function}]
    )
    given = {"suites": [], "chats": [{"file": "chats.jsonl"}]}
    assert not errors(simulate(qwen3, HERMES, **given))
    finding = finding_of(
        simulate(model_folder("smollm3"), HERMES, **given), "template-drops-content", "call vanishes"
    )
    assert finding.severity == "error" and finding.witness.origin == "chats.jsonl, line 1, message 2"
