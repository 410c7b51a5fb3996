"""A program that was written against 0.1.0 keeps working. A later release may only add."""

import copy
import hashlib
import json
from functools import reduce
from pathlib import Path

import click
import pytest

import parity
from tests.release import surface
from tests.release.setups import LISTENING, RELEASE

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((RELEASE / "surface.json").read_text())


@pytest.fixture(scope="module")
def current(settings_types):
    return surface.describe(ROOT, RELEASE / "model", *settings_types)


def test_nothing_that_was_released_is_gone_or_changed(current):
    assert list(surface.losses(RELEASED, current)) == []


def test_the_public_names():
    released = """Artifact BPETokenizer InputError ParityError ParityFixture Tokenizer
        UnsupportedTokenizerError load_artifact maybe_patch patch_transformers records_to_jsonl
        require_parity save_artifact swap unpatch_transformers"""
    assert set(released.split()) <= {name for name in parity.__all__ if getattr(parity, name)}
    assert isinstance(parity.__version__, str)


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
        ("names/InputError/is a", ["ParityError", "Exception", "BaseException", "object"]),
        ("names/Tokenizer/encode/add_special_tokens/default", "True"),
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
    ("later", "breaks"),
    [
        (lambda text, special=False, more=None, *, other=1: None, False),
        (lambda text="", special=False: None, False),
        (lambda string, special=False: None, True),
        (lambda text, more=None, special=False: None, True),
        (lambda text, *, special=False: None, True),
        (lambda text, /, special=False: None, True),
        (lambda text, special=True: None, True),
        (lambda text, special=False, *, other: None, True),
    ],
)
def test_a_signature_may_only_grow(later, breaks):
    released = surface.describe_callable(lambda text, special=False: None)
    assert any(surface.losses(released, surface.describe_callable(later))) == breaks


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
