"""The switch behind `--redact`, and the one way for users' text to get into a message.

Users' text is whatever their data holds, the IDs that spell it, and whatever a library or a server says
about it. The switch is the process's, as the log is: the command line, the pytest plugin, a worker on Ray
and the callback's recorder set it.
"""

import logging
import traceback

WITHHELD = "(redacted)"
_is_on = False


def set_redacting(is_on: bool) -> None:
    global _is_on
    _is_on = is_on
    logging.captureWarnings(is_on)  # A library's warning may quote a cell, so it must not reach stderr.


def is_redacting() -> bool:
    return _is_on


def private(text: object, instead: str = WITHHELD) -> str:
    """Returns users' text as a message may show it. Under `--redact` the message gets `instead`."""
    return instead if _is_on else str(text)


def traceback_of(error: BaseException) -> str:
    """Returns the traceback of a fault of ours. Any exception's message may quote users' text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    without_message = f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {WITHHELD}\n"
    return private("".join(traceback.format_exception(error)), without_message)
