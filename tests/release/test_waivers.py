"""A waiver of an earlier release still holds, or `parity accept --migrate` carries it over."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from parity.report import read_report
from tests.release.record_samples import FORMATS, REPORTED, WAIVED, stored_report
from tests.release.setups import RELEASE, SETUPS, SETUPS_OF_LAST_RELEASE, arguments_of

FOUND_BY_FIRST_RELEASE = json.loads((RELEASE / "findings.json").read_text())
OF_BASELINES = [
    *("base and a template", "snapshot and a merge", "snapshot and an added token", "adapter"),
    *("diff of an added token", "diff of a normalizer", "diff of stop IDs", "diff of the EOS"),
]
NOW_SPLIT = ["plug-in that strips"]
"""One finding was of probes and rows. The old report shows a probe that is unlike the rows."""


def waive(ids):
    waivers = (f'[[tool.parity.waivers]]\nfinding = "{each}"\nreason = "meant"\n' for each in ids)
    Path("pyproject.toml").write_text("".join(waivers))


def open_findings(report):
    return [each for each in report.findings if each.blocks or each.is_open]


def old_ids(name):
    return [each.id for each in open_findings(read_report(stored_report(name)))]


@pytest.fixture
def run(workspace, run_cli):
    def run_setup(name, *more):
        setup = (SETUPS | SETUPS_OF_LAST_RELEASE)[name]
        promotion = ["--warnings-as-errors"] if setup.get("promoted") else []
        run_cli(*arguments_of(setup), *promotion, *more, "--report=new.json")
        return read_report(Path("new.json"))

    return run_setup


@pytest.fixture
def migrate(run_cli):
    def migrate_from(old_report, *more):
        done = run_cli("accept", "new.json", "--migrate", old_report, *more)
        assert done.exit_code == 0, done.output
        return done.stdout

    return migrate_from


@pytest.mark.parametrize("name", OF_BASELINES)
def test_a_waiver_of_a_change_from_the_baseline_holds_as_it_is(run, name):
    waive(old_ids(name))
    report = run(name)
    # The new EOS stays accepted. That generation_config.json lacks it is now a fault of its own.
    faults = ["stops:eos"] if name == "diff of the EOS" else []
    assert [each.key for each in open_findings(report)] == faults and not report.unused_waivers


@pytest.mark.parametrize("name", [name for name in REPORTED if name not in OF_BASELINES + NOW_SPLIT])
def test_any_other_waiver_is_carried_over(run, migrate, name):
    waive(old_ids(name))
    assert run(name).verdict == "fail"
    said = migrate(stored_report(name))
    report = run(name)
    assert not open_findings(report) and not report.unused_waivers, said


@pytest.mark.parametrize("name", NOW_SPLIT)
def test_rows_that_the_old_report_did_not_show_are_listed(run, migrate, name):
    waive(old_ids(name))
    run(name)
    said = migrate(stored_report(name))
    (left,) = open_findings(run(name))
    assert left.name.endswith("in your rows") and f"no waiver covers {left.id}" in said


@pytest.mark.parametrize("name", ["adapter", "diff of a normalizer", "snapshot and a merge"])
def test_a_waiver_of_the_first_release_is_carried_over(run, migrate, name):
    ids = [each for each, found in FOUND_BY_FIRST_RELEASE[name].items() if found.startswith("error")]
    assert set(ids).isdisjoint(old_ids(name))
    waive(ids)
    assert run(name).verdict == "fail"
    said = migrate(stored_report(name))
    assert run(name).verdict == "pass", said


@pytest.mark.parametrize(
    ("file", "old", "new", "why"),
    [
        ("notes.txt", "Hello", "Hello at 12:30", "more inputs show it now"),
        ("notes.txt", "The tide is", "Hello\nHello\nHello\nThe tide is", "or other rows"),
        ("notes.txt", "12", "xx", "another difference"),
        ("rebuilt/chat_template.jinja", "no such role", "no role", "other files, flags or baselines"),
        ("pyproject.toml", old_ids("backend in texts")[0], "0" * 12, "the old report has no such finding"),
    ],
)
def test_what_is_not_the_same_difference_is_left_and_listed(run, migrate, file, old, new, why):
    waive(old_ids("backend in texts"))
    Path(file).write_text(Path(file).read_text().replace(old, new))
    policy = Path("pyproject.toml").read_text()
    (finding,) = open_findings(run("backend in texts"))
    said = migrate(stored_report("backend in texts"))
    assert why in said and f"no waiver covers {finding.id}" in said
    assert Path("pyproject.toml").read_text() == policy


def test_one_more_of_many_rows_is_left(run, migrate):
    name = "backend in many texts"
    waive(old_ids(name))
    with Path("many.jsonl").open("a") as texts:
        texts.write('{"text": "At 12:30"}\n')
    run(name)
    assert "more inputs show it now" in migrate(stored_report(name))


def test_a_trained_row_that_has_changed_is_left(run, migrate):
    name = "trained with no stop token"
    waive(old_ids(name))
    rows = Path("unstopped.jsonl").read_text().splitlines(keepends=True)
    Path("unstopped.jsonl").write_text("".join(rows[::-1]))
    run(name)
    assert "another difference" in migrate(stored_report(name))


def test_the_check_and_the_gate_say_that_a_waiver_needs_migrating(run, run_cli):
    waive(old_ids("backend in texts"))
    run("backend in texts")
    for done in (run_cli("report", "new.json"), run_cli("gate", "new.json", "--model=rebuilt")):
        assert "parity accept REPORT --migrate OLD_REPORT" in done.stdout and "Remove it" not in done.stdout


def test_a_withheld_example_is_not_taken_for_the_same(run, migrate):
    waive(old_ids("backend in texts"))
    run("backend in texts", "--redact")
    assert "without --redact" in migrate(stored_report("backend in texts"))


@pytest.mark.parametrize(("stored", "file"), [("project", "pyproject.toml"), ("suite", "tides.parity.toml")])
def test_only_the_ids_change_in_the_file(workspace, run_cli, migrate, stored, file):
    before = (FORMATS / f"{stored}.toml").read_text()
    shutil.copy(FORMATS / f"{stored}.toml", file)
    run_cli(*WAIVED.split(), "--report=new.json")
    where = [f"--suite-file={file}"] if stored == "suite" else []
    assert "Would rewrite" in migrate(FORMATS / "report.json", *where, "--dry-run")
    assert Path(file).read_text() == before
    said = migrate(FORMATS / "report.json", *where)
    after = Path(file).read_text()
    assert "still holds" in said and "is now" in said
    lines = iter(after.splitlines())
    assert all(line in lines for line in before.splitlines() if "finding =" not in line), after
    assert [each for each in after.splitlines() if "#" in each and each.partition("#")[2] not in before] == []
    old, new = (tomllib.loads(each) for each in (before, after))
    old, new = ((each.get("tool") or {"parity": each})["parity"]["waivers"] for each in (old, new))
    assert [(each["reason"], each.get("expires")) for each in old] == [
        (each["reason"], each.get("expires")) for each in new
    ]
    assert "Rewrote 0 waivers" in migrate(FORMATS / "report.json", *where) and Path(file).read_text() == after


def test_bad_usage(run, run_cli):
    run("backend in texts")
    old = stored_report("backend in texts")
    for arguments, words in (
        (("new.json",), "--reason is missing"),
        (("new.json", "--migrate", old, "--reason=meant"), "keeps each waiver's reason"),
        ((old, "--migrate", "new.json"), "give the new report first"),
        (("new.json", "--migrate", "notes.txt"), "notes.txt"),
    ):
        done = run_cli("accept", *arguments)
        assert done.exit_code == 2 and words in done.output
