"""The exceptions that the Rust core raises, beside `InputError` itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from parity.errors import InputError


class UnsupportedTokenizerError(InputError):
    """The tokenizer is valid, but has a component that the Rust core does not run."""


class TextError(InputError, TypeError):
    """A str is no Unicode. `tokenizers` raises a `TypeError` for that, and its callers catch one."""


@contextmanager
def loading(where: object) -> Iterator[None]:
    """Adds the place and the fix to the core's reason for refusing a tokenizer."""
    try:
        yield
    except UnsupportedTokenizerError as error:
        raise UnsupportedTokenizerError(
            f"{where}: {error} by the Rust core. Use the `tokenizers` library for this model."
        ) from None
    except InputError as error:
        raise InputError(f"{where}: {error}. Download or save the tokenizer again.") from None
