import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from parity.cases import Encode
from parity.cases.suites import suites_for, vocabulary
from parity.cases.suites.boundaries import class_edges, scalars, unicode_suite
from parity.models import resolve_model
from parity.models.pipeline import Pipeline, as_written
from parity.run import Target
from parity.run.session import Session


@pytest.fixture
def session(pool, model_folder):
    return lambda **target: Session(Target(model=str(model_folder("smollm2")), **target), pool).suites


@pytest.mark.parametrize("name", ["tabular", "grouped", "time-series", "fuzz"])
def test_the_seed_alone_decides_the_cases(session, name):
    assert session().build(name).cases == session().build(name).cases != session(seed=1).build(name).cases


def test_each_suite_encodes_or_streams_and_decodes(session):
    built = session()
    for name in set(suites_for("text")) - {"streaming", "turns"}:
        assert {case.operation for case in built.build(name).cases} >= {"encode", "decode", "stream"}, name


def test_the_stated_coverage_is_what_the_reference_produces(session, pool, model_folder):
    built = session()
    suite = built.build("vocabulary")
    reference = Session(Target(model=str(model_folder("smollm2"))), pool).sides.reference()
    texts = [each.text for each in suite.cases if isinstance(each, Encode)]
    produced = {token for ids in reference.encode(texts) for token in ids}
    assert len(produced) == suite.coverage.entries_encoded > 0.995 * suite.coverage.entries
    assert suite.coverage.merges_fired > 0.995 * suite.coverage.merges_live


@pytest.mark.parametrize("unknown", [None, "?"])
@pytest.mark.parametrize("more", [[], ["\0"]])
def test_an_entry_that_only_a_lookup_of_the_whole_word_gives_is_not_live(unknown, more):
    entries = {token: at for at, token in enumerate(["a", "b", "c", "ab", "bc", "abc", "?", *more])}
    merges = [("b", "c"), ("a", "b"), ("ab", "c")]
    tokenizer = Tokenizer(models.BPE(entries, merges, unk_token=unknown, ignore_merges=True))
    assert vocabulary.live_tokens(Pipeline.parse(tokenizer.to_str())) == {entries["ab"], entries["bc"]}


def test_words_with_no_separator_cover_as_much_in_less_text(tiny_model, monkeypatch):
    pipeline = as_written(resolve_model(tiny_model))
    texts, coverage = vocabulary.sweep(pipeline)
    monkeypatch.setattr(vocabulary, "_MANY", 100)
    shorter, same = vocabulary.sweep(pipeline)
    assert same == coverage and len("".join(shorter)) < len("".join(texts))


def test_full_depth_holds_every_scalar_value(session):
    cases = unicode_suite(session(depth="full").inputs()).cases
    assert len(set().union(*(case.text for case in cases if isinstance(case, Encode)))) == 0x110000 - 0x800


@pytest.mark.parametrize("name", [r"\p{Lu}", r"\p{Cn}", r"\s", r"\w", r"\p{Han}"])
def test_the_unicode_suite_holds_both_ends_of_every_run_of_a_class(name):
    characters = "".join(scalars(range(0x34000)))
    runs = pre_tokenizers.Split(Regex(f"{name}+"), "isolated").pre_tokenize_str(characters)
    ends = {run[end] for run, _ in runs for end in (0, -1)} - {characters[-1]}
    assert len(ends) > 10 and ends <= set(class_edges())
