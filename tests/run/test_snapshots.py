from pathlib import Path

import pytest

from parity.errors import InputError
from parity.report.html import render_html
from parity.report.terminal import render_terminal
from parity.run import TableFile, Target
from parity.run.baseline.recording import record
from parity.run.baseline.snapshot_file import read_snapshot, write_snapshot
from parity.run.session import Session
from tests.findings import errors, finding_of, only_error


@pytest.fixture
def recorded(cli, tmp_path):
    def record(model, *arguments):
        assert cli.run("record", model, "-o", "s.jsonl", *arguments) == 0, cli.output
        return str(tmp_path / "s.jsonl")

    return record


@pytest.mark.parametrize(
    "loader", ["PreTrainedTokenizerFast", "GPT2Tokenizer"], ids=["obeys the file", "ignores it"]
)
def test_a_damaged_folder_passes_alone_and_fails_against_its_snapshot(check, recorded, copy_of, loader):
    folder = copy_of("smollm2").set(tokenizer_class=loader)
    snapshot = recorded(folder, "--suite", "edge")
    assert check(folder, suites=["edge"], against=snapshot).verdict == "pass"
    with folder.editing() as document:
        document["normalizer"] = {"type": "NFKC"}
    assert check(folder, suites=["edge"]).verdict == "pass"
    finding = only_error(check(folder, suites=["edge"], against=snapshot))
    assert (finding.cause, finding.proven) == ("normalizer-changed", True)


def test_a_change_that_no_recorded_input_shows_is_incomplete(check, recorded, copy_of):
    folder = copy_of("smollm2")
    snapshot = recorded(folder, "--suite", "long")
    with folder.editing() as document:
        document["model"]["merges"].pop()
    report = check(folder, suites=[], against=snapshot)
    assert report.verdict == "incomplete" and "merges" in report.not_run[0].reason


def test_an_invariant_that_the_snapshot_kept_is_an_error(check, recorded, copy_of):
    folder = copy_of("smollm2")
    snapshot = recorded(folder, "--suite", "long")
    folder.set_template("{% for each in messages if each.role != 'system' %}{{ each.content }}{% endfor %}")
    assert (
        finding_of(
            check(folder, suites=["invariants"], against=snapshot), "template-drops-content", "system"
        ).severity
        == "error"
    )


def test_other_frames_from_the_same_table(check, recorded, model_folder, tmp_path):
    (path := tmp_path / "t.csv").write_text("a\n1\n2\n3\n")
    snapshot = recorded(
        model_folder("smollm2"), "--suite", "invariants", "--table", path, "--max-sequences", "3"
    )
    tables = [TableFile(file=str(path), max_sequences=2)]
    finding = only_error(check(model_folder("smollm2"), suites=[], against=snapshot, tables=tables))
    assert finding.witness.values == {"max_sequences, baseline": 3, "max_sequences, now": 2}


def test_a_resave_after_the_snapshot_is_only_a_warning(check, recorded, copy_of):
    folder = copy_of("tinyllama")
    snapshot = recorded(folder, "--suite", "edge")
    report = check(folder.resave(), suites=["invariants"], against=snapshot)
    assert report.verdict == "pass" and finding_of(report, "save-changes-behaviour").proven


def test_from_transformers_4_to_5(check, recorded, model_folder, other_python):
    old = ("--reference", f"hf@{other_python('transformers4')}", "--suite", "chat", "--suite", "added-tokens")
    report = check(
        model_folder("tinyllama"), suites=["invariants"], against=recorded(model_folder("tinyllama"), *old)
    )
    assert (only_error(report).cause, only_error(report).proven) == ("class-rebuilds-pipeline", True)
    report = check(
        model_folder("mistral"), suites=["invariants"], against=recorded(model_folder("mistral"), *old)
    )
    assert report.verdict == "pass"


@pytest.mark.xdist_group("vllm")
def test_can_i_upgrade(check, model_folder, other_python, needs_vllm):
    report = check(
        model_folder("tinyllama"),
        reference=f"hf@{other_python('transformers4')}",
        backends=["vllm"],
        suites=["chat"],
    )
    assert only_error(report).cause == "class-rebuilds-pipeline"
    assert [each.versions["transformers"][0] for each in report.models[0].backends] == ["4", "5"]


