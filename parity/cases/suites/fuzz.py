"""Texts and ID lists drawn by Hypothesis from the run's seed."""

import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

from parity.cases import Decode
from parity.cases.suites.suite import Suite, SuiteInputs, unique
from parity.errors import NotRunError
from parity.models.spelling import byte_token_ids
from parity.scratch import ScratchFolder

_EXAMPLES = {"quick": 120, "full": 3000}


@cache
def _drawings(seed: int, count: int) -> Any:
    # Hypothesis also draws on the constants of whatever modules are loaded, and keeps files in the
    # working directory. In a process of its own, the seed alone decides.
    with ScratchFolder() as scratch:
        drawn = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("fuzz_draw.py")), str(seed), str(count)],
            env=os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": str(scratch.path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if drawn.returncode:
        raise NotRunError(f"Hypothesis could not draw the cases: {drawn.stderr.strip()[-300:]}")
    return json.loads(drawn.stdout)


def suite(inputs: SuiteInputs) -> Suite:
    draw = partial(_drawings, inputs.seed, _EXAMPLES[inputs.depth])
    drawings = inputs.cached(("fuzz", draw.args), Any, draw, ["hypothesis"])
    special = inputs.special_texts(12) or [" "]
    texts = [
        "".join(part if isinstance(part, str) else special[part % len(special)] for part in parts)
        for parts, _ in drawings
    ]
    cases = inputs.round_trips(texts)
    size, bytes_ids = inputs.facts.size, byte_token_ids(inputs.pipeline) if inputs.pipeline else {}
    for _, draws in drawings:
        ids = [bytes_ids.get(number % 256, 0) if is_byte else number % size for is_byte, number in draws]
        cases += [Decode(ids), Decode(ids, True)]
    return Suite(unique(cases))
