"""Labelled texts, tokenised to disk."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from datasets import load_from_disk

from .batches import fast_batches


def column(rows: Any, name: str) -> Any:
    """As a numpy array. The numpy format of some `datasets` releases fails beside a newer torchvision."""
    return rows.select_columns([name]).with_format("arrow")[:][name].to_numpy().copy()


@dataclass
class Texts:
    original: Any  # `text` and `label`
    origins: Any  # for each row, its number in `original`
    tokens: Any  # the model's inputs and `labels`
    collate: Any
    labels: Any
    lengths: Any
    keys: Any  # equal for texts that differ at most in case and spacing
    counts: dict[str, int]

    def select(self, rows: Any) -> Texts:
        return replace(
            self,
            origins=self.origins[rows],
            tokens=self.tokens.select(rows),
            labels=self.labels[rows],
            lengths=self.lengths[rows],
            keys=self.keys[rows],
            counts={"rows": len(rows)},
        )

    def inputs(self, rows: Any) -> Any:
        batch = self.collate(self.tokens.__getitems__(rows.tolist()))
        del batch["labels"]
        return batch

    def text(self, row: int) -> str:
        return str(self.original[int(self.origins[row])]["text"])


def _key_of(text: str) -> int:
    digest = hashlib.blake2b(" ".join(text.casefold().split()).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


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
        facts = {"length": lengths, "truncated": truncated, "blank": blank, "key": list(map(_key_of, texts))}
        return {**encoded, "labels": labels, **facts}

    tokens = saved.map(
        tokenize,
        batched=True,
        remove_columns=saved.column_names,
        cache_file_name=os.path.join(scratch, f"{os.urandom(8).hex()}.arrow"),
        new_fingerprint=os.urandom(8).hex(),
        desc="Tokenising",
    )
    notes = ["length", "truncated", "blank", "key"]
    labels, lengths, truncated, blank, keys = (column(tokens, name) for name in ["labels", *notes])
    inputs, collate = fast_batches(tokens.remove_columns(notes), tokenizer)
    usable = (labels >= 0) & ~blank
    everything = Texts(saved, np.arange(len(saved)), inputs, collate, labels, lengths, keys, {})
    texts = everything.select(np.flatnonzero(usable))
    texts.counts.update(
        truncated=int((truncated & usable).sum()),
        no_label=int((labels < 0).sum()),
        no_text=int(((labels >= 0) & blank).sum()),
    )
    return texts
