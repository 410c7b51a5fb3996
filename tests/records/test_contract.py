import pandas as pd
import pytest

import parity
from parity.errors import InputError
from parity.models.profiles import PROFILES
from parity.records import TableOptions, arrange, build_frames

PROFILE = PROFILES["tinyllama"]


def by_character(texts, add_special_tokens=False):
    return [list(map(ord, text)) for text in texts]


def test_no_rows_give_no_bytes():
    assert parity.records_to_jsonl(pd.DataFrame({"a": []})) == ""


def test_records_are_split_on_lf_alone():
    layout = arrange(pd.DataFrame({"a": ["x\u2028y\u0085z"]}), TableOptions(), "t")
    assert layout.records == ['{"a":"x\u2028y\u0085z"}\n']


def test_a_name_used_twice_is_refused():
    with pytest.raises(InputError, match="'a' is used twice"):
        parity.records_to_jsonl(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TableOptions(), r"t, row 2 takes 2009 tokens, and there is room for 1\d\d\d"),
        (TableOptions("grouped", "a"), "group 'x"),
    ],
)
def test_what_does_not_fit_is_named_with_both_numbers(options, message):
    layout = arrange(pd.DataFrame({"a": ["y", "x" * 2000]}), options, "t")
    with pytest.raises(InputError, match=message):
        build_frames(layout, PROFILE, by_character)


def test_a_record_that_exactly_fills_the_context_fits():
    short = build_frames(arrange(pd.DataFrame({"a": [""]}), TableOptions(), "t"), PROFILE, by_character)
    room = PROFILE.context - len(short.examples[0].input_ids)
    full = build_frames(
        arrange(pd.DataFrame({"a": ["x" * room]}), TableOptions(), "t"), PROFILE, by_character
    )
    assert len(full.examples[0].input_ids) == PROFILE.context


def test_a_column_of_lists_makes_no_groups():
    with pytest.raises(InputError, match="'tags' holds lists"):
        arrange(pd.DataFrame({"tags": [["a"], ["b"]]}), TableOptions("grouped", "tags"), "t")
