"""What a report or a repro file records of the machine that made it."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version

from parity.backends import SWITCHES
from parity.report import Environment

_PACKAGES = ("tokenizer-parity", "pandas", "hypothesis", "tokenizers")


def this_environment() -> Environment:
    packages = {}
    for name in _PACKAGES:
        try:
            packages[name] = version(name)
        except PackageNotFoundError:
            continue
    switches = {name: os.environ.get(name) for name in SWITCHES}
    return Environment(
        platform.python_version(), f"{platform.system()} {platform.machine()}", packages, switches
    )
