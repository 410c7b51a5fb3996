"""The virtual environment of the GitHub action. `plan` names it after all that it depends on, and `install`
builds it, unless the cache or an earlier step has brought it.

It sees the packages that the job has installed, such as a vLLM plug-in or a pinned transformers.
"""

import hashlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
# After an earlier use of the action, `python` is a link in that use's environment.
PYTHON = os.path.realpath(sys.executable)
PIP = (PYTHON, "-P", "-m", "pip", "--disable-pip-version-check")
READY = "parity-ready"


def plan():
    vllm, wheel = _vllm_version(os.environ["SERVED"].strip()), os.environ["WHEEL"].strip()
    package = _fetch(wheel) if wheel else SOURCE
    temporary = Path(os.environ["RUNNER_TEMP"])
    machine = PYTHON, sys.version, platform.machine(), platform.libc_ver(), temporary
    digest = hashlib.sha256(repr((machine, vllm, _ask_pip("list", "--format=freeze"))).encode())
    for path in [package] if wheel else _source_files():
        digest.update(path.name.encode() + path.read_bytes())
    key = f"tokenizer-parity-{digest.hexdigest()[:32]}"
    missing = str(not (temporary / key / READY).exists()).lower()
    _set_outputs(key=key, folder=temporary / key, package=package, vllm=vllm, missing=missing)


def install():
    folder = Path(os.environ["FOLDER"])
    if not (folder / READY).exists():
        _run(PYTHON, "-P", "-m", "venv", "--clear", "--without-pip", "--system-site-packages", folder)
        packages = f"{os.environ['PACKAGE']}[vllm]", f"vllm=={os.environ['VLLM']}"
        # pip's cache would keep a second copy of torch and CUDA, for which a hosted runner has no room.
        _run(*PIP, "--python", folder / "bin" / "python", "install", "--no-cache-dir", *packages)
        (folder / READY).touch()
        _set_outputs(installed="true")
    with Path(os.environ["GITHUB_PATH"]).open("a") as paths:
        print(folder / "bin", file=paths)


def _vllm_version(served):
    if not served:
        print("::warning::The newest vLLM is checked. Set vllm-version to the one that you serve.")
        # Its number goes into the key, or the cache would keep an older one.
        return _ask_pip("index", "versions", "vllm").partition("(")[2].partition(")")[0]
    if not re.fullmatch(r"v?\d[\w.!*+-]*", served):
        sys.exit('vllm-version is not a version. Write it as in "0.36.0".')
    return served.partition("+")[0]


def _fetch(wheel):
    """pip picks this machine's wheel. It is given no index, where the name might be someone else's."""
    folder = Path(tempfile.mkdtemp(dir=os.environ["RUNNER_TEMP"]))
    _run(
        *PIP,
        *("download", "--no-index", "--no-deps", "--only-binary=:all:", "tokenizer-parity"),
        *(f"--find-links={wheel}", f"--dest={folder}"),
        failure="`wheel` has no wheel of tokenizer-parity for this machine. Name a file, a folder or a URL.",
    )
    return next(folder.iterdir())


def _source_files():
    patterns = "pyproject.toml", "Cargo.*", "parity/**/*", "rust_core/**/*"
    found = (path for pattern in patterns for path in SOURCE.glob(pattern))
    return sorted(path for path in found if path.is_file() and path.suffix != ".pyc")


def _ask_pip(*arguments):
    return _run(*PIP, *arguments, stdout=subprocess.PIPE)


def _run(*command, stdout=None, failure="The environment could not be set up. The reason is above."):
    done = subprocess.run(command, stdout=stdout, text=True, check=False)
    if done.returncode:
        sys.exit(failure)
    return done.stdout


def _set_outputs(**outputs):
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


if __name__ == "__main__":
    {"plan": plan, "install": install}[sys.argv[1]]()
