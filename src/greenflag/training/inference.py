"""A classifier's outputs for many rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .texts import column

TOKENS_PER_BATCH = 4096


def logits_of(model: Any, rows: Any, collate: Any, title: str) -> Any:
    """In the order of `rows`. They are run from short to long, so little is padding."""
    lengths = column(rows, "length")
    order = np.argsort(lengths, kind="stable")
    inputs = rows.remove_columns(["labels", "length"])
    logits = np.empty((len(rows), model.config.num_labels), dtype=np.float32)
    model.eval()
    start = 0
    with torch.no_grad(), tqdm(total=len(rows), desc=title, unit="row") as bar:
        while start < len(order):
            widths = lengths[order[start : start + TOKENS_PER_BATCH]]
            size = max(1, int((widths * np.arange(1, len(widths) + 1) <= TOKENS_PER_BATCH).sum()))
            chosen = order[start : start + size]
            logits[chosen] = model(**collate(inputs[chosen]).to(model.device)).logits.float().cpu().numpy()
            start += size
            bar.update(size)
    return logits
