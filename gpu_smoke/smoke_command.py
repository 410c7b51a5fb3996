import subprocess
import sys
from pathlib import Path

from parity.records import MODES
from parity.report import read_report

REPORTS = Path(".parity") / "smoke"


def smoke(name, model, *arguments):
    """Runs `parity smoke`, keeps its report, and returns that with the engine's cells."""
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
    ]
    subprocess.run([*command, *map(str, arguments)], check=False)
    report = read_report(path)
    cells = [cell for cell in report.models[0].cells if cell.backend == "vllm-engine"]
    assert [cell.suite for cell in cells] == [f"smoke:{mode}" for mode in MODES]
    return report, cells
