"""`make versions`: three models on every release of transformers since 4.57.6, which takes minutes."""

import re
import subprocess
import sys

from parity.backends.environments import kept_environments

CHANGES = {
    "TinyLlama/TinyLlama-1.1B-Chat-v1.0": "5.0.0",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "5.3.0",
    "allenai/OLMo-2-0425-1B-Instruct": "5.6.0, 5.13.0",
}


def versions(*flags, **streams):
    command = [sys.executable, "-m", "parity", "versions", *CHANGES, "--of=transformers", "--from=4.57.6"]
    return subprocess.run(
        [*command, "--suite=chat", "--suite=edge", *flags],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
        **streams,
    )


def test_each_known_change_is_found_and_no_other():
    done = versions()
    print(done.stdout)
    assert done.returncode == 1
    assert re.findall(r"(?m)^IDs change at ([\d., ]+)\.", done.stdout) == list(CHANGES.values())
    assert len(kept_environments()) > 50
    assert "every release is installed already" in versions("--dry-run", stderr=subprocess.PIPE).stderr
