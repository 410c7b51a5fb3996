"""`python -m benchmarks.scan`: a scan's speed against `hf` alone, its cache, and its memory."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click
import pandas as pd
import psutil

from benchmarks.scan_data import ROWS_IN_A_MEGABYTE, write_table
from benchmarks.scan_trained import write_trained_rows
from parity import records_to_jsonl
from parity.backends.crew import usable_cores
from parity.errors import ParityError
from parity.models import resolve_model
from parity.report import Report, read_report

TINYLLAMA = "TinyLlama/TinyLlama-1.1B-Chat-v1.0"
LEAST_SPEED, LEAST_SPEEDUP, MOST_GROWTH = 0.8, 10, 1.2
_SAMPLE_SECONDS = 0.25


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: float
    """The peak resident memory of all the run's processes together, in megabytes."""

    def __str__(self) -> str:
        return f"{self.wall:.1f} s, {self.cpu:.1f} s of CPU, {self.peak:,.0f} MB"


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, *arguments: object) -> tuple[Cost, str]:
    """Runs a Python module, and returns its cost and what it printed."""
    environment = os.environ | {"PARITY_CACHE_DIR": str(folder / "cache"), "PARITY_CACHE_GB": "1000"}
    started, cpu, peak = time.perf_counter(), _children_cpu(), 0
    with (folder / "output").open("w") as output, (folder / "log").open("w") as log:
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=log)
        while process.returncode is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (root, *root.children(True))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
    cost = Cost(time.perf_counter() - started, _children_cpu() - cpu, peak / 1e6)
    printed = (folder / "output").read_text()
    if not printed:
        raise click.ClickException(f"{' '.join(command)} failed:\n{(folder / 'log').read_text()}")
    return cost, printed


def hf_alone(folder: Path, model: str, rows: int, sample: int) -> Cost:
    """Measures encoding by `hf` with no scan. Beyond `sample` rows, the time is scaled up."""
    with (folder / "records.jsonl").open("wb") as file:
        for part in pd.read_csv(folder / "orders.csv", nrows=sample, chunksize=100_000):
            file.write(records_to_jsonl(part).encode())
    cost, printed = measure(folder, "benchmarks.scan_hf", model, folder / "records.jsonl")
    (folder / "records.jsonl").unlink()
    wall, cpu = (float(seconds) * (rows / sample - 1) for seconds in printed.split())
    return Cost(cost.wall + wall, cost.cpu + cpu, cost.peak)


def scan(folder: Path, model: str, rows: int, backend: str, *flags: str) -> tuple[Cost, Report]:
    written = ("--report", folder / "report.json", "--repro-dir", folder)
    arguments = ("scan", model, "--table", folder / "orders.csv", "--backend", backend, *flags, *written)
    cost, printed = measure(folder, "parity", *arguments)
    report = read_report(folder / "report.json")
    if report.not_run or any(cell.cases < rows for cell in report.models[0].cells):
        raise click.ClickException(f"The scan did not check every row:\n{printed}")
    return cost, report


def _judged(is_met: bool) -> str:
    return "met" if is_met else "NOT MET"


