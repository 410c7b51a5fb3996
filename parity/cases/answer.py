"""What a backend made of a case. Snapshots store it, so a new field needs a default."""

from enum import StrEnum
from typing import Any, NoReturn

import msgspec
from msgspec.structs import force_setattr

_ROUNDING = 0.012
"""How far the mean of some pixels may move when vLLM stores them in 16 bits."""


class ErrorKind(StrEnum):
    """The kinds of refusal that an explanation tells apart. A worker names them where they are raised."""

    BAD_REQUEST = "bad-request"
    """A server answered with HTTP 400."""
    NO_COUNT = "no-count"
    """A server that gives only counts took the prompt, and gave none."""
    INVALID_PREFIX = "invalid-prefix"
    """A stream found that text which it had already sent was no longer the start of its output."""


class _Fixed(list[int]):
    """A list that cannot be changed. As with a tuple, `+=` gives a new one."""

    __slots__ = ()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("An answer is remembered and shared, so change a copy of it.")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __imul__ = _refuse

    def __iadd__(self, more: Any) -> Any:  # type: ignore[misc]
        return [*self, *more]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fixed, (list(self),)


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    ids: list[int] | None = None
    text: str | None = None
    """The result of a decode or a stream. Beside a chat's IDs it is the rendered prompt, if that is known."""
    error: str | None = None
    """Why the backend refused the case. It is shown to the user, and no code reads it."""
    fatal: bool = False
    """The worker crashed or hung on this case, twice."""
    error_kind: ErrorKind | None = None
    mask: list[int] | None = None
    """For each ID, 1 if it is trained and 0 if it is not."""
    message: dict[str, Any] | None = None
    """The message that a server's parsers made of a model's output, or a pair's token types."""
    images: dict[str, list[list[int | float]]] | None = None
    """What it knows of the images' `spans` among the IDs, `tiles`, means of `pixels` and `sharpness`."""

    def __post_init__(self) -> None:
        if type(self.ids) is list:
            force_setattr(self, "ids", _Fixed(self.ids))
        if type(self.mask) is list:
            force_setattr(self, "mask", _Fixed(self.mask))

    @property
    def is_refusal(self) -> bool:
        return self.error is not None and not self.fatal

    def without_wording(self) -> object:
        """Returns what `agrees_with` compares, which no library's choice of words changes."""
        return self.error is not None or (
            self.text if self.ids is None else self.ids,
            self.mask,
            self.message,
        )

    def agrees_with(self, other: "Answer") -> bool:
        """Tells whether two answers show no difference. Two refusals show none, and no parity either."""
        if self.fatal or other.fatal:
            return False
        if self.is_refusal or other.is_refusal:
            return self.is_refusal and other.is_refusal
        if (self.ids, self.mask, self.message) != (other.ids, other.mask, other.message):
            return False
        if self.images and other.images and self.other_images(other):
            return False
        return self.ids is not None or self.text == other.text

    def other_images(self, other: "Answer") -> str | None:
        """Returns the first part of `images` that both answers have, and that differs."""
        ours, theirs = self.images or {}, other.images or {}
        for name in (each for each in ours if each in theirs):
            left, right = ([value for each in side[name] for value in each] for side in (ours, theirs))
            if len(left) != len(right) or any(
                abs(a - b) > _ROUNDING for a, b in zip(left, right, strict=True)
            ):
                return name
        return None
