"""Accuracy, macro F1 and a stratified split, on numpy alone."""

from __future__ import annotations

from typing import Any

import numpy as np

MAX_VALIDATION_ROWS = 5000


def score(predicted: Any, actual: Any) -> dict[str, float]:
    """Macro F1 averages over the classes that occur or are predicted, as scikit-learn's does."""
    size = int(max(predicted.max(), actual.max())) + 1
    hits = np.bincount(actual[predicted == actual], minlength=size)
    claims = np.bincount(actual, minlength=size) + np.bincount(predicted, minlength=size)
    seen = claims > 0
    return {
        "accuracy": float(hits.sum() / len(actual)),
        "macro_f1": float(np.mean(2 * hits[seen] / claims[seen])),
    }


def stratified_split(labels: Any, seed: int) -> tuple[Any, Any]:
    """Row numbers to train on and to validate on. Each class gives the same share and keeps a row."""
    # A tenth, but up to a fifth of a small set, whose tenth would be too few rows to choose by.
    share = min(0.2, max(0.1, 200 / len(labels)), MAX_VALIDATION_ROWS / len(labels))
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held = np.zeros(len(labels), dtype=bool)
    for rows in np.split(by_class, np.cumsum(np.bincount(labels))[:-1]):
        if len(rows) > 1:
            held[rows[: max(1, round(share * len(rows)))]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
