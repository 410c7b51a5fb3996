"""The token cache, and resuming."""

import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest

from parity.engine import corpus
from parity.report import read_report
from parity.store import Store
from tests.findings import faulty, only_error
from tests.scan.corpora import DIFFERS, csv, jsonl, visits

BOTH = ["rust", "tokenizers"]


def prices(rows=300):
    table = visits(rows, {7: DIFFERS}).assign(price=[Decimal(row * 10).scaleb(-2) for row in range(rows)])
    table.to_parquet("prices.parquet", row_group_size=50)
    return "prices.parquet"


def files(cache_dir, section="*"):
    return sorted(cache_dir.glob(f"{section}/*/*"))


@pytest.mark.parametrize("table", [{}, {"group_by": "price"}])
def test_off_cold_and_warm_give_one_report(scan, asked, cache_dir, table):
    off = scan(prices(), table=table, backends=BOTH, options={"cache": False})
    assert files(cache_dir) == [] and only_error(off).cases == 2
    batches = asked.count("hf")
    assert scan("prices.parquet", table=table, backends=BOTH) == off
    asked.clear()
    assert scan("prices.parquet", table=table, backends=BOTH) == off
    assert batches > 2 and sorted(asked) == sorted(BOTH * batches)


def test_a_backend_that_broke_since_is_caught_by_a_warm_scan(scan, plug_in):
    name = plug_in("breaks", faulty('ids = ids[1:] if os.path.exists("broken") else ids'))
    assert scan(jsonl(["tide", "noon"]), "texts", backends=[name]).verdict == "pass"
    Path("broken").touch()
    assert only_error(scan("data.jsonl", "texts", backends=[name])).cases == 2


def test_a_former_reference_is_asked_when_it_is_under_test(scan, asked):
    scan(jsonl(["tide"]), "texts", reference="rust", backends=["hf"])
    asked.clear()
    scan("data.jsonl", "texts")
    assert asked == ["hf", "rust"]


