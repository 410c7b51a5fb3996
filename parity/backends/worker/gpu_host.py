"""Tells a machine that has no GPU from one whose GPU an engine cannot use yet, and says what to install."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig

NO_GPU = "there is no GPU here. With a CPU build of vLLM, pass --device cpu"
_OLDEST_DRIVER = {"12": 525, "13": 580}
"""For each major version of CUDA, the first NVIDIA driver that runs it."""
_RUN_A_KERNEL = "import torch; torch.ones(1, device='cuda').add(1).item()"


def _run(*command: str, given: str = "") -> tuple[bool, str]:
    """Returns whether a command succeeded, and what it printed."""
    try:
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    except OSError as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout + done.stderr).strip()


def _ask_driver() -> tuple[bool, str]:
    return _run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")


def driver_version() -> str | None:
    answered, said = _ask_driver()
    return said.split()[0] if answered and said else None


def has_gpu() -> bool:
    """Tells whether there is a GPU that is meant to be used, whether or not its driver works."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or shutil.which("nvidia-smi") is None:
        return False
    return "No devices were found" not in _ask_driver()[1]


def _cuda_problem(cuda: str | None) -> str | None:
    if cuda is None:
        return "torch was built without CUDA. Install vLLM's usual wheel, with the torch that it asks for"
    # In a child, which sees the libraries that vLLM put on the path, and whose end frees the GPU.
    worked, said = _run(sys.executable, "-P", "-c", _RUN_A_KERNEL)
    if worked:
        return None
    print(said, file=sys.stderr)
    answered, driver = _ask_driver()
    if not answered:
        return f"its driver does not answer ({driver}). Fix the driver, until nvidia-smi works"
    major, oldest = driver.partition(".")[0], _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if major.isdigit() and int(major) < oldest:
        return (
            f"its driver is {driver.split()[0]}, and torch's CUDA {cuda} needs {oldest} or later. "
            "Upgrade the driver, or name a vLLM that was built for an older CUDA with --engine-python"
        )
    errors = [line for line in said.splitlines() if "Error: " in line]
    return f"torch cannot run a kernel on it ({errors[-1] if errors else 'it crashed'})"


def _compiler_problem() -> str | None:
    """Triton compiles a Python extension when the engine starts, with the compiler that is chosen here."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None or shutil.which(compiler) is None:
        return "Triton needs a C compiler. Install gcc, or name a compiler in CC"
    headers = sysconfig.get_paths("posix_prefix")["include"]
    worked, said = _run(compiler, "-fsyntax-only", f"-I{headers}", "-xc", "-", given="#include <Python.h>\n")
    if worked:
        return None
    print(said, file=sys.stderr)
    package = f"python{sysconfig.get_python_version()}-dev"
    return f"Triton needs to compile against Python.h, and {compiler} cannot. Install {package} and libc6-dev"


def why_no_engine(cuda: str | None) -> str | None:
    """Returns all that would stop an engine on this machine's GPU. `cuda` is the version in torch."""
    if not has_gpu():
        return NO_GPU
    problems = [each for each in (_cuda_problem(cuda), _compiler_problem()) if each]
    return f"the GPU cannot be used yet: {'. Also, '.join(problems)}" if problems else None
