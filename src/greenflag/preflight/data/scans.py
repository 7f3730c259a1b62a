"""Whole-column scans. A healthy column costs one pass over its values, with no copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

Numbers = np.ndarray[Any, Any]
_Suspects = tuple[Numbers, Numbers]


@dataclass(frozen=True)
class Hits:
    """The first offending row, counted from 0, its value, and how many rows offend."""

    row: int
    value: int
    count: int

    @property
    def others(self) -> str:
        more = self.count - 1
        return (
            ""
            if not more
            else " 1 more row is like it."
            if more == 1
            else f" {more:,} more rows are like it."
        )


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind))


def value_type(column: pa.ChunkedArray) -> pa.DataType:
    return column.type.value_type if is_list(column.type) else column.type


def holds_integers(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(value_type(column)))


def holds_token_lists(column: pa.ChunkedArray) -> bool:
    return is_list(column.type) and holds_integers(column)


def outside(column: pa.ChunkedArray, limit: int, ignored: int | None = None) -> Hits | None:
    """Integers, alone or in lists, that are not in range(limit)."""

    def suspects(chunk: pa.Array) -> _Suspects | None:
        ends, values = _flat(chunk)
        # Read as unsigned, a negative number is huge, so one maximum tests both ends.
        unsigned = values.view(f"u{values.itemsize}")
        if not len(values) or unsigned.max() < min(limit, np.iinfo(values.dtype).max + 1):
            return None
        wrong = (values < 0) | (values > min(limit - 1, np.iinfo(values.dtype).max))
        if ignored is not None and values.dtype.kind == "i":
            wrong &= values != ignored
        places = np.flatnonzero(wrong)
        rows, firsts = np.unique(np.searchsorted(ends, places, side="right"), return_index=True)
        return rows, values[places[firsts]]

    return _hits(column, suspects)


def nulls(column: pa.ChunkedArray) -> Hits | None:
    """Missing values and NaN, alone or in lists."""

    def suspects(chunk: pa.Array) -> _Suspects | None:
        rows = [_missing(chunk)] if _may_miss(chunk) else []
        if is_list(chunk.type) and _may_miss(values := chunk.flatten()):
            rows.append(np.searchsorted(_ends(chunk), _missing(values), side="right"))
        return (found := np.unique(np.concatenate(rows)), found) if rows else None

    return _hits(column, suspects)


def longer_than(column: pa.ChunkedArray, limit: int) -> Hits | None:
    def suspects(chunk: pa.Array) -> _Suspects:
        lengths = np.diff(_ends(chunk), prepend=0)
        rows = np.flatnonzero(lengths > limit)
        return rows, lengths[rows]

    return _hits(column, suspects)


def filled(column: pa.ChunkedArray, padding: int) -> tuple[int, int]:
    """How many of the values in a column of lists are not `padding`, and how many there are."""
    used = total = 0
    for chunk in column.chunks:
        values = _flat(chunk)[1]
        used += int(np.count_nonzero(values != padding if padding else values))
        total += len(values)
    return used, total


def longest_texts(column: pa.ChunkedArray, at_least_bytes: int, count: int) -> list[int]:
    """The rows of the longest texts, in their order in the column."""
    sizes = np.concatenate([np.diff(_offsets(chunk)) for chunk in column.chunks] or [np.empty(0)])
    rows = np.flatnonzero(sizes >= at_least_bytes)
    return sorted(rows[np.argsort(-sizes[rows], kind="stable")[:count]].tolist())


def shared_rows(train: pa.ChunkedArray, test: pa.ChunkedArray) -> Hits | None:
    """The rows of `test` that are also in `train`. `value` is where the first of them is in `train`."""
    import pyarrow.compute as pc

    if not len(train) or not len(test):
        return None
    if is_list(train.type):
        kind = np.dtype(str(value_type(train)))
        keys = np.concatenate([_sketches(chunk) for chunk in test.chunks])
        candidates, train = _rows_sketched_as(train, keys)
        train, test = (
            pa.chunked_array([_as_bytes(c, kind) for c in each.chunks], pa.large_binary())
            for each in (train, test)
        )
    else:
        matches = pc.is_in(train, value_set=test.combine_chunks(), skip_nulls=True)
        candidates, train = _true_rows(matches), train.filter(matches)
    if not len(train):
        return None
    places = pc.index_in(test, value_set=train.combine_chunks(), skip_nulls=True)
    rows = _true_rows(places.is_valid())
    return Hits(int(rows[0]), int(candidates[places[int(rows[0])].as_py()]), len(rows)) if len(rows) else None


def _rows_sketched_as(column: pa.ChunkedArray, keys: Numbers) -> tuple[Numbers, pa.ChunkedArray]:
    """A sieve: every row that equals one behind the keys passes, and few others do."""
    bits = max(16, int(len(keys) * 64).bit_length())
    sieve = np.zeros(1 << min(bits, 26), dtype=bool)
    shift = np.uint64(64 - min(bits, 26))
    sieve[keys >> shift] = True
    rows, chunks = [], []
    for start, chunk in _numbered(column.chunks):
        passing = sieve[_sketches(chunk) >> shift]
        rows.append(start + np.flatnonzero(passing))
        mask = pa.Array.from_buffers(
            pa.bool_(), len(chunk), [None, pa.py_buffer(np.packbits(passing, bitorder="little"))]
        )
        chunks.append(chunk.filter(mask))
    return np.concatenate(rows), pa.chunked_array(chunks, column.type)


def _sketches(chunk: pa.Array) -> Numbers:
    """A hash of each row's length and of a few of its tokens, spread out to get past a shared prompt."""
    ends, values = _flat(chunk)
    lengths = np.diff(ends, prepend=0)
    sketch = lengths.astype(np.uint64)
    for offset in (
        (np.minimum(lengths - 1, 2), np.minimum(lengths - 1, 6), lengths // 2) if len(values) else ()
    ):
        tokens = values.take(ends - lengths + offset, mode="clip").astype(np.uint64)
        sketch = (sketch + tokens) * np.uint64(0x9E3779B97F4A7C15)
    return np.where(lengths > 0, sketch, np.uint64(0))


def _as_bytes(chunk: pa.Array, kind: Any) -> pa.Array:
    ends, values = _flat(chunk)
    values = np.ascontiguousarray(values, dtype=kind)
    offsets = np.concatenate([[0], ends]).astype(np.int64) * values.itemsize
    return pa.Array.from_buffers(
        pa.large_binary(), len(chunk), [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    )


def _numbered(chunks: Iterable[pa.Array]) -> Iterator[tuple[int, pa.Array]]:
    start = 0
    for chunk in chunks:
        yield start, chunk
        start += len(chunk)


def _hits(column: pa.ChunkedArray, suspects: Callable[[pa.Array], _Suspects | None]) -> Hits | None:
    first, count = None, 0
    for start, chunk in _numbered(column.chunks):
        found = suspects(chunk)
        if found is not None and len(found[0]):
            first = first or (start + int(found[0][0]), int(found[1][0]))
            count += len(found[0])
    return Hits(*first, count) if first else None


def _may_miss(array: pa.Array) -> bool:
    return bool(array.null_count or pa.types.is_floating(array.type))


def _missing(array: pa.Array) -> Numbers:
    return _true_rows(array.is_null(nan_is_null=True))


def _true_rows(mask: pa.Array | pa.ChunkedArray) -> Numbers:
    # pyarrow's own `to_numpy` imports pandas, which takes longer than the whole check.
    mask = mask.combine_chunks() if isinstance(mask, pa.ChunkedArray) else mask
    bits = np.unpackbits(np.frombuffer(mask.buffers()[1] or b"", np.uint8), bitorder="little")
    return np.flatnonzero(bits[mask.offset : mask.offset + len(mask)])


def _offsets(chunk: pa.Array) -> Numbers:
    kind = np.int64 if str(chunk.type).startswith("large_") else np.int32
    return np.frombuffer(chunk.buffers()[1], kind, len(chunk) + 1, chunk.offset * np.dtype(kind).itemsize)


def _ends(chunk: pa.Array) -> Numbers:
    """Where each row ends among the flattened values."""
    if not is_list(chunk.type) or not len(chunk):
        return np.arange(1, len(chunk) + 1)
    if chunk.null_count or pa.types.is_fixed_size_list(chunk.type):
        return np.cumsum(_flat(chunk.value_lengths())[1], dtype=np.int64)
    offsets = _offsets(chunk)
    return np.asarray(offsets[1:] - offsets[0])


def _flat(chunk: pa.Array) -> tuple[Numbers, Numbers]:
    values = chunk.flatten() if is_list(chunk.type) else chunk
    values = values.fill_null(0) if values.null_count else values
    kind = np.dtype(str(values.type))
    data = values.buffers()[1] if len(values) else b""
    return _ends(chunk), np.frombuffer(
        data, kind, len(values), values.offset * kind.itemsize if len(values) else 0
    )
