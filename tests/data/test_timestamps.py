"""Day and month order in a time series, and errors that name the user's line."""

import pandas as pd
import pytest

from parity.data import ReadOptions, read_table
from parity.errors import InputError
from parity.records import TableOptions, arrange


def order(times, date_order=None):
    options = TableOptions("time-series", timestamp="time", date_order=date_order)
    return arrange(pd.DataFrame({"time": times}), options, "t").rows


@pytest.mark.parametrize("form", ["{}/{}/2026", "{}.{}.26", "{}-{}-2026 14:30", "{}/{}/2026 2:30:00 PM"])
def test_an_ambiguous_order_needs_the_flag(form):
    times = [form.format("01", "02"), form.format("02", "01")]
    with pytest.raises(InputError, match=r"t, row 1: .*--date-order"):
        order(times)
    assert order(times, "month-first") == [0, 1]
    assert order(times, "day-first") == [1, 0]


@pytest.mark.parametrize(
    "times",
    [
        ["01/02/2026", "13/01/2026"],
        ["13/02/26", "14/01/26"],
        ["02/01/2026", "01/13/2026"],
        ["2026/02/01", "2026/01/02"],
        ["1 May 2026", "2 Jan 2026"],
        ["1 Feb 2026", "2 Jan 2026"],
        ["1:00 PM", "11:00 AM"],
        ["2026-03-01T00:30:00Z", "2026-03-01T01:00:00+02:00"],
    ],
)
def test_an_evident_order_needs_none(times):
    assert order(times) == [1, 0]


def test_a_date_against_the_order_is_refused():
    with pytest.raises(InputError, match=r"row 2: .* not a month-first time"):
        order(["01/02/2026", "13/01/2026"], "month-first")
    with pytest.raises(InputError, match="not a time in the format of the other rows"):
        order(["13/01/26", "01/13/26"])


def test_errors_and_records_name_the_line(save):
    options = TableOptions("time-series", timestamp="TIME")
    table = read_table([save("t.csv", "Title\n\nn,time\n1,2026-03-02\n\n2,2026-03-01\n")], ReadOptions())
    assert arrange(table.items, options, table.name, table.place).place(0) == "t.csv, line 6"
    table = read_table([save("t.csv", "n,time\n1,2026-03-02\n\n2,soon\n")], ReadOptions())
    with pytest.raises(InputError, match=r"t\.csv, line 4: 'soon'"):
        arrange(table.items, options, table.name, table.place)
