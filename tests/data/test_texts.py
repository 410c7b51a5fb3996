import csv
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parity.data import ReadOptions, datasets, decoding, open_table, open_texts, read_table, read_texts
from parity.errors import InputError

LINES = [
    " padded ",
    "a\u2028b\u2029c\x85d\x0b\x0c",
    "e\u0301",
    "NA",
    "007",
    "a, b; c",
    "\ufeffx",
    "nul\0",
    " ",
]
TEXTS = [*LINES, "two\nlines\r\n", '"quoted"', ""]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS).encode()


def as_csv(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "text"), *enumerate(TEXTS)])
    return text.getvalue()


def columnar(writer, table=None):
    table, sink = table or pa.Table.from_pylist(RECORDS), io.BytesIO()
    with writer(sink, table.schema) as out:
        out.write_table(table)
    return sink.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def texts(*names, **options):
    return read_texts(names, ReadOptions(**options))


FILES = {
    "a.jsonl": JSONL,
    "crlf.JSONL": JSONL.replace(b"\n", b"\r\n"),
    "cr.jsonl": JSONL.replace(b"\n", b"\r"),
    "utf16.jsonl": JSONL.decode().encode("utf-16"),
    "joined.jsonl": b"\xef\xbb\xbf" + JSONL.replace(b"}\n{", b"}\n \n\xef\xbb\xbf{"),
    "lines.json": JSONL,
    "no-suffix": JSONL,
    "a.jsonl.gz": gzip.compress(JSONL[:50], mtime=0) + gzip.compress(JSONL[50:], mtime=0),
    "a.jsonl.zst": zstd(JSONL[:50]) + zstd(JSONL[50:]),
    "a.json": json.dumps(RECORDS),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({"text": TEXTS}),
    "a.csv": as_csv(","),
    "a.tsv": as_csv("\t"),
    "a.parquet": columnar(pq.ParquetWriter),
    "a.parquet.gz": gzip.compress(columnar(pq.ParquetWriter), mtime=0),
    "file.arrow": columnar(pa.ipc.new_file),
    "stream.arrow": columnar(pa.ipc.new_stream),
}


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize("name", FILES)
def test_texts_are_never_altered(save, name, chunk_bytes):
    with open_texts([save(name, FILES[name])], ReadOptions(), chunk_bytes) as stream:
        chunks = list(stream)
        assert list(stream) == chunks == pickle.loads(pickle.dumps(chunks))
    assert [text for chunk in chunks for text in chunk.items] == TEXTS
    assert all(TEXTS[chunk.start] == chunk.items[0] and not chunk.bad_lines for chunk in chunks)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_plain_text_is_split_at_line_ends_only(save, end):
    data = texts(save("a.txt", end.join([*LINES, "", "bare\rcr"])))
    assert data.items == [*LINES, "bare\rcr"]
    assert data.place(len(LINES)) == f"a.txt, line {len(LINES) + 2}"


def test_bad_lines_are_counted_and_the_rest_is_read(save):
    lines = {
        b'{"text": "secret': "not valid JSON",
        b'{"text": "secret\\ud83d"}': "lone surrogate",
        b'{"text": "secret\xed\xa0\xbd"}': "--encoding",
        b'{"text": "secret\xff"}': "--encoding",
        b'{"text": null}': "null",
        b'{"other": "secret"}': "lacks the field",
        b"[" * 100_000: "nested",
    }
    data = texts(save("a.jsonl", b"\n".join([b'{"text": "a"}', *lines, b'{"text": "b", "score": NaN}'])))
    assert (data.items, data.bad_lines.count, data.place(1)) == (["a", "b"], len(lines), "a.jsonl, line 9")
    for number, (bad, word) in enumerate(zip(data.bad_lines.first, lines.values(), strict=True), 2):
        assert bad.place == f"a.jsonl, line {number}"
        assert word in bad.problem and "secret" not in bad.problem


def test_a_bad_first_line_does_not_hide_the_rest(save):
    for name in ("a.jsonl", "a.json"):
        data = texts(save(name, '{"text": "cut\n{"text": "b"}\n'))
        assert (data.items, data.bad_lines.count) == (["b"], 1)


def test_only_the_first_bad_lines_are_kept(save):
    data = texts(save("a.jsonl", '"a"\n' + "x\n" * 1500))
    assert (len(data.bad_lines.first), data.bad_lines.count) == (20, 1500)


