"""Where an image may come from, and how it is shown. These need no model."""

import json
import os
from base64 import b64encode
from contextlib import ExitStack
from functools import partial
from io import BytesIO

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parity.callback.images import processor_of
from parity.callback.sources import FIRST, noted_sources, source_in
from parity.cases import Chat
from parity.cases.example import SideResult
from parity.data import ReadOptions, images, read_chats
from parity.data.given_rows import as_files
from parity.data.images import drawn, orientation_of, why_not_read, why_not_sent
from parity.engine.corpus import Corpus
from parity.inputs.chats import KIND
from parity.report.alignment import align
from parity.report.trained_text import marked_rows
from tests.images.chats import QUESTION, WIDE, answered, asking, by_url, cell

Image = pytest.importorskip("PIL.Image")


def read(files):
    return [each.messages for each in read_chats([files[0]["file"]], ReadOptions()).items]


def shown(messages):
    return [part.get("url", part.get("text")) for part in images.described(messages)[0]["content"]]


def saved(image, kind):
    image.save(file := BytesIO(), kind)
    return file.getvalue()


def test_each_spelling_of_an_image_is_read_alike(data):
    photo = b64encode((data.folder / "turned.jpg").read_bytes()).decode()
    plain = [{"role": "user", "content": "What is this?"}]
    rows = [
        *({"messages": asking({"type": "image", key: "turned.jpg"})} for key in ("image", "path", "url")),
        {"messages": asking({"type": "image", "base64": photo})},
        {"messages": asking(by_url(f"data:image/jpg;base64,{photo}"))},
        {"messages": asking(by_url((data.folder / "turned.jpg").as_uri()))},
        {"messages": asking({"type": "image", "text": None}), "images": ["turned.jpg"]},
        {"messages": plain, "image": "./turned.jpg"},
        {"messages": plain, "images": '["turned.jpg"]'},
        {"messages": [{"from": "human", "value": "<image>What is this?"}], "images": ["turned.jpg"]},
    ]
    wanted = asking({"type": "image", "url": f"data:image/jpeg;base64,{photo}"})
    assert read(data(*rows)) == [wanted] * len(rows)


def test_images_that_datasets_stored_or_opened_are_read(data):
    stored = {"bytes": (data.folder / "stroke.png").read_bytes(), "path": None}
    beside = {"messages": asking({"type": "image"}), "images": [stored]}
    within = {"messages": asking({"type": "image", "image": stored})}
    for name, row in (("beside", beside), ("within", within)):
        pq.write_table(pa.Table.from_pylist([row]), file := data.folder / f"{name}.parquet")
        (messages,) = read([{"file": str(file)}])
        assert messages[0]["content"][0]["opened_by"] == "datasets"
    with ExitStack() as cleanup, Image.open(data.folder / "stroke.png") as opened:
        (file,) = as_files([beside | {"images": [opened]}], "chats", cleanup)
        assert shown(read([{"file": file}])[0]) == shown(messages)


def test_what_is_not_read_says_why(data, tmp_path):
    (secret := tmp_path / "secret.png").write_bytes((data.folder / "stroke.png").read_bytes())
    (data.folder / "link.png").symlink_to(secret)
    os.mkfifo(data.folder / "pipe.png")
    (data.folder / "heavy.png").write_bytes(bytes(images.MOST_BYTES + 1))
    (data.folder / "print.png").write_bytes(saved(Image.new("RGB", (4, 4)), "EPS"))
    names = {
        "image-url": ["http://127.0.0.1/a.png", " HTTPS://127.0.0.1/a.png", "s3://bucket/a.png"],
        "image-outside": ["../secret.png", str(secret), secret.as_uri(), "link.png"],
        "image-missing": ["gone.png", "pipe.png", ".", "a\0b", "a" * 5000, ""],
        "image-size": ["heavy.png", drawn(8000, 7000)["url"]],
        "image-format": ["print.png", "rows.jsonl", "data:,", "data:image/png;base64,é"],
    }
    rows = [(reason, {"messages": asking(by_url(name))}) for reason in names for name in names[reason]]
    rows += [
        ("image-missing", {"messages": asking({"type": "image"})}),
        ("image-missing", {"messages": asking({"type": "image"}), "images": ["stroke.png"] * 2}),
        ("not-an-image", {"messages": asking({"type": "input_audio", "input_audio": {"data": ""}})}),
        ("image-resized", {"messages": asking({"type": "image", "image": "stroke.png", "max_pixels": 784})}),
        ("not-an-image", {"messages": asking({"video_url": "a.mp4"})}),
        ("not-an-image", {"messages": asking({"type": "image_embeds", "image_embeds": "AA=="})}),
        ("not-an-image", {"messages": [{"role": "user", "content": "<video>Hi"}], "videos": ["a.mp4"]}),
    ]
    chats = read(data(*(row for _, row in rows)))
    assert list(map(why_not_read, chats)) == [reason for reason, _ in rows]
    assert all(why_not_sent(each, may_fetch=True) for each in chats)
    assert "secret" not in str(chats)


