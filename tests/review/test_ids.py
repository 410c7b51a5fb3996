"""What changes a finding's ID, and what a waiver covers."""

import tomllib
from pathlib import Path

import pytest

from parity.cases import Encode
from parity.cases.suites import BUILT_IN, BuiltInSuite, Suite
from parity.report import read_report
from tests.findings import errors, faulty, only_error
from tests.release.conftest import workspace as workspace

TEXTS = [f"The tide of day {day} is high at 12:30." for day in range(100, 108)]
DOUBLES_BOS = faulty('ids = [0, *ids] if case["add_special_tokens"] else ids')


def losing(characters):
    """A backend that loses these characters at the end of a text, which no counterfactual explains."""
    added = 'add_special_tokens=case["add_special_tokens"]'
    return faulty(f"ids = self.tokenizer.encode(text.rstrip({characters!r}), {added}).ids")


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def split_otherwise():
    """tokenizer.json then sets apart only the digit 3."""
    split = '"Split", "pattern": {"String": "3"}, "behavior": "Isolated", "invert": false'
    edit("rebuilt/tokenizer.json", '"Digits", "individual_digits": true', split)


def write_texts(texts, name="texts.txt"):
    Path(name).write_text("".join(f"{text}\n" for text in texts))
    return name


@pytest.fixture
def run(workspace, parity_cli):
    """Runs a check or a scan, and returns its report."""

    def run_command(*arguments):
        assert parity_cli(*arguments, "--report=r.json").exit_code in (0, 1)
        return read_report(Path("r.json"))

    return run_command


@pytest.fixture
def accept(parity_cli):
    def accept_all():
        ids = [each.id for each in errors(read_report(Path("r.json")))]
        assert parity_cli("accept", "r.json", *ids, "--reason=meant").exit_code == 0
        return tomllib.loads(Path("pyproject.toml").read_text())["tool"]["parity"]["waivers"]

    return accept_all


def test_a_proven_fault_follows_the_state_behind_it(workspace, check):
    def found(**options):
        return only_error(check("rebuilt", backends=["tokenizers"], **options))

    first = found(suites=["tabular"])
    assert (first.rule, first.name) == ("same-answer", "same-answer: class-rebuilds-pipeline")
    assert found(suites=["tabular"], seed=5).id == found(suites=["edge", "chat", "reload"]).id == first.id
    edit("rebuilt/chat_template.jinja", "no such role", "no role of that name")
    assert found(suites=["tabular"]).id == first.id
    split_otherwise()
    assert found(suites=["tabular"]).id != first.id


def test_a_broken_rule_follows_the_state_behind_it(workspace, check):
    def ids(model, **options):
        report = check(model, backends=[], suites=["time-series", "invariants"], **options)
        return {each.name: each.id for each in report.findings}

    first = ids("drops-system")
    assert ids("drops-system", seed=5) == first and {"route", "content-kept"} <= {
        name.partition(":")[0] for name in first
    }
    edit("drops-system/chat_template.jinja", "!= 'system'", "not in ['system', 'developer']")
    changed = {name.partition(":")[0] for name, now in ids("drops-system").items() if now != first.get(name)}
    assert "content-kept" in changed and "route" not in changed


def test_a_plug_ins_fault_follows_its_distinct_edits(workspace, check, plug_in, monkeypatch):
    backend = plug_in("loses", losing(".!"))

    def found(*texts, suites=(), **options):
        monkeypatch.setitem(BUILT_IN, "edge", BuiltInSuite(lambda _: Suite(list(map(Encode, texts)))))
        return only_error(check("model", backends=[backend], suites=["edge", *suites], **options))

    first = found("high tide.")
    assert not first.proven and found("high tide.", "the low tide.").id == first.id
    assert found("high tide.", "high tide!").id != first.id
    backend = plug_in("doubles", DOUBLES_BOS)
    by_seed = [
        only_error(check("model", backends=[backend], suites=["tabular"], seed=seed)) for seed in (0, 5)
    ]
    assert by_seed[0].id == by_seed[1].id


def test_a_refusal_of_one_probe_does_not_cover_that_of_another(workspace, check, monkeypatch):
    def found(*texts):
        monkeypatch.setitem(BUILT_IN, "edge", BuiltInSuite(lambda _: Suite(list(map(Encode, texts)))))
        return only_error(check("model", backends=["refusesaccents"], suites=["edge"]))

    assert found("tide", "café").id != found("tide", "café", "été").id


def test_an_unproven_fault_on_probes_is_not_covered_with_the_rows(workspace, check, plug_in, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "edge", BuiltInSuite(lambda _: Suite([Encode("high tide!")])))
    options = {"backends": [plug_in("loses", losing(".!"))], "texts": [{"file": write_texts(TEXTS)}]}
    of_rows = only_error(check("model", suites=[], **options))
    report = check("model", suites=["edge"], waivers=[{"finding": of_rows.id, "reason": "meant"}], **options)
    assert sorted((each.name.endswith("in your rows"), each.blocks) for each in errors(report)) == [
        (False, True),
        (True, False),
    ]


