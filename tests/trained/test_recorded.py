"""Trained rows in a snapshot."""

import json

import msgspec
import pytest

from parity.report.html import render_html
from parity.report.problems import problems_of
from parity.run import Target
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot_file import write_snapshot
from parity.run.session import Session
from tests.findings import faulty, finding_of, only_error
from tests.tiny_model import TEMPLATE
from tests.trained.rows import CHAT, chat_row, pair_row, seen, write_rows


@pytest.fixture
def recorded(pool, tiny_model, tmp_path):
    def run(rows, withhold=False):
        trained = [{"file": str(write_rows(tmp_path / "rows.jsonl", rows))}] if rows else []
        session = Session(
            msgspec.convert({"model": str(tiny_model), "suites": [], "trained": trained}, Target), pool
        )
        write_snapshot(
            record(session, session.suites.names(), withhold=withhold), tmp_path / "snapshot.jsonl"
        )
        return tmp_path / "snapshot.jsonl"

    return run


def test_recorded_rows_are_judged_again_and_counted(recorded, check, tiny, tiny_model):
    snapshot = recorded([chat_row(tiny), chat_row(tiny), chat_row(tiny, source=False)])
    report = check(tiny_model, suites=[], against=str(snapshot))
    assert seen(report) == ("pass", [])
    (summary,) = report.models[0].trained
    assert (summary.rows, summary.with_source, summary.without_source, summary.prompts) == (3, 2, 1, 6)
    assert [cell.counts.agreed for cell in report.models[0].cells if cell.data == "trained"] == [3, 3]


def test_a_chosen_backend_must_serve_the_recorded_prompts(recorded, check, tiny, tiny_model, plug_in):
    row = pair_row(
        tiny.encode("The tide"), [*tiny.encode(" is low")[1:], 1], prompt="The tide", completion=" is low"
    )
    backend = plug_in("lossy", faulty(encode="ids = ids[1:] if case['add_special_tokens'] else ids"))
    report = check(
        tiny_model, suites=[], against=str(recorded([row])), backends=[backend], served_as="completions"
    )
    assert (only_error(report).cause, only_error(report).backends) == ("bos-eos-count", [backend])


@pytest.mark.parametrize("withhold", [False, True])
def test_each_fault_outlives_the_text(recorded, check, tiny, tiny_model, withhold):
    correct = chat_row(tiny)
    rows = [
        correct,
        correct | {"labels": [*correct["labels"][:-1], -100]},
        correct | {"input_ids": [0, *correct["input_ids"]], "labels": [-100, *correct["labels"]]},
        chat_row(tiny, chat_template=TEMPLATE.replace("'\\n' }}", "': ' }}")),
        {"input_ids": [0, 300, 9000, 1]},
    ]
    snapshot = recorded(rows, withhold)
    report = check(tiny_model, suites=[], backends=[], against=str(snapshot))
    lines = {each.cause: each.witness.origin[-1] for each in report.findings if each.blocks}
    assert lines == {"loss-mask": "2", "bos-eos-count": "3", "template-source": "4", "stale-token-ids": "5"}
    assert ("harbour" in snapshot.read_text()) != withhold
    assert report.models[0].trained[0].withheld == (5 if withhold else 0)
    assert "<small>0</small>" in (page := render_html(report)) and "<small>-1</small>" not in page


@pytest.mark.parametrize("withhold", [False, True])
def test_only_a_files_cut_row_is_sent_to_the_callback(recorded, check, tiny, tiny_model, tmp_path, withhold):
    whole = chat_row(tiny)
    snapshot = recorded([whole | {key: whole[key][:-2] for key in ("input_ids", "labels")}], withhold)
    fix = only_error(check(tiny_model, suites=[], backends=[], against=str(snapshot))).fix
    assert fix.startswith("Raise the trainer's length limit") and "ParityCallback" not in fix
    of_file = check(tiny_model, suites=[], backends=[], trained=[{"file": str(tmp_path / "rows.jsonl")}])
    assert only_error(of_file).fix.startswith(fix) and "ParityCallback" in only_error(of_file).fix


