"""What holds with no option given: CI shows no text, files are private, and no call affects another."""

import json
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest
from tokenizers import Tokenizer

import parity
from parity.redaction import CI_VARIABLES, in_ci, is_redacting
from parity.report.terminal import render_terminal
from tests.redaction.canaries import WORD, Canaries, as_file, echoing, spellings_in
from tests.releases import POLICY, sharing
from tests.tiny_model import END, TURN
from tests.trained.rows import chat_row, tokenizer_of, write_rows

CHAT = [{"role": "user", "content": f"{WORD}a"}, {"role": "assistant", "content": f"{WORD}b"}]


def row_with_masked_stop(model):
    row = chat_row(tokenizer_of(model), CHAT)
    return row | {"labels": [*row["labels"][:-1], -100]}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def every_kind(tiny_model, tokenizer, tmp_path):
    """The flag of each kind of data, with a file whose rows hold the marker and have a fault."""
    random, ids = Canaries("every kind"), tokenizer.encode(f"{WORD}a").ids
    other = tokenizer.encode(f"{WORD}b").ids
    rows = {
        "table": [*random.records("table"), {"key": random.word() * 400}],
        "texts": [{"text": f"{random.word()} {END}"}, {"text": random.word()}],
        "chats": [random.chat(), {"messages": [{"role": random.word(), "content": random.word()}]}],
        "trained": [row_with_masked_stop(tiny_model)],
        "requests": [{"prompt": f"{WORD}b", "prompt_token_ids": ids}],
        "rollouts": [{"turns": [{"prompt_token_ids": each, "token_ids": ids} for each in (ids, other)]}],
    }
    for kind, records in rows.items():
        (tmp_path / f"{kind}.jsonl").write_bytes(as_file(records, "jsonl"))
    return {kind: f"--{kind}={tmp_path / kind}.jsonl" for kind in rows}


def test_no_command_in_ci_lets_the_marker_out(in_ci, every_kind, tiny_model, tokenizer, tmp_path, capfd):
    model, rust = tiny_model, "--backend=rust"
    check = ("check", model, rust, "--suite=added-tokens", *every_kind.values())
    (local := tmp_path / "local").mkdir()
    with chdir(local):
        assert in_ci(*check, "--report=r.json", "--show-text") == 1
    assert {"text", "ids"} <= spellings_in((local / "r.json").read_text(), tokenizer)
    repros = [path for path in local.glob(".parity/*.json") if spellings_in(path.read_text(), tokenizer)]
    assert len(repros) >= 3
    capfd.readouterr()

    commands = [
        ((*check, "-v", "--report=r.json"), {1}),
        *((("scan", model, rust, "--workers=1", flag, "-v"), {0, 1, 3}) for flag in every_kind.values()),
        (("record", model, "--suite=added-tokens", every_kind["trained"], "-o", "s.jsonl"), {0}),
        (("check", model, rust, "--suite=added-tokens", "--against=s.jsonl", "-v"), {1}),
        (("frames", model, every_kind["table"]), {2}),
        (("repro", "--model", model, rust, "--text", WORD), {0}),
        (("repro", "--model", model, rust, tmp_path / "requests.jsonl"), {1}),
        *((("repro", path), {1}) for path in repros),
        (("repro", repros[0], "--snippet"), {2}),
        (("repro", repros[0], "--save=cases"), {2}),
    ]
    for number, report in enumerate(("r.json", local / "r.json")):
        views = ("text", "html", "markdown", "in-toto")
        commands += [(("report", report, "--format", view), {0}) for view in views]
        commands += [
            (("gate", report, "--model", model), {1}),
            (("fix", report, "--model", model, "-o", f"fixed{number}"), {0, 1, 3}),
        ]
    errors = [each["id"] for each in json.loads((local / "r.json").read_text())["findings"]]
    commands.append((("accept", local / "r.json", *errors, "--reason=meant"), {0}))
    (job := tmp_path / "job").mkdir()
    (job / "pyproject.toml").write_text(POLICY)
    with chdir(job):
        for arguments, exit_codes in commands:
            exit_code, printed = in_ci(*arguments), "".join(capfd.readouterr())
            assert exit_code in exit_codes and "Traceback" not in printed, (arguments, printed)
            assert not spellings_in(printed, tokenizer), (arguments, printed)
        assert not spellings_in(str(parity.load_report(local / "r.json")), tokenizer)
        assert spellings_in(str(parity.load_report(local / "r.json", show_text=True)), tokenizer)
    assert {"summary.md", "r.json", "s.jsonl"} <= {path.name for path in files_in(job)}
    assert [path for path in files_in(job) if spellings_in(path.read_text(), tokenizer)] == []
    assert "trained.jsonl, line 1" in (job / "summary.md").read_text()
    assert {mode_of(path) for path in files_in(tmp_path / "cache")} == {0o600}


@pytest.mark.parametrize("name", CI_VARIABLES)
def test_what_counts_as_ci(monkeypatch, name):
    for value, expected in {"true": True, "1": True, "false": False, "False": False, "": False}.items():
        monkeypatch.setenv(name, value)
        assert in_ci() == is_redacting() == expected


def test_outside_ci_text_is_shown_unless_redacted(cli, every_kind, tiny_model):
    check = ("check", tiny_model, "--backend=hf", "--suite=added-tokens", every_kind["requests"])
    for flags, is_shown in ((["--redact"], False), ([], True), (["--redact", "--show-text"], False)):
        assert cli.run(*check, *flags) == 1 and (WORD in cli.output) == is_shown


