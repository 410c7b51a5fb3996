"""Writes a table's rows as JSON lines."""

import warnings
from typing import TYPE_CHECKING

from parity.errors import InputError
from parity.redaction import private

if TYPE_CHECKING:
    from pandas import DataFrame


def records_to_jsonl(frame: "DataFrame") -> str:
    """Returns one JSON object for each row, each ending in LF, exactly as pandas writes them."""
    if repeated := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(
            f"The column name {private(repr(repeated[0]))} is used twice. Give each column its own name."
        )
    if len(frame) == 0:
        return ""
    try:
        with warnings.catch_warnings():
            # The default date format is part of the contract, whatever pandas plans for it.
            warnings.filterwarnings("ignore", message=".*('epoch' date format|default formatting of date)")
            return frame.to_json(orient="records", lines=True, force_ascii=False)
    except (UnicodeError, OverflowError) as error:
        raise InputError(
            f"pandas cannot write this table as JSON ({private(error, 'redacted')}). Change that value."
        ) from None


def record_lines(frame: "DataFrame") -> list[str]:
    # Not splitlines(): U+2028, U+2029 and U+0085 stand raw inside a record.
    return [line + "\n" for line in records_to_jsonl(frame).split("\n")[:-1]]
