import signal
import sys
from contextlib import chdir
from itertools import count
from typing import NamedTuple

import pytest
from tokenizers import Tokenizer

from parity.cli import main
from parity.redaction import redacting
from parity.report import Report, read_report
from tests.redaction.canaries import spellings_in


class Run(NamedTuple):
    exit_code: int
    report: Report | None
    output: str
    """All that was printed or written, and each view of the report."""
    leaks: set[str]


@pytest.fixture(scope="session")
def tokenizer(tiny_model):
    return Tokenizer.from_file(str(tiny_model / "tokenizer.json"))


@pytest.fixture
def in_ci(pool, tmp_path, monkeypatch):
    """Runs the `parity` command as on GitHub, but in this process and on the workers that tests share."""
    for module in ("run.runner", "cli.repro", "cli.record", "cli.fix", "cli.frames"):
        monkeypatch.setattr(f"parity.{module}.Pool", lambda: pool)
    monkeypatch.setattr(pool, "close", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")

    def parity(*arguments):
        monkeypatch.setattr(sys, "argv", ["parity", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code

    return parity


@pytest.fixture
def run(in_ci, tokenizer, tmp_path, capfd):
    """Runs a command that ends in a report, in a folder of its own."""
    parity, numbers = in_ci, count()

    def run(*arguments):
        (folder := tmp_path / f"run{next(numbers)}").mkdir()
        with chdir(folder):
            exit_code, report = parity(*arguments, "-v", "--report", "r.json"), None
            if (folder / "r.json").exists():
                with redacting(show_text=True):
                    report = read_report(folder / "r.json")
                for view in ("html", "in-toto"):  # The text and the Markdown have been written already.
                    assert parity("report", "r.json", "--format", view) == 0
        written = [path.read_text() for path in folder.rglob("*") if path.is_file()]
        output = "\n".join([*capfd.readouterr(), *written])
        return Run(exit_code, report, output, spellings_in(output, tokenizer))

    return run


@pytest.fixture
def both(run):
    """Runs a command with `--show-text` and without it. The second must leak nothing, and decide the same."""

    def decided(done):
        findings = done.report.findings if done.report else []
        return done.exit_code, [(each.id, each.cause, each.severity, each.cases) for each in findings]

    def both(*arguments):
        # In this order, so that the second would meet whatever the first left in a cache.
        plain, redacted = run(*arguments, "--show-text"), run(*arguments)
        assert not redacted.leaks, (arguments, redacted.output[:3000])
        assert decided(redacted) == decided(plain), arguments
        return plain, redacted

    return both
