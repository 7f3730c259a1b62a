"""Padded batches without a Python object for each token."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def fast_batches(dataset: Any, tokenizer: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A tokenised `datasets.Dataset` and a collator that together build batches straight from Arrow buffers.

    The tensors are `DataCollatorWithPadding`'s. Labels that are lists are padded with -100, and columns that
    cannot be tensors, such as the text, are left out. The dataset is still a Dataset, on the same files.

    >>> train, collate = fast_batches(train, tokenizer)
    >>> Trainer(model, args, train_dataset=train, eval_dataset=validation, data_collator=collate)
    >>> DataLoader(train, batch_size=32, shuffle=True, collate_fn=collate)
    """
    from datasets import Dataset

    from .collator import Collator
    from .lazy_rows import LazyDataset

    if isinstance(dataset, dict):
        raise TypeError(f"fast_batches takes one split, not all of: {', '.join(map(str, dataset))}.")
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"fast_batches takes a datasets.Dataset, not a {type(dataset).__name__}. "
            "A table gives one with to_dataset(); a stream needs DataCollatorWithPadding."
        )
    collator = Collator(tokenizer)
    visible = dataset.format["columns"]
    if dataset.format["type"] != "custom" and collator.main_input not in visible:
        raise ValueError(
            f"The dataset has no column {collator.main_input!r}, only: {', '.join(visible)}. Tokenise it "
            'first: dataset.map(lambda rows: tokenizer(rows["text"], truncation=True), batched=True)'
        )
    return LazyDataset.of(dataset), collator
