"""Raw rows are read as a trainer reads them, by `check` and `scan` alike."""

import json

import msgspec
import pandas as pd
import pytest

from parity.cases.suites.own_data import as_chat
from parity.data import ReadOptions, read_chats, read_texts
from parity.data.discovery import find_sources
from parity.data.kinds import guess_kind
from tests.findings import errors, faulty, finding_of, only_error

CORRECT = {"prompt": "When?", "completion": " the tide"}
MERGING = {"prompt": "It is ", "completion": "the tide"}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


CHAT = {"prompt": [user("When?")], "completion": [assistant("At noon."), user("Thanks."), assistant("Bye.")]}


def save(name, rows):
    frame = pd.DataFrame(rows)
    if name.endswith(".parquet"):
        frame.to_parquet(name)
    elif name.endswith(".csv"):
        frame.map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell)).to_csv(name, index=False)
    else:
        frame.to_json(name, orient="records", lines=True)
    return name


@pytest.fixture(params=["check", "scan"])
def run(request, check, scan, model_folder):
    def run_on(kind, file, model=None, **target):
        model = model or model_folder("tiny")
        if request.param == "scan":
            return scan(file, kind, model, **target)
        return check(model, suites=[], **{kind: [{"file": file}]}, **msgspec.to_builtins(target))

    return run_on


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("spell", [str.lower, str.title])
def test_prompts_with_completions_are_no_table(name, spell):
    for row, kind in ((CORRECT, "texts"), (CHAT, "chats")):
        save(name, [{"id": "a1", **{spell(key): value for key, value in row.items()}}] * 2)
        assert guess_kind(find_sources([name], ReadOptions()), ReadOptions()) == kind
        data = (read_texts if kind == "texts" else read_chats)([name], ReadOptions())
        assert data.notes == [f"{name}: these fields were not checked: 'id'."]
        if kind == "texts":
            assert data.items[0] == (row["prompt"], row["completion"])
        else:
            assert (data.items[0].messages, data.items[0].prompt_length) == (
                row["prompt"] + row["completion"],
                1,
            )


def test_a_field_that_was_named_is_read_alone():
    data = read_texts([save("a.jsonl", [CORRECT])], ReadOptions(field="prompt"))
    assert data.items == ["When?"] and "'completion'" in data.notes[0]


def test_a_table_that_was_asked_for_says_what_it_did_not_check(scan):
    report = scan(save("a.jsonl", [MERGING]), "table", "tiny")
    assert any("--texts or --chats" in note for note in report.models[0].notes)


@pytest.mark.parametrize(("kind", "row"), [("texts", CORRECT), ("chats", CHAT)])
def test_a_correct_boundary_passes(run, kind, row):
    report = run(kind, save("a.jsonl", [row]))
    assert report.verdict == "pass" and not report.findings


def test_a_prompt_that_merges_into_its_completion_fails(run):
    finding = only_error(
        run("texts", save("a.jsonl", [CORRECT, MERGING, CORRECT, MERGING | {"prompt": "So "}]))
    )
    assert (finding.cause, finding.proven, finding.cases) == ("boundary-merge", True, 2)
    assert finding.witness.origin == "a.jsonl, line 2" and finding.witness.case.prompt == " "


def test_a_broken_boundary_can_be_replayed(check, model_folder, command):
    finding = only_error(check(model_folder("tiny"), suites=[], texts=[{"file": save("a.jsonl", [MERGING])}]))
    replayed = command("repro", finding.repro)
    assert replayed.returncode == 1 and 'the prompt " " and the completion' in replayed.stdout


def test_a_prompt_that_is_served_otherwise_than_trained_fails(run, copy_of):
    folder = copy_of("tiny")
    folder.set_template(folder.template.replace("<|turn|>assistant\\n", "<|turn|>assistant\\nSure: "))
    report = run("chats", save("a.parquet", [CHAT]), folder)
    found = [(each.severity, each.cause) for each in report.findings]
    assert found == [("error", "template-source"), ("warning", "turn-drift")]


