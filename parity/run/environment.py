"""What a report or a repro file records of the machine that made it."""

import platform

from parity.backends.variables import current_variables, package_version
from parity.report import Environment

_PACKAGES = ("tokenizer-parity", "pandas", "hypothesis", "tokenizers")


def this_environment() -> Environment:
    packages = {name: version for name in _PACKAGES if (version := package_version(name))}
    return Environment(
        platform.python_version(), f"{platform.system()} {platform.machine()}", packages, current_variables()
    )
