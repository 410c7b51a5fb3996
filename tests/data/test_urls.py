"""A URL gives what the same files give on disk."""

import gc
import gzip
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from datasets import Dataset

from parity.data import ReadOptions, read_texts
from parity.errors import InputError


@pytest.fixture(autouse=True)
def no_copy_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    gc.collect()
    assert not list(tmp_path.glob("parity-*"))


@pytest.fixture
def store():
    store = fsspec.filesystem("memory")
    store.pipe({f"/corpus/{name}": name.encode() for name in ("p-10.txt", "p-2.txt", "sub/a.txt", "a.png")})
    yield store
    store.rm("/corpus", recursive=True)


@pytest.fixture
def web(monkeypatch):
    """Gives a server's host, and the paths that it was asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name = self.path[1:].partition("?")[0]
            body = gzip.compress(b'"tide"\n{\n') if name == "a.jsonl.gz" else self.path.encode()
            self.send_response(int(name) if name.isdigit() else 200)
            self.send_header("Location", "/a.jsonl.gz")
            self.send_header("Content-Length", str(len(body) + (name == "cut.txt")))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def texts(*names):
    return read_texts(names, ReadOptions())


def test_a_folder_a_glob_and_a_file_are_read_in_order_and_once(store):
    data = texts("memory://corpus/", "memory://corpus/p-*", "memory://corpus/sub/a.txt")
    assert data.items == ["p-2.txt", "p-10.txt", "sub/a.txt"]
    assert data.place(2) == "memory://corpus/sub/a.txt, line 1"
    assert data.notes[0].startswith("memory://corpus: ") and "a.png" in data.notes[0]
    assert texts("memory://corpus/*.txt").items == ["p-2.txt", "p-10.txt"]


def test_a_saved_data_set(store):
    Dataset.from_dict({"text": ["old", "older"]}).save_to_disk("memory://corpus/saved", num_shards=2)
    Dataset.from_dict({"text": ["new"]}).save_to_disk("memory://corpus/saved")
    assert texts("memory://corpus/saved").items == ["new"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("memory://corpus/*.csv", "does not exist"),
        ("zip::memory://corpus/a.png", "not a URL that can be read"),
        ("tide://corpus", "not a URL that can be read"),
    ],
)
def test_a_wrong_url_is_named(store, url, message):
    with pytest.raises(InputError, match=message):
        texts(url)


def test_nothing_is_written_outside_the_copy(store):
    store.pipe("/corpus/../../outside.txt", b"tide")
    with pytest.raises(InputError, match="leads out of its folder"):
        texts("memory://corpus")


def test_a_file_on_the_web_is_asked_for_once_and_named_without_secrets(web):
    host, asked = web
    data = texts(f"http://me:secret@{host}/a.jsonl.gz?signature=se%2Bcret")
    assert (data.name, data.items) == (f"http://{host}/a.jsonl.gz", ["tide"])
    assert data.bad_lines.first[0].place == f"http://{host}/a.jsonl.gz, line 2"
    assert asked == ["/a.jsonl.gz?signature=se%2Bcret"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("404", "does not exist"),
        ("403", "HTTP 403"),
        ("302", "redirects"),
        ("cut.txt", "cannot be downloaded"),
    ],
)
def test_a_failed_download_is_never_read_as_data(web, path, message):
    host, asked = web
    with pytest.raises(InputError, match=message) as raised:
        texts(f"http://{host}/{path}?secret")
    assert "secret" not in str(raised.value) and asked == [f"/{path}?secret"]


def test_files_that_differ_only_in_their_query_are_not_taken_for_one(web):
    with pytest.raises(InputError, match="Two different files"):
        texts(f"http://{web[0]}/a.txt?part=1", f"http://{web[0]}/a.txt?part=2")
