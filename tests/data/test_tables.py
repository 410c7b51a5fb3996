"""A table as people save it gives the clean one's records, or a message with the flag."""

import csv
import io
import json

import pandas as pd
import pytest

from parity.data import ReadOptions, open_table, read_table
from parity.errors import InputError
from parity.records import records_to_jsonl

ROWS = [["id", "name", "price"], ["1", "Café, big", "2.5"], ["2", "two\nlines", ""], ["3", 'a "b"; c', "4"]]
RECORDS = (
    '{"id":1,"name":"Café, big","price":2.5}\n'
    '{"id":2,"name":"two\\nlines","price":null}\n'
    '{"id":3,"name":"a \\"b\\"; c","price":4.0}\n'
)


def written(rows=ROWS, end="\n", **how):
    def line(row):
        text = io.StringIO()
        csv.writer(text, **how).writerow(row)
        return text.getvalue().removesuffix("\r\n") + end

    return "".join(map(line, rows))


def records(name, **options):
    return records_to_jsonl(read_table([name], ReadOptions(**options)).items)


SAVED = {
    "clean": written(),
    "bom": written().encode("utf-8-sig"),
    "utf-16": written(delimiter="\t", end="\r\n").encode("utf-16"),
    "utf-16-be": b"\xfe\xff" + written().encode("utf-16-be"),
    "utf-16 with no mark": written().encode("utf-16-le"),
    "utf-32": written().encode("utf-32"),
    "crlf": written(end="\r\n"),
    "cr": written(end="\r"),
    "no final line end": written()[:-1],
    "semicolons": written(delimiter=";"),
    "pipes": written(delimiter="|"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "excel's hint": "sep=;\n" + written(delimiter=";"),
    "title": "Prices\n" + written(),
    "title and gap": "Prices, March\n\n" + written(delimiter=";"),
    "padded title": "Prices,,\n,,\n" + written(),
    "export details": "Exported,2026-03-01\nBy,shop\nRows,3\nPage,1\nOf,1\n\n" + written(),
    "empty rows": "\n" + written([*ROWS[:2], [], ["", "", ""], ["  "], *ROWS[2:], ["", "", ""], []]),
    "empty last column": written([[*row, ""] for row in ROWS]),
    "empty first column": written([["", *row] for row in ROWS]),
    "separator after data rows": written([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "spaces": 'id, name, price\n1, "Café, big", 2.5\n2, "two\nlines", \n3, "a ""b""; c", 4\n',
}


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_same_records(save, form, chunk_bytes):
    with open_table([save("t.csv", SAVED[form])], ReadOptions(), chunk_bytes) as stream:
        chunks = list(stream)
    assert "".join(records_to_jsonl(chunk.items) for chunk in chunks) == RECORDS
    assert not any(chunk.bad_lines for chunk in chunks)


@pytest.mark.parametrize(
    "content",
    [
        "tags\na;b\nc;d\ne\n",
        'note\n"a, b"\n""\nc\n',
        ",a\n0,x\n1,y\n",
        "a,,c\n1,2,3\n4,5,6\n",
        "2025,2026\n1,2\n",
        "a,b\n",
        "name,score\nalice,NA\n\nbob,NA\ncarol,3\n",
        "name,,\nalice,NA,x\nbob,3,y\n",
        "name,,\nalice,1,x\nbob,3,y\n",
        'n,s\n"1,234",x\n12,y\n',
        "n,s\nunknown,x\n1,y\n2,z\n",
        'a,b\n x,say "hi"\n,\t\n',
        "a,b\n1," + "x" * 200_000 + "\n",
    ],
    ids=range(13),
)
def test_odd_but_clean_tables_are_read_as_pandas_reads_them(save, content):
    table = read_table([save("t.csv", content)], ReadOptions()).items
    assert records_to_jsonl(table) == records_to_jsonl(pd.read_csv("t.csv"))
    assert list(table.columns) == list(pd.read_csv("t.csv").columns)


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        ("a,b\n1,é\n".encode("cp1252"), "line 2: .*--encoding", {"encoding": "cp1252"}, {"a": 1, "b": "é"}),
        ("a;b\n1;x\n2,5;y\n", "line 3: .*--decimal", {"decimal": ","}, {"a": 1.0, "b": "x"}),
        ("a;b\n1,250;x\n", "line 2: .*--decimal", {"decimal": "."}, {"a": "1,250", "b": "x"}),
        ('a,b\n"2,5",x\n', "line 2: .*--decimal", {"decimal": ","}, {"a": 2.5, "b": "x"}),
        ("a;b,c\nx;y,z\n", "line 1: .*--separator", {"separator": "semicolon"}, {"a": "x", "b,c": "y,z"}),
        ("tags\na;b\nc;d\n", "--header-line 1 or --header-line 2", {"header_line": 1}, {"tags": "a;b"}),
        ("tags\na;b\nc;d\n", "--header-line", {"header_line": 2}, {"a": "c", "b": "d"}),
        (
            "name,,\nal,x,y\nbo,z,w\n",
            "--header-line 1 or",
            {"header_line": 1},
            {"name": "al", "Unnamed: 1": "x", "Unnamed: 2": "y"},
        ),
        (
            "Staff,\nname,town\nal,Ely\n",
            "or --header-line 2",
            {"header_line": 2},
            {"name": "al", "town": "Ely"},
        ),
        ("By,me\n\na,b\n1,2\n", "--header-line 3", {"header_line": 3}, {"a": 1, "b": 2}),
        ("Who,,What\na,b,c\n1,2,3\n", "--header-line 2", {"header_line": 2}, {"a": 1, "b": 2, "c": 3}),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it(save, content, message, options, first):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        records(save("t.csv", content))
    assert json.loads(records("t.csv", **options).split("\n")[0]) == first


@pytest.mark.parametrize("mark", [".", " ", "\xa0", "\u202f"])
def test_grouped_thousands_do_not_hide_a_decimal_comma(save, mark):
    save("t.csv", f"a;b\n2,5;1\n3,5;2\n4,5;3\n1{mark}200,75;4\n")
    with pytest.raises(InputError, match=r"line 2: .*--decimal"):
        records("t.csv")
    (note,) = read_table(["t.csv"], ReadOptions(decimal=",")).notes
    assert note.startswith("t.csv, line 5: this cell of 'a' is not a number")


def test_a_legacy_byte_far_into_the_file_is_found(save):
    content = b"a,b\n" + b"x,some plain words\n" * 70_000 + b"x,caf\xe9\n"
    with pytest.raises(InputError, match="line 70002: not UTF-8"):
        records(save("t.csv", content))
    assert read_table(["t.csv"], ReadOptions(encoding="utf-8")).bad_lines.count == 1


@pytest.mark.parametrize("chunk_bytes", [5, 1 << 20])
def test_malformed_rows_are_counted_and_do_not_change_the_types(save, chunk_bytes):
    content = (
        b'a,b\n1,"x\ny"\nsecret\n2,x\nsecret,x,y\n3,x\n4,\0\n5,\xed\xa0\x80\n6,"x"y\n7,"open\n8,x\n9,x\n'
    )
    with open_table([save("t.csv", content)], ReadOptions(encoding="utf-8"), chunk_bytes) as stream:
        chunks = list(stream)
    assert "".join(records_to_jsonl(chunk.items[["a"]]) for chunk in chunks).split() == [
        f'{{"a":{number}}}' for number in (1, 2, 3, 8, 9)
    ]
    assert [line for chunk in chunks for line in chunk.numbers] == [2, 5, 7, 12, 13]
    bad = [line for chunk in chunks for line in chunk.bad_lines]
    assert [line.place for line in bad] == [f"t.csv, line {line}" for line in (4, 6, 8, 9, 10, 11)]
    for line, word in zip(
        bad, ("1 cell", "3 cells", "NUL", "encoding", "doubled", "never closed"), strict=True
    ):
        assert word in line.problem and "secret" not in line.problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n,,\n", "is empty"),
        ("a,a\n1,2\n", "line 1: the column name 'a' is used twice"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: 3 cells under a header of 2"),
        ("```csv\na,b\n1,2\n```\n", "line 1: a Markdown code fence"),
    ],
)
def test_unusable_tables_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        records(save("t.csv", content))


def test_assumptions_are_noted(save):
    table = read_table([save("t.csv", "Title\n\na,b\n1,x\n2,x\n,\n3,x\n#REF!,x\n")], ReadOptions())
    assert [note.partition(":")[0] for note in table.notes] == [f"t.csv, line {line}" for line in (3, 6, 8)]
    assert "whole column is text" in table.notes[2]
    (note,) = read_table([save("t.csv", "a,b\n1,x\n３,x\n")], ReadOptions()).notes
    assert note.startswith("t.csv, line 3: this cell of 'a' is not a number")


def test_the_note_on_an_empty_row_says_that_pandas_would_make_floats(save):
    table = read_table([save("t.csv", "a,b\n1,x\n,\n2,y\n")], ReadOptions())
    assert (table.items["a"].dtype, pd.read_csv("t.csv")["a"].dtype) == ("int64", "float64")
    (note,) = table.notes
    assert note.startswith("t.csv, line 3") and "floats of the integers in every row" in note


def test_a_byte_order_mark_wins_over_the_flag(save):
    save("a.csv", "n,s\n1,é\n".encode("cp1252"))
    save("b.csv", "n,s\n2,é\n".encode("utf-8-sig"))
    assert records("*.csv", encoding="cp1252") == '{"n":1,"s":"é"}\n{"n":2,"s":"é"}\n'


def test_files_of_one_table_need_the_same_columns_and_format(save):
    first = save("a.csv", "a,b\n1,2\n")
    with pytest.raises(InputError, match="only one of them has the column 'b'"):
        read_table([first, save("b.csv", "a,c\n1,2\n")], ReadOptions())
    with pytest.raises(InputError, match="cannot be read as one table"):
        read_table([first, save("b.jsonl", '{"a":1,"b":2}\n')], ReadOptions())


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_json_in_each_of_pandas_layouts(save, orient):
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    content = frame.to_json(orient=orient, **({"index": False} if orient == "table" else {}))
    assert records(save("t.json", content)) == records_to_jsonl(frame)


def test_bad_json_rows_are_counted(save):
    lines = ['{"a":1}', "[1]", '{"a":', '{"a":"\\ud800"}', f'{{"a":{10**30}}}', '{"a":2}']
    table = read_table([save("t.jsonl", "\n".join(lines))], ReadOptions())
    assert records_to_jsonl(table.items) == '{"a":1}\n{"a":2}\n'
    assert [line.place for line in table.bad_lines.first] == [
        f"t.jsonl, line {line}" for line in (2, 3, 4, 5)
    ]
    assert table.place(1) == "t.jsonl, line 6"


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_an_object_of_objects_is_never_transposed(save, orient):
    frame = pd.DataFrame({"name": ["x", "y"], "age": [1, 2]}, index=["a", "b"])
    table = read_table([save("t.json", frame.to_json(orient=orient))], ReadOptions())
    assert records_to_jsonl(table.items) == records_to_jsonl(frame)
    with pytest.raises(InputError, match="columns or rows"):
        read_table([save("t.json", frame.astype(str).to_json(orient=orient))], ReadOptions())


def test_rows_after_an_open_quote_still_come_in_small_chunks(save):
    with open_table([save("t.csv", 'a,b\n5,"oops\n' + "1,tide\n" * 5000)], ReadOptions(), 1024) as stream:
        chunks = list(stream)
    assert sum(map(len, chunks)) == 5000 and max(map(len, chunks)) < 700
    assert [line.place for chunk in chunks for line in chunk.bad_lines] == ["t.csv, line 2"]