def test_a_waiver_covers_fewer_rows_and_no_other(run, accept):
    def verdict(texts):
        write_texts(texts)
        return run(
            "check", "rebuilt", "--backend=tokenizers", "--suite=invariants", "--texts=texts.txt"
        ).verdict

    assert verdict(TEXTS) == "fail"
    (waiver,) = accept()
    assert waiver["name"] == "same-answer: class-rebuilds-pipeline in your rows" and waiver["covers"]
    assert verdict(TEXTS[::-1]) == verdict([*TEXTS[:3], "No digits here"]) == "pass"
    assert accept() == [waiver]
    assert verdict([*TEXTS[:3], "At 12:30"]) == "fail"
    split_otherwise()
    assert verdict(TEXTS[:3]) == "fail"


def test_the_gate_agrees_with_the_check_on_what_is_covered(run, accept, parity_cli):
    check = ("check", "rebuilt", "--backend=tokenizers", "--suite=invariants", "--texts=texts.txt")
    gate = ("gate", "r.json", "--model=rebuilt", "--require=tokenizers", "--without=baseline,trained")
    Path("pyproject.toml").write_text("[tool.parity]\nrequire_suites = []\n")
    write_texts(TEXTS)
    run(*check)
    (waiver,), policy = accept(), Path("pyproject.toml").read_text()
    write_texts(TEXTS[:3])
    (finding,) = errors(run(*check, "--redact"))
    assert finding.id != waiver["finding"] and parity_cli(*gate).exit_code == 0
    for edited, words in (
        (policy.replace(finding.fingerprints[0], "0" * 12), "no longer covers this finding"),
        (policy + "expires = 2020-01-01\n", "expired"),
        (policy.partition("[[")[0], "taken out"),
    ):
        Path("pyproject.toml").write_text(edited)
        done = parity_cli(*gate)
        assert done.exit_code == 1 and words in done.stdout

    Path("pyproject.toml").write_text(policy)
    write_texts([*TEXTS, "At 12:30"])
    for done in (parity_cli(*check, "--report=r.json"), parity_cli(*gate)):
        assert done.exit_code == 1 and f'no longer covers "{waiver["name"]}"' in done.stdout
    write_texts(["No digits here"])
    assert "matches no finding. Remove it" in parity_cli(*check).stdout


def test_over_50_differences_are_covered_only_as_a_whole(run, accept):
    check = ("check", "rebuilt", "--backend=tokenizers", "--suite=invariants", "--texts=texts.txt")
    texts = [f"High at 12:30 on day {day}." for day in range(60)]
    write_texts(texts)
    run(*check)
    assert "covers" not in accept()[0] and run(*check).verdict == "pass"
    write_texts(texts[:3])
    assert run(*check).verdict == "fail"


def test_a_mistyped_fingerprint_is_refused(workspace, parity_cli):
    waiver = '{ finding = "000000000000", reason = "meant", covers = ["all"] }'
    Path("pyproject.toml").write_text(f"[tool.parity]\nwaivers = [{waiver}]\n")
    done = parity_cli("check", "model")
    assert done.exit_code == 2 and "'all' in `covers` is no fingerprint" in done.output


@pytest.mark.parametrize("rows", ["--trained=sound.jsonl", "--requests=served.jsonl"])
def test_a_waiver_of_one_more_space_does_not_cover_a_system_prompt(run, accept, rows):
    check = ("check", "model", "--backend=rust", "--suite=invariants", rows)
    assert run(*check).verdict == "pass"
    edit("model/chat_template.jinja", "{{ message.content }}", "{{ ' ' * loop.first + message.content }}")
    assert run(*check).verdict == "fail"
    accept()
    assert run(*check).verdict == "pass"
    edit(
        "model/chat_template.jinja",
        "{{- bos_token }}",
        "{{- bos_token + '<|turn|>system\\nBe brief.<|end|>' }}",
    )
    assert run(*check).verdict == "fail"


@pytest.mark.parametrize(
    ("model", "backend", "flag", "file"),
    [
        ("rebuilt", "tokenizers", "--texts", "notes.txt"),
        ("rebuilt", "tokenizers", "--table", "visits.csv"),
        ("drops-system", "rust", "--chats", "support.jsonl"),
        ("model", "rust", "--trained", "spaced.jsonl"),
        ("model", "rust", "--requests", "two-bos.jsonl"),
        ("model", "rust", "--rollouts", "drifting.jsonl"),
    ],
)
def test_one_fault_has_one_id_in_a_check_in_a_scan_and_under_another_name(run, model, backend, flag, file):
    def ids(command, name, *more):
        return {
            each.id: each.name
            for each in errors(run(command, model, f"--backend={backend}", flag, name, *more))
        }

    checked = ids("check", file, "--suite=tabular")
    renamed = Path(file).rename(f"renamed-{file}")
    assert checked and ids("scan", renamed, "--workers=1", "--no-cache") == checked