def test_a_string_in_parquet_that_is_not_utf8_is_a_bad_row(save):
    table = pa.table({"text": pa.array([b"a", b"\xff", b"c"]).view(pa.string())})
    save("a.parquet", columnar(pq.ParquetWriter, table))
    assert texts("a.parquet").items == ["a", "c"]
    for read in (read_texts, read_table):
        assert [bad.place for bad in read(["a.parquet"], ReadOptions()).bad_lines.first] == [
            "a.parquet, row 2"
        ]


def test_legacy_text_needs_its_encoding_but_one_damaged_line_does_not(save):
    with pytest.raises(InputError, match=r"a\.txt, line 2: .*--encoding"):
        texts(save("a.txt", "a\ncafé\nnaïve\n".encode("cp1252")))
    assert texts("a.txt", encoding="cp1252").items == ["a", "café", "naïve"]
    assert texts(save("b.txt", b"a\nb\xff\nc\n")).bad_lines.first[0].place == "b.txt, line 2"


def test_no_separator_is_guessed_for_a_column_of_texts(save):
    data = texts(save("a.csv", 'prompt\nred; green\n"one, two"\nblue; black\nbare, comma\n'))
    assert data.items == ["red; green", "one, two", "blue; black"]
    assert [bad.place for bad in data.bad_lines.first] == ["a.csv, line 5"]


def test_the_field_is_asked_for_unless_it_is_evident(save):
    assert texts(save("a.jsonl", '{"id": "k1", "n": 2, "body": "x"}\n')).items == ["x"]
    with pytest.raises(InputError, match="--field, with one of 'prompt', 'reply'"):
        texts(save("b.jsonl", '{"prompt": "x", "reply": "y"}\n'))
    assert texts("b.jsonl", field="REPLY").items == ["y"]
    with pytest.raises(InputError, match="Did you mean 'prompt'"):
        texts("b.jsonl", field="promt")


def test_folders_and_globs_are_read_in_order_and_once(save):
    for name in (
        "part-10.txt",
        "part-2.txt",
        "sub/a.txt",
        ".hidden.txt",
        "README.txt",
        "state.json",
        "a.png",
    ):
        save(f"d [1]/{name}", name)
    save("d [1]/empty.txt", "")
    data = texts("d [1]", "*/part-*.txt")
    assert data.items == ["part-2.txt", "part-10.txt", "sub/a.txt"]
    assert data.place(2) == "d [1]/sub/a.txt, line 1"
    assert "a.png" in data.notes[0] and "empty.txt" in data.notes[1]


def test_standard_input_is_spooled_and_then_deleted(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a,b\n1,x\n,y\n"))))
    with open_table(["-"], ReadOptions()) as stream:
        (chunk,) = stream
        assert stream.paths[0].exists()
    assert (chunk.items["a"].dtype, chunk.place(1)) == ("float64", "standard input, line 3")
    assert not stream.paths[0].exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(JSONL,), daemon=True).start()
    assert texts(str(pipe)).items == TEXTS


REFUSED = {
    "cut.jsonl.gz": (gzip.compress(JSONL)[:-12], "damaged or cut short"),
    "cut.jsonl.zst": (zstd(JSONL)[:-5], "damaged or cut short"),
    "cut.parquet": (FILES["a.parquet"][:-20], "not a readable Parquet file"),
    "cut.arrow": (FILES["stream.arrow"][:-40], "not a readable Arrow file"),
    "cut.json": ('[\n"a",\n"b', "line 3: .*cut short"),
    "comma.json": ('[\n"a"\n"b"]', "line 3: .*comma is missing"),
    "a.xlsx": (b"PK\x03\x04", "Save it as CSV"),
    "a.pkl": (pickle.dumps(TEXTS), "a pickle"),
    "lfs.jsonl": ("version https://git-lfs.example/spec/v1\n", "git lfs pull"),
    "a.dat": ("some, words\n", "--format"),
    "empty.txt": ("", "holds no texts"),
    "chats.jsonl": ('{"messages": []}\n', "line 1: .*use --chats"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_refused(save, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        texts(save(name, content))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("none.txt", {}, "does not exist"),
        ("*.none", {}, "matches no file"),
        ("\x1b[2J", {}, r"\\x1b"),
        ("a.txt", {"format": "xml"}, "--format"),
        ("a.txt", {"encoding": "zlib"}, "--encoding"),
        ("a.txt", {"separator": "::"}, "--separator"),
        ("a.txt", {"decimal": ";"}, "--decimal"),
        ("a.txt", {"header_line": 0}, "--header-line"),
    ],
)
def test_bad_arguments_are_named(save, name, options, message):
    save("a.txt", "a\n")
    with pytest.raises(InputError, match=message):
        texts(name, **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd])
