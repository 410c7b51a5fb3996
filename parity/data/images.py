"""The images in a chat: where they may come from, and the one form in which a case holds them.

That form is `{"type": "image", "url": DATA_URL}`. What cannot be brought into it becomes a part that only
says why, so no path and no URL of a data set ever reaches transformers or a server.
"""

import re
import struct
import warnings
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import shake_128
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from parity.data.chunks import Chunk
from parity.data.sources import Source

Message = dict[str, Any]
Part = dict[str, Any]
T = TypeVar("T")

MOST_BYTES, MOST_PIXELS = 20 << 20, 50_000_000
NOT_READ = {
    "not-an-image": "a chat holds audio, video, a file or embeddings, which are not compared",
    "image-url": "an image is given by a URL, which is never fetched. Save it beside the data",
    "image-outside": "an image's file lies outside the data's folder, and is not read. Move it there",
    "image-missing": "a chat's images are not all there. Put them in an `images` column or beside the data",
    "image-resized": "an image has `max_pixels` or a size beside it, which vLLM ignores. Resize its file",
    "image-size": f"an image has over {MOST_BYTES >> 20} MiB or {MOST_PIXELS // 10**6} million pixels",
    "image-format": "an image is damaged, or is no PNG, JPEG, WebP, GIF, BMP or TIFF",
}
NO_TEXT = "a request holds a file or another part that is neither a text nor a user's or a tool's image"
COLUMNS = ("images", "image", "audios", "videos")
"""TRL and LLaMA-Factory keep a row's media in these, beside its messages."""

OPENED_BY = "opened_by"
"""Says how training opens the image. Without this key it is transformers' `load_image`, as for a path."""
DATASETS = "datasets"
"""It is turned upright, and the processor is given its transparency."""
PILLOW = "pillow"
"""The processor is given what `Image.open` returns."""

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_ORIENTATION = 0x0112
_DARK, _LIGHT = (20, 40, 90), (250, 200, 60)
_BYTES_IN_A_CHUNK, _ROWS_AT_A_TIME = 16 << 20, 16
_LEFT_OUT, _TAG = "left-out", "<image>"
_DATA_URL = re.compile(r"data:image/\w+;base64,")
_IMAGE_KEYS = ("image", "image_url", "url", "path", "base64")
_SIZE_KEYS = ("min_pixels", "max_pixels", "resized_height", "resized_width")
_LISTS_OF_PARTS = ("input", "messages", "system", "instructions", "content", "output", "summary")
_MEDIA = re.compile(r"image|audio|video|embeds|^(input_)?file")
"""vLLM also takes a part that has no type, by its keys."""


class _NotReadError(Exception):
    """Its argument is a key of `NOT_READ`."""


class Header(NamedTuple):
    width: int
    height: int
    orientation: int = 1
    format: str = "png"
    is_plain: bool = True
    """It is opaque, and has 8 bits of grey or of each colour."""


