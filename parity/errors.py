"""The exceptions that reach users. Each message names the place, the cause and the fix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parity import Finding


class ParityError(Exception):
    """Two tokenizers differ, or could not be compared. Also the root of our other errors."""

    finding: "Finding | None" = None
    """What differs, where `require_parity` or a report's `gate` found a difference."""
    reasons: Sequence[str] = ()
    """Every reason for which a report's `gate` blocked."""


class InputError(ParityError, ValueError):
    """A file, flag or argument is unusable. The command line exits with 2."""


class ModelUnavailableError(InputError):
    """A hub id could not be fetched: it is misspelled, gated, or the hub is out of reach."""


class NotRunError(ParityError):
    """Something could not be run, such as a backend. The run is incomplete; nothing is known to differ."""