@pytest.mark.parametrize("read", [read_texts, read_table])
def test_too_much_data_is_refused_before_it_is_parsed(save, monkeypatch, read, pack):
    names = [save(name, pack(b"a,a\n" + b"1,2\n" * 49)) for name in ("a.csv", "b.csv")]
    monkeypatch.setattr(datasets, "MAX_FILE_BYTES", 400)
    with pytest.raises(InputError, match="used twice"):
        read(names, ReadOptions())
    monkeypatch.setattr(datasets, "MAX_FILE_BYTES", 399)
    with pytest.raises(InputError, match=r"over the limit.*parity scan"):
        read(names, ReadOptions())


def test_only_the_column_that_is_read_counts_against_the_limit(save, monkeypatch):
    table = pa.table({"text": ["tide"], "image": [bytes(5000)]})
    monkeypatch.setattr(datasets, "MAX_FILE_BYTES", 2000)
    assert texts(save("a.arrow", columnar(pa.ipc.new_file, table))).items == ["tide"]
    with pytest.raises(InputError, match="over the limit"):
        read_table([save("a.parquet", columnar(pq.ParquetWriter, table))], ReadOptions())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_running_out_of_memory_is_a_message(save):
    code = """
import resource
from parity.data import ReadOptions, read_chats
from parity.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (150 << 20,) * 2)
try:
    read_chats(["a.jsonl.gz"], ReadOptions())
except InputError as error:
    print(error)
"""
    chat = json.dumps({"messages": [{"role": "user", "content": "tide " * 2000}]}) + "\n"
    save("a.jsonl.gz", gzip.compress(chat.encode() * 100) * 200)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.startswith("a.jsonl.gz does not fit in the memory")


def test_a_line_has_a_limit(save, monkeypatch):
    save("a.txt.gz", gzip.compress(b"a" * 200))
    monkeypatch.setattr(decoding, "MAX_RECORD_BYTES", 100)
    with pytest.raises(InputError, match="a line over the limit"):
        list(open_texts(["a.txt.gz"], ReadOptions(), 10))


@pytest.mark.parametrize(
    ("opener", "name", "start", "row", "end"),
    [
        (open_texts, "a.jsonl", "", '{"text": "%s"}\n', ""),
        (open_texts, "a.json", "[", '{"text": "%s"},', '"last"]'),
        (open_table, "a.csv", "n,text\n", "1,%s\n", ""),
    ],
)
def test_memory_is_flat(save, opener, name, start, row, end):
    def peak(rows):
        save(name, start + row % ("word " * 200) * rows + end)
        tracemalloc.start()
        try:
            with opener([name], ReadOptions(), 1 << 17) as stream:
                assert sum(map(len, stream)) >= rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(10_000) < 1.2 * peak(1000)


def test_reading_jsonl_imports_neither_pandas_nor_pyarrow(save):
    code = (
        "import sys; from parity.data import *; read_texts(['a.jsonl'], ReadOptions());"
        "print({'pandas', 'pyarrow'} & set(sys.modules))"
    )
    save("a.jsonl", JSONL)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("row", "read"),
    [
        ({"query": "q", "text": "a", "label": 1}, [("q", "a")]),
        ({"Question": "q", "passage": ""}, [("q", "")]),
        ({"query": "q", "documents": ["a", "b"]}, [("q", "a"), ("q", "b")]),
        ({"query": "q", "pos": ["a"], "neg": ["b"]}, [("q", "a"), ("q", "b")]),
        ({"anchor": "q", "positive": "a", "negative_1": "b", "negative_2": ""}, [("q", "a"), ("q", "b")]),
        ({"text": "q", "text_pair": "a"}, [("q", "a")]),
        ({"query": None, "text": "a"}, ["a"]),
        ({"query": "q", "doc": 7}, ["q"]),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_pooling_models_query_is_read_with_each_document(tmp_path, row, read, name):
    path, table = tmp_path / name, pa.Table.from_pylist([row] * 2)
    lines = f"{json.dumps(row)}\n".encode() * 2
    path.write_bytes(lines if name == "a.jsonl" else columnar(pq.ParquetWriter, table))
    found = read_texts([str(path)], ReadOptions(), is_pooling=True)
    assert found.items == read * 2 and found.place(len(read)).endswith(" 2")
    if isinstance(row.get("text"), str):
        assert texts(str(path)).items == [row["text"]] * 2
        assert read_texts([str(path)], ReadOptions(field="text"), is_pooling=True).items == [row["text"]] * 2
