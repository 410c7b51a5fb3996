import json
import shlex

import pytest
from transformers import AutoTokenizer

from tests.agents import (
    CALLING,
    EFFORT_TEMPLATE,
    PLAIN,
    SYSTEM,
    TEMPLATE,
    TOOLS,
    agent_model,
    errors,
    reasoned,
    record,
    row,
)
from tests.findings import only_error
from tests.folders import Folder
from tests.servers import stock_templates
from tests.trained.rows import write_rows

HERMES = "--enable-auto-tool-choice --tool-call-parser hermes"
GEMMAS_THOUGHT = "'<|channel>thought\\n' + message.reasoning + '\\n<channel|>'"
NO_ARGUMENTS = "contract-met: template-hidden-inputs (arguments)"
NO_TOOL_PARSER = "contract-met: output-parser (tool-parser)"
NO_REASONING_PARSER = "contract-met: output-parser (reasoning-parser)"


def defaults(**arguments):
    return f"--default-chat-template-kwargs {shlex.quote(json.dumps(arguments))}"


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    return agent_model(tiny_model, tmp_path_factory.mktemp("contract") / "agent")


@pytest.fixture
def serve(check, needs_vllm, tmp_path):
    def run(model, rows, flags="", suites=()):
        trained = [{"file": str(write_rows(tmp_path / "rows.jsonl", rows))}] if rows else []
        return check(model, backends=["vllm"], suites=suites, trained=trained, serve_args=flags)

    return run


def test_an_argument_of_every_row_must_be_the_servers_default(serve, model):
    rows = [row(model, enable_thinking=False, unread="x")] * 2
    report = serve(model, rows)
    assert errors(report) == [NO_ARGUMENTS]
    assert defaults(enable_thinking=False) in report.findings[0].fix
    assert serve(model, rows, defaults(enable_thinking=False), ["chat"]).verdict == "pass"
    assert errors(serve(model, rows, defaults(enable_thinking=True))) == [NO_ARGUMENTS]


def test_an_argument_that_changes_nothing_or_varies_needs_no_flag(serve, model):
    assert serve(model, [row(model, enable_thinking=True)]).verdict == "pass"
    report = serve(model, [row(model, [SYSTEM, *PLAIN], effort="high"), row(model, [SYSTEM, *PLAIN])])
    notes = " ".join(report.models[0].notes)
    assert report.verdict == "pass" and "`effort` varies" in notes and "the same system prompt" in notes


