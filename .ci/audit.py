"""usage: audit.py FOLDER. Checks the contents, the tags and the ABI of the sdist and the wheel there."""

import platform
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

SOURCES = "parity", "rust_core/src", "rust_core/python", "rust_core/build.rs", "rust_core/Cargo.toml"
AT_THE_TOP = {"Cargo.lock", "Cargo.toml", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def tracked(*paths):
    return set(output_of("git", "ls-files", "-z", *paths).split("\0")[:-1])


def compare(archive, found, expected):
    yield from (f"{archive.name} lacks {name}" for name in sorted(expected - found))
    yield from (f"{archive.name} holds {name}, and should not" for name in sorted(found - expected))


def problems(sdist, wheel):
    with tarfile.open(sdist) as archive:
        found = {each.name.partition("/")[2] for each in archive if each.isfile()}
    yield from compare(sdist, found, tracked(*SOURCES) | AT_THE_TOP)

    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    yield from compare(wheel, found, tracked("parity") | {"parity/_native.abi3.so"})

    system = "manylinux_2_17" if sys.platform == "linux" else r"macosx_\d+_\d+"
    tag = f"{system}_{platform.machine()}"
    if not re.search(rf"-cp311-abi3-(.*\.)?{tag}\.", wheel.name):
        yield f"{wheel.name} is not tagged cp311-abi3-{tag}"
    # It names the oldest tag that the wheel's symbols and libraries allow.
    if sys.platform == "linux" and f'tag: "{tag}"' not in " ".join(
        output_of("auditwheel", "show", wheel).split()
    ):
        yield f"auditwheel does not find {wheel.name} consistent with {tag}"
    if subprocess.run(["abi3audit", "--strict", "--summary", wheel], check=False).returncode:
        yield f"{wheel.name} calls more than the stable ABI of Python 3.11"


if __name__ == "__main__":
    (sdist,), (wheel,) = (Path(sys.argv[1]).glob(pattern) for pattern in ("*.tar.gz", "*.whl"))
    sys.exit("\n".join(problems(sdist, wheel)) or None)