def test_backends_are_asked_the_prompt_too(run, plug_in):
    backend = plug_in("prompts", faulty(encode="ids = ids + [5] if text == 'When?' else ids"))
    assert errors(run("texts", save("a.jsonl", [CORRECT]), backends=[backend]))


def test_texts_that_already_hold_bos(run, copy_of):
    name = save(
        "a.jsonl", [{"text": "Hello"}, {"text": "<|start|>Hello"}, {"text": "<|turn|>Hello<|start|>"}]
    )
    finding = finding_of(run("texts", name), "bos-eos-count")
    assert (finding.cases, finding.proven, finding.witness.origin) == (1, True, "a.jsonl, line 2")
    adds_none = copy_of("tiny").set("tokenizer.json", post_processor=None)
    assert "bos-eos-count" not in [each.cause for each in run("texts", name, adds_none).findings]


def test_special_tags_are_told_from_stray_control_tokens(run, copy_of):
    rows = [[user("<answer>?"), assistant("No.")], [user("<answer>?"), assistant("<answer>12:30")]]
    name = save("a.jsonl", [{"messages": each} for each in rows])
    report = run("chats", name, copy_of("tiny").add_token("<answer>", special=True))
    assert finding_of(report, "decode-options").witness.origin == "a.jsonl, line 2"


def tool(name, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return {
        "type": "function",
        "function": {"name": name, "description": "Looks it up.", "parameters": schema},
    }


TWO_TOOLS = [{"messages": [user("When?")], "tools": [tool("tide", "harbour"), tool("wind", "cape")]}]


def test_the_reference_gets_the_nulls_that_datasets_gives(tmp_path):
    from datasets import Dataset

    call = {"type": "function", "function": {"name": "tide", "arguments": {"harbour": "Brest"}}}
    rows = [TWO_TOOLS[0] | {"messages": [user("When?"), assistant("", tool_calls=[call])]}]
    loaded = Dataset.from_parquet(save("a.parquet", rows), cache_dir=str(tmp_path / "datasets"))
    loaded.save_to_disk("saved")
    for name in ("a.parquet", "saved"):
        (chat,) = map(as_chat, read_chats([name], ReadOptions()).items)
        for is_served, wanted in ((False, loaded[0]), (True, rows[0])):
            asked = chat.as_asked(is_served)
            assert {"messages": asked.messages, "tools": asked.tools} == wanted
    assert loaded[0] != rows[0]


def test_what_datasets_stores_as_json_keeps_its_own_nulls():
    from datasets import Dataset

    optional = tool("wind", "cape")
    optional["function"]["parameters"]["properties"]["cape"]["default"] = None
    rows = [
        {"messages": [user("When?"), assistant("Now.", weight=1)], "tools": [tool("tide", "harbour")]},
        {"messages": [user("Where?")], "tools": [optional]},
    ]
    stored = Dataset.from_list(rows, on_mixed_types="use_json")
    stored.to_parquet("a.parquet")
    stored.save_to_disk("saved")
    for name in ("a.parquet", "saved"):
        sent = [as_chat(each).as_asked(is_served=True) for each in read_chats([name], ReadOptions()).items]
        assert [{"messages": each.messages, "tools": each.tools} for each in sent] == rows == list(stored)


def test_padding_nulls_are_trained_and_never_served(run, needs_vllm):
    assert run("chats", save("a.jsonl", TWO_TOOLS), backends=["rust", "vllm"]).verdict == "pass"
    finding = only_error(run("chats", save("a.parquet", TWO_TOOLS), backends=["rust", "vllm"]))
    assert (finding.cause, finding.proven, finding.backends) == ("template-renderer", True, ["vllm"])
    assert "nulls" in finding.summary


def test_nulls_that_the_template_ignores_are_no_finding(run, needs_vllm):
    rows = [{"messages": [user("When?") | {"weight": 0}, assistant("At noon."), user("And then?")]}]
    assert run("chats", save("a.parquet", rows), backends=["vllm"]).verdict == "pass"