def test_each_part_of_the_key_makes_it_miss(scan, asked, copy_of, monkeypatch):
    def misses(**how):
        asked.clear()
        scan("data.csv", **how)
        return "hf" in asked

    table = visits(20)
    csv(table)
    assert misses() and not misses() and not misses(model=copy_of("tinyllama"))
    status = Path("data.csv").stat()
    Path("data.csv").write_bytes(Path("data.csv").read_bytes().replace(b"tide", b"tidy"))
    os.utime("data.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert misses()
    csv(table.rename(columns={"note": "remark"}))
    assert misses() and not misses()
    assert misses(model=copy_of("tinyllama").add_token("harbour"))
    assert misses(model=copy_of("tinyllama").set(legacy=True))
    monkeypatch.setattr(corpus, "RECORD_FORMAT_VERSION", 2)
    assert misses()
    monkeypatch.setattr(corpus, "version", lambda package: "99" if package == "pandas" else "1")
    assert misses() and not misses()


def test_another_version_of_the_reference_misses(scan, asked, other_python):
    old = f"hf@{other_python('transformers4')}"
    scan(jsonl(["tide"]), "texts")
    scan("data.jsonl", "texts", reference=old)
    assert asked == ["hf", "rust", old, "rust"]


def test_a_reference_with_no_version_is_never_cached(scan, plug_in, cache_dir):
    assert scan(jsonl(["tide"]), "texts", reference=plug_in("plain", faulty())).verdict == "pass"
    assert files(cache_dir, "tokens") == []


DAMAGES = {
    "flipped": lambda content, other: content[:-3] + bytes([content[-3] ^ 1]) + content[-2:],
    "cut": lambda content, other: content[:50],
    "another's": lambda content, other: other,
    "newer": lambda content, other: content.replace(b"cache 1", b"cache 2", 1),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_computed_again(scan, cache_dir, damage):
    first = scan(csv(visits(400, {300: DIFFERS})), backends=BOTH)
    correct = {path: path.read_bytes() for path in files(cache_dir)}
    contents, *batches = sorted(
        files(cache_dir, "records"), key=lambda path: b"bad_lines" not in correct[path]
    )
    for damaged in ([*files(cache_dir, "tokens"), batches[-1]], [contents]):
        for path in damaged:
            path.write_bytes(
                DAMAGES[damage](
                    correct[path], next(each for each in correct.values() if each != correct[path])
                )
            )
        assert scan("data.csv", backends=BOTH) == first
        assert {path: path.read_bytes() for path in files(cache_dir)} == correct


def test_a_cache_that_is_full_or_unwritable_changes_nothing(scan, cache_dir, monkeypatch):
    said = []
    expected = scan(csv(visits(2000)), options={"cache": False})
    monkeypatch.setenv("PARITY_CACHE_GB", "0.00002")
    assert scan("data.csv", options={"say": said.append}) == expected
    assert 0 < sum(path.stat().st_size for path in files(cache_dir)) <= 20_000
    monkeypatch.setenv("PARITY_CACHE_DIR", "data.csv/cache")
    assert scan("data.csv", options={"say": said.append}) == expected
    assert "is full" in said[0] and "cannot be written" in said[1]


def test_xdist_workers_share_one_cache(pytester, scan, model_folder, cache_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file, folder = str(tmp_path / prices(1500)), str(model_folder("tinyllama"))
    expected = scan(file, backends=["tokenizers"], options={"cache": False})
    pytester.makepyfile(f"""
        import pytest
        from parity.run import Runner, RunOptions, TableFile, Target
        from parity.run.scan import scan_report
        from parity.run.rows.streaming import ScanOptions

        @pytest.fixture(scope="session")
        def runner():
            with Runner(RunOptions("scan")) as shared:
                yield shared

        @pytest.mark.parametrize("turn", range(4))
        def test_scan(runner, turn):
            target = Target(model={folder!r}, backends=["tokenizers"], tables=[TableFile(file={file!r})])
            options = ScanOptions(workers=1, batch_bytes=4096)
            report = scan_report(Runner(runner.options, runner.pool), target, "table", options)
            assert repr(report.models[0].scan) == {repr(expected.models[0].scan)!r}
    """)
    pytester.runpytest_subprocess("-n", "2", pytester.path).assert_outcomes(passed=4)
    written = files(cache_dir)
    assert scan(file, backends=["tokenizers"]) == expected and files(cache_dir) == written


def test_the_command_shows_and_prunes(scan, command, cache_dir):
    scan(csv(visits(400)))
    old, *recent = files(cache_dir)
    os.utime(old, (0, 0))
    (stranger := cache_dir / "tokens" / "notes.txt").write_text("not ours")
    assert f"{len(recent) + 1} entries" in command("cache").stdout
    assert "removed 1 entry" in command("cache", "prune").stdout and files(cache_dir) == recent
    os.utime(recent[0], (time.time() + 9,) * 2)
    command("cache", "prune", "--max-gb", (recent[0].stat().st_size + 1) / 1e9)
    assert files(cache_dir) == recent[:1]
    command("cache", "prune", "--all")
    assert files(cache_dir) == [] and stranger.exists()
    assert command("cache", PARITY_CACHE_GB="lots").returncode == 2


def interrupt_at(rows):
    def progress(step, share):
        if step.endswith(" rows") and int(step.split()[0].replace(",", "")) >= rows:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("table", [{}, {"group_by": "customer"}, {"timestamp": "visit"}])
def test_an_interrupted_scan_resumes_and_ends_with_the_same_report(scan, cache_dir, table):
    file = csv(visits(900, {3: DIFFERS, 880: DIFFERS, 450: "tide " * 3000}, groups=3))
    how, said = {"table": table, "backends": ["tokenizers"]}, []
    whole = scan(file, **how, options={"cache": False})
    for rows in (200, 600):
        with pytest.raises(KeyboardInterrupt):
            scan(file, **how, options={"progress": interrupt_at(rows)})
    assert scan(file, **how, options={"say": said.append}) == whole
    assert int(said[0].split()[2]) >= 600 and files(cache_dir, "progress") == []


def test_only_the_same_scan_resumes(scan, copy_of):
    def resumes(file="data.csv", restart=False, **how):
        with pytest.raises(KeyboardInterrupt):
            scan(csv(visits(400)), options={"progress": interrupt_at(100), "restart": True})
        said = []
        scan(file, **how, options={"say": said.append, "restart": restart})
        return bool(said)

    assert resumes() and not resumes(restart=True)
    assert not resumes(context=500) and not resumes(backends=["tokenizers"])
    assert not resumes(csv(visits(401), "other.csv")) and not resumes(
        model=copy_of("tinyllama").add_token("rope")
    )


def test_a_scan_resumes_where_a_worker_was_lost(scan, plug_in):
    name = plug_in(
        "dies_once", faulty('if "Qq" in text and not os.path.exists("died"): open("died", "w"); os._exit(9)')
    )
    said, file = [], jsonl(["tide"] * 3000 + ["Qq"])
    assert scan(file, "texts", backends=[name]).verdict == "incomplete"
    report = scan(file, "texts", backends=[name], options={"say": said.append})
    assert report.verdict == "pass" and report.models[0].cells[1].cases == 3001 and "resuming" in said[0]


def test_a_scan_of_a_server_checks_every_row_again(scan, plug_in, tmp_path):
    """After the scan lost it, the server comes back with another tokenizer for the earlier rows."""
    restarted = str(tmp_path / "restarted")
    fault = f"""
        if os.path.exists({restarted!r}): ids = ids[1:] if text == "first" else ids
        elif text == "last": import a_server_that_went_away"""
    server = plug_in("remote", faulty(fault.strip()) + '    traits = {"remote": True}\n')
    Path("t.txt").write_text("first\n" + "a row between\n" * 900 + "last\n")
    assert scan("t.txt", "texts", "tiny", backends=[server]).verdict == "incomplete"
    Path(restarted).touch()
    assert scan("t.txt", "texts", "tiny", backends=[server]).verdict == "fail"


def test_a_killed_command_resumes(command, plug_in, model_folder, cache_dir):
    name = plug_in("slow", faulty('time.sleep(0.3 * os.path.exists("slow") * text.startswith("wait"))'))
    # Each file is a batch.
    Path("parts").mkdir()
    for part in range(60):
        jsonl([f"wait {part}", DIFFERS], f"parts/{part}.jsonl")
    arguments = ["scan", str(model_folder("tinyllama")), "parts", "--backend", name, "--workers", "1"]
    Path("slow").touch()
    with subprocess.Popen([sys.executable, "-m", "parity", *arguments], stderr=subprocess.DEVNULL) as process:
        while not any(
            not entry.path.suffix for entry in Store(cache_dir).entries() if entry.section == "progress"
        ):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    Path("slow").unlink()
    resumed = command(*arguments, "--report", "resumed.json")
    whole = command(*arguments, "--report", "whole.json")
    assert "resuming after" in resumed.stderr and "resuming" not in whole.stderr
    assert (resumed.returncode, resumed.stdout) == (1, whole.stdout)
    reports = [read_report(Path(f"{each}.json")) for each in ("resumed", "whole")]
    assert reports[0].models == reports[1].models and reports[0].findings == reports[1].findings