def one_size(
    megabytes: int, model: str, hf_megabytes: int, plant: bool, peaks: list[float], *flags: str
) -> Iterator[str]:
    rows = megabytes * ROWS_IN_A_MEGABYTE
    with tempfile.TemporaryDirectory(prefix="parity-bench-") as name:
        folder = Path(name)
        line = write_table(folder / "orders.csv", rows)
        yield f"{(folder / 'orders.csv').stat().st_size / 1e6:,.0f} MB of CSV, {rows:,} rows"
        # Half before the scan and half after, so that a machine whose speed drifts favours neither.
        sample = min(megabytes, hf_megabytes)
        half = partial(hf_alone, folder, model, rows, sample * ROWS_IN_A_MEGABYTE // 2)
        before = half()
        cold, first = scan(folder, model, rows, "rust", *flags)
        peaks.append(cold.peak)
        yield f"  first scan   {cold}"
        # It is short enough for one slow moment to spoil it, so the middle one of three counts.
        warm, second = sorted(
            (scan(folder, model, rows, "rust", *flags) for _ in range(3)), key=itemgetter(0)
        )[1]
        if (first.models, first.findings, first.verdict) != (second.models, second.findings, "pass"):
            raise click.ClickException("The two scans did not give the same passing report.")
        yield f"  second scan  {warm}"
        alone = Cost(*map(mean, zip(before, half(), strict=True)))
        scaled = f" (scaled up from {sample} MB)" if sample < megabytes else ""
        yield f"  hf alone     {alone}{scaled}"
        speed, by_cpu = alone.wall / cold.wall, alone.cpu / cold.cpu
        yield f"  speed        {speed:.0%} of hf alone, {by_cpu:.0%} by CPU: {_judged(speed >= LEAST_SPEED)}"
        gain, by_cpu = cold.wall / warm.wall, cold.cpu / warm.cpu
        yield f"  cache        {gain:.1f}× faster, {by_cpu:.1f}× by CPU: {_judged(gain >= LEAST_SPEEDUP)}"
        if plant:
            found = _rows_in_error(scan(folder, model, rows, "tokenizers", *flags)[1], folder)
            is_found = found == [f"orders.csv, line {line}"]
            yield f"  planted row  line {line}; named {found}: {_judged(is_found)}"


def _rows_in_error(report: Report, folder: Path) -> list[str]:
    summary = report.models[0].scan
    assert summary is not None
    places = (place for each in report.findings if each.blocks for place in summary.places.get(each.id, []))
    return [place.removeprefix(f"{folder}/").partition(" (")[0] for place in places]


def all_differing(megabytes: int, model: str, peaks: list[float], *flags: str) -> Iterator[str]:
    """Measures a scan in which every row differs.

    transformers ignores TinyLlama's normalizer and `tokenizers` runs it, which changes every row's IDs.
    """
    rows = megabytes * ROWS_IN_A_MEGABYTE
    with tempfile.TemporaryDirectory(prefix="parity-bench-") as name:
        folder = Path(name)
        write_table(folder / "orders.csv", rows)
        file = shutil.copytree(model, folder / "model", copy_function=shutil.copyfile) / "tokenizer.json"
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {"normalizer": {"type": "Lowercase"}}))
        cost, report = scan(folder, str(file.parent), rows, "tokenizers", *flags)
        peaks.append(cost.peak)
        yield f"{rows:,} rows, {report.models[0].cells[1].differing:,} cases differ: {cost}"


def trained_rows(megabytes: int, model: str, peaks: list[float], *flags: str) -> Iterator[str]:
    """Measures a scan of prepared chats, of which one has its EOS masked."""
    with tempfile.TemporaryDirectory(prefix="parity-bench-") as name:
        folder = Path(name)
        file, written = folder / "rows.jsonl", ("--report", folder / "report.json", "--repro-dir", folder)
        rows, line = write_trained_rows(file, model, megabytes)
        cost, printed = measure(folder, "parity", "scan", model, file, "--backend", "rust", *flags, *written)
        report = read_report(folder / "report.json")
        if report.not_run or [each.rows for each in report.models[0].trained] != [rows]:
            raise click.ClickException(f"The scan did not check every row:\n{printed}")
        peaks.append(cost.peak)
        (summary,), found = report.models[0].trained, _rows_in_error(report, folder)
        yield f"{megabytes:,} MB of JSONL, {rows:,} rows, {summary.tokens:,} tokens"
        yield f"  scan         {cost}"
        yield f"  planted row  line {line}; named {found}: {_judged(found == [f'rows.jsonl, line {line}'])}"


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--mb", "sizes", multiple=True, type=click.IntRange(1), default=[100, 1000], show_default=True)
@click.option("--model", default=TINYLLAMA, show_default=True)
@click.option(
    "--hf-mb", type=click.IntRange(1), default=1 << 20, help="Time `hf` alone on no more than this."
)
@click.option("--plant/--no-plant", default=True, help="Look for the planted row in the smallest size.")
@click.option("--differing", is_flag=True, help="Measure only the memory, with every row differing.")
@click.option("--trained", is_flag=True, help="Scan rows that were prepared for a trainer, and no table.")
@click.argument("flags", nargs=-1)
def main(
    sizes: tuple[int, ...],
    model: str,
    hf_mb: int,
    plant: bool,
    differing: bool,
    trained: bool,
    flags: tuple[str, ...],
) -> None:
    """Measures `parity scan --backend rust`. FLAGS go to it, as in `--group-by customer`."""
    try:
        folder = str(resolve_model(model).folder)
    except ParityError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"{model}, {usable_cores()} cores, load {os.getloadavg()[0]:.1f} at the start")
    peaks: list[float] = []
    for size in sorted(sizes):
        plant = plant and not peaks and model == TINYLLAMA
        if trained or differing:
            lines = (trained_rows if trained else all_differing)(size, folder, peaks, *flags)
        else:
            lines = one_size(size, folder, hf_mb, plant, peaks, *flags)
        for line in lines:
            click.echo(line)
    if len(peaks) > 1:
        growth, times = peaks[-1] / peaks[0], max(sizes) / min(sizes)
        click.echo(f"memory: {growth:.2f}× the peak at {times:g}× the data: {_judged(growth <= MOST_GROWTH)}")


if __name__ == "__main__":
    main()
