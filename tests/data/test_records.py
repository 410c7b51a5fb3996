"""What a reader says about the things that it leaves out."""

import pytest

from parity.data import (
    BadLines,
    ReadOptions,
    open_texts,
    read_table,
    read_texts,
)
from parity.errors import InputError


def test_each_field_beside_the_text_is_named_once(save):
    save("1.jsonl", '{"text": "a", "id": 1}\n' * 3000 + '{"text": "b", "late": 1}\n')
    save("2.csv", "id,text,label\n1,c,x\n")
    with open_texts(["1.jsonl", "2.csv"], ReadOptions(), 100) as reader:
        list(reader)
    assert reader.notes == ["1.jsonl and 1 more: these fields were not checked: 'id', 'late', 'label'."]


def test_skipped_files_are_named(save):
    skipped = ["_2.txt", ".3.txt", "readme.txt", "4.png", "_more"]
    for name in ["1.txt", *skipped[:-1], "_more/5.txt"]:
        save(f"d/{name}", "words")
    (note,) = read_texts(["d"], ReadOptions()).notes
    assert sorted(note.removesuffix(".").rpartition(": ")[2].split(", ")) == sorted(skipped)
    (note,) = read_texts(["d/*.txt"], ReadOptions()).notes
    assert note.endswith("hidden: d/.3.txt.")


@pytest.mark.parametrize(
    ("read", "contents", "field"),
    [
        (read_texts, ["secret words,1\nmore words,2\n"], None),
        (read_texts, ["secret words,secret\nmore words,x\n"], None),
        (read_texts, ["secret,1\nmore,2\n"], "secrets2"),
        (read_texts, ["secret,secret\nmore,x\n"], None),
        (read_table, ["secret,x\n1,x\n2,x\n3,x\nmore,x\n"], None),
        (read_table, ["secret;1\n1,5;2\n"], None),
        (read_table, ["secret,x\nmore,y\n", "secret too,x\nmore,y\n"], None),
    ],
)
def test_a_first_row_that_may_be_data_is_never_quoted(save, read, contents, field):
    names = [save(f"{number}.csv", content) for number, content in enumerate(contents)]
    try:
        said = " ".join(read(names, ReadOptions(field=field)).notes)
    except InputError as error:
        said = str(error)
    assert said and "secret" not in said.replace("secrets2", "")


def test_the_digest_covers_every_bad_line_wherever_the_chunks_are_cut(save):
    def bad_lines(last, chunk_bytes):
        found = BadLines()
        for chunk in open_texts([save("a.jsonl", '"a"\n' + "x\n" * 30 + last)], ReadOptions(), chunk_bytes):
            found.add(chunk)
        return found

    usual, other_problem, other_place = (bad_lines(last, 1000) for last in ("x", "1", "\nx"))
    assert usual == bad_lines("x", 7)
    assert usual.first == other_problem.first == other_place.first
    assert len({usual.digest, other_problem.digest, other_place.digest}) == 3
