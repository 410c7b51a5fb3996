"""The options with which a user settles what a file itself leaves in doubt."""

import codecs
from typing import Annotated, Literal

import msgspec

from parity.errors import InputError

CSV_FORMATS, JSON_FORMATS, ARROW_FORMATS = ("csv", "tsv"), ("jsonl", "json"), ("parquet", "arrow")
FORMATS = (*CSV_FORMATS, *JSON_FORMATS, *ARROW_FORMATS, "text")
USUAL_FIELDS = ("text", "prompt", "query", "content", "messages", "conversations")
ID_COLUMNS = ("input_ids", "token_ids")
"""A record with one of these is a row that was prepared for a trainer."""
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class ReadOptions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each field is a flag and a suite-file key. One that a format has no use for is ignored."""

    format: str | None = None
    """The format is one of `FORMATS`. Standard input or an unusual suffix may need it."""
    encoding: str | None = None
    separator: str | None = None
    """The separator is one character, perhaps followed by a space, or a name such as `tab`."""
    decimal: str | None = None
    field: str | None = None
    """The column or key that holds the texts or the chats."""
    header_line: int | None = None
    """The line that holds the column names, from 1."""
    max_length: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """The number of tokens to which DPO or KTO cut each row as it made a batch, or 0 if it cut none."""
    truncation_mode: Literal["keep_start", "keep_end"] | None = None

    @property
    def delimiter(self) -> str | None:
        """The separator, with a name such as `tab` replaced by its character."""
        if self.separator is None:
            return None
        return _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)

    def validate(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise InputError(f"--format {self.format!r} is not known. Use one of {', '.join(FORMATS)}.")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise InputError(
                f"--encoding {self.encoding!r} is not a text encoding. Use a name such as utf-8 or cp1252."
            )
        mark = self.delimiter
        if mark is not None and not (
            mark and mark.isascii() and mark[0] not in '"\r\n\0' and mark[1:] in " "
        ):
            raise InputError(f"--separator {mark!r} cannot be used. Give one ASCII character, or `tab`.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} cannot be used. Give '.' or ','.")
        if self.header_line is not None and self.header_line < 1:
            raise InputError(f"--header-line {self.header_line} is not a line number. The first line is 1.")


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return codecs.lookup(name).name not in ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
