"""The watch on `Dataset.select_columns` always ends, and changes nothing."""

import sys
from functools import wraps
from types import SimpleNamespace

import pytest

from parity.callback import packing


class Owner:
    """Stands for a callback, or for a trainer."""


@pytest.fixture
def dataset(monkeypatch):
    class Dataset:
        def select_columns(self, names):
            return names

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(Dataset=Dataset))
    monkeypatch.setattr(packing, "_waiting", set())
    return Dataset


def _prepare_dataset(self, data, packing=True, dataset_name="train"):
    return data.select_columns(["input_ids"])


def test_it_ends_with_the_last_callback_even_if_that_gets_no_trainer(dataset):
    before, used, dropped = dataset.select_columns, Owner(), Owner()
    packing.watch_packing(dropped)
    packing.watch_packing(used)()
    assert _prepare_dataset(trainer := Owner(), data := dataset()) == ["input_ids"]
    assert packing.before_packing(trainer) is data
    assert _prepare_dataset({"a trainer": "that cannot be a key"}, data) == ["input_ids"]
    del dropped
    assert dataset.select_columns is before


def test_another_librarys_wrapper_stays(dataset):
    stop = packing.watch_packing(callback := Owner())
    inner = dataset.select_columns
    theirs = dataset.select_columns = wraps(inner)(lambda *given: inner(*given))
    stop()
    assert dataset.select_columns is theirs and _prepare_dataset(callback, dataset()) == ["input_ids"]
