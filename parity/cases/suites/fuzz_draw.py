"""A script that prints Hypothesis's drawings for the fuzz suite: `fuzz_draw.py SEED COUNT`.

They suit any model: a number among a text's parts stands for one of its special tokens.
"""

import json
import sys

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

_ALPHABETS = (
    " \t\r\n\u00a0\u3000\u2028",
    "etaoinshr ETAS",
    "0123456789.,-",
    "'\"{}[]:,\\/<>|_!?",
    "éñßİ\u0301▁Ġ",
    "приветмир",
    "雪山の한",
    "🙂🦜\u200d\ufe0f",
)


def main() -> None:
    scalar = (st.integers(0, 0xD7FF) | st.integers(0xE000, 0x10FFFF)).map(chr)
    runs = [st.lists(st.sampled_from(each), min_size=1, max_size=6).map("".join) for each in _ALPHABETS]
    part = st.one_of(*runs, st.sampled_from(("'s", "'LL", " the", "\r\n")), scalar, st.integers(0, 11))
    token = st.tuples(st.booleans(), st.integers(0, 1 << 20))
    drawings: list[object] = []

    @seed(int(sys.argv[1]))
    @settings(
        max_examples=int(sys.argv[2]),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(st.lists(part, min_size=2, max_size=14), st.lists(token, min_size=1, max_size=10)))
    def draw(drawing: object) -> None:
        drawings.append(drawing)

    draw()
    json.dump(drawings, sys.stdout)


if __name__ == "__main__":
    main()
