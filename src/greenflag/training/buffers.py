"""Gathers scattered rows of an Arrow table from its buffers, where they lie.

A batch is small, so the cost is in the number of calls. Slicing a memoryview costs a tenth of slicing an
Arrow array, and joining the slices with their padding builds a whole column in one call.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

# For each row, the chunk that holds it and its position there.
Places = list[tuple[int, int]]
# A column up to this size is read once to see if it holds a single value, as an unpadded attention mask does.
MAX_SCANNED_BYTES = 64 << 20


class _Spans:
    """Where a batch's lists lie in their chunks' values."""

    def __init__(self, offsets: list[Any], places: Places, pads_left: bool) -> None:
        self.bounds = [(chunk, offsets[chunk][row], offsets[chunk][row + 1]) for chunk, row in places]
        self.lengths = [stop - start for _, start, stop in self.bounds]
        self.width = max(self.lengths)
        self.pads_left = pads_left

    def filled(self, value: bytes, filler: bytes) -> Any:
        """One byte for each item and another for the padding. Each row is a window on the same strip."""
        width = self.width
        if self.pads_left:
            strip = filler * width + value * width
            rows = [strip[length : length + width] for length in self.lengths]
        else:
            strip = value * width + filler * width
            rows = [strip[width - length : 2 * width - length] for length in self.lengths]
        return np.ndarray((len(rows), width), np.int8, b"".join(rows))


class _Unfit(Exception):
    """A cell that cannot go into the batch, with its position there if it is a null."""


class Buffers:
    def __init__(self, table: pa.Table, order: Any = None) -> None:
        """`order` holds the table's row for each of the dataset's, if it was shuffled or selected."""
        chunks = [chunk for chunk in table.to_batches() if len(chunk)]
        self._order = range(len(table)) if order is None else memoryview(order)
        self._starts = [0, *accumulate(map(len, chunks))]
        self.columns = {
            field.name: _Column(field.type, [chunk.column(index) for chunk in chunks])
            for index, field in enumerate(table.schema)
            if _is_numeric(field.type)
        }
        self.left_out = {field.name: field.type for field in table.schema if field.name not in self.columns}
        # Most lists have one value for each token, so their rows need finding only once.
        layouts = [column.offsets for column in self.columns.values()]
        for column in self.columns.values():
            column.offsets = layouts[layouts.index(column.offsets)]

    def gather(self, numbers: Sequence[int], fillers: Mapping[str, int], pads_left: bool) -> dict[str, Any]:
        """Each numeric column as an array, perhaps read-only. Lists are padded with their filler."""
        places = self._places(numbers)
        spans: dict[int, _Spans] = {}
        arrays = {}
        for name, column in self.columns.items():
            try:
                arrays[name] = column.gather(places, spans, fillers.get(name), pads_left)
            except _Unfit as unfit:
                raise ValueError(_why_unfit(name, *(numbers[n] for n in unfit.args))) from None
        return arrays

    def mask(self, name: str, numbers: Sequence[int], pads_left: bool) -> Any:
        """1 where a column of lists is not padding."""
        return _Spans(self.columns[name].offsets, self._places(numbers), pads_left).filled(b"\1", b"\0")

    def _places(self, numbers: Sequence[int]) -> Places:
        order, starts = self._order, self._starts
        try:
            rows = [order[number] for number in numbers]
        except IndexError:
            raise IndexError(
                f"The dataset has {len(order):,} rows, and no row {max(numbers, key=abs):,}."
            ) from None
        return [(chunk := bisect_right(starts, row) - 1, row - starts[chunk]) for row in rows]


class _Column:
    def __init__(self, kind: pa.DataType, chunks: list[pa.Array]) -> None:
        self._chunks = chunks
        self._is_list = _is_list(_stored(kind))
        item = kind.value_type if _is_list(kind) else kind
        # Booleans are packed into bits, and a memoryview knows no half precision.
        is_plain = pa.types.is_integer(item) or pa.types.is_float32(item) or pa.types.is_float64(item)
        self._dtype = np.dtype(item.to_pandas_dtype()) if is_plain else None
        self._values: list[Any] = [_values(chunk) if is_plain else None for chunk in chunks]
        self.offsets = [_offsets(chunk) for chunk in chunks] if _is_list(kind) else []

    def gather(self, places: Places, known: dict[int, _Spans], filler: int | None, pads_left: bool) -> Any:
        values, dtype = self._values, self._dtype
        if dtype is None:
            return self._gather_slowly(places, filler, pads_left)
        try:
            if not self._is_list:
                return np.array([values[chunk][row] for chunk, row in places], dtype)
            if id(self.offsets) not in known:
                known[id(self.offsets)] = _Spans(self.offsets, places, pads_left)
            spans = known[id(self.offsets)]
            one = struct.pack(dtype.char, filler or 0)
            if self._only_byte and filler is not None:
                return spans.filled(self._only_byte, one)
            rows = [values[chunk][start:stop] for chunk, start, stop in spans.bounds]
        except (TypeError, struct.error):  # A chunk has nulls, or the filler does not fit the type.
            return self._gather_slowly(places, filler, pads_left)
        width = spans.width
        if filler is None and min(spans.lengths) < width:
            raise _Unfit
        parts = rows * 2
        parts[pads_left::2] = rows
        parts[not pads_left :: 2] = [one * (width - length) for length in spans.lengths]
        return np.ndarray((len(rows), width), dtype, b"".join(parts))

    @cached_property
    def _only_byte(self) -> bytes | None:
        views = self._values
        if any(view is None or not view or view.format != "b" for view in views):
            return None
        if sum(map(len, views)) > MAX_SCANNED_BYTES:
            return None
        first = bytes(views[0][:1])
        return first if all(bytes(view) == first * len(view) for view in views) else None

    def _gather_slowly(self, places: Places, filler: int | None, pads_left: bool) -> Any:
        cells = [self._chunks[chunk][row].as_py() for chunk, row in places]
        for position, cell in enumerate(cells):
            if cell is None or np.asarray(cell).dtype == object:
                raise _Unfit(position)
        if not self._is_list:
            return np.array(cells)
        width = max(map(len, cells))
        if filler is None and any(len(cell) < width for cell in cells):
            raise _Unfit
        items = np.array([item for cell in cells for item in cell])
        pad = [np.full(items.shape[1:], filler or 0).tolist()]
        padded = [pad * (width - len(c)) + c if pads_left else c + pad * (width - len(c)) for c in cells]
        return np.array(padded)


def _why_unfit(name: str, row: int | None = None) -> str:
    if row is None:
        return (
            f"Column {name!r} has lists of different lengths, and no known value to pad with. "
            f"Remove it: dataset.remove_columns({name!r})"
        )
    return (
        f"Column {name!r} has a null in row {row}, and a tensor cannot hold one. "
        "Fill it, filter the row out, or remove the column."
    )


def _values(chunk: pa.Array) -> memoryview | None:
    """None where there are nulls, whose places in the buffer hold noise."""
    values = chunk.values if _is_list(chunk.type) else chunk
    return None if chunk.null_count or values.null_count else memoryview(values.to_numpy())


def _offsets(chunk: pa.Array) -> Any:
    if not pa.types.is_fixed_size_list(chunk.type):
        return memoryview(chunk.offsets.to_numpy())
    size = chunk.type.list_size
    return range(chunk.offset * size, (chunk.offset + len(chunk)) * size + 1, size) if size else None


def _stored(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_numeric(kind: pa.DataType) -> bool:
    kind = _stored(kind)
    if _is_list(kind):
        return _is_numeric(kind.value_type)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))
