"""What a report or a repro file records of the machine that made it."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from parity.backends.variables import current_variables
from parity.report import Environment

_PACKAGES = ("tokenizer-parity", "pandas", "hypothesis", "tokenizers")


def this_environment() -> Environment:
    packages = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    return Environment(
        platform.python_version(), f"{platform.system()} {platform.machine()}", packages, current_variables()
    )
