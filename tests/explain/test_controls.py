"""A proof holds only if the same steps, with no edit, still show the mismatch."""

import pickle
from pathlib import Path

import msgspec
import pytest

from parity.backends import LoadOptions, Local
from parity.cases import Answer, Chat, Encode
from parity.compare import Mismatch, Pair
from parity.explain import Comparison
from parity.explain.causes.pipeline import edit_reproduces
from parity.explain.causes.templates import explain_by_template
from parity.explain.diagnose import diagnose
from parity.models.locate import find_model
from tests.findings import errors, faulty


@pytest.fixture
def comparison(pool, tiny_model):
    sides = (pool.load(name, find_model(str(tiny_model)), LoadOptions()) for name in ("hf", "rust"))
    return Comparison(Pair(*sides), pool, LoadOptions())


def test_a_text_that_is_also_one_of_our_probes_passes(check, tiny_model, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("Around 14:50, at 6.2 m 🌊\n", encoding="utf-8")
    assert check(tiny_model, suites=["chat"], texts=[{"file": str(texts)}]).verdict == "pass"


def test_an_answer_cannot_be_changed():
    answer = Answer([1, 2], mask=[0, 1])
    copies = (
        pickle.loads(pickle.dumps(answer)),
        msgspec.json.decode(msgspec.json.encode(answer), type=Answer),
    )
    for each in (answer, *copies):
        longer = each.ids
        longer += [3]
        for change in (each.ids.pop, each.ids.reverse, each.mask.clear):
            with pytest.raises(TypeError, match="change a copy"):
                change()
        assert (longer, each.ids, each.mask) == ([1, 2, 3], [1, 2], [0, 1])


def test_nothing_is_proven_of_an_answer_that_the_reference_does_not_give(comparison):
    case = Encode("Around 14:50, at 6.2 m 🌊")
    right = comparison.other.ask(case)
    found = diagnose(comparison, Mismatch(case, Answer([*right.ids, 1]), right))
    assert [each.proof for each in found] == [None]


def test_a_pipeline_proves_nothing_unless_it_is_the_references(comparison):
    ours, case = comparison.reference_pipeline(), Encode("The Tide")
    edited = ours.replacing(normalizer={"type": "Lowercase"})
    expected, actual = Local(ours).ask(case), Local(edited).ask(case)
    assert edit_reproduces(ours, edited, Mismatch(case, expected, actual))
    assert not edit_reproduces(ours, edited, Mismatch(case, Answer([*expected.ids, 1]), actual))


def test_no_template_argument_is_blamed_where_the_text_is_the_same(comparison):
    chat = Chat([{"role": "user", "content": "Tide?"}])
    expected = comparison.reference.ask(chat)
    mismatch = Mismatch(chat, expected, Answer(expected.ids[1:], expected.text))
    assert explain_by_template(comparison, mismatch, chat) is None


def test_no_key_is_blamed_for_what_any_copy_of_the_folder_cures(check, copy_of, plug_in):
    folder = copy_of("tiny").set(fix_mistral_regex=True)
    fault = f"ids = ids[1:] if self.folder.endswith({Path(folder.path).name!r}) else ids"
    source = faulty(fault).replace("model):", 'model):\n        self.folder = model["folder"]')
    found = errors(check(folder, backends=[plug_in("by_name", source)], suites=["tabular"]))
    assert found and "regex-patched" not in {each.cause for each in found}
