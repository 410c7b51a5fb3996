import msgspec
import pytest

from parity.redaction import set_redacting
from parity.report import read_report, write_report
from parity.run import DataFile, Runner, RunOptions, TableFile, Target
from parity.run.rows.streaming import ScanOptions
from parity.run.scan import scan_report

SMALL_BATCH = 4096


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def scan(pool, model_folder, tmp_path):
    """Scans in this process, in small batches. The report is the one that is read back from its file."""

    def run(file, kind="table", model="tinyllama", table=None, options=None, redact=False, **target):
        data = (
            {"tables": [TableFile(file=file, **table or {})]}
            if kind == "table"
            else {kind: [DataFile(file=file)]}
        )
        folder = model_folder(model) if isinstance(model, str) else model
        set_redacting(redact)
        report = scan_report(
            Runner(RunOptions("scan", repro_folder=tmp_path / "repro"), pool),
            Target(model=str(folder), **{"backends": ["rust"], **data, **target}),
            kind,
            ScanOptions(**{"workers": 1, "batch_bytes": SMALL_BATCH, **(options or {})}),
        )
        write_report(msgspec.structs.replace(report, timings={}), tmp_path / "report.json")
        return read_report(tmp_path / "report.json")

    return run


@pytest.fixture
def asked(monkeypatch):
    """The name of the backend for each batch that one was sent."""
    from parity.engine import comparing, tokens

    names, real = [], tokens.ask

    def ask(side, *rest):
        names.append(side.name)
        return real(side, *rest)

    monkeypatch.setattr(tokens, "ask", ask)
    monkeypatch.setattr(comparing, "ask", ask)
    return names