def test_a_withheld_row_shows_its_shape(check, tiny_model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [row_with_masked_stop(tiny_model)])
    report = check(tiny_model, redact=True, backends=[], suites=[], trained=[{"file": str(rows)}])
    shown = render_terminal(report)
    assert "rows.jsonl, line 1" in shown
    assert f"{END}{TURN}assistant\\n<trained>[7 tokens]</trained>{END}" in shown


def test_a_stand_in_is_shown_only_if_it_shows_the_finding(check, copy_of, tiny_model, tmp_path):
    (texts := tmp_path / "t.txt").write_text(WORD)

    def example(pattern):
        normalizer = {"type": "Replace", "pattern": {"Regex": pattern}, "content": ""}
        # This class builds a pipeline of its own, and so drops the file's normalizer.
        changed = copy_of("tiny").set("tokenizer.json", normalizer=normalizer)
        changed.set("tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
        report = check(changed, redact=True, backends=["tokenizers"], suites=[], texts=[{"file": str(texts)}])
        return next(each.witness for each in report.findings if each.witness.origin), changed

    found, changed = example("x")
    readers = [Tokenizer.from_file(f"{each}/tokenizer.json") for each in (tiny_model, changed)]
    asked = [each.encode(found.text, add_special_tokens=False).ids for each in readers]
    assert found.text == "Example text." and [side.ids for side in found.sides] == asked
    found, _ = example("(?<=Z[q-r]x[j-k]k)v")
    assert found.case is None and [side.text for side in found.sides] == ["[6 tokens]", "[5 tokens]"]


def test_require_parity_names_a_text_by_its_number(tiny_model, copy_of, tokenizer, monkeypatch):
    monkeypatch.setenv("CI", "true")
    changed = copy_of("tiny").set("tokenizer.json", normalizer={"type": "Lowercase"})
    for show_text in (True, False):
        with pytest.raises(parity.ParityError) as differs:
            parity.require_parity(
                tokenizer_of(tiny_model), tokenizer_of(changed), texts=["ebb", WORD], show_text=show_text
            )
        assert bool(spellings_in(f"{differs.value} {differs.value.finding}", tokenizer)) == show_text
    assert "item 2 of `texts`" in str(differs.value)


def test_files_are_private_and_hold_no_absolute_path(cli, every_kind, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    check = ("check", tiny_model, "--backend=hf", "--suite=invariants")
    assert cli.run(*check, every_kind["trained"], "--report=out/r.json") == 1
    for view in ("html", "markdown", "in-toto"):
        assert cli.run("report", "out/r.json", "--format", view, "-o", f"out/{view}") == 0
    Path("t.csv").write_text(f"a\n{WORD}\n")
    for name in ("frames.json", "frames.parquet"):
        assert cli.run("frames", tiny_model, "--table=t.csv", "--workers=1", "-o", name) == 0
    (repro, *_), private = tmp_path.glob(".parity/*.json"), ["out/r.json", "out/html", "out/markdown"]
    assert {mode_of(each) for each in (repro, *private, "frames.json", "frames.parquet")} == {0o600}
    assert Path(".parity/.gitignore").read_text() == "*\n"
    for path in (repro, *private, "out/in-toto", "summary.md"):
        assert str(tmp_path.parent) not in Path(path).read_text(), path
    assert cli.run(*check, "--report=probes.json") == 0 and mode_of("probes.json") == mode_of("t.csv")
    with chdir("out"):
        assert cli.run("repro", repro) == 1
        assert parity.load_report("r.json").models[0].name == str(tiny_model)


def test_the_gate_reads_a_waivers_file_from_another_folder(cli, every_kind, tiny_model, tmp_path_factory):
    check = ("check", tiny_model, "--backend=hf", "--suite=invariants", every_kind["trained"])
    cli.run(*check, "--report=r.json")
    cli.waive(*(each.id for each in parity.load_report("r.json").findings if each.blocks))
    assert cli.run(*check, "--report=r.json") == 0
    report = Path("r.json").absolute()
    assert str(Path.cwd()) not in report.read_text()
    cli.waive()
    with chdir(tmp_path_factory.mktemp("deploy")):
        assert cli.run("gate", report, "--model", tiny_model) == 1 and "was taken out of" in cli.output


@pytest.mark.parametrize("way", ["a refusal", "last words"])
def test_two_threads_keep_their_own_choice(pool, plug_in, tiny_model, tokenizer, tmp_path, way):
    """Both calls are under way before either reads a row, and the one that shows text ends first."""
    backend, started, shown = plug_in("echo", echoing(way)), threading.Barrier(2), threading.Event()

    def rows(waits):
        started.wait()
        assert not waits or shown.wait(300)
        yield {"text": WORD}

    def call(redact):
        folder = tmp_path / str(redact)
        outputs = {"report": folder / "r.json", "repro_dir": folder, "redact": redact}
        try:
            report = parity.check(tiny_model, [backend], suites=[], texts=rows(redact), **outputs)
        finally:
            shown.set()
        assert report.redacted == redact
        return spellings_in(
            "".join([str(report), *(each.read_text() for each in files_in(folder))]), tokenizer
        )

    with sharing(pool), ThreadPoolExecutor(2) as threads:
        withheld, plain = threads.map(call, (True, False))
    assert not withheld and "text" in plain and not is_redacting()