def test_the_default_of_an_argument_that_varies_must_have_been_trained(serve, cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent", EFFORT_TEMPLATE)
    untrained = ["contract-met: template-hidden-inputs (default:effort)"]
    low, medium, high = (row(model, effort=each) for each in ("low", "medium", "high"))
    report = serve(model, [high, low, low])
    assert errors(report) == untrained and defaults(effort="low") in report.findings[0].fix
    assert serve(model, [high, low], defaults(effort="high")).verdict == "pass"
    assert serve(model, [high, medium]).verdict == "pass"
    assert serve(model, [row(model, persona=each) for each in ("Ada", "Bob")]).verdict == "pass"
    record(cli, model, [high, row(model)])
    assert serve(model, []).verdict == serve(model, [], defaults(effort="high")).verdict == "pass"
    assert errors(serve(model, [], defaults(effort="low"))) == untrained


def test_a_snapshot_without_text_holds_the_contract(serve, cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent")
    record(cli, model, [row(model, [SYSTEM, *PLAIN], enable_thinking=False, persona="Captain Canary")])
    snapshot = model / "parity_snapshot.jsonl"
    assert "Canary" not in snapshot.read_text()
    assert errors(serve(model, [])) == [
        "contract-met: template-hidden-inputs (argument:persona)",
        NO_ARGUMENTS,
    ]
    trained = {"enable_thinking": False, "persona": "Captain Canary"}
    assert serve(model, [], defaults(**trained)).verdict == "pass"
    assert errors(serve(model, [], defaults(**trained, effort="high"))) == [
        "contract-met: template-hidden-inputs (extra-arguments)"
    ]


def test_an_earlier_snapshot_shows_its_arguments_in_its_prompts(serve, cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent")
    snapshot = record(cli, model, [row(model, enable_thinking=False)], "chat") / "parity_snapshot.jsonl"
    lines = map(json.loads, snapshot.read_text().split("\n")[:-1])
    write_rows(snapshot, [{key: each[key] for key in each if key != "contract"} for each in lines])
    assert errors(serve(model, [])) == [NO_ARGUMENTS]


def test_a_default_that_training_never_had_is_an_error(serve, model):
    assert serve(model, [row(model)], defaults(effort="high")).verdict == "fail"


def test_a_default_may_put_the_trained_start_of_each_answer_into_the_prompt(serve, cli, tiny_model, tmp_path):
    always_empty = TEMPLATE.replace(
        "'assistant' and enable_thinking is defined and not enable_thinking", "'assistant'"
    )
    model = agent_model(tiny_model, tmp_path / "agent", always_empty)
    record(cli, model, [row(model)])
    assert serve(model, [], defaults(enable_thinking=False)).verdict == "pass"


def test_ids_alone_do_not_prove_that_thinking_was_left_on(serve, copy_of):
    # As Qwen3's tokenizer does, it keeps the blank line after a think block in one token.
    model = copy_of("smollm2").set_template(stock_templates()["qwen3"].read_text()).add_token("\n\n")
    whole = row(model, enable_thinking=False)
    rows = [{name: whole[name] for name in ("input_ids", "labels")}]
    assert serve(model, rows).verdict == "incomplete"
    assert serve(model, rows, defaults(enable_thinking=False)).verdict == "pass"


@pytest.mark.parametrize(
    ("template", "is_rendered", "expected"),
    [
        ("qwen3", False, ["pass", "fail"]),
        ("qwen3", True, ["incomplete", "pass"]),
        ("qwen3_5_think", True, ["fail", "pass"]),
    ],
)
def test_cut_samples_show_whether_thinking_was_on(serve, cli, copy_of, template, is_rendered, expected):
    from transformers import AutoTokenizer

    model = copy_of("smollm2").set_template(stock_templates()[template].read_text())
    for token in ("\n\n", "<think>", "</think>"):
        model.add_token(token)
    tokenizer = AutoTokenizer.from_pretrained(str(model))
    text = tokenizer.apply_chat_template(
        PLAIN[:1], tokenize=False, add_generation_prompt=True, enable_thinking=not is_rendered
    )
    sample = {"prompt_ids": tokenizer.encode(text), "completion_ids": tokenizer.encode("Let me see")}
    record(cli, model, [sample | {"prompt": text if is_rendered else PLAIN[:1], "completion": "Let me see"}])
    verdicts = [serve(model, [], flags).verdict for flags in ("", defaults(enable_thinking=False))]
    assert verdicts == expected


@pytest.mark.parametrize(
    ("template", "has_source"), [("qwen3_5_think", True), ("qwen3_5_think", False), ("nemotron_3_nano", True)]
)
def test_answers_that_the_template_writes_as_if_thinking_were_off_need_it_off(
    serve, cli, copy_of, template, has_source
):
    from transformers import AutoTokenizer

    model = copy_of("smollm2").set_template(stock_templates()[template].read_text())
    for token in ("\n\n", "<think>", "</think>"):
        model.add_token(token)
    tokenizer = AutoTokenizer.from_pretrained(str(model))
    ids = tokenizer.apply_chat_template(PLAIN, return_dict=False)
    start = ids.index(tokenizer.convert_tokens_to_ids("</think>"))  # Where TRL's mask starts.
    rows = [{"input_ids": ids, "labels": [-100] * start + ids[start:]}]
    rows[0] |= {"messages": PLAIN} if has_source else {}
    assert errors(serve(model, rows)) == [NO_ARGUMENTS]
    assert serve(model, rows, defaults(enable_thinking=False)).verdict == "pass"
    record(cli, model, rows)
    assert errors(serve(model, [])) == [NO_ARGUMENTS]
    assert serve(model, [], defaults(enable_thinking=False)).verdict == "pass"


def test_a_chat_that_was_encoded_whole_is_not_said_to_be_in_pieces(check, copy_of, tmp_path):
    model = copy_of("smollm2").set_template(stock_templates()["qwen3"].read_text())
    trained = [{"file": str(write_rows(tmp_path / "rows.jsonl", [row(model, enable_thinking=False)]))}]
    (found,) = (
        each for each in check(model, backends=[], suites=[], trained=trained).findings if each.blocks
    )
    assert (found.cause, found.proven) == ("boundary-merge", True) and "the prompt's end" in found.summary
    assert "add_generation_prompt" in found.fix


def test_a_default_may_not_write_a_think_block_that_no_row_has(serve, cli, copy_of):
    model = copy_of("smollm2").add_token("\n\n")
    template = stock_templates()["qwen3"].read_text()
    whole = row(model.set_template(template.replace("loop.index0 > ns.last_query_index", "false")))
    record(cli, model.set_template(template), [{name: whole[name] for name in ("input_ids", "labels")}])
    assert serve(model, []).verdict == "pass"
    assert errors(serve(model, [], defaults(enable_thinking=False))) == [
        "contract-met: template-hidden-inputs (extra-arguments)"
    ]


def test_trained_calls_need_a_parser_that_reads_them(serve, model):
    rows = [row(model, CALLING, TOOLS), row(model)]
    report = serve(model, rows)
    assert errors(report) == [NO_TOOL_PARSER] and HERMES in report.findings[0].fix
    assert errors(serve(model, rows, HERMES.replace("hermes", "pythonic"))) == [NO_TOOL_PARSER]
    assert serve(model, rows, HERMES).verdict == "pass"
    assert serve(model, [row(model, PLAIN, TOOLS)]).verdict == "pass"


def test_a_call_that_is_the_answers_text_needs_a_parser_if_tools_are_offered(serve, model, copy_of):
    call = '<tool_call>\n{"name": "tide", "arguments": {"harbour": "Paris"}}\n</tool_call>'
    chat = [PLAIN[0], {"role": "assistant", "content": call}]
    assert errors(serve(model, [row(model, chat, TOOLS)])) == [NO_TOOL_PARSER]
    assert serve(model, [row(model, chat, TOOLS)], HERMES).verdict == "pass"
    assert serve(model, [row(model, chat)]).verdict == "pass"
    qwen = copy_of("smollm2").set_template(stock_templates()["qwen2_5"].read_text())
    assert NO_TOOL_PARSER in errors(serve(qwen, [row(qwen, chat, TOOLS) | {"messages": None, "tools": None}]))


def test_trained_reasoning_needs_a_parser(serve, model):
    rows = [row(model, reasoned(PLAIN))]
    report = serve(model, rows)
    assert errors(report) == [NO_REASONING_PARSER] and "--reasoning-parser qwen3" in report.findings[0].fix
    assert serve(model, rows, "--reasoning-parser qwen3").verdict == "pass"


def test_reasoning_needs_a_parser_where_the_next_turn_ends_the_answer_and_drops_it(
    serve, tiny_model, tmp_path
):
    model = agent_model(tiny_model, tmp_path / "glm", stock_templates()["glm4moe"].read_text())
    for tag in ("<|assistant|>", "<|user|>"):
        model.add_token(tag, special=True)
    tokenizer = AutoTokenizer.from_pretrained(str(model))
    model.set("generation_config.json", eos_token_id=[1, tokenizer.convert_tokens_to_ids("<|user|>")])
    ids = tokenizer.encode(
        tokenizer.apply_chat_template(reasoned(PLAIN), tokenize=False) + "<|user|>", add_special_tokens=False
    )
    rows = [{"input_ids": ids, "messages": reasoned(PLAIN)}]
    assert errors(serve(model, rows)) == [NO_REASONING_PARSER]
    assert serve(model, rows, "--reasoning-parser glm45", ["turns"]).verdict == "pass"


def test_reasoning_that_is_written_only_before_a_call_needs_a_parser(serve, tiny_model, tmp_path):
    template = TEMPLATE.replace(
        "elif message.reasoning_content", "elif message.tool_calls and message.reasoning"
    )
    template = template.replace("'<think>' + message.reasoning_content + '</think>'", GEMMAS_THOUGHT)
    model = Folder(tiny_model, tmp_path / "gemma").set_template(template.replace("think>", "none>"))
    for tag in ("<|channel>", "<channel|>"):
        model.add_token(tag, special=True)
    rows = [row(model, [CALLING[0], CALLING[1] | {"reasoning": "Ask."}], TOOLS)]
    found = only_error(serve(model, rows, HERMES))
    assert found.name == NO_REASONING_PARSER and "gemma4" in found.fix


def test_reasoning_in_a_part_of_the_content_needs_a_parser(serve, tiny_model, tmp_path):
    model = Folder(tiny_model, tmp_path / "mistral")
    model.set_template(stock_templates()["mistral_medium_3_5"].read_text().replace("</s>", "<|end|>"))
    for tag in ("[INST]", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"):
        model.add_token(tag, special=True)
    parts = [{"type": "thinking", "thinking": "Ask."}, {"type": "text", "text": "It is high."}]
    rows = [row(model, [PLAIN[0], PLAIN[1] | {"content": parts}], reasoning_effort="high")]
    assert NO_REASONING_PARSER in errors(serve(model, rows, defaults(reasoning_effort="high")))


def test_a_format_that_no_parser_reads_is_named_as_such(serve, tiny_model):
    report = serve(tiny_model, [row(tiny_model, CALLING, TOOLS)])
    assert errors(report) == [NO_TOOL_PARSER] and "No flags can serve this" in report.findings[0].fix


def test_the_longest_recorded_row_must_fit_the_served_context(check, needs_vllm, cli, tiny_model, tmp_path):
    model = agent_model(tiny_model, tmp_path / "agent")
    record(cli, model, [row(model), row(model, [PLAIN[0], PLAIN[1] | {"content": "It is high. " * 20}])])
    for context, flag in ((None, "--max-model-len"), (4096, "--max-model-len"), (60, "--context")):
        report = check(model, backends=["vllm"], suites=[], serve_args="--max-model-len 64", context=context)
        found = only_error(report)
        assert found.rule == "trained-length" and found.fix.startswith(f"Raise {flag},")


def test_what_only_a_rejected_answer_has_demands_no_parser(serve, model):
    rejected = row(model, reasoned(CALLING[:2]), TOOLS) | {"parity_rejected": True}
    assert serve(model, [row(model, PLAIN, TOOLS), rejected]).verdict == "pass"


def test_a_trainers_copy_of_the_default_system_prompt_must_be_exact(serve, cli, tiny_model, tmp_path):
    default = "{% if messages[0].role != 'system' %}{{ '<|turn|>system\\nBe kind' + eos_token }}{% endif %}"
    template = TEMPLATE.replace("{{- bos_token }}", "{{- bos_token }}" + default)
    model = agent_model(tiny_model, tmp_path / "agent", template)

    def rows(system, *columns):
        trained = row(model, [SYSTEM | {"content": system}, *PLAIN])
        return [{name: trained[name] for name in ("input_ids", "labels", *columns)}]

    def said(*given):
        report = serve(model, rows(*given))
        notes = "clients must send" in " ".join(report.models[0].notes)
        return [each.severity for each in report.findings if each.rule == "contract-met"], notes

    assert said("Be kind") == said("Be kind", "messages") == ([], False)
    assert said("Be brief.", "messages") == ([], True)
    assert said("Be brief.") == (["warning"], True)
    record(cli, model, rows("Be kind."))
    assert errors(serve(model, [])) == ["contract-met: template-hidden-inputs (system-default)"]
    record(
        cli, model := agent_model(tiny_model, tmp_path / "spaced", template), rows("Be kind\n", "messages")
    )
    assert errors(serve(model, [])) == ["contract-met: template-hidden-inputs (system-default)"]


def test_a_reward_model_needs_the_arguments_that_change_a_whole_chat(serve, cli, tiny_model, tmp_path):
    only_in_prompts = TEMPLATE + "{% if add_generation_prompt and hurry is defined %}!{% endif %}"
    model = agent_model(tiny_model, tmp_path / "reward", only_in_prompts)
    model.set("config.json", architectures=["LlamaForSequenceClassification"])
    assert serve(model, [row(model, hurry=True)]).verdict == "pass"
    rows = [row(model, reasoned(PLAIN), effort="high")]
    assert errors(serve(model, rows)) == errors(serve(record(cli, model, rows), [])) == [NO_ARGUMENTS]
    assert serve(model, [], defaults(effort="high")).verdict == "pass"


def test_a_next_request_that_outgrows_the_context_is_not_blamed_on_the_template(serve, model):
    report = serve(model, [], "--reasoning-parser qwen3 --max-model-len 96", suites=["turns"])
    assert errors(report) == []
