"""Labelled texts, tokenised to disk."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import load_from_disk


def column(rows: Any, name: str) -> Any:
    """As a numpy array. The numpy format of some `datasets` releases fails beside a newer torchvision."""
    return rows.select_columns([name]).with_format("arrow")[:][name].to_numpy().copy()


@dataclass
class Texts:
    original: Any  # `text` and `label`
    tokens: Any  # the model's inputs, `labels` and `length`, row for row
    labels: Any
    counts: dict[str, int]

    def select(self, rows: Any) -> Texts:
        return Texts(
            self.original.select(rows), self.tokens.select(rows), self.labels[rows], {"rows": len(rows)}
        )


def load_texts(folder: str, tokenizer: Any, max_length: int, scratch: str) -> Texts:
    """The rows of a saved dataset that have both a text and a label."""
    saved = load_from_disk(folder)

    def tokenize(batch: dict[str, list[Any]]) -> dict[str, Any]:
        texts = [text or "" for text in batch["text"]]
        encoded = dict(tokenizer(texts, truncation=True, max_length=max_length))
        lengths = [len(ids) for ids in encoded["input_ids"]]
        truncated = [
            length == max_length and len(tokenizer(text, verbose=False)["input_ids"]) > max_length
            for text, length in zip(texts, lengths, strict=True)
        ]
        labels = [-1 if label is None else label for label in batch["label"]]
        blank = [not text.strip() for text in texts]
        return {**encoded, "labels": labels, "length": lengths, "truncated": truncated, "blank": blank}

    tokens = saved.map(
        tokenize,
        batched=True,
        remove_columns=saved.column_names,
        cache_file_name=os.path.join(scratch, f"{os.urandom(8).hex()}.arrow"),
        new_fingerprint=os.urandom(8).hex(),
        desc="Tokenising",
    )
    labels, truncated, blank = (column(tokens, name) for name in ("labels", "truncated", "blank"))
    usable = (labels >= 0) & ~blank
    texts = Texts(saved, tokens.remove_columns(["truncated", "blank"]), labels, {}).select(
        np.flatnonzero(usable)
    )
    texts.counts.update(
        truncated=int((truncated & usable).sum()),
        no_label=int((labels < 0).sum()),
        no_text=int(((labels >= 0) & blank).sum()),
    )
    return texts