def test_a_token_whose_label_is_a_stop_token_is_withheld_too(recorded, check, tiny, tiny_model):
    ids = chat_row(tiny)["input_ids"]
    snapshot = recorded([{"input_ids": ids, "labels": [*ids[1:], -100]}], withhold=True)
    (row,) = (line["row"] for line in map(json.loads, snapshot.read_text().splitlines()) if "row" in line)
    assert set(row["ids"]) == {-1, 0, 1, 3} and row["stops"] == [1]
    report = check(tiny_model, suites=[], backends=[], against=str(snapshot))
    assert "moved by one" in only_error(report).summary


def test_texts_without_eos_are_one_problem_padded_or_not(recorded, check, tiny, tiny_model):
    long, short = tiny.encode("The tide is low, and the boats lie still"), tiny.encode("The tide is low")
    padded = {"input_ids": [*short, 1], "labels": [*short, -100], "attention_mask": [1] * len(short) + [0]}
    snapshot = recorded([{"input_ids": long, "labels": long}, padded], withhold=True)
    report = check(tiny_model, suites=[], backends=[], against=str(snapshot), served_as="completions")
    (problem,) = problems_of(report, report.models[0])
    assert problem.fix.startswith("Append EOS") and "the a " not in problem.summary


@pytest.mark.parametrize("mistake", ["other-text", "start-cut"])
def test_a_mistake_that_shows_in_two_ways_is_one_problem(judged, tiny, mistake):
    row, long = chat_row(tiny), chat_row(tiny, CHAT)
    if mistake == "other-text":
        other = [token + 1 for token in row["input_ids"]]
        rows = [{"input_ids": other, "labels": [-100] * len(other), "messages": row["messages"]}]
    else:
        last_turn = len(long["input_ids"]) - long["input_ids"][::-1].index(3) - 1
        cuts = [long | {key: long[key][at:] for key in ("input_ids", "labels")} for at in (5, last_turn)]
        rows = [cuts[0], {key: cuts[1][key] for key in ("input_ids", "labels")}]
    report = judged(rows)
    (problem,) = problems_of(report, report.models[0])
    assert problem.findings[0].key == f"trained-ids:{mistake}" and len(problem.findings) > 1


def test_a_withheld_row_holds_no_token_of_the_text(recorded, check, copy_of, tiny, tiny_model):
    snapshot = recorded([chat_row(tiny), chat_row(tiny, CHAT[:2], source=False)], withhold=True)
    stored = [line["row"] for line in map(json.loads, snapshot.read_text().splitlines()) if "row" in line]
    assert [set(row["ids"]) for row in stored] == [{-1, 0, 1, 3}] * 2
    assert seen(check(tiny_model, suites=[], against=str(snapshot))) == ("pass", [])
    other_stop = copy_of("tiny").set(eos_token="<|pad|>").set("generation_config.json", eos_token_id=2)
    assert finding_of(check(other_stop, suites=[], backends=[], against=str(snapshot)), "loss-mask").blocks


def test_a_withheld_row_in_another_format_needs_the_flag(recorded, check, tiny, tiny_model):
    ids = [*tiny.encode("The tide is low"), 1]
    for row, verdict in ((pair_row(ids[:3], ids[3:]), "fail"), ({"input_ids": ids}, "incomplete")):
        target = {"suites": [], "backends": [], "against": str(recorded([row], withhold=True))}
        assert check(tiny_model, **target).verdict == verdict
        assert seen(check(tiny_model, served_as="completions", **target)) == ("pass", [])


@pytest.mark.parametrize(
    ("stored", "causes"),
    [
        ({}, []),
        ({"withheld": ["foreign-together"]}, []),
        ({"withheld": ["merged-boundary", "thinking-off"]}, ["boundary-merge", "template-hidden-inputs"]),
        ({"trained": [[9, 14]]}, ["loss-mask"]),
        ({"ids": [0, *[-1] * 13, 1]}, ["template-source"]),
    ],
)
def test_a_row_that_the_first_release_withheld(recorded, check, tiny, tiny_model, stored, causes):
    ids = [0, 3, -1, -1, -1, 1, 3, -1, -1, -1, -1, -1, -1, -1, 1]
    row = {"operation": "trained", "ids": ids, "trained": [[9, 15]], "withheld": []} | stored
    snapshot = recorded([chat_row(tiny)], withhold=True)
    lines = map(json.loads, snapshot.read_text().splitlines())
    write_rows(snapshot, [line | {"row": row} if "row" in line else line for line in lines])
    report = check(tiny_model, suites=[], backends=[], against=str(snapshot))
    assert seen(report) == ("fail" if causes else "pass", [("error", cause) for cause in causes])
