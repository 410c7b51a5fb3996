"""Every row ends in one state, and `check` and `scan` give it the same one."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from parity.counting import Counts
from parity.errors import InputError
from parity.report import read_report, write_report
from parity.report.terminal import render_terminal
from tests.findings import faulty, only_error
from tests.scan.corpora import chat, csv, jsonl, visits

LOSES_AN_ID = faulty('ids = ids[:-1] if "Qq" in text else ids')


def counts(report, backend):
    return next(each.counts for each in report.models[0].cells if each.data and each.backend == backend)


@pytest.fixture(params=["check", "scan"])
def run(request, check, scan, model_folder):
    def run_on(kind, file, **target):
        if request.param == "scan":
            return scan(file, kind, "tiny", **target)
        key = "tables" if kind == "table" else kind
        return check(model_folder("tiny"), **{"suites": [], key: [{"file": file}], **target})

    return run_on


def test_the_counts_add_up_to_the_lines_of_the_file(run, plug_in):
    name, file = plug_in("loses", LOSES_AN_ID), jsonl([f"row {n}" for n in range(97)] + ["a Qq", "b Qq"])
    Path(file).write_text(Path(file).read_text() + "{broken\n")
    report = run("texts", file, backends=["rust", name])
    assert counts(report, name) == Counts(100, 97, 2, {"the line cannot be read": 1})
    assert (
        counts(report, "rust") == counts(report, "hf") == Counts(100, 99, 0, {"the line cannot be read": 1})
    )


@pytest.mark.parametrize(("broken", "verdict"), [(5, "pass"), (6, "incomplete")])
def test_a_pass_needs_95_in_100_rows(run, broken, verdict):
    file = jsonl(chat(f"Question {n}?", "Yes.") for n in range(100 - broken))
    Path(file).write_text(Path(file).read_text() + "{broken\n" * broken)
    report = run("chats", file)
    assert report.verdict == verdict
    assert ("hf agree on" in render_terminal(report)) == (verdict == "pass")


def test_a_claim_with_nothing_behind_it_is_not_printed(run):
    proven, _, not_proven = render_terminal(run("texts", jsonl(["one", "two"]))).partition("not proven")
    assert "rust and hf agree on 2 inputs" in proven
    assert "trained row" not in proven and "the IDs that the trainer fed" in not_proven


@pytest.mark.parametrize("kind", ["texts", "table"])
def test_one_fault_has_one_id_in_check_and_scan_and_under_another_name(
    check, scan, model_folder, plug_in, kind
):
    name = plug_in("loses", LOSES_AN_ID)
    file = jsonl(["fine", "a Qq"] * 300) if kind == "texts" else csv(visits(300, {7: "Qq", 250: "Qq b"}))
    data = {"tables" if kind == "table" else kind: [{"file": file}]}
    reports = [
        check(model_folder("tiny"), backends=[name], suites=[], **data),
        scan(file, kind, "tiny", backends=[name]),
        scan(shutil.copy(file, f"renamed{Path(file).suffix}"), kind, "tiny", backends=[name]),
    ]
    assert len({only_error(each).id for each in reports}) == 1


def test_a_check_also_streams_each_row(check, model_folder, plug_in):
    name = plug_in("drops", faulty(stream='text = text.replace("Qq", "")'))
    file = jsonl(["fine", "a Qq b"])
    report = check(model_folder("tiny"), backends=[name], suites=[], texts=[{"file": file}])
    assert only_error(report).cause == "streaming-decode" and counts(report, name) == Counts.of(1, 1)


def test_a_report_whose_counts_do_not_add_up_is_refused(run, tmp_path):
    write_report(run("texts", jsonl(["one", "two"])), path := tmp_path / "edited.json")
    document = json.loads(path.read_text())
    document["models"][0]["cells"][0]["counts"]["agreed"] += 1
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="do not add up"):
        read_report(path)


@pytest.mark.slow
def test_a_check_holds_a_few_batches_and_not_the_file(check, model_folder, monkeypatch):
    from parity.run.rows import cells
    from parity.run.rows.streaming import ScanOptions

    monkeypatch.setattr(cells, "ScanOptions", lambda **given: ScanOptions(batch_bytes=2048, **given))

    def peak(rows):
        file = jsonl(f"row {n} of the tide table" for n in range(rows))
        tracemalloc.start()
        try:
            report = check(model_folder("tiny"), suites=[], texts=[{"file": file}])
            assert counts(report, "rust") == Counts.of(rows)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(3000) < 1.5 * peak(750)


@pytest.mark.parametrize("wrong", [{"messages": [{"role": "captain", "content": "Ahoy"}]}, {"words": 3}])
def test_a_large_file_does_not_make_up_for_a_small_one(run_cli, tiny_model, wrong):
    large, small = jsonl([chat("Tide?", "High.")] * 100), jsonl([chat("A", "B"), wrong], "small.jsonl")
    scan = ("scan", tiny_model, "--backend=rust", "--workers=1")
    done = run_cli(*scan, large, f"./{small}")
    assert done.exit_code == 3 and "of the 2 rows of small.jsonl" in done.output
    assert run_cli(*scan, "*.jsonl").exit_code == 0
