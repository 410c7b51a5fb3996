"""`parity.Tokenizer`: a `tokenizer.json`, run as it is written."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from parity._native import Core
from parity.errors import InputError
from parity.tokenizer.errors import loading


class Tokenizer(Core):
    """A tokenizer with the results of `tokenizers` 0.23. It never changes, and threads may share it."""

    __slots__ = ()
    __module__ = "parity"  # Pickles name the class by this path, which stays when files move.

    def __new__(cls, *arguments: object, **options: object) -> Self:
        raise TypeError("Use Tokenizer.from_file(), Tokenizer.from_str() or Tokenizer.from_pretrained().")

    @classmethod
    def from_str(cls, json: str) -> Self:
        """Loads the contents of a `tokenizer.json`."""
        if not isinstance(json, str):
            raise TypeError(f"The JSON must be a str, not {type(json).__name__}.")
        with loading("The tokenizer's JSON"):
            return Core.__new__(cls, json)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Loads a `tokenizer.json`."""
        path = Path(path)
        with suppress(OSError, InputError):
            return Core.__new__(cls, path)
        # Slower, but it takes a byte order mark, and knows what else a file can turn out to be.
        from parity.storage import read_text

        json = read_text(path)
        with loading(path):
            return Core.__new__(cls, json)

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str]) -> Self:
        """Loads the `tokenizer.json` of a hub id or a folder. transformers may build another pipeline."""
        from parity.models import resolve_model

        path = resolve_model(name).folder / "tokenizer.json"
        if not path.is_file():
            raise InputError(
                f"{name} has no tokenizer.json. Load it with transformers, and use parity.swap()."
            )
        return cls.from_file(path)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).from_str, (self._to_json(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self
