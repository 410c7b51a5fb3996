"""A log is compared with the chats, the trained rows or the snapshot that show what training had."""

import json
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from parity.report.files import read_report
from parity.run import Target
from parity.run.baseline.saving import save_snapshot
from parity.run.session import Session
from parity.run.target import DataFile
from tests.findings import errors, only_error
from tests.logs import verdicts
from tests.logs.test_reading import INPUTS
from tests.servers import stock_templates

SYSTEM = {"role": "system", "content": "You help at a harbour."}
FUNCTION = {"name": "tide", "description": "Tides.", "parameters": {"type": "object", "properties": {}}}
TOOLS, STRICT = ([{"type": "function", "function": FUNCTION | more}] for more in ({}, {"strict": True}))


def lines_of(name):
    return list(map(json.loads, (INPUTS / name).read_text().splitlines()))


def write_training(tokenizer, count=8, tools=None):
    """Writes the same conversations as chats and as trained rows."""
    chats, rows = [], []
    for at in range(count):
        messages = [
            SYSTEM,
            {"role": "user", "content": f"Pier {at}?"},
            {"role": "assistant", "content": "Free."},
        ]
        prompt = tokenizer.apply_chat_template(
            messages[:-1], tools=tools, add_generation_prompt=True, return_dict=False
        )
        ids = tokenizer.apply_chat_template(messages, tools=tools, return_dict=False)
        chats.append({"messages": messages, "tools": tools})
        rows.append(chats[-1] | {"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]})
    verdicts.write(Path("chats.jsonl"), chats)
    verdicts.write(Path("trained.jsonl"), rows)


def record(pool, model, path, **data):
    """`parity record` would also start vLLM, to ask for the context."""
    files = {kind: [DataFile(file=name)] for kind, name in data.items()}
    session = Session(Target(model=str(model), backends=["rust"], suites=["chat"], **files), pool)
    save_snapshot(session, Path(path), print, keep_text=False, withhold_text=False)


def request(tokenizer, messages, tools=None):
    ids = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_dict=False)
    return {"messages": messages, "tools": tools, "prompt_token_ids": ids}


@pytest.mark.parametrize("judge", ["check"], indirect=True)
def test_ids_that_were_sent_without_bos_are_an_error(judge, model_folder, run_cli):
    rows = lines_of("mistral-ids-without-bos.jsonl")
    found = only_error(judge("requests", rows, model=model_folder("mistral")))
    assert (found.cause, found.cases) == ("bos-eos-count", 3) and "(100%)" in found.summary
    assert run_cli("repro", found.repro).exit_code == 1


@pytest.mark.parametrize(("judge", "kind"), [("check", "chats"), ("scan", "trained")], indirect=["judge"])
def test_prompts_without_the_template_that_training_had_are_an_error(judge, tokenizer, run_cli, kind):
    write_training(tokenizer)
    rows = [*lines_of("prompts-without-template.jsonl"), *lines_of("sound.jsonl")]
    report = judge("requests", rows, f"--{kind}", f"{kind}.jsonl")
    found = only_error(report)
    assert (found.cause, found.cases) == ("template-source", 3) and "3 of the 7 requests" in found.summary
    assert report.models[0].logs[0].training == [f"{kind}.jsonl"]
    assert run_cli("repro", found.repro).exit_code == 1


def test_tools_with_a_key_that_training_never_had_are_an_error(judge, with_tools, pool):
    model = with_tools
    tokenizer, asked = AutoTokenizer.from_pretrained(model), [SYSTEM, {"role": "user", "content": "Ebb, ja?"}]
    write_training(tokenizer, tools=TOOLS)
    snapshot = model / "parity_snapshot.jsonl"
    record(pool, model, snapshot, trained="trained.jsonl")
    rows = [request(tokenizer, asked, TOOLS)] * 3 + [request(tokenizer, asked, STRICT)]
    found = only_error(judge("requests", rows, "--redact", model=model))
    assert "`strict`" in found.summary and "(25%)" in found.summary
    assert "Ebb, ja" not in Path("report.json").read_text()


@pytest.mark.parametrize("against", [(), ("--against", "s.jsonl")])
def test_a_log_fails_if_the_template_changed_since_the_snapshot(run_cli, pool, with_tools, against):
    write_training(AutoTokenizer.from_pretrained(with_tools), 2)
    snapshot = Path("s.jsonl") if against else with_tools / "parity_snapshot.jsonl"
    record(pool, with_tools, snapshot, trained="trained.jsonl")
    with_tools.set_template(with_tools.template.replace("<|im_start|>system", "<|im_start|>System"))
    sent = request(AutoTokenizer.from_pretrained(with_tools), [SYSTEM, {"role": "user", "content": "Ebb?"}])
    log = verdicts.write(Path("log.jsonl"), [sent])
    run_cli("scan", with_tools, log, *against, "--backend", "rust", "--report", "report.json")
    found = errors(read_report(Path("report.json")))
    assert found and run_cli("repro", found[0].repro).exit_code == 1


def test_rows_with_ids_alone_show_their_tools_and_their_system_prompt(
    check, with_tools, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tokenizer, asked = AutoTokenizer.from_pretrained(with_tools), {"role": "user", "content": "Ebb?"}
    write_training(tokenizer, 2, TOOLS)
    rows = map(json.loads, Path("trained.jsonl").read_text().splitlines())
    trained = verdicts.write(Path("ids.jsonl"), [each | {"messages": None, "tools": None} for each in rows])
    sent = [([SYSTEM, asked], TOOLS), ([SYSTEM, asked], STRICT), ([asked], TOOLS)]
    log = verdicts.write(Path("log.jsonl"), [request(tokenizer, *each) for each in sent])
    files = {"trained": [{"file": str(trained)}], "requests": [{"file": str(log)}]}
    found = errors(check(with_tools, suites=["streaming"], **files))
    assert [(each.rule, each.cases) for each in found] == [("logged-like-training", 1)] * 2


def test_a_sample_says_little_about_what_is_rare(run_cli, pool, tokenizer, model_folder):
    model, asked = model_folder("smollm2"), [{"role": "user", "content": "Ebb?"}]
    write_training(tokenizer)
    record(pool, model, "all.jsonl", trained="trained.jsonl")
    header, *rest = Path("all.jsonl").read_text().split("\n")
    Path("sample.jsonl").write_text("\n".join([header.replace('"folder"', '"callback"'), *rest]))

    def severity(snapshot, without):
        rows = [request(tokenizer, asked)] * without + [request(tokenizer, [SYSTEM, *asked])] * (20 - without)
        log = verdicts.write(Path("log.jsonl"), rows)
        run_cli("scan", model, log, "--against", snapshot, "--backend", "rust", "--report", "report.json")
        (found,) = read_report(Path("report.json")).findings
        return found.severity

    assert [severity("all.jsonl", 1), severity("sample.jsonl", 1), severity("sample.jsonl", 10)] == [
        *("error", "warning", "error")
    ]


def test_a_later_system_message_is_an_error_unless_a_sample_could_have_missed_it(
    run_cli, pool, tokenizer, model_folder
):
    model, asked = model_folder("smollm2"), [SYSTEM, {"role": "user", "content": "Ebb?"}]
    write_training(tokenizer)
    record(pool, model, "all.jsonl", trained="trained.jsonl")
    Path("sample.jsonl").write_text(Path("all.jsonl").read_text().replace('"folder"', '"callback"', 1))
    rows = [request(tokenizer, asked)] * 19 + [request(tokenizer, [*asked, SYSTEM])]
    scan = ("scan", model, verdicts.write(Path("log.jsonl"), rows), "--backend", "rust", "--against")
    assert [run_cli(*scan, each).exit_code for each in ("all.jsonl", "sample.jsonl")] == [1, 0]


def test_the_chats_that_a_snapshot_holds_are_training_too(run_cli, pool, tokenizer, model_folder):
    model = model_folder("smollm2")
    write_training(tokenizer, 2)
    record(pool, model, "s.jsonl", chats="chats.jsonl")
    scan = ("scan", model, "--against", "s.jsonl", "--backend", "rust", "--report", "report.json")
    run_cli(*scan, INPUTS / "prompts-without-template.jsonl")
    assert [each.cause for each in errors(read_report(Path("report.json")))] == ["template-source"]
    assert run_cli(*scan, INPUTS / "sound.jsonl").exit_code == 0
    done = run_cli(*scan, "chats.jsonl")
    assert done.exit_code == 2 and "only logged requests" in done.stderr


@pytest.mark.parametrize(
    "switch",
    [{"thinking": {"type": "disabled"}}, {"reasoning": {"effort": "none"}}, {"reasoning_effort": "off"}],
)
def test_a_request_may_switch_reasoning_as_sglang_allows(check, model_folder, tmp_path, switch):
    model, asked = model_folder("smollm3"), [SYSTEM, {"role": "user", "content": "Ebb?"}]
    tokenizer = AutoTokenizer.from_pretrained(model)

    def found(name, sent, served, trained=None):
        options = {"add_generation_prompt": True, "return_dict": False, "enable_thinking": served}
        row = {"messages": asked, "prompt_token_ids": tokenizer.apply_chat_template(asked, **options)} | sent
        chat = {"messages": [*asked, {"role": "assistant", "content": "At 14."}]}
        data = {"requests": [row]}
        if trained is not None:
            data["chats"] = [chat | {"chat_template_kwargs": {"enable_thinking": trained}}]
        files = {
            kind: [{"file": str(verdicts.write(tmp_path / f"{name}-{kind}.jsonl", rows))}]
            for kind, rows in data.items()
        }
        return [each.rule for each in errors(check(model, suites=["streaming"], **files))]

    assert found("alone", switch, served=False) == found("alike", switch, served=False, trained=False) == []
    assert found("unlike", switch, served=False, trained=True) == ["logged-like-training"]
    assert found("outranked", switch | {"chat_template_kwargs": {"enable_thinking": True}}, served=False)


def test_tool_order_and_the_developer_role_must_be_served_as_trained(check, with_tools, tmp_path):
    tokenizer, asked = AutoTokenizer.from_pretrained(with_tools), {"role": "user", "content": "Ebb?"}
    usual = {"messages": [SYSTEM, asked], "tools": TOOLS}
    by_name = usual | {"tools": [{"function": dict(sorted(FUNCTION.items())), "type": "function"}]}
    developer = usual | {"messages": [SYSTEM | {"role": "developer"}, asked]}

    def found(trained, sent, served):
        chat = trained | {"messages": [*trained["messages"], {"role": "assistant", "content": "At 14."}]}
        rows = {"chats": chat, "requests": request(tokenizer, **served) | sent}
        files = {
            kind: [{"file": str(verdicts.write(tmp_path / f"{kind}.jsonl", [row]))}]
            for kind, row in rows.items()
        }
        report = check(with_tools, suites=["streaming"], **files)
        return [each.rule for each in errors(report) if each.rule.startswith("logged")]

    assert found(usual, by_name, usual) == found(usual, developer, usual) == []
    assert found(by_name, by_name, usual) == found(developer, developer, usual) == ["logged-prompt"]
    assert found(usual, by_name, by_name) == ["logged-like-training"]


def as_jsonb(pairs):
    return dict(sorted(pairs, key=lambda pair: (len(pair[0]), pair[0])))


@pytest.mark.parametrize(("template", "reordered"), [("qwen2_5", "agreed"), ("gptoss", "not compared")])
def test_how_a_log_stores_its_tools_is_no_difference(pool, copy_of, tmp_path, template, reordered):
    model = copy_of("smollm2").set_template(stock_templates()[template].read_text())
    tokenizer, inspected = AutoTokenizer.from_pretrained(model), verdicts.inspect(pool, model)
    text, optional = {"type": "string"}, {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}

    def row(**properties):
        parameters = {"type": "object", "properties": properties}
        tools = [{"type": "function", "function": FUNCTION | {"parameters": parameters}}]
        return request(tokenizer, [{"role": "user", "content": "Ebb?"}], tools)

    rows = [row(cape=text, pier=text), row(tide=optional, cape=text)]
    count = len(rows[1]["prompt_token_ids"])
    rows.append(rows[0] | {"tools": rows[1]["tools"]})
    rows += [rows[1] | {"prompt_token_ids": None, "prompt_tokens": count + more} for more in (1, 50)]
    table = pa.Table.from_pylist([{"at": date(2026, 1, 1), "prompt_tokens": None} | each for each in rows])
    pq.write_table(table, tmp_path / "log.parquet")
    (tmp_path / "sorted.jsonl").write_text("\n".join(json.dumps(each, sort_keys=True) for each in rows))
    verdicts.write(tmp_path / "jsonb.jsonl", json.loads(json.dumps(rows), object_pairs_hook=as_jsonb))
    for name in ("log.parquet", "sorted.jsonl", "jsonb.jsonl"):
        states = verdicts.states(inspected, "requests", tmp_path / name)
        assert states == ["agreed", reordered, "differed", "not compared", "count"], name
    assert (
        verdicts.states(inspected, "requests", verdicts.write(tmp_path / "log.jsonl", rows))[3] != states[3]
    )
