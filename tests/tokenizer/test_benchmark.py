"""The benchmark's checks and arithmetic. Nothing here asserts a speed."""

import random
from xml.etree import ElementTree

import pytest

from benchmarks import chart, race, table, training
from benchmarks.cells import CELLS
from benchmarks.engines import ENGINES, OURS, REFERENCE
from benchmarks.estimate import Ratio
from parity.errors import ParityError


@pytest.fixture
def run(load, tmp_path, monkeypatch):
    """Races real processes, on a small model and corpus, with the reference from this environment."""
    model, text = tmp_path / "tokenizer.json", tmp_path / "text"
    model.write_text(load("family llama3").json)
    text.write_text("one record, 12\nand another, é\n", "utf-8")
    monkeypatch.setattr(race, "model_file", lambda name: model)
    monkeypatch.setattr(race, "corpus", lambda name: text)
    monkeypatch.setattr(ENGINES[REFERENCE], "requirements", ())

    def one_round(name, field=None):
        field = field or [race.Entry(engine, CELLS[name].job) for engine in (REFERENCE, OURS)]
        race.run_round(CELLS[name], "SmolLM3", field)
        return field

    return one_round


@pytest.mark.parametrize("name", ["lists", "flat", "english", "single", "load"])
def test_both_sides_give_the_same_ids(run, name):
    reference, ours = run(name)
    assert len(reference.costs) == len(ours.costs) == 1
    assert len(ours.digest) == 64
    assert (ours.digest, ours.size) == (reference.digest, reference.size)


def test_other_ids_than_the_reference_stop_the_run(run, load, tmp_path):
    field = run("flat")
    (tmp_path / "tokenizer.json").write_text(load("family llama2").json)
    with pytest.raises(ParityError, match="our result differs"):
        run("flat", field)


def test_a_loss_is_shown_as_one():
    def entry(engine, *costs, digest="same", failure=""):
        return race.Entry(engine, "flat", "1.0", list(costs), 1_000_000, digest, failure)

    field = [
        entry(REFERENCE, 1.0),
        entry(OURS, 0.04, 0.02),
        entry("gigatoken", 0.01, 0.03, digest="other"),
        entry("fastokens", failure="it cannot"),
        entry("tiktoken", 0.03),  # It left the race after the round in which ours was slowest.
    ]
    results = {"SmolLM3": {"flat": field}}
    text = table.markdown(results, [])
    assert "| 33.3 | 50.0 gigatoken (other result) | 1.00 | **0.88×** | 0.56–1.19 | 2× **short** |" in text
    assert "fastokens on SmolLM3: `it cannot`" in text
    assert {"33.3 parity", "50.0 gigatoken"} <= set(ElementTree.fromstring(chart.svg(results)).itertext())


@pytest.mark.parametrize("rounds", range(1, 10))
def test_a_ratio_lies_inside_its_own_spread(rounds):
    rng = random.Random(rounds)
    for _ in range(200):
        ratio = Ratio.of(*([rng.lognormvariate(0, 1) for _ in range(rounds)] for _ in range(2)))
        assert ratio.low <= ratio.value * (1 + 1e-12) and ratio.value <= ratio.high * (1 + 1e-12)


def test_a_race_of_trainers_shows_a_loss_as_one(tmp_path):
    letters = str.maketrans("0123456789", "ghijklmnop")
    (path := tmp_path / "text").write_text(
        " ".join(f"{number:x}" for number in range(60_000)).translate(letters)
    )
    race = training.Race("Words", path, 8192, 1, [training.Entry(training.OURS)])
    race.run_round()
    race.entries.append(training.Entry("rustbpe", [race.entries[0].seconds[0] / 2]))
    assert race.speeds()[-2:] == ["**0.50×**", "1× **short**"]