def test_tokenizers_1(check, model_folder, other_python):
    report = check(
        model_folder("mistral"),
        backends=[f"tokenizers@{other_python('tokenizers1')}"],
        suites=["edge", "streaming"],
    )
    assert not errors(report) and report.models[0].backends[1].versions["tokenizers"].startswith("1.")


def test_a_snapshot_repeats_and_is_refused_when_cut(recorded, command, model_folder, tmp_path):
    recorded(model_folder("smollm2"), "--suite", "grouped")
    path = tmp_path / "s.jsonl"
    content = path.read_bytes()
    # In another process, which has other hashes and other workers.
    assert command("record", model_folder("smollm2"), "-o", path, "--suite", "grouped").returncode == 0
    assert path.read_bytes() == content
    for cut, words in (
        (content[:-300], "cut short"),
        (content[: content.rindex(b"\n", 0, -300)], "cut short"),
        (content.replace(b":2,", b":99,", 1), "Upgrade"),
    ):
        path.write_bytes(cut)
        with pytest.raises(InputError, match=words):
            read_snapshot(path)


def test_an_error_does_not_hide_what_is_undecided(check, recorded, copy_of):
    folder = copy_of("tinyllama")
    snapshot = recorded(folder, "--suite", "long")
    folder.set(model_max_length=77).set_template(folder.template.replace("<|system|>", "<|sys|>"))
    (folder / "tokenizer.model").write_bytes(b"another")
    report = check(folder, suites=[], against=snapshot)
    assert only_error(report).cause == "baked-truncation-padding"
    assert all(part in report.not_run[0].reason for part in ("chat template", "tokenizer.model"))


def test_a_table_with_other_values_is_not_passed(check, recorded, model_folder, tmp_path):
    (path := tmp_path / "t.csv").write_text("a\n1\n2\n")
    snapshot = recorded(model_folder("smollm2"), "--suite", "invariants", "--table", path)
    path.write_text("a\n1\n3\n")
    report = check(model_folder("smollm2"), suites=[], against=snapshot, tables=[TableFile(file=str(path))])
    assert report.verdict == "incomplete" and "holds other values" in report.not_run[0].reason


def test_frames_are_compared_with_the_snapshots_seed(check, recorded, model_folder):
    snapshot = recorded(model_folder("smollm2"), "--suite", "tabular", "--seed", "5")
    report = check(model_folder("smollm2"), suites=["tabular"], against=snapshot)
    assert report.verdict == "pass"
    assert any(cell.frames for cell in report.models[0].cells if cell.suite == "baseline")


def test_another_context_changes_no_frames_of_a_built_in_table(check, recorded, copy_of):
    folder = copy_of("smollm2")
    snapshot = recorded(folder, "--suite", "grouped")
    assert check(folder, suites=["grouped"], against=snapshot, context=2048).verdict == "pass"


def test_a_setting_that_the_snapshot_never_knew_is_no_change(check, recorded, model_folder):
    path = Path(recorded(model_folder("smollm2"), "--suite", "invariants"))
    snapshot = read_snapshot(path)
    del snapshot.described.settings["padding_side"]
    write_snapshot(snapshot, path)
    assert check(model_folder("smollm2"), suites=[], against=str(path)).verdict == "pass"


def test_a_snapshots_ids_are_not_spelled_in_another_vocabulary(check, recorded, model_folder):
    snapshot = recorded(model_folder("mistral"), "--suite", "tabular")
    report = check(model_folder("smollm2"), suites=[], against=snapshot)
    then, now = finding_of(report, "vocabulary-changed").witness.sides
    assert then.pieces is None and (now.pieces or now.text)
    assert "vocabulary-changed" in render_terminal(report) and "vocabulary-changed" in render_html(report)


def test_a_snapshot_of_pinned_answers_still_holds_the_stop_ids(check, pool, copy_of, tmp_path):
    folder, path = copy_of("tiny"), tmp_path / "pinned.jsonl"
    write_snapshot(record(Session(Target(model=str(folder)), pool), ["streaming"], answers_only=True), path)
    assert check(folder, suites=["streaming"], against=str(path)).verdict == "pass"
    changed = copy_of("tiny").set("generation_config.json", eos_token_id=[77])
    assert "stop IDs" in only_error(check(changed, suites=["streaming"], against=str(path))).summary