def _is_media(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    keys = (key for key, value in part.items() if value is not None)
    return part.get("type") == _LEFT_OUT or any(map(_MEDIA.search, (str(part.get("type")), *keys)))


def is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image" and isinstance(part.get("url"), str)


def media_in(messages: Sequence[Any]) -> Iterator[Part]:
    for message in messages:
        content = message.get("content") if isinstance(message, dict) else None
        if isinstance(content, list):
            yield from filter(_is_media, content)
            yield from media_in(content)  # A tool's result may hold parts of its own.


def with_media(messages: Sequence[Message], change: Callable[[Part], Part | None]) -> list[Message]:
    """Returns a copy in which each part with media is changed, or is dropped where `change` gives None."""

    def changed(message: Any) -> Any:
        if not any(media_in([message])):
            return message
        parts = (change(each) if _is_media(each) else changed(each) for each in message["content"])
        return message | {"content": [each for each in parts if each] or [{"type": "text", "text": ""}]}

    return list(map(changed, messages))


def why_not_read(messages: Sequence[Message]) -> str | None:
    """Returns the key in `NOT_READ` for the first part that was left out when the chat was read."""
    reasons = (str(part.get("reason")) for part in media_in(messages) if part.get("type") == _LEFT_OUT)
    return next((each if each in NOT_READ else "not-an-image" for each in reasons), None)


def why_not_sent(messages: Sequence[Message], may_fetch: bool, body: Any = None) -> str | None:
    """Says why a backend may not be given a chat. One from a snapshot or a repro file passed no reader.

    `body` is a logged request, which a server is sent in the place of the messages.
    """
    if holds_media(body):
        return NO_TEXT
    for part in media_in(messages):
        if part.keys() == {"type"} or not (may_fetch or is_image(part)):  # A template only prints these.
            continue
        if not (is_image(part) and part.keys() <= {"type", "url", OPENED_BY}):
            return NOT_READ[why_not_read(messages) or "not-an-image"]
        try:
            if not _DATA_URL.match(part["url"]):
                raise _NotReadError("image-url")
            _header(_decoded(part["url"]))
        except _NotReadError as error:
            return NOT_READ[error.args[0]]
    return None


def holds_media(request: Any) -> bool:
    """Tells whether a request of the Responses or the Messages API has a part that is more than text."""
    if not isinstance(request, dict):
        return False
    # The `input` of a tool's call is its arguments, which may look like a part and are only text.
    keys = (key for key in _LISTS_OF_PARTS if (request.get("type"), key) != ("tool_use", "input"))
    lists = (each if isinstance(each, list) else [each] for each in map(request.get, keys))
    return any(_is_media(part) or holds_media(part) for each in lists for part in each)


def described(messages: Sequence[Message]) -> list[Message]:
    """Returns the messages with each image's size in the place of its bytes."""

    def short(part: Part) -> Part:
        header = _header_of(part)
        return part | {"url": f"<{header.width}×{header.height} {header.format}>"} if header else part

    return with_media(messages, short)


def drawn_like(part: Part) -> Part:
    """Returns a part whose image has this one's size and orientation, and none of its pixels."""
    header = _header_of(part)
    return (
        part | drawn(header.width, header.height, header.orientation, not header.is_plain) if header else part
    )


def _header_of(part: Part) -> Header | None:
    try:
        return _header(_decoded(part["url"])) if is_image(part) else None
    except _NotReadError:
        return None


def with_images(
    messages: list[Message], columns: Mapping[str, Any], source: Source, keeps_pixels: bool = True
) -> list[Message]:
    """Reads a row's images into its messages.

    Only an image's size and orientation decide its IDs. So without `keeps_pixels` a plain image is replaced
    by a drawn one, which takes a thousandth of the room.
    """
    given = columns.get("images") or columns.get("image") or []
    given = list(given) if isinstance(given, list) else [given]
    others = columns.get("audios") or columns.get("videos")
    if not (given or others or any(media_in(messages))):
        return messages
    if given and not any(media_in(messages)):
        messages = _with_placeholders(messages, len(given))
    if given:  # TRL does so, and some templates of vision models print no other content.
        messages = in_parts(messages)

    def read(part: Part) -> Part:
        try:
            if not _names_an_image(part):
                raise _NotReadError("not-an-image")
            is_in_column = given and (_is_placeholder(part) or _value_of(part) == given[0])
            value = given.pop(0) if is_in_column else _value_of(part)
            if part.get("type") == "image" and any(map(part.get, _SIZE_KEYS)):
                raise _NotReadError("image-resized")
            return _image(value, source, keeps_pixels)
        except _NotReadError as error:
            return {"type": _LEFT_OUT, "reason": error.args[0]}

    messages = with_media(messages, read)
    if given or others:
        left_out = {"type": _LEFT_OUT, "reason": "not-an-image" if others else "image-missing"}
        messages[0] = messages[0] | {"content": [*_parts(messages[0].get("content")), left_out]}
    return messages


def in_bounded_chunks(
    chunk: Chunk[list[Any]], convert: Callable[[Any], T], source: Source
) -> Iterator[Chunk[list[T]]]:
    """Converts a chunk's records, and cuts it wherever the images that they name have filled it."""
    step = _ROWS_AT_A_TIME
    items, numbers, problems, before = list[T](), list[int](), list(chunk.problems), source.image_bytes
    for at in range(0, len(chunk), step):
        some = Chunk(chunk.items[at : at + step], "", "row", chunk.numbers[at : at + step]).convert(convert)
        items += some.items
        numbers += some.numbers
        problems += some.problems
        if source.image_bytes - before > _BYTES_IN_A_CHUNK:
            yield replace(chunk, items=items, numbers=numbers, problems=problems)
            items, numbers, problems, before = [], [], [], source.image_bytes
    yield replace(chunk, items=items, numbers=numbers, problems=problems)


def _names_an_image(part: Part) -> bool:
    kind = part.get("type")
    return kind in ("image", "image_url", "input_image") or (kind is None and "image_url" in part)


def _value_of(part: Part) -> Any:
    value = next(filter(None, map(part.get, _IMAGE_KEYS)), None)
    if isinstance(value, str) and value == part.get("base64") and not value.startswith("data:"):
        return f"data:;base64,{value}"
    return value["url"] if isinstance(value, dict) and "url" in value else value


def _is_placeholder(part: Part) -> bool:
    return part.get("type") == "image" and _value_of(part) is None


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def in_parts(messages: list[Message]) -> list[Message]:
    """Returns the messages with each text as a list of one part. A server hands on a tool's as a text."""
    return [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each.get("content"), str) and each.get("role") != "tool"
        else each
        for each in messages
    ]


def _with_placeholders(messages: list[Message], count: int) -> list[Message]:
    """LLaMA-Factory puts an image at each `<image>`. With none, TRL puts all before the first question."""
    texts = {at: each["content"] for at, each in enumerate(messages) if isinstance(each.get("content"), str)}
    placed: dict[int, list[Part]] = {}
    for at, text in texts.items():
        if _TAG in text:
            pieces = filter(None, re.split(f"({_TAG})", text))
            placed[at] = [{"type": "image"} if each == _TAG else _parts(each)[0] for each in pieces]
    first = next((at for at in texts if messages[at].get("role") == "user"), None)
    if not placed and first is not None:
        placed[first] = [*[{"type": "image"}] * count, *_parts(texts[first])]
    return [each | {"content": placed[at]} if at in placed else each for at, each in enumerate(messages)]


