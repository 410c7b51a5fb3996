"""The images of a trained row. Where it has only IDs, each is read back as a drawn one with the same IDs."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from parity.cases import Answer, Chat, Encode
from parity.cases.operations.chat import WITH_IMAGES
from parity.cases.suites.chat import parts, user
from parity.cases.suites.images import image_token, other_media_tokens
from parity.cases.trained_row import TrainedRow
from parity.compare.images import differ_in_images, gap_in
from parity.data.images import PILLOW, Part, drawn, is_image, media_in, why_not_read
from parity.inputs.trained.conventions import Conventions
from parity.memo import once

OTHER_SIZE, NOT_TURNED = "image-tokens", "image-not-turned"
_BEFORE, _AFTER = "zq0jx", "zq1jx"
_SIDE = 256
_SHAPES = [
    shape for short in (*range(_SIDE, 0, -_SIDE // 8), 8) for shape in ((_SIDE, short), (short, _SIDE))
]
_SMALL_AND_LARGE = (((_SIDE, _SIDE), (2304, 2304)), ((_SIDE, _SIDE // 4), (4096, 1024)))


class Images:
    """How a model's images look as IDs. For a text model it asks nothing."""

    def __init__(self, model: Conventions) -> None:
        self._model, self._side = model, model.inspected.side
        self._are_taken = WITH_IMAGES in self._side.operations
        self._of_other_media = other_media_tokens(model.inspected.model)
        self._token = image_token(model.inspected.model)
        if self._token is None and self._are_taken and (ids := self._probe(_SIDE, _SIDE).ids):
            self._token = Counter(ids).most_common(1)[0][0]

    def _probe(self, width: int, height: int) -> Answer:
        return self._side.ask(Chat([user([*parts(_BEFORE), drawn(width, height), *parts(_AFTER)])]))

    @once
    def _text_of(self, width: int, height: int) -> str:
        """Returns what an image of this size becomes. It is empty if the template moves images elsewhere."""
        spelled = self._model.spelling.of(self._probe(width, height).ids or [])
        return self._model.typed(spelled.partition(_BEFORE.encode())[2].rpartition(_AFTER.encode())[0])

    @cached_property
    def _tag(self) -> str:
        return self._model.spelling.text_of([self._token or 0])

    @cached_property
    def _depend_on_shape_alone(self) -> bool:
        """Only then are there so few ways to write an image that IDs with none of them must be wrong."""
        pairs = ([self._text_of(*size) for size in sizes] for sizes in _SMALL_AND_LARGE)
        return self._are_taken and all(small == large and self._tag in small for small, large in pairs)

    def are_in(self, row: TrainedRow) -> bool:
        return self._token is not None and self._token in row.ids

    def start(self, row: TrainedRow) -> int:
        return row.ids.index(self._token or 0)

    def unlearned(self, row: TrainedRow) -> list[int]:
        """Returns where an image's own tokens stand. Many trainers mask them, and no model writes them."""
        if not (self._are_taken and self.are_in(row)):
            return []
        own = self._model.added.intersection(self._side.encode([self._text_of(_SIDE, _SIDE)])[0])
        return [at for at, token in enumerate(row.ids) if token == self._token or token in own]

    def with_usable_source(self, row: TrainedRow) -> TrainedRow:
        """A source that lacks the row's images says nothing of their IDs, so the row is read back."""
        if row.source is None or not self.are_in(row):
            return row
        messages = row.source.messages or []
        reason = why_not_read(messages)
        is_whole = reason == "not-an-image" or (not reason and any(map(is_image, media_in(messages))))
        return row if is_whole else replace(row, source=None)

    def read_back(self, chat: Chat | None, row: TrainedRow) -> Chat | None:
        if chat is None or not self.are_in(row) or not self._depend_on_shape_alone:
            return chat
        messages = [each | {"content": self._as_parts(each["content"])} for each in chat.messages]
        return replace(chat, messages=messages)

    def _as_parts(self, text: str) -> str | list[Part]:
        found, rest = dict[str, Part](), text
        for shape in _SHAPES:
            if self._tag in rest and (written := self._text_of(*shape)) and written in rest:
                found[written], rest = drawn(*shape), rest.replace(written, "\0")
        if not found:
            return text
        pieces = filter(None, re.split(f"({'|'.join(map(re.escape, found))})", text))
        return [found.get(each) or parts(each)[0] for each in pieces]

    def problem(self, row: TrainedRow, read_chat: Callable[[], Chat | None]) -> str | None:
        """Returns `OTHER_SIZE`, or a key that says why the row is not compared, or None if it can be."""
        if row.withheld is not None:
            return None
        if self._of_other_media and not self._of_other_media.isdisjoint(row.ids):
            return "not-an-image"
        if row.source and row.source.messages:
            return gap_in(row.source.messages, self._side)
        if not self.are_in(row):
            return None
        if not self._are_taken:
            return "no-images"
        if not (self._model.serves_chats and self._depend_on_shape_alone and (chat := read_chat())):
            return "image-ids"
        return OTHER_SIZE if any(self._tag in each for each in chat.contents()) else None

    def cause(self, row: TrainedRow, case: Encode | Chat) -> str | None:
        """Returns the key of a fault, if the row leaves this prompt because of its images."""
        if not (
            isinstance(case, Chat) and case.has_images and differ_in_images(self._side.ask(case), row.ids)
        ):
            return None
        unturned = self._side.ask(case.with_images_opened_by(PILLOW)).ids
        return NOT_TURNED if unturned and row.ids[: len(unturned)] == unturned else OTHER_SIZE


@once
def images_of(model: Conventions) -> Images:
    return Images(model)
