"""An order of rows in which each batch holds texts of about one length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

# Rows are sorted within pools of this many batches: that leaves little padding, and stays random.
BATCHES_PER_POOL = 50


class LengthGroupedOrder:
    """A sampler. The order depends on the seed and the epoch alone, so ranks and resumed runs agree on it."""

    def __init__(self, lengths: Any, batch_size: int, seed: int) -> None:
        self._lengths = lengths
        self._batch_size = batch_size
        self._seed = seed
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self._seed, self._epoch])
        self._epoch += 1
        order = random.permutation(len(self))
        whole = len(self) - len(self) % self._batch_size
        pool_size = BATCHES_PER_POOL * self._batch_size
        for pool in np.split(order[:whole], range(pool_size, whole, pool_size)):
            pool[:] = pool[np.argsort(self._lengths[pool], kind="stable")]
        batches = order[:whole].reshape(-1, self._batch_size)
        turns = random.permutation(len(batches))
        if len(batches):  # The longest goes first, so a job that will run out of memory does so at once.
            turns = np.roll(turns, -self._lengths[batches[turns, -1]].argmax())
        for turn in turns:
            yield from batches[turn].tolist()
        yield from order[whole:].tolist()