def _image(value: Any, source: Source, keeps_pixels: bool) -> Part:
    opened = {OPENED_BY: DATASETS} if isinstance(value, dict) else {}
    if isinstance(value, dict):  # `datasets` stores an image as its bytes, or else as its path.
        stored = value.get("bytes")
        value = f"data:;base64,{stored}" if isinstance(stored, str) else stored or value.get("path")
    if not isinstance(value, str | bytes):
        raise _NotReadError("image-missing")
    if isinstance(value, str):
        value = _decoded(value) if value.startswith("data:") else _file_beside(source, value)
    header = _header(value)
    if header and header.is_plain and not keeps_pixels:
        return drawn(header.width, header.height, header.orientation) | opened
    source.image_bytes += len(value)
    return {"type": "image", "url": _data_url(value, header.format if header else "png")} | opened


def _data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _decoded(url: str) -> bytes:
    head, _, encoded = url.partition(",")
    if len(encoded) > 2 * MOST_BYTES:
        raise _NotReadError("image-size")
    try:
        return b64decode(encoded) if head.endswith(";base64") else b""
    except ValueError:
        raise _NotReadError("image-format") from None


def _file_beside(source: Source, name: str) -> bytes:
    source.names_other_files = True
    if name.startswith("file://"):
        name = unquote(name.removeprefix("file://"))
    elif re.match(r"\s*[A-Za-z][\w+.-]*://", name):
        raise _NotReadError("image-url")
    try:
        folder = source.path.absolute().parent.resolve()
        path = Path(folder, name).resolve()
        if not path.is_relative_to(folder):
            raise _NotReadError("image-outside")
        if not path.is_file():
            raise _NotReadError("image-missing")
        with path.open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except (OSError, ValueError, RuntimeError):
        raise _NotReadError("image-missing") from None


def _header(content: bytes) -> Header | None:
    """Returns None without Pillow. The backend that is given the image then says how to install it."""
    if len(content) > MOST_BYTES:
        raise _NotReadError("image-size")
    try:
        from PIL import Image
    except ImportError:
        return None
    try:
        # Pillow would also open other formats, and it starts Ghostscript for one of them.
        with warnings.catch_warnings(action="ignore"), Image.open(BytesIO(content), formats=_FORMATS) as file:
            if file.width * file.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            is_plain = file.mode in ("RGB", "L") and "transparency" not in file.info
            return Header(*file.size, orientation_of(file), str(file.format).lower(), is_plain)
    except Image.DecompressionBombError:
        raise _NotReadError("image-size") from None
    except Exception:  # Pillow's readers raise errors of many types.
        raise _NotReadError("image-format") from None


def orientation_of(image: Any) -> int:
    """Returns the EXIF orientation of an image that Pillow has opened. 1 is upright."""
    stated = image.getexif().get(_ORIENTATION)
    return int(stated) if stated in range(1, 9) else 1


def as_stored(image: Any) -> dict[str, bytes]:
    """Returns an image that Pillow has opened as `datasets` stores one."""
    saved = BytesIO()
    savable = image if image.mode in ("RGB", "RGBA", "L", "LA", "P", "1") else image.convert("RGB")
    savable.save(saved, "PNG", compress_level=1, exif=_exif(orientation_of(image)))
    return {"bytes": saved.getvalue()}


def _exif(orientation: int) -> bytes:
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, _ORIENTATION, 3, 1, orientation, 0, 0)


def drawn(width: int, height: int, orientation: int = 1, is_transparent: bool = False) -> Part:
    """Returns a dark image with a light corner, which shows how it was turned. It needs no Pillow."""
    return {"type": "image", "url": _drawn_png(width, height, orientation, is_transparent)}


def speckled(width: int, height: int) -> Part:
    """Returns an image that is all fine detail, which shows how it was resized."""
    return {"type": "image", "url": _drawn_png(width, height, 1, False, is_speckled=True)}


@lru_cache(256)
def _drawn_png(
    width: int, height: int, orientation: int, is_transparent: bool, is_speckled: bool = False
) -> str:
    if is_transparent:  # 8 bits of RGBA
        form, size, light, dark = (8, 6), width, bytes((*_LIGHT, 255)), bytes((*_DARK, 0))
    else:  # A palette, at 1 bit for each pixel
        form, size, light, dark = (1, 3), (width + 7) // 8, b"\xff", b"\0"
    top = (b"\0" + light * (size // 3) + dark * (size - size // 3)) * (height // 3)
    rows = top + (b"\0" + dark * size) * (height - height // 3)
    if is_speckled:
        rows = b"".join(b"\0" + shake_128(b"%d" % row).digest(size) for row in range(height))
    chunks = [
        b"IHDR" + struct.pack(">II5B", width, height, *form, 0, 0, 0),
        b"PLTE" + bytes((*_DARK, *_LIGHT)),
        *[b"eXIf" + _exif(orientation)] * (orientation != 1),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return _data_url(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
