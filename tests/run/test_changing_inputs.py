"""A report is of the bytes that were checked, so a run whose inputs are written to is incomplete."""

from pathlib import Path

import pytest

from parity.backends import Pool
from parity.models import files
from parity.report import read_report
from tests.releases import adapter


@pytest.fixture
def meanwhile(monkeypatch):
    """Does something once, after the files were hashed and before the first worker loads them."""

    def plan(action):
        load, actions = Pool.load, [action]

        def late(*arguments, **options):
            while actions:
                actions.pop()()
            return load(*arguments, **options)

        monkeypatch.setattr(Pool, "load", late)

    return plan


def rewrite(path):
    path.write_bytes(path.read_bytes() + b"\n")


WRITES = {
    "edited": lambda folder: folder.add_token("<plan>"),
    "added": lambda folder: folder.set("special_tokens_map.json", pad_token="<|end|>"),
    "removed": lambda folder: (folder / "chat_template.jinja").unlink(),
    "half written": lambda folder: (folder / "tokenizer.json").write_text('{"vers'),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_folder_is_saved_again(cli, copy_of, meanwhile, write):
    folder = copy_of("tiny")
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    meanwhile(lambda: WRITES[write](folder))
    assert cli.release(folder) == (3, 1) and "written to during the run" in cli.report.not_run[0].reason
    (folder / "special_tokens_map.json").unlink(missing_ok=True)
    for path, content in before.items():
        path.write_bytes(content)
    assert cli.gate(folder) == 3  # These are the files that were hashed, and they were never checked.


def test_a_file_that_is_changed_and_put_back(cli, copy_of, meanwhile):
    path = (folder := copy_of("tiny")) / "chat_template.jinja"
    meanwhile(lambda: path.rename(folder / "away").rename(path).touch())
    assert cli.release(folder) == (3, 3)


def test_a_file_system_whose_times_show_nothing(cli, copy_of, meanwhile, monkeypatch):
    folder = copy_of("tiny")
    monkeypatch.setattr(files, "stamps", lambda folder, names: {})
    meanwhile(lambda: rewrite(folder / "config.json"))
    assert cli.release(folder) == (3, 1)


def test_the_baseline_is_written_to(cli, copy_of, meanwhile, tmp_path):
    base, folder = copy_of("tiny"), copy_of("tiny")
    snapshot = cli.record(base, "--suite=invariants")
    meanwhile(lambda: rewrite(Path(snapshot)))
    assert cli.release(folder, "--against", snapshot) == (3, 3)
    meanwhile(lambda: rewrite(base / "config.json"))
    assert cli.diff(base, folder) == (3, 3)
    meanwhile(lambda: rewrite(base / "config.json"))
    assert cli.release(adapter(tmp_path / "adapter", base, folder)) == (3, 3)


def test_other_files_may_be_written(cli, copy_of, meanwhile):
    folder = copy_of("tiny")
    meanwhile(lambda: [(folder / name).touch() for name in ("README.md", "model.safetensors")])
    assert cli.release(folder) == (0, 0)


def test_no_snapshot_is_recorded(cli, copy_of, meanwhile):
    folder = copy_of("tiny")
    meanwhile(lambda: folder.add_token("<plan>"))
    assert cli.run("record", folder, "--suite=invariants", "-o", "s.jsonl") == 3
    assert not Path("s.jsonl").exists()


def test_a_scan(cli, copy_of, meanwhile):
    folder = copy_of("tiny")
    Path("notes.txt").write_text("The tide is high.\n")
    meanwhile(lambda: folder.add_token("<plan>"))
    assert cli.run("scan", folder, "--texts=notes.txt", "--backend=hf", "--workers=1", "--report=r.json") == 3
    assert "written to" in read_report(Path("r.json")).not_run[0].reason


def test_under_pytest_after_the_last_cell(pytester, copy_of):
    folder = copy_of("tiny")
    pytester.makefile(
        ".parity.toml", a=f'version = 1\nmodel = "{folder}"\nbackends = ["hf"]\nsuites = ["invariants"]'
    )
    pytester.makepyfile(test_z=f"def test_saves(): open('{folder}/config.json', 'a').write(' ')")
    result = pytester.runpytest_subprocess("--parity", "--parity-report=r.json")
    result.assert_outcomes(passed=2)
    assert result.ret == 1 and read_report(pytester.path / "r.json").verdict == "incomplete"
