"""A classifier's outputs for many rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .texts import Texts

# On a CPU, larger batches fall out of its cache.
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16384}


def run_through(model: Any, texts: Texts, title: str) -> Iterator[tuple[Any, Any]]:
    """Row numbers and their logits, from short texts to long, so that little is padding."""
    order = np.argsort(texts.lengths, kind="stable")
    budget = TOKENS_PER_BATCH.get(model.device.type, TOKENS_PER_BATCH["cpu"])
    model.eval()
    start = 0
    with tqdm(total=len(order), desc=title, unit="row") as bar:
        while start < len(order):
            widths = texts.lengths[order[start : start + budget]]
            size = max(1, int((widths * np.arange(1, len(widths) + 1) <= budget).sum()))
            rows = order[start : start + size]
            with torch.no_grad():
                logits = model(**texts.inputs(rows).to(model.device)).logits
            yield rows, logits
            start += size
            bar.update(size)


def predict(model: Any, texts: Texts, title: str) -> tuple[Any, Any]:
    """Each row's likeliest class, and its probability."""
    classes, confidence = np.empty(len(texts.labels), np.int64), np.empty(len(texts.labels), np.float32)
    for rows, logits in run_through(model, texts, title):
        best = logits.float().softmax(-1).max(-1)
        classes[rows], confidence[rows] = best.indices.cpu().numpy(), best.values.cpu().numpy()
    return classes, confidence
