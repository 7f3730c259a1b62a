"""Equal shares of a dataset for the ranks of a job."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any


def shard(dataset: Any, rank: int, world_size: int) -> Any:
    """This rank's share of `dataset`. All shares have the same length, because uneven ones hang collectives.

    Shares are consecutive blocks that together cover every row. When the rows do not divide evenly, each
    share that is one short ends with a repeat of its own first row, and that rank says so on stderr.
    A `datasets.Dataset` gives a Dataset that is still memory-mapped; a list or a range gives a list.

    >>> [shard(range(5), rank, 2) for rank in (0, 1)]
    [[0, 1, 2], [3, 4, 3]]
    """
    rank, world_size = int(rank), int(world_size)  # They often come straight from os.environ.
    if hasattr(dataset, "to_dataset") and not hasattr(dataset, "__getitem__"):  # a greenflag Table
        dataset = dataset.to_dataset()
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
    if not hasattr(dataset, "__len__") or isinstance(dataset, dict):
        raise TypeError(f"shard takes one dataset whose length is known, not a {type(dataset).__name__}.")
    size, longer = divmod(len(dataset), world_size)
    start = rank * size + min(rank, longer)
    own = range(start, start + size + (rank < longer))
    if not longer or rank < longer:
        return _rows(dataset, own)
    repeated = start if own else rank % len(dataset)  # With fewer rows than ranks, it borrows one.
    print(
        f"shard: rank {rank} of {world_size} pads its share with a repeat of row {repeated}.", file=sys.stderr
    )
    return _rows(dataset, own, range(repeated, repeated + 1))


def _rows(dataset: Any, *blocks: range) -> Any:
    if hasattr(dataset, "select") and hasattr(dataset, "features"):
        from datasets import concatenate_datasets

        # Selecting a range slices the files; selecting a list of rows would build an index of them.
        parts = [dataset.select(block) for block in blocks if block] or [dataset]
        return parts[0] if len(parts) == 1 else concatenate_datasets(parts)
    rows = [row for block in blocks for row in block]
    if isinstance(dataset, Sequence):
        return [dataset[row] for row in rows]
    from torch.utils.data import Subset

    return Subset(dataset, rows)
