"""The short form of the test of composed faults. `make composed` runs the long one."""

from collections import Counter

import pytest

from tests.run.composed import Bench


@pytest.mark.xdist_group("oracle")
def test_the_gate_blocks_whatever_the_oracle_sees(tmp_path, pool, oracle):
    bench = Bench(tmp_path, pool, oracle)
    demands, problems = zip(*map(bench.judge, range(50)), strict=True)
    assert not any(problems), "\n".join(filter(None, problems))
    counts = Counter(demands)
    assert counts["a difference blocks"] >= 20 and counts["harmless passes"] >= 5, counts
