"""SGLang's own chat route and parsers, in process and at a URL. Most of it runs only with `make sglang`."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest
import urllib3
from transformers import AutoTokenizer

from parity.backends import Pool
from parity.backends.sglang_args import read_sglang_flags, split_sglang_args
from parity.backends.spec import parse_backend
from parity.errors import InputError
from parity.report import write_report
from parity.report.brief import what_was_proven
from tests.agents import agent_model, as_adapter
from tests.findings import errors, finding_of, only_error
from tests.proxies import proxy
from tests.servers import running

ENVIRONMENT = os.environ.get("PARITY_SGLANG")
needs_sglang = pytest.mark.skipif(not ENVIRONMENT, reason="not run: it needs the SGLang of `make sglang`")
PYTHON = Path(ENVIRONMENT or "", "bin", "python").absolute()
SGLANG = f"sglang@{PYTHON}"
ASKED, ANSWER = {"role": "user", "content": "Name a fish."}, {"role": "assistant", "content": "The fish is"}


@pytest.fixture
def served(check, model_folder):
    return lambda name, **target: check(
        model_folder(name), **{"backends": [SGLANG], "suites": ["chat"]} | target
    )


@pytest.fixture
def chats(tmp_path):
    def write(*rows):
        (file := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return [{"file": str(file)}]

    return write


@pytest.fixture(scope="module")
def url(tiny_model, tmp_path_factory):
    command = [PYTHON, "-P", Path(__file__).parents[1] / "sglang_server.py", tiny_model]
    with running(command, tmp_path_factory.mktemp("sglang") / "log", "Uvicorn running") as (address, _):
        yield address


def cell_of(report, suite):
    (cell,) = (each for each in report.models[0].cells if each.suite == suite and each.backend != "hf")
    return cell


@needs_sglang
def test_a_correct_model_passes_every_suite(served):
    report = served("tiny", suites=None)
    assert (report.verdict, errors(report), report.not_run) == ("pass", [], [])
    assert report.models[0].backends[1].versions["sglang"] and cell_of(report, "chat").operations["chat"] > 30
    assert "how a server reads it" not in dict(what_was_proven(report, report.models[0]))["not proven"]
    assert finding_of(report, "template-renderer", "that key last, as null").proven


@needs_sglang
def test_it_restores_the_pre_tokenizer_that_transformers_drops(served, chats):
    steps = {"messages": [{"role": "user", "content": "Steps:\n\n1. boil"}]}
    finding = only_error(served("smollm2", chats=chats(steps)))
    assert (finding.cause, finding.proven, finding.suites) == (
        "class-rebuilds-pipeline",
        True,
        ["chats:chats"],
    )


@needs_sglang
def test_one_models_tokenizer_backend_does_not_reach_the_next(served):
    for flags in ("--tokenizer-backend=fastokens", ""):
        assert served("allenai/OLMo-2-0425-1B-Instruct", sglang_args=flags).verdict == "pass"


@needs_sglang
def test_a_missing_tokenizer_backend_is_named(run_cli, tiny_model, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {PYTHON} "$@"\n')
    python.chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['fastokens'] = None")
    flags = "--sglang-args=--tokenizer-backend=fastokens"
    done = run_cli("check", tiny_model, f"--backend=sglang@{python}", "--suite=chat", flags)
    assert done.exit_code == 3 and f"fastokens is not installed for {python}" in done.output


@needs_sglang
def test_flags_that_need_the_servers_hardware_are_left_out(served):
    flags = "--tp 8 --ep 8 --enable-eplb --attn-cp-size 2 --enable-http2"
    flags += " --disaggregation-mode prefill --disaggregation-ib-device mlx5_0"
    assert served("tiny", sglang_args=flags).verdict == "pass"


@needs_sglang
def test_a_prefill_is_tokenized_apart(served):
    finding = finding_of(served("tinyllama"), "boundary-merge", "tokenizes a prefill apart")
    ours, theirs = finding.witness.sides
    assert finding.proven and theirs.pieces[-1] == "▁" + ours.pieces[-1]


@needs_sglang
@pytest.mark.parametrize(("model", "is_refused"), [("smollm3", False), ("mistral", True)])
def test_a_last_answer_becomes_a_users_message(served, model, is_refused):
    report = served(model)
    finding = finding_of(report, "template-renderer", "makes a last assistant message a user message")
    assert report.verdict == "pass" and finding.proven and bool(finding.witness.sides[1].error) == is_refused


@needs_sglang
def test_parts_are_joined_with_a_space(served, chats):
    parts = [{"type": "text", "text": text} for text in ("One.", "Two.")]
    report = served("smollm3", chats=chats({"messages": [{"role": "user", "content": parts}]}))
    finding = finding_of(report, "template-renderer", "joins content parts with a space")
    assert finding.proven and finding.severity == "error"


@needs_sglang
def test_a_training_chat_is_compared_up_to_its_answer(served, chats):
    report = served("smollm3", chats=chats({"messages": [ASKED, ANSWER]}))
    assert report.verdict == "pass" and cell_of(report, "chats:chats").operations["chat"] == 1


@needs_sglang
@pytest.mark.parametrize(
    ("parser", "said"),
    [
        # It reads the calls, and gives them IDs that are too long for Mistral's template.
        ("mistral", "the next request is refused"),
        ("hermes", "a tool call does not reach the client as a call"),
    ],
)
def test_the_tool_parser_runs(served, parser, said):
    report = served("mistral", suites=["turns"], sglang_args=f"--tool-call-parser {parser} --tp 8")
    assert said in only_error(report).summary and report.models[0].backends[1].parsers == {"tool": parser}


@needs_sglang
def test_the_reasoning_parser_runs(served):
    report = served("smollm3", suites=["turns"], sglang_args="--reasoning-parser qwen3")
    assert report.verdict == "pass"
    assert finding_of(report, "turn-drift", "the parser takes reasoning out of the content").proven


@needs_sglang
def test_the_flag_behind_a_difference_is_named_and_replayed(served, run_cli):
    flags = """--api-key s3cret --default-chat-template-kwargs '{"enable_thinking": false}'"""
    report = served("smollm3", sglang_args=flags)
    finding = only_error(report)
    assert finding.proven and finding.summary.startswith("--default-chat-template-kwargs")
    assert "s3cret" not in repr(report) + Path(finding.repro).read_text()
    replays = (
        run_cli("repro", finding.repro, "--backend", SGLANG, *more) for more in ([], ["--sglang-args="])
    )
    assert [each.exit_code for each in replays] == [1, 0]


@needs_sglang
@pytest.mark.parametrize("limit", ["--context-length", "--max-total-tokens"])
def test_a_prompt_that_it_cuts_is_an_error(served, limit):
    finding = only_error(served("tiny", sglang_args=f"{limit} 64 --allow-auto-truncate"))
    assert finding.proven and "cuts off the end of a prompt" in finding.summary


@needs_sglang
def test_a_short_context_fails_only_where_a_row_does_not_fit(served, chats):
    long = chats({"messages": [ASKED, ANSWER | {"content": "Carp. " * 64}]})
    assert served("tiny", sglang_args="--context-length 64").verdict == "pass"
    assert only_error(served("tiny", sglang_args="--context-length 64", chats=long)).rule == "row-fits"
    assert served("tiny", sglang_args="--allow-auto-truncate", chats=long).verdict == "pass"


@needs_sglang
def test_a_revision_is_not_dropped(check):
    with pytest.raises(InputError, match="MODEL@REVISION"):
        check(
            "allenai/OLMo-2-0425-1B-Instruct", backends=[SGLANG], suites=["chat"], sglang_args="--revision v1"
        )


@needs_sglang
def test_another_tokenizer_is_named(served, copy_of):
    file = copy_of("tiny").path / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": {"type": "Lowercase"}}))
    report = served("tiny", suites=["tabular"], sglang_args=["--tokenizer-path", str(file.parent)])
    assert finding_of(report, "wrong-tokenizer-served", "--tokenizer-path").proven


@needs_sglang
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--no-such-flag", "unrecognized arguments"),
        ("--tool-call-parser nobody", "nobody"),
        ("--model-path other/model", "another model"),
        ("--trust-remote-code", "give it to parity too"),
    ],
)
def test_wrong_flags_are_bad_input(served, flags, said):
    with pytest.raises(InputError, match=said):
        served("tiny", sglang_args=flags)


@needs_sglang
@pytest.mark.parametrize("named", ["{}", "mine={}", '{{"lora_name": "mine", "lora_path": "{}"}}'])
def test_an_adapter_is_served_with_its_base_models_tokenizer(check, tiny_model, tmp_path, named):
    adapter = as_adapter(agent_model(tiny_model, tmp_path / "a"), tiny_model).path
    flags = ["--model-path", str(tiny_model), "--lora-paths", named.format(adapter), "--max-lora-rank", "8"]

    def run(*more):
        return check(adapter, backends=[SGLANG], suites=["chat"], sglang_args=[*flags, *more])

    if named == "{}":
        assert any(SGLANG in each.backends for each in errors(run()))
    right = run("--tokenizer-path", str(adapter))
    (gap,) = right.not_run
    assert (right.verdict, errors(right), gap.suites) == ("incomplete", [], ["adapter"])


@needs_sglang
@pytest.mark.parametrize(("model", "flags"), [("tiny", "--is-embedding"), ("bert", "")])
def test_an_embedder_is_neither_passed_nor_failed(served, model, flags):
    report = served(model, suites=None, sglang_args=flags)
    assert (report.verdict, errors(report), report.models[0].model_kind) == ("incomplete", [], "embedding")
    assert [each.suites for each in report.not_run] == [["pooling"]]


@needs_sglang
def test_default_arguments_that_training_had_are_no_fault(served, model_folder, tmp_path):
    tokenizer, arguments = AutoTokenizer.from_pretrained(model_folder("smollm3")), {"enable_thinking": False}
    render = partial(tokenizer.apply_chat_template, return_dict=False, **arguments)
    prompt, ids = render([ASKED], add_generation_prompt=True), render([ASKED, ANSWER])
    row = {"messages": [ASKED, ANSWER], "chat_template_kwargs": arguments, "input_ids": ids}
    (file := tmp_path / "t.jsonl").write_text(
        json.dumps(row | {"labels": [-100] * len(prompt) + ids[len(prompt) :]})
    )
    flags = ["--default-chat-template-kwargs", json.dumps(arguments)]
    assert served("smollm3", trained=[{"file": str(file)}], sglang_args=flags).verdict == "pass"


@needs_sglang
def test_its_own_logs_pass(check, tiny_model, url, tmp_path):
    tools = [
        {"type": "function", "function": {"name": name, "description": "Looks.", "parameters": {}}}
        for name in ("tide", "wind")
    ]
    parts = [{"type": "text", "text": text} for text in ("One.", "Two.")]
    requests = [
        {"messages": [ASKED], "tools": tools, "tool_choice": choice}
        for choice in ("auto", "none", {"type": "function", "function": {"name": "wind"}})
    ]
    requests.append({"messages": [ASKED | {"content": parts}]})
    served = [urllib3.request("POST", f"{url}/tokenize", json=each).json()["tokens"] for each in requests]
    assert len(set(map(len, served[:3]))) == 3
    rows = (each | {"prompt_token_ids": ids} for each, ids in zip(requests, served, strict=True))
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert check(tiny_model, suites=["streaming"], requests=[{"file": str(log)}]).verdict == "pass"


@needs_sglang
def test_flags_that_leave_no_tokenizer_are_not_run(served):
    report = served("tiny", sglang_args="--skip-tokenizer-init")
    assert (report.verdict, errors(report)) == ("incomplete", [])


@needs_sglang
def test_its_rust_server_is_not_passed_on_the_python_one(run_cli, tiny_model, monkeypatch, request):
    monkeypatch.setenv("SGLANG_RUST_SERVER", "1")
    fresh = Pool()  # A shared worker may have started without the variable.
    request.addfinalizer(fresh.close)
    monkeypatch.setattr("parity.run.runner.Pool", lambda: fresh)
    done = run_cli("check", tiny_model, "--backend", SGLANG, "--suite", "chat")
    assert done.exit_code == 3 and "SGLANG_RUST_SERVER" in done.output


@needs_sglang
@pytest.mark.parametrize("generate", [False, True])
def test_its_url_is_recognised(served, url, chats, generate):
    with proxy(url) as (address, seen):
        report = served(
            "tiny", backends=[address], generate=generate, chats=chats({"messages": [ASKED, ANSWER]})
        )
    info, generated = report.models[0].backends[1], [each.body for each in seen if "completions" in each.path]
    assert (report.verdict, report.not_run) == ("pass", []) and info.versions["sglang"]
    assert cell_of(report, "chats:chats").counts.agreed == 1
    assert (len(generated) > 30) == generate == bool(generated) and all(
        each["max_tokens"] == 1 for each in generated
    )


@needs_sglang
def test_it_is_recognised_behind_a_gateway(served, url):
    def gateway(path, body, send):
        return (
            (200, {"data": [{"id": "m", "owned_by": "local"}]}) if path == "/v1/models" else send(path, body)
        )

    with proxy(url, gateway) as (address, _):
        report = served("tiny", backends=[address], generate=True)
    assert report.verdict == "pass" and "chat:engine" in report.models[0].backends[1].operations


@needs_sglang
def test_ids_that_were_asked_for_and_not_given_are_not_run(served, url):
    def without_ids(path, body, send):
        return send(path, body and {**body, "return_token_ids": False})

    with proxy(url, without_ids) as (address, _):
        report = served("tiny", backends=[address], generate=True)
    assert report.verdict == "incomplete" and "prompt_token_ids" in report.not_run[0].reason


@needs_sglang
def test_the_gate_compares_the_flags(served, run_cli, tiny_model, tmp_path):
    def gate(*flags):
        demands = ("--require", "sglang", "--without=baseline,trained")
        return run_cli("gate", "r.json", "--model", tiny_model, *demands, *flags)

    (tmp_path / "pyproject.toml").write_text('[tool.parity]\nrequire_suites = ["chat"]\n')
    write_report(served("tiny", sglang_args="--tp 2 --context-length 512"), tmp_path / "r.json")
    released = gate("--sglang-args", "--context-length 512 --tp 8")
    assert released.exit_code == 0 and "was checked with --tp 2" in released.output
    assert gate().exit_code == gate("--sglang-args", "--tp 2").exit_code == 1


def test_without_sglang_the_run_is_incomplete(check, tiny_model):
    report = check(tiny_model, backends=[f"sglang@{sys.executable}"], suites=["chat"])
    assert report.verdict == "incomplete" and "sglang is not installed" in report.not_run[0].reason


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--backend", "sglang", "--sglang-args", "--tp '2"], "--sglang-args cannot be split"),
        (["--backend", "sglang", "--sglang-args", "sglang serve"], "--sglang-args must start with a flag"),
    ],
)
def test_flags_that_cannot_be_used_are_refused(run_cli, tiny_model, flags, said):
    done = run_cli("check", tiny_model, *flags)
    assert done.exit_code == 2 and said in done.output


def test_flags_with_no_backend_to_take_them_are_named(check, tiny_model):
    notes = check(tiny_model, suites=["tabular"], sglang_args="--tp 2").models[0].notes
    assert "`sglang_args` had no effect, since no backend is `sglang`" in notes


def test_a_package_is_added_to_its_environment_without_its_gpu_kernels():
    assert parse_backend("sglang==1.0.1").how_to_install("fastokens").endswith("/bin/python fastokens`")


def test_a_key_is_hidden():
    assert split_sglang_args("--api-key=s3cret --tp 2") == ("--api-key", "***", "--tp", "2")


def test_a_flag_is_harmless_only_if_it_is_listed_by_name():
    flags = read_sglang_flags("--tp 2 --max-running-requests 8 --log-new --max-total-tokens 9").flags
    assert list(flags) == ["--log-new", "--max-total-tokens"]


def test_paths_in_a_suite_file_start_at_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tokens", "lora"):
        (tmp_path / "ci" / name).mkdir(parents=True)
    words = split_sglang_args("--tokenizer-path tokens --lora-paths a=lora lora b=org/lora", tmp_path / "ci")
    assert " ".join(words) == "--tokenizer-path ci/tokens --lora-paths a=ci/lora ci/lora b=org/lora"
