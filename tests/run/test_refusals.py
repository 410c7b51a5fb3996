"""A refusal is not an answer, and `check` and `scan` judge the user's rows alike."""

import json
from pathlib import Path

import pytest

from parity.report import read_report
from parity.report.html import render_html
from parity.report.markdown import render_markdown
from tests.findings import errors, faulty, finding_of, only_error

CHAT_SUITES = ("--backend", "rust", "--suite", "chat", "--suite", "invariants", "--report", "r.json")
BOTH_COMMANDS = pytest.mark.parametrize("command_name", ["check", "scan"])


def write_rows(name, rows):
    Path(name).write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))


def chats(role, count, start=0):
    return [{"messages": [{"role": role, "content": f"Tide {start + at}?"}]} for at in range(count)]


@pytest.fixture
def rows_through(run_cli, model_folder):
    """Gives the exit code and the report of `check` or `scan` on one data file."""

    def run(command_name, kind, rows, *more, model=None):
        write_rows("rows.jsonl", rows)
        narrowed = ("--suite", "invariants") if command_name == "check" else ("--workers", 1)
        arguments = (f"--{kind}", "rows.jsonl", "--backend", "rust", "--report", "r.json", *narrowed, *more)
        done = run_cli(command_name, model or model_folder("tiny"), *arguments)
        return done.exit_code, read_report(Path("r.json"))

    return run


@pytest.mark.parametrize("template", ["{% if %}", "{{ raise_exception('no') }}", "{# nothing #}"])
def test_a_template_that_renders_no_chat_is_an_error(run_cli, copy_of, template):
    model = copy_of("tiny").set_template(template)
    assert run_cli("check", model, *CHAT_SUITES).exit_code == 1
    assert finding_of(read_report(Path("r.json")), "template-source", "renders no").severity == "error"
    assert (
        run_cli(
            "gate", "r.json", "--model", model, "--require", "rust", "--without=baseline,trained"
        ).exit_code
        == 1
    )


def test_a_named_template_that_renders_no_chat_is_an_error(check, copy_of):
    model = copy_of("tiny")
    (model / "additional_chat_templates").mkdir()
    (model / "additional_chat_templates" / "tool_use.jinja").write_text("{% for %}")
    assert "tool_use renders no" in only_error(check(model, suites=["invariants"])).summary


def test_a_template_that_needs_tools_is_none(check, copy_of):
    model = copy_of("tiny")
    model.set_template("{% if not tools %}{{ raise_exception('tools') }}{% endif %}" + model.template)
    assert not errors(check(model, suites=["invariants"]))


def test_a_cell_of_nothing_but_refusals_did_not_run(run_cli, copy_of):
    model = copy_of("tiny").set_template("{% if %}")
    done = run_cli("check", model, "--backend", "rust", "--suite", "chat", "--report", "r.json")
    (cell,) = read_report(Path("r.json")).models[0].cells
    assert (done.exit_code, cell.status, cell.cases, cell.operations) == (3, "not-run", 0, {})
    assert cell.refused > 30 and "ok" not in done.stdout.split()
    assert (
        run_cli(
            "gate", "r.json", "--model", model, "--require", "rust", "--without=baseline,trained"
        ).exit_code
        == 3
    )


def test_a_waived_failure_to_load_is_no_pass(check, plug_in, model_folder):
    source = "class Backend:\n    def __init__(self, model): raise ValueError('no')"
    target = {"backends": [plug_in("unloadable", source)], "suites": ["edge"]}
    waiver = {"finding": only_error(check(model_folder("tiny"), **target)).id, "reason": "known"}
    assert check(model_folder("tiny"), **target, waivers=[waiver]).verdict == "incomplete"


@BOTH_COMMANDS
def test_a_minority_of_the_data_is_incomplete(rows_through, command_name):
    code, report = rows_through(command_name, "chats", chats("pirate", 510) + chats("user", 1))
    assert (code, report.verdict) == (3, "incomplete")
    assert "510 of 511 refused" in finding_of(report, "input-handling").summary
    cells = [cell for cell in report.models[0].cells if ":" in cell.suite]
    assert [cell.refused for cell in cells] == [510, 510] and all(cell.cases < 10 for cell in cells)
    assert all("510 not compared" in view(report) for view in (render_html, render_markdown))


