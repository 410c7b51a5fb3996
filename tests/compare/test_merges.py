"""`harmless` is a claim about every text, so on tiny vocabularies every text is tried."""

import json
import random
from itertools import product

import pytest
from tokenizers import Tokenizer, models

from parity.compare.changes import merges
from parity.models.pipeline import Pipeline

TEXTS = ["".join(letters) for length in range(1, 8) for letters in product("abc", repeat=length)]


def pipeline(tokens, pairs):
    return Pipeline.parse(
        Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, pairs)).to_str()
    )


def encoded(built):
    return [[token.id for token in built.tokenizer.model.tokenize(text)] for text in TEXTS]


@pytest.mark.slow
def test_what_is_called_harmless_is_and_what_differs_gets_an_example():
    draw, verdicts = random.Random(0), []
    for _ in range(200):
        tokens, pairs = list("abc"), []
        while len(pairs) < 7:
            pair = (draw.choice(tokens), draw.choice(tokens))
            if pair not in pairs and len("".join(pair)) <= 4:
                pairs.append(pair)
                tokens = list(dict.fromkeys([*tokens, "".join(pair)]))
        if draw.random() < 0.5:
            draw.shuffle(pairs)  # Real lists use a product before the merge that makes it, too.
        changed = pairs.copy()
        moved = changed.pop(draw.randrange(7))
        if draw.random() < 0.8:
            changed.insert(draw.randrange(7), moved)
        old, new = pipeline(tokens, pairs), pipeline(tokens, changed)
        same, claimed = encoded(old) == encoded(new), merges.harmless(old, new) is not None
        assert same or not claimed, json.dumps([pairs, changed])
        verdicts.append((same, claimed or any(map(any, merges.fragments(old, new)))))
    assert sum(same for same, _ in verdicts) > 30
    assert all(decided for same, decided in verdicts if not same)
    assert sum(decided for _, decided in verdicts) > 0.8 * len(verdicts)
