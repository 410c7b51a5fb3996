"""What the user gives is compared, or the run says that it was not."""

import json
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from parity.data import ReadOptions, read_chats, read_table, read_texts
from parity.report import read_report
from tests.findings import faulty, only_error
from tests.run.test_refusals import BOTH_COMMANDS, chats, write_rows

TOOLS = [{"type": "function", "function": {"name": "tide"}}]
REFUSES_CHATS = """
    operations = ("encode", "chat")

    def chat(self, case):
        if case["messages"][0]["role"] != "user":
            raise ValueError("a chat starts with the user")
        return [1]
"""


def run_on_rows(run_cli, command_name, model, *arguments):
    narrowed = ("--suite", "invariants") if command_name == "check" else ("--workers", 1)
    done = run_cli(command_name, model, "--chats", "rows.jsonl", "--report", "r.json", *narrowed, *arguments)
    return done.exit_code, read_report(Path("r.json"))


@BOTH_COMMANDS
@pytest.mark.parametrize(
    "sides", [("--backend", "tokenizers"), ("--reference", "tokenizers", "--backend", "rust")]
)
def test_a_side_that_renders_no_chat_did_not_check_chats(run_cli, model_folder, command_name, sides):
    write_rows("rows.jsonl", chats("user", 3))
    code, report = run_on_rows(run_cli, command_name, model_folder("tiny"), *sides)
    assert (code, report.verdict) == (3, "incomplete") and "has no `chat`" in report.not_run[0].reason


@BOTH_COMMANDS
def test_the_refusals_that_count_are_the_chosen_references(run_cli, model_folder, plug_in, command_name):
    reference, backend = (plug_in("strict", faulty() + REFUSES_CHATS) for _ in range(2))
    write_rows("rows.jsonl", chats("system", 9) + chats("user", 1))
    sides = ("--reference", reference, "--backend", backend)
    code, report = run_on_rows(run_cli, command_name, model_folder("tiny"), *sides)
    assert (code, report.verdict) == (3, "incomplete") and "1 of the 10" in report.not_run[0].reason


@BOTH_COMMANDS
def test_rows_that_only_the_reference_saw_are_said_to_be(run_cli, model_folder, command_name):
    write_rows("rows.jsonl", chats("user", 3))
    code, report = run_on_rows(run_cli, command_name, model_folder("tiny"), "--backend", "hf")
    assert code == 0 and "compared with nothing" in " ".join(report.models[0].notes)


@BOTH_COMMANDS
def test_tools_among_the_template_variables_reach_the_prompt(run_cli, model_folder, command_name):
    many = [{"type": "function", "function": {"name": "q" * 200}}]
    write_rows("rows.jsonl", [chats("user", 1)[0] | {"chat_template_kwargs": {"tools": many}}])
    arguments = ("--backend", "rust", "--context", 100)
    code, report = run_on_rows(run_cli, command_name, model_folder("tiny"), *arguments)
    assert code == 1 and "the context is 100" in only_error(report).summary


@pytest.mark.parametrize("name", ["add_generation_prompt", "chat_template", "tokenize", "max_length"])
def test_an_argument_among_the_template_variables_is_noted(tmp_path, name):
    variables = {name: True, "enable_thinking": False}
    write_rows(tmp_path / "c.jsonl", [chats("user", 1)[0] | {"chat_template_kwargs": variables}])
    read = read_chats([str(tmp_path / "c.jsonl")], ReadOptions())
    assert read.items[0].template_kwargs == {"enable_thinking": False} and f"`{name}`" in read.notes[0]


def test_other_keys_of_a_sharegpt_turn_are_noted(tmp_path):
    turns = [{"from": "human", "value": "Tide?"}, {"from": "gpt", "value": "High.", "reasoning": "Moon."}]
    write_rows(tmp_path / "c.jsonl", [{"conversations": turns}])
    assert "not checked: 'reasoning'" in read_chats([str(tmp_path / "c.jsonl")], ReadOptions()).notes[0]


@pytest.mark.parametrize(("read", "name"), [(read_texts, "rows.txt"), (read_table, "rows.jsonl")])
def test_a_field_that_picks_nothing_is_noted(tmp_path, read, name):
    write_rows(tmp_path / name, [{"body": "High tide.", "port": "Brest"}])
    assert "--field had no effect" in " ".join(read([str(tmp_path / name)], ReadOptions(field="body")).notes)


@pytest.mark.parametrize(
    ("rows", "more", "code", "words"),
    [
        (chats("pirate", 9) + chats("user", 1), (), 3, "only 1 of the 10"),
        (chats("user", 1) + ["{cut"] * 9, (), 3, "only 1 of the 10"),
        (chats("user", 3), ("--reference", "tokenizers"), 3, "has no `chat`"),
        (chats("pirate", 1) + chats("user", 19), (), 0, "1 of 20 refused"),
    ],
    ids=["mostly refused", "mostly unreadable", "no chat", "one refused"],
)
def test_a_snapshot_holds_the_rows_that_it_was_given(run_cli, model_folder, rows, more, code, words):
    write_rows("rows.jsonl", rows)
    arguments = ("--chats", "rows.jsonl", "--suite", "invariants", "-o", "s.jsonl", *more)
    done = run_cli("record", model_folder("tiny"), *arguments)
    assert (done.exit_code, Path("s.jsonl").exists()) == (code, code == 0) and words in done.stderr


