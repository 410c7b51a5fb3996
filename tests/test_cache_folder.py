"""The cache stays where 0.1.0 kept it, on Linux and on macOS."""

import os
import subprocess
import sys

import pytest

# platformdirs chooses its rules when it is imported, so each platform needs a process of its own.
SCRIPT = """
import sys
from unittest.mock import patch

import msgspec

with patch("sys.platform", sys.argv[1]):
    import platformdirs
    from parity.storage import cache_folder

    print(cache_folder(), platformdirs.user_cache_dir())
"""


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "/home/ada/.cache/tokenizer-parity"),
        ({"XDG_CACHE_HOME": "/fast"}, "/fast/tokenizer-parity"),
        ({"XDG_CACHE_HOME": "/fast", "PARITY_CACHE_DIR": "~/tokens"}, "/home/ada/tokens"),
    ],
)
def test_the_place_of_the_cache(platform, variables, place):
    environment = os.environ | {"HOME": "/home/ada", "XDG_CACHE_HOME": "", "PARITY_CACHE_DIR": ""} | variables
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, platform], env=environment, text=True)
    ours, platforms_own = printed.split()
    assert ours == place
    assert ("Library/Caches" in platforms_own) == (platform == "darwin" and not variables)
