"""From a red check to a green one: the list of changes, their IDs, and `parity accept`."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from parity.cli.accept import accept
from parity.report import read_report
from parity.report.html import render_html
from parity.report.terminal import render_terminal
from tests.findings import errors
from tests.releases import adapter

REASON = ("--reason", 'trained with it: "run 7"\nsee the card')


def ids_by_cause(report):
    return {each.cause: each.id for each in errors(report)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["base", "against"])
def test_a_fine_tune_goes_from_red_to_green_and_red_again_on_a_new_change(
    parity_cli, tiny_model, fine_tune, kind
):
    assert parity_cli("record", tiny_model, "-o", "s.jsonl").exit_code == 0
    baseline = (f"--{kind}", tiny_model if kind == "base" else "s.jsonl")

    def check():
        done = parity_cli("check", fine_tune, *baseline, "--backend", "rust", "--report", "r.json")
        gate = parity_cli(
            "gate", "r.json", "--model", fine_tune, "--require", "hf,rust,baseline", "--without=trained"
        )
        assert gate.exit_code == done.exit_code, gate.stdout
        return done.exit_code, sorted(
            each.cause for each in read_report(Path("r.json")).findings if each.blocks
        )

    assert check() == (1, ["added-token-drift", "template-source"])
    assert parity_cli("accept", "r.json", *REASON).exit_code == 0
    policy = Path("pyproject.toml").read_text()
    assert '# added-token-drift: added tokens: added "<plan>" as' in policy
    assert check() == (0, [])
    assert "nothing new" in parity_cli("accept", "r.json", *REASON).stdout
    page = render_html(read_report(Path("r.json")))
    assert (
        "Checked on 20" in page
        and "run 7" in page
        and read_report(Path("r.json")).models[0].files["config.json"] in page
    )

    fine_tune.set_template(fine_tune.template.replace("Plan first.", "Plan it first."))
    assert check() == (1, ["template-source"])
    parity_cli("accept", "r.json", *REASON)
    with fine_tune.editing() as document:
        document["added_tokens"][-2]["lstrip"] = True
    assert check() == (1, ["added-token-drift"])


def test_an_id_follows_its_change_alone(check, diff, tiny_model, fine_tune):
    ids = ids_by_cause(diff(tiny_model, fine_tune))
    for options in (
        {"suites": ["chat"], "seed": 7},
        {"suites": ["edge", "invariants"], "backends": ["tokenizers"]},
    ):
        assert ids_by_cause(check(fine_tune, base=str(tiny_model), **options)) == ids
    fine_tune.set("generation_config.json", eos_token_id=[9])
    with fine_tune.editing() as document:
        document["normalizer"] = {"type": "Lowercase"}
    later = ids_by_cause(diff(tiny_model, fine_tune))
    assert ids.items() < later.items() and {"normalizer-changed", "eos-pad-drift"} <= later.keys()


def test_the_diff_says_what_changed_and_only_the_terminal_cuts_it(diff, tiny_model, fine_tune):
    for number in range(30):
        fine_tune.add_token(f"<t{number}>")
    fine_tune.set(model_max_length=77)
    with fine_tune.editing() as document:
        document["model"]["merges"].append(document["model"]["merges"].pop(0))
    report = diff(tiny_model, fine_tune)
    shown, page = render_terminal(report), render_html(report)
    for words in (
        'added "<plan>" as',
        "(special)",
        "+{{- bos_token }}Plan first.",
        "a chat now",
        "and is 77",
        "from rank 0 to",
    ):
        assert words in shown, shown
    assert (
        "and 22 more" in shown
        and "<t29>" not in shown.partition("changed since")[2]
        and "&lt;t29&gt;" in page
    )


POLICIES = {
    "none": "",
    "comments": '# Ours.\n[project]\nname = "x"  # kept\n\n[tool.parity]\nignore = []   # so\n\n[tool.z]\n',
    "inline": '[tool.parity]\nwaivers = [\n    { finding = "000000000000", reason = "old" },  # why\n]\n',
    "windows": "\ufeff[tool.parity]\r\n\r\n[[tool.parity.waivers]]\r\n"
    'finding = "000000000000"\r\nreason = "old"\r\n',
    "dotted": 'tool.parity.promote = ["loss-mask"]\n',
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_policy_keeps_its_comments_and_layout(parity_cli, tiny_model, fine_tune, name):
    (path := Path("pyproject.toml")).write_bytes(POLICIES[name].encode())
    parity_cli("diff", tiny_model, fine_tune, "--report", "r.json")
    assert parity_cli("accept", "r.json", *REASON).exit_code == 0
    text = path.read_bytes().decode()
    lines = iter(text.splitlines(keepends=True))
    assert all(line in lines for line in POLICIES[name].splitlines(keepends=True)), text
    assert tomllib.loads(text.removeprefix("\ufeff"))["tool"]["parity"]["waivers"][-1]["reason"] == REASON[1]
    assert parity_cli("diff", tiny_model, fine_tune).exit_code == 0


def test_one_id_and_bad_usage(parity_cli, tiny_model, fine_tune):
    parity_cli("diff", tiny_model, fine_tune, "--report", "r.json")
    for arguments in (("0" * 12, *REASON), ("--reason", " "), (*REASON, "--expires", "2020-01-01")):
        assert parity_cli("accept", "r.json", *arguments).exit_code == 2
    assert not Path("pyproject.toml").exists()
    parity_cli("accept", "r.json", ids_by_cause(read_report(Path("r.json")))["template-source"], *REASON)
    done = parity_cli("diff", tiny_model, fine_tune)
    assert done.exit_code == 1 and "1 error" in done.stdout and "1 waived" in done.stdout


def test_an_undecided_change_names_its_line_and_can_be_accepted(parity_cli, tiny_model, copy_of):
    folder = copy_of("tiny")
    folder.set_template(folder.template + "\n{%- if messages[-1].content | reverse == 'arbez' %}!{% endif %}")
    check = ("check", folder, "--base", tiny_model, "--backend", "rust", "--report", "r.json")
    gate = ("gate", "r.json", "--model", folder, "--require", "hf,rust,baseline", "--without=trained")
    done = parity_cli(*check)
    assert (done.exit_code, parity_cli(*gate).exit_code) == (3, 3)
    assert f"line {folder.template.count(chr(10)) + 1} of this one" in done.stdout
    parity_cli("accept", "r.json", *REASON)
    assert (parity_cli(*check).exit_code, parity_cli(*gate).exit_code) == (0, 0)
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text() + "expires = 2020-01-01\n")
    assert parity_cli(*gate).exit_code == 1


def test_a_healthy_model_is_quiet_and_ignore_silences_the_rest(parity_cli, model_folder, needs_vllm):
    check = ("check", model_folder("smollm2"), "--report", "r.json")
    check += tuple(f"--suite={each}" for each in ("tabular", "chat", "turns", "streaming", "invariants"))
    shown = parity_cli(*check).stdout
    assert shown.count("warning: ") == 2 and "no token for some bytes" in shown and "not proven" in shown
    assert "training prompt" not in shown
    findings = read_report(Path("r.json")).findings
    assert len(findings) > 8
    Path("pyproject.toml").write_text('[tool.parity]\nignore = ["lossy-bytes"]\n')
    shown = parity_cli(*check).stdout
    assert shown.count("warning: ") == 1 and "1 ignored" in shown
    assert parity_cli("report", "r.json").stdout.count("\nwarning: ") == len(findings)


def test_ignore_never_silences_an_error(diff, tiny_model, fine_tune):
    assert len(errors(diff(tiny_model, fine_tune, ignore=["added-token-drift", "template-source"]))) == 2


def test_with_no_id_it_takes_changes_and_lists_the_faults(parity_cli, tiny_model, fine_tune):
    size = len(fine_tune.read("tokenizer.json")["model"]["vocab"])
    fine_tune.set("config.json", vocab_size=size)
    Path("rows.jsonl").write_text('{"input_ids": [0, 9000, 1]}\n')
    check = ("check", fine_tune, "--base", tiny_model, "--backend=rust", "--suite=invariants")
    check += ("--trained=rows.jsonl", "--report=r.json")

    def blocking():
        parity_cli(*check)
        return {each.id: each.rule for each in read_report(Path("r.json")).findings if each.blocks}

    faults = {key: rule for key, rule in blocking().items() if rule != "baseline-kept"}
    assert {"in-embedding", "trained-ids"} <= set(faults.values())
    said = parity_cli("accept", "r.json", *REASON, "--dry-run").stdout
    assert said.count("would accept") == 2 and not Path("pyproject.toml").exists()
    said = parity_cli("accept", "r.json", *REASON).stdout
    assert all(f"left {each}" in said for each in faults) and blocking() == faults
    parity_cli("accept", "r.json", *faults, *REASON)
    assert not blocking()


def test_an_adapter_whose_tokens_are_not_served_is_a_fault(parity_cli, tiny_model, fine_tune, tmp_path):
    folder = adapter(tmp_path / "adapter", tiny_model, fine_tune)
    parity_cli("check", folder, "--backend=rust", "--suite=invariants", "--report=r.json")
    assert "wrong-tokenizer-served" in parity_cli("accept", "r.json", *REASON).stdout
    assert not Path("pyproject.toml").exists()


def test_nothing_above_the_git_root_is_read_or_written(parity_cli, tiny_model, fine_tune, monkeypatch):
    (above := Path("pyproject.toml").absolute()).write_text("[tool.parity]\nno_such_key = 1\n")
    for folder in ("project/.git", "project/src"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("project/src")
    assert parity_cli("diff", tiny_model, fine_tune, "--report", "r.json").exit_code == 1
    assert parity_cli("accept", "r.json", *REASON).exit_code == 0
    assert above.read_text() == "[tool.parity]\nno_such_key = 1\n" and Path("pyproject.toml").exists()


def test_several_at_once_lose_no_waiver(parity_cli, tiny_model, fine_tune):
    parity_cli("diff", tiny_model, fine_tune.set(model_max_length=77), "--report", "r.json")
    ids, before = [each.id for each in errors(read_report(Path("r.json")))], set(Path().iterdir())

    def run(finding_id):
        accept.main(["r.json", finding_id, *REASON], standalone_mode=False)

    with ThreadPoolExecutor(2 * len(ids)) as threads:
        list(threads.map(run, ids * 2))
    waivers = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["parity"]["waivers"]
    assert sorted(each["finding"] for each in waivers) == sorted(ids) and len(ids) == 3
    assert set(Path().iterdir()) - before == {Path("pyproject.toml")}
