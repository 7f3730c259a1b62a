"""What a user can say about a file when its content leaves room for doubt."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from numbers import Integral

from greenflag.errors import DataError

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_DECIMAL_NAMES = {"point": ".", "comma": ","}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each setting is worked out from the file when it is None."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    """dmy, mdy or ymd. Without it, dates stay text."""
    sheet: str | None = None
    header_row: int | None = None
    """The line that names the columns, counted from 1. 0 says that there is none."""

    def __post_init__(self) -> None:
        for name in ("delimiter", "encoding", "decimal", "date_order", "sheet"):
            if not isinstance(value := getattr(self, name), str | None):
                wanted = "the sheet's name" if name == "sheet" else "text"
                raise _invalid(f"--{name.replace('_', '-')}", value, wanted)
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or delimiter in '"\r\n' or not delimiter.isascii():
                raise _invalid("--delimiter", self.delimiter, "one character, such as ';', or the word tab")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal is not None:
            decimal = _DECIMAL_NAMES.get(self.decimal.lower(), self.decimal)
            if decimal not in (".", ","):
                raise _invalid("--decimal", self.decimal, "point or comma")
            object.__setattr__(self, "decimal", decimal)
        if self.date_order is not None:
            if self.date_order.lower() not in ("dmy", "mdy", "ymd"):
                raise _invalid("--date-order", self.date_order, "dmy, mdy or ymd")
            object.__setattr__(self, "date_order", self.date_order.lower())
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise _invalid("--encoding", self.encoding, "a name such as utf-8 or cp1252") from None
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.header_row is not None and (not isinstance(self.header_row, Integral) or self.header_row < 0):
            raise _invalid("--header-row", self.header_row, "a line number, or 0 for a file with no header")


def _invalid(flag: str, value: object, wanted: str) -> DataError:
    return DataError(f"{value!r} is not a value for {flag}.", help=f"give {wanted}")
