"""Pads rows into tensors, as `DataCollatorWithPadding` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch
from transformers import BatchEncoding

from .buffers import Buffers
from .lazy_rows import LazyRow

IGNORED_LABEL = -100
LABEL_NAMES = ("labels", "label", "label_ids")


class Collator:
    """Takes the rows of any `fast_batches` dataset, and ordinary rows too."""

    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.pad_token_id is None:
            raise ValueError(
                "The tokenizer has no pad token. Set one: tokenizer.pad_token = tokenizer.eos_token"
            )
        self.tokenizer = tokenizer  # Trainer saves a collator's tokenizer with the model.
        self.main_input: str = tokenizer.model_input_names[0]
        self._adds_mask = "attention_mask" in tokenizer.model_input_names
        self._fillers = {
            self.main_input: tokenizer.pad_token_id,
            "attention_mask": 0,
            "token_type_ids": tokenizer.pad_token_type_id,
            "special_tokens_mask": 1,
            **dict.fromkeys(LABEL_NAMES, IGNORED_LABEL),
        }

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> Any:
        dataset = getattr(rows[0], "dataset", None)
        numbers = [
            row.number for row in rows if type(row) is LazyRow and row.dataset is dataset and row.read is None
        ]
        if dataset is not None and len(numbers) == len(rows):
            return self._batch(dataset.buffers(), numbers)
        return self._batch(Buffers(_as_table(rows)), range(len(rows)))

    def _batch(self, buffers: Buffers, numbers: Sequence[int]) -> Any:
        for name in (self.main_input, *LABEL_NAMES):
            if name in buffers.left_out:
                raise ValueError(
                    f"Column {name!r} holds {buffers.left_out[name]}, and a model needs numbers. "
                    "class_encode_column turns label names into numbers."
                )
        if self.main_input not in buffers.columns:
            raise ValueError(f"The rows have no {self.main_input!r}, only: {', '.join(buffers.columns)}.")
        pads_left = self.tokenizer.padding_side == "left"
        arrays = buffers.gather(numbers, self._fillers, pads_left)
        if self._adds_mask and "attention_mask" not in arrays:
            arrays["attention_mask"] = buffers.mask(self.main_input, numbers, pads_left)
        batch = BatchEncoding()
        # UserDict would copy them in one by one, in Python.
        batch.data = {
            "labels" if name in LABEL_NAMES else name: torch.from_numpy(array)
            for name, array in arrays.items()
        }
        return batch


def _as_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    columns = {}
    for name in rows[0]:
        cells = [row[name] for row in rows]
        try:
            columns[name] = pa.array([cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells])
        except (pa.ArrowException, OverflowError):  # such as a decoded image
            columns[name] = pa.nulls(len(rows))
    return pa.table(columns)
