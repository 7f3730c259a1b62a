"""Gathers scattered rows of an Arrow table from its buffers, where they lie.

A batch is small, so the cost is in the number of calls. Slicing a memoryview costs a tenth of slicing an
Arrow array, and the joined slices go into a padded column in one call.
"""

from __future__ import annotations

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
# What torch makes of Python's numbers.
_TENSOR_TYPES = {"i": np.int64, "u": np.int64, "f": np.float32, "b": np.bool_}


class _Spans:
    """Where a batch's lists lie in their chunks' values."""

    def __init__(self, offsets: list[Any], places: Places, pads_left: bool) -> None:
        self.bounds = [(chunk, (found := offsets[chunk])[row], found[row + 1]) for chunk, row in places]
        lengths = [stop - start for _, start, stop in self.bounds]
        width = max(lengths)
        steps = np.arange(width - 1, -1, -1) if pads_left else np.arange(width)
        self.is_item = steps < np.array(lengths, np.intp)[:, None]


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
        """Each numeric column as an array of a tensor's type. Lists are padded with their filler."""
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
        return _Spans(self.columns[name].offsets, self._places(numbers), pads_left).is_item.astype(np.int64)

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
        kind = _TENSOR_TYPES[dtype.kind]
        try:
            if not self._is_list:
                return np.array([values[chunk][row] for chunk, row in places], dtype).astype(kind, copy=False)
            if id(self.offsets) not in known:
                known[id(self.offsets)] = _Spans(self.offsets, places, pads_left)
            spans = known[id(self.offsets)]
            if filler == 0 and self._only_bit is not None:
                return spans.is_item.astype(kind) if self._only_bit else np.zeros(spans.is_item.shape, kind)
            items = b"".join([values[chunk][start:stop] for chunk, start, stop in spans.bounds])
        except TypeError:  # A chunk has nulls.
            return self._gather_slowly(places, filler, pads_left)
        if filler is None and not spans.is_item.all():
            raise _Unfit
        shape = spans.is_item.shape
        padded: Any = np.full(shape, filler, kind) if filler else np.zeros(shape, kind)
        padded[spans.is_item] = np.frombuffer(items, dtype)
        return padded

    @cached_property
    def _only_bit(self) -> int | None:
        """0 or 1, if the column holds nothing else."""
        views = self._values
        if any(view is None or not view or view.format != "b" for view in views):
            return None
        if sum(map(len, views)) > MAX_SCANNED_BYTES or (bit := views[0][0]) not in (0, 1):
            return None
        return bit if all(bytes(view) == bytes([bit]) * len(view) for view in views) else None

    def _gather_slowly(self, places: Places, filler: int | None, pads_left: bool) -> Any:
        cells = [self._chunks[chunk][row].as_py() for chunk, row in places]
        for position, cell in enumerate(cells):
            if cell is None or np.asarray(cell).dtype == object:
                raise _Unfit(position)
        if not self._is_list:
            return _for_tensor(cells)
        width = max(map(len, cells))
        if filler is None and any(len(cell) < width for cell in cells):
            raise _Unfit
        items = np.array([item for cell in cells for item in cell])
        pad = [np.full(items.shape[1:], filler or 0).tolist()]
        padded = [pad * (width - len(c)) + c if pads_left else c + pad * (width - len(c)) for c in cells]
        return _for_tensor(padded)


def _for_tensor(cells: list[Any]) -> Any:
    array = np.array(cells)
    return array.astype(_TENSOR_TYPES[array.dtype.kind])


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
