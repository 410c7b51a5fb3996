import subprocess
import sys
from pathlib import Path

from parity.report import read_report
from parity.smoke.cells import PARTS

REPORTS = Path(".parity") / "smoke"


def smoke(name, model, *arguments):
    """Runs `parity smoke`, keeps its report and its log, and returns the report with the engine's cells."""
    path = REPORTS / f"{name}.json"
    path.unlink(missing_ok=True)
    command = [
        sys.executable,
        "-m",
        "parity",
        "smoke",
        str(model),
        "--tokenizer-mode",
        "hf",
        "--report",
        str(path),
        "--repro-dir",
        str(REPORTS / name),
    ]
    subprocess.run([*command, *map(str, arguments)], check=False)
    report = read_report(path)
    cells = [cell for cell in report.models[0].cells if cell.backend == "vllm-engine"]
    assert [cell.suite for cell in cells] == [f"smoke:{part}" for part in PARTS]
    return report, cells