def test_a_snapshot_says_that_a_table_has_no_frames(run_cli, model_folder):
    write_rows("rows.jsonl", [{"note": "q" * 3000}])
    done = run_cli("record", model_folder("tiny"), "--table", "rows.jsonl", "--suite", "edge", "-o", "s")
    assert done.exit_code == 0 and "does not fit the context" in done.stderr


def ids_of(model, text):
    return Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize(("wrong_entries", "code"), [(0, 0), (1, 1)])
def test_a_log_of_several_requests_is_not_judged_by_its_first(run_cli, model_folder, wrong_entries, code):
    model = model_folder("tiny")
    right = {"prompt": "tide", "prompt_token_ids": ids_of(model, "tide")}
    Path("log.json").write_text(json.dumps([right, *[right | {"prompt_token_ids": [7]}] * wrong_entries]))
    assert run_cli("repro", "log.json", "--model", model, "--backend", "rust").exit_code == code


@pytest.mark.parametrize(
    ("keys", "printed"),
    [
        ({"documents": [{"text": "moon"}]}, "moon"),
        ({"reasoning_effort": "low"}, "lowTrue"),
        ({"chat_template_kwargs": {"tools": TOOLS}}, "tide"),
    ],
    ids=["documents", "reasoning_effort", "tools"],
)
def test_a_logged_request_keeps_what_its_template_was_given(run_cli, copy_of, keys, printed):
    model = copy_of("tiny").set_template(
        "{{ bos_token }}{{ messages[0].content }}{{ reasoning_effort }}{{ enable_thinking }}"
        "{{ documents[0].text if documents }}{{ tools[0].function.name if tools }}"
    )
    for text, code in ((printed, 0), ("", 1)):
        entry = chats("user", 1)[0] | keys | {"prompt_token_ids": ids_of(model, f"Tide 0?{text}")}
        Path("log.json").write_text(json.dumps(entry))
        assert run_cli("repro", "log.json", "--model", model, "--backend", "rust").exit_code == code


def test_a_difference_is_not_fixed_by_a_waiver_or_by_one_side_alone(run_cli, model_folder, plug_in, pool):
    from parity.run.replay import Choices, replay
    from parity.run.repro_file import read_repro

    backend = plug_in("cutting", faulty("ids = ids[:-1] if 'é' in text else ids"))
    arguments = ("repro", "--model", model_folder("tiny"), "--text", "é", "--backend", backend)
    assert run_cli(*arguments).exit_code == 1
    recorded = read_repro(next(Path(".parity").glob("*.json")))
    choices = [Choices(), Choices(backend="hf"), Choices(reference=backend), Choices(backend="rust")]
    codes = [replay(recorded, each, pool).exit_code for each in choices]
    waiver = f'[[tool.parity.waivers]]\nfinding = "{recorded.finding.id}"\nreason = "known"\n'
    Path("pyproject.toml").write_text(waiver)
    done = run_cli(*arguments)
    assert (codes, done.exit_code, "AGREE" in done.stdout) == ([1, 3, 3, 0], 0, False)


@pytest.mark.parametrize("flag", [("--base", "absent"), ("--save", "cases"), ("--snippet",)])
def test_a_flag_that_repro_cannot_use_is_noted(run_cli, model_folder, flag):
    done = run_cli("repro", "--model", model_folder("tiny"), "--text", "tide", "--backend", "rust", *flag)
    assert done.exit_code == 0 and f"{flag[0]} has no effect" in done.stderr


@pytest.mark.slow
def test_the_fixture_drops_nothing(pytester, model_folder):
    pytester.makepyfile(f"""
        import pytest

        MODEL, CHAT = {str(model_folder("tiny"))!r}, [{{"role": "user", "content": "Tide?"}}]

        @pytest.mark.parity(MODEL, backends=["rust"])
        def test_arguments(parity_check):
            ids = parity_check.chat(CHAT, add_generation_prompt=False, continue_final_message=True)
            assert parity_check.decode(ids).endswith("Tide?")
            assert parity_check.chat(CHAT, chat_template="tide") == parity_check.encode("tide")

        @pytest.mark.parity(MODEL, backends=["rust", "tokenizers"])
        def test_a_backend_with_no_chat(parity_check):
            parity_check.chat(CHAT)

        @pytest.mark.parity(MODEL, ["tokenizers"], backends=["rust"])
        def test_a_second_argument(parity_check):
            parity_check.encode("tide")
    """)
    result = pytester.runpytest_subprocess("--parity", "-rA")
    result.stdout.fnmatch_lines(["PASSED *test_arguments"])
    result.assert_outcomes(passed=1, failed=1, errors=1)
    assert result.ret == 1