@BOTH_COMMANDS
@pytest.mark.parametrize(
    ("rows", "code"),
    [
        (chats("pirate", 1) * 9 + chats("user", 2), 3),
        (chats("user", 2) + ["{cut"] * 9, 3),
        (chats("pirate", 2) + chats("user", 38), 0),
    ],
    ids=["one refused chat many times", "unreadable lines", "a few refused"],
)
def test_what_counts_as_a_minority(rows_through, command_name, rows, code):
    assert rows_through(command_name, "chats", rows)[0] == code


@BOTH_COMMANDS
@pytest.mark.parametrize(
    "problem",
    [lambda count: chats("pirate", count), lambda count: ["{cut"] * count],
    ids=["refused", "bad lines"],
)
def test_more_rows_with_a_waived_problem_get_a_new_id(rows_through, command_name, problem):
    def policy(waivers=""):
        Path("pyproject.toml").write_text(f'[tool.parity]\npromote = ["input-handling"]\n{waivers}')

    correct = chats("user", 500)
    policy()
    finding = only_error(rows_through(command_name, "chats", correct + problem(25))[1])
    policy(f'[[tool.parity.waivers]]\nfinding = "{finding.id}"\nreason = "known"\n')
    assert rows_through(command_name, "chats", correct + problem(25))[0] == 0
    assert rows_through(command_name, "chats", correct + problem(26))[0] == 1


@BOTH_COMMANDS
def test_the_id_of_refused_rows_follows_those_rows_alone(rows_through, command_name):
    def refused_id(rows):
        return finding_of(rows_through(command_name, "chats", rows)[1], "input-handling").id

    first = refused_id(chats("user", 3) + chats("pirate", 2))
    assert refused_id(chats("user", 5) + chats("pirate", 2)) == first
    assert refused_id(chats("user", 3) + chats("pirate", 2, start=7)) != first


@BOTH_COMMANDS
@pytest.mark.parametrize(
    ("kind", "row", "more", "code", "cause"),
    [
        ("texts", {"text": "tide " * 80}, ("--context", 64), 1, "input-handling"),
        ("texts", {"text": "q" * 3000}, (), 1, "input-handling"),
        (
            "chats",
            {"messages": [{"role": "user", "content": "q" * 80}]},
            ("--context", 64),
            1,
            "input-handling",
        ),
        ("table", {"note": "q" * 3000}, (), 1, "input-handling"),
        ("texts", {"text": "a <|turn|>"}, (), 0, "special-text-in-content"),
    ],
    ids=["text", "the model's context", "chat", "record", "special text"],
)
def test_check_and_scan_give_one_verdict(rows_through, command_name, kind, row, more, code, cause):
    exit_code, report = rows_through(command_name, kind, [row], *more)
    assert exit_code == code and finding_of(report, cause).witness.origin == "rows.jsonl, line 1"


@BOTH_COMMANDS
@pytest.mark.parametrize("printed", ["message.content[:30]", "message.content.split(' aside ')[0]"])
def test_content_that_only_some_rows_lose_is_found(rows_through, copy_of, command_name, printed):
    model = copy_of("tiny")
    model.set_template(model.template.replace("{{ message.content }}", "{{ " + printed + " }}"))
    long_chat = {"messages": [{"role": "user", "content": "A long question, with an aside in the middle."}]}
    code, report = rows_through(command_name, "chats", [*chats("user", 5), long_chat], model=model)
    assert code == 1 and only_error(report).witness.origin == "rows.jsonl, line 6"


def test_a_refusal_proves_no_cause_in_the_pipeline(check, plug_in, copy_of, tmp_path):
    """SmolLM2's tokenizer.json splits digits and its class does not, which this backend never got to show."""
    backend = plug_in("refuses", faulty('if "   1" in text: raise ValueError("too long")'))
    write_rows(tmp_path / "t.jsonl", [{"text": "x   1"}])
    texts = [{"file": str(tmp_path / "t.jsonl")}]
    folder = copy_of("smollm2").set("config.json", transformers_version="5.2.0")
    finding = only_error(check(folder, backends=[backend], suites=[], texts=texts))
    assert (finding.cause, finding.proven) == ("implementation-gap", False) and "refuses" in finding.summary
