"""A folder that `save_to_disk` wrote gives the rows that `load_from_disk` gives."""

from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_from_disk

from parity.data import ReadOptions, read_texts
from parity.errors import InputError

TEXTS = Dataset.from_dict({"text": list("abcdef")})


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_caches_and_older_shards_are_left_out_and_named():
    TEXTS.save_to_disk("saved", num_shards=3)
    TEXTS.select(range(4)).save_to_disk("saved", num_shards=2)
    load_from_disk("saved").map(lambda row: {"text": "mapped"}).shuffle(seed=0)
    assert len(list(Path("saved").glob("*.arrow"))) == 7
    data = read_texts(["saved"], ReadOptions())
    assert data.items == list(load_from_disk("saved")["text"]) == list("abcd")
    assert data.place(2) == "saved/data-00001-of-00002.arrow, row 1"
    (note,) = data.notes
    assert note.count("cache-") == 2 and note.count("of-00003") == 3


def test_a_split_that_was_dropped_is_left_out():
    DatasetDict(old=TEXTS, train=TEXTS).save_to_disk("saved")
    DatasetDict(train=TEXTS.select([0]), test=TEXTS.select([1])).save_to_disk("saved")
    data = read_texts(["saved"], ReadOptions())
    assert (data.items, data.notes[0].endswith(": old.")) == (["b", "a"], True)


def test_a_missing_shard_or_a_damaged_list_is_an_error():
    TEXTS.save_to_disk("saved", num_shards=2)
    Path("saved/data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match=r"state\.json lists 'data-00001-of-00002\.arrow', which is missing"):
        read_texts(["saved"], ReadOptions())
    Path("saved/state.json").write_text('{"_data_files": [')
    with pytest.raises(InputError, match=r"state\.json is damaged"):
        read_texts(["saved"], ReadOptions())


@pytest.mark.parametrize("state", ["[1]", '{"step": 3}', "", '{"splits": ["train"]}'])
def test_another_programs_state_changes_nothing(save, state):
    save("d/state.json", state)
    save("d/a.txt", "tide")
    assert read_texts(["d"], ReadOptions()).items == ["tide"]