def test_a_column_may_repeat_the_image_that_a_part_names(data):
    row = {"messages": asking({"type": "image", "image": "stroke.png"})}
    alone, repeated = read(data(row, row | {"images": ["stroke.png"]}))
    assert repeated == alone and why_not_read(alone) is None


def test_a_chunk_holds_only_so_many_images(data, monkeypatch):
    monkeypatch.setattr(images, "_BYTES_IN_A_CHUNK", 1)
    (given,) = data(*[{"messages": asking(by_url("stroke.png"))}] * 40, {"messages": 3})
    chunks = list(KIND.open([given["file"]], ReadOptions(), 1 << 20))
    assert [len(each) for each in chunks] == [16, 16, 8]
    assert [number for each in chunks for number in each.numbers] == list(range(1, 41))
    assert [each.place[-2:] for chunk in chunks for each in chunk.bad_lines] == ["41"]


def test_a_scan_reads_an_image_again_that_has_changed(data, tmp_path):
    from parity.data.discovery import find_sources
    from parity.store import Store

    (given,) = data({"messages": asking(by_url("stroke.png"))})

    def contents():
        found = find_sources([given["file"]], ReadOptions())
        with Corpus("chats", found, ReadOptions(), None, Store(tmp_path / "cache")) as corpus:
            return [each.content for each in corpus.batches()]

    before = contents()
    Image.new("RGB", (9, 9)).save(data.folder / "stroke.png")
    assert contents() != before


def test_a_text_model_compares_no_chat_with_media(check, tiny_model, data):
    sound = {"type": "audio_url", "audio_url": {"url": "a.wav"}}
    plain = [{"role": "user", "content": "Hi"}]
    rows = data(*({"messages": each} for each in (answered(WIDE), answered(sound), plain)))
    report = check(tiny_model, suites=[], chats=rows)
    counts = cell(report, "hf").counts
    assert report.verdict == "incomplete"
    assert (counts.agreed, list(counts.not_compared.values())) == (1, [1, 1])
    assert ["takes none" in each or "audio" in each for each in counts.not_compared] == [True, True]


def test_an_image_is_shown_by_its_size():
    assert '"url": "<400×100 png>"' in Chat(asking(WIDE)).describe()
    assert Chat(asking(WIDE)).contents() == ["text", QUESTION["text"]]


def test_a_run_of_image_tokens_is_shown_as_one_with_its_count():
    def side(count):
        return SideResult("", [1, *[7] * count, 2], ["a", *["<image>"] * count, "b"], mask=[0] * (count + 2))

    columns = align(side(64), side(169))
    assert [(each.left.piece, each.right.piece) for each in columns if each.differs] == [
        ("<image>×64", "<image>×169")
    ]
    assert [line for _, line in marked_rows(side(64), 30)] == ["a <image>×64 b", "  ^           "]


def test_the_callback_keeps_the_size_of_an_image_in_any_spelling(data, tmp_path):
    photo = data.folder / "turned.jpg"
    url = f"data:image/jpeg;base64,{b64encode(photo.read_bytes()).decode()}"
    with Image.open(photo) as opened:
        given = [opened, str(photo), {"bytes": photo.read_bytes(), "path": None}, url, {"url": url}]
        source, expected = source_in({"images": given}, "text"), drawn(*opened.size, orientation_of(opened))
    (tmp_path / f"1{FIRST}").write_text(json.dumps(source | {"input_ids": [1]}) + "\n")
    assert noted_sources(tmp_path) == {(1,): {"images": [expected["url"]] * len(given)}}


def test_the_callback_finds_the_processor_in_a_scripts_own_collator():
    class Processor:
        image_processor = save_pretrained = object()

    class Collator:
        def __init__(self, kept):
            self.kept = kept

        def __call__(self, examples):
            return self.kept(examples)

    own, script = Processor(), {}
    script["processor"] = own
    collators = [
        eval("lambda examples: processor(examples)", script),
        lambda examples: own(examples),
        lambda examples, given=own: given(examples),
        partial(lambda examples, given: given(examples), given=own),
        Collator(own),
        Collator(own).__call__,
    ]
    assert list(map(processor_of, collators)) == [own] * len(collators)
    assert list(map(processor_of, (None, len, Collator(None), lambda examples: examples))) == [None] * 4
