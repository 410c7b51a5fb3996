"""A program that was written against 0.1.0 keeps working. A later release may only add."""

import copy
import hashlib
import json
import re
from functools import reduce
from pathlib import Path

import click
import pytest

import parity
from tests.release import surface
from tests.release.setups import LISTENING, RELEASE

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((RELEASE / "surface.json").read_text())
del RELEASED["names"]  # It also holds names that the manual never showed.
RELEASED["returned objects"] = {name: list(each) for name, each in RELEASED["returned objects"].items()}
DOCUMENTED = Path(__file__).with_name("documented.pyi").read_text()


@pytest.fixture(scope="module")
def current(settings_types):
    return surface.describe(ROOT, RELEASE / "model", *settings_types)


def test_nothing_that_was_released_is_gone_or_changed(current):
    assert list(surface.losses(RELEASED, current)) == []


@pytest.fixture(scope="module")
def python_api():
    return surface.python_api(ROOT)


def test_the_calls_that_the_manual_showed_still_work(python_api):
    assert surface.broken_calls(DOCUMENTED, python_api) == []


def test_the_public_names():
    assert set(re.findall(r"^(?:def|class) (\w+)", DOCUMENTED, re.M)) <= set(parity.__all__)
    assert all(getattr(parity, name) for name in parity.__all__)
    assert isinstance(parity.__version__, str)
    for error in (parity.InputError, parity.UnsupportedTokenizerError):
        assert issubclass(error, parity.ParityError) and issubclass(error, ValueError)


def test_no_stored_sample_was_edited():
    digests = json.loads((RELEASE / "digests.json").read_text())
    assert "formats/report-1.json" in digests
    now = {name: hashlib.sha256((ROOT / "tests" / name).read_bytes()).hexdigest() for name in digests}
    assert now == digests, "Users hold such files. Add a new sample, and leave the old one as it is."


@pytest.mark.slow
def test_a_plug_in_is_given_what_it_was_given(workspace, check):
    check(LISTENING["model"], backends=LISTENING["backends"], suites=LISTENING["suites"])
    released = json.loads((RELEASE / "plug_in.json").read_text())
    assert list(surface.losses(released, surface.heard_by_plug_in(workspace))) == []


@pytest.mark.parametrize(
    ("backend", "verdict"),
    [
        ("exact", "pass"),
        ("refusesaccents", "fail"),
        ("declines", "incomplete"),
        ("lackslibrary", "incomplete"),
    ],
)
def test_what_a_plug_in_raises_decides_the_verdict(workspace, check, backend, verdict):
    assert check("model", backends=[backend], suites=["edge"]).verdict == verdict


def test_a_plug_ins_packages_are_recorded(workspace, check):
    (model,) = check("model", backends=["exact"], suites=["tabular"]).models
    assert [list(each.versions) for each in model.backends if each.name == "exact"] == [["tokenizers"]]


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("commands/diff", None),
        ("commands/check/--verbose/spellings", ["--verbose"]),
        ("commands/check/--backend/repeats", None),
        ("commands/check/--depth/choices", ["quick"]),
        ("commands/check/--depth/default", "full"),
        ("commands/check/--context/least", 2),
        ("commands/check/--context/most", 4096),
        ("commands/gate/must be given", ["argument 1", "--model", "--require"]),
        ("pytest/options/--parity-model/action", "store"),
        ("suite file/tables/list/table/group_by", None),
        ("environment", []),
        ("action/inputs/require/default", "hf"),
    ],
)
def test_a_loss_is_noticed(place, value):
    *path, key = place.split("/")
    parent = reduce(dict.get, path, changed := copy.deepcopy(RELEASED))
    del parent[key]
    if value is not None:
        parent[key] = value
    assert {each.startswith(f"/{place} ") for each in surface.losses(RELEASED, changed)} == {True}


@pytest.mark.parametrize(
    ("now", "earlier"),
    [
        ("def swap(", "def exchange("),
        ("def encode_batch_flat(", "def encode_flat("),
        ("def load_report(path)", "def load_report(file)"),
        ("def diff(base, new,", "def diff(new, base,"),
        ("def load_artifact(folder, *,", "def load_artifact(folder,"),
        ("def save(self, path)", "def save(self, path=None)"),
        ("rows=256", "rows=128"),
        ("    verdict:", "    outcome:"),
    ],
)
def test_a_broken_call_is_noticed(python_api, now, earlier):
    assert surface.broken_calls(DOCUMENTED.replace(now, earlier), python_api)


@pytest.mark.parametrize(
    ("names", "settings", "breaks"),
    [
        (["-d", "--depth", "--thoroughness"], {"type": click.Choice(["quick", "full", "deep"])}, False),
        (["--depth"], {}, True),
        (["-d", "--depth"], {"required": True}, True),
        (["-d", "--depth"], {"default": "full"}, True),
    ],
)
def test_a_flag_may_only_grow(names, settings, breaks):
    def command_with(names, **changed):
        settings = {"type": click.Choice(["quick", "full"]), "default": "quick", **changed}
        return surface.describe_command(click.Command("check", params=[click.Option(names, **settings)]))

    assert any(surface.losses(command_with(["-d", "--depth"]), command_with(names, **settings))) == breaks
