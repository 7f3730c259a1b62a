"""Numbers as people write them: with a decimal point or a decimal comma, and perhaps in groups of three."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
# A leading zero or plus sign makes a code or a phone number.
INTEGER = "^(0|-?[1-9][0-9]{0,18})$"
EXACT_DIGITS = 15

_SPACES = " '\u00a0\u202f\u2009\u2019"
_EXPONENT = "(-[0-9]{1,3}|\\+?([0-2]?[0-9]{1,2}|30[0-7]))"


def number_pattern(mark: str) -> str:
    whole = f"0|[1-9][0-9]{{0,{EXACT_DIGITS - 1}}}"
    grouped = f"[1-9][0-9]{{0,2}}([{_separators(mark)}][0-9]{{3}}){{1,4}}"
    fraction = f"[{mark}][0-9]+([eE]{_EXPONENT})?"
    # 12E3 is more often a code than a number, but programs write 1e-05.
    bare_exponent = "[1-9][eE](-[0-9]{1,3}|\\+[0-2]?[0-9]{1,2})"
    return f"^[-\u2212]?(({whole}|{grouped})({fraction})?|{fraction}|{bare_exponent})$"


def fraction_pattern(mark: str) -> str:
    return f"[{mark}eE]"


def parse_numbers(values: pa.Array, mark: str, type: pa.DataType) -> pa.Array:
    """Parse trimmed values that all match `number_pattern(mark)` or `INTEGER`."""
    if mark == ",":
        if not pc.all(pc.match_substring_regex(values, "^[-0-9,]*$"), min_count=0).as_py():
            values = _ungrouped(values, mark)
        return pc.replace_substring(values, ",", ".").cast(type)
    try:
        return values.cast(type)
    except pa.ArrowInvalid:
        return _ungrouped(values, mark).cast(type)


def _ungrouped(values: pa.Array, mark: str) -> pa.Array:
    return pc.replace_substring(
        pc.replace_substring_regex(values, f"[{_separators(mark)}]", ""), "\u2212", "-"
    )


def _separators(mark: str) -> str:
    return _SPACES + ("," if mark == "." else ".")
