"""The swap's tests again, under transformers 4.57 and the older `tokenizers` that it brings."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".envs" / "transformers4" / "bin" / "python"


@pytest.mark.skipif(not PYTHON.exists(), reason="there is no .envs/transformers4: run `make setup`")
@pytest.mark.slow
def test_the_swap_and_the_patch(folder):
    version = [PYTHON, "-c", "import importlib.metadata as m; print(m.version('transformers'))"]
    assert subprocess.check_output(version, text=True).startswith("4.57")
    files = ["tests/tokenizer/test_swap.py", "tests/tokenizer/test_patching.py"]
    result = subprocess.run(
        [PYTHON, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files],
        cwd=ROOT,
        # That environment has no mistral-common to take the file from.
        env=os.environ | {"PARITY_TEST_SENTENCEPIECE": str(folder("sentencepiece source"))},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
