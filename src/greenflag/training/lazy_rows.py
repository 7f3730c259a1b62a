"""A Dataset that hands a DataLoader row numbers, and reads a row only if somebody looks at it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from datasets import Dataset

from .buffers import Buffers


class LazyRow(MutableMapping[str, Any]):
    """Our collator uses `number` alone. To any other it is an ordinary row."""

    __slots__ = ("dataset", "number", "read")

    def __init__(self, dataset: LazyDataset, number: int) -> None:
        self.dataset = dataset
        self.number = number
        self.read: dict[str, Any] | None = None

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def _cells(self) -> dict[str, Any]:
        if self.read is None:
            self.read = self.dataset[self.number]
        return self.read

    def __getitem__(self, name: str) -> Any:
        return self._cells()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._cells()[name] = value

    def __delitem__(self, name: str) -> None:
        del self._cells()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells())

    def __len__(self) -> int:
        return len(self._cells())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._cells(),)


class LazyDataset(Dataset):  # type: ignore[misc]
    """Being a Dataset, it lets Trainer drop the columns that a model does not take, and group by length."""

    _buffers: tuple[Any, Buffers] | None = None

    @classmethod
    def of(cls, dataset: Any) -> LazyDataset:
        lazy: LazyDataset = copy.copy(dataset)
        lazy.__class__ = cls
        return lazy

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        if self._format_type == "custom":  # A transform makes the rows, so the buffers do not hold them.
            return list(super().__getitems__(numbers))
        return [LazyRow(self, number) for number in numbers]

    def buffers(self) -> Buffers:
        # The format is the one thing that changes in place.
        shown = self._format_columns
        if self._buffers is None or self._buffers[0] is not shown:
            table = self._data.table
            names = [name for name in table.column_names if shown is None or name in shown]
            order = None if self._indices is None else self._indices.column(0).to_numpy()
            self._buffers = shown, Buffers(table.select(names), order)
        return self._buffers[1]

    def select(self, *args: Any, **kwargs: Any) -> LazyDataset:
        """`shuffle`, `sort`, `shard` and `train_test_split` end here too."""
        return self.of(super().select(*args, **kwargs))

    def __getstate__(self) -> dict[str, Any]:
        """For pickles and copies, which is how `datasets` starts most changes."""
        return {name: value for name, value in vars(self).items() if name != "_buffers"}
