"""Makes a virtual environment for each peer, since several pin the same package differently."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = ROOT / ".envs"


def python_with(name: str, *requirements: str) -> Path:
    """Returns the interpreter of an environment that has these requirements, and makes it if need be."""
    folder = ENVIRONMENTS / f"bench-{name}"
    python, receipt = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if receipt.exists() and receipt.read_text() == wanted:
        return python
    print(f"Installing {', '.join(requirements)}", file=sys.stderr)
    uv = shutil.which("uv")
    subprocess.run(
        [sys.executable, "-m", "venv", "--clear", *(["--without-pip"] if uv else []), folder], check=True
    )
    install = [str(python), "-m", "pip", "install"]
    if uv:
        install = [uv, "pip", "install", "--compile-bytecode", "--python", str(python)]
    subprocess.run([*install, "--quiet", *requirements], check=True)
    receipt.write_text(wanted)
    return python
