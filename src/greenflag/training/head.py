"""Fits a classifier's last layer on frozen features, before any fine-tuning.

That takes one forward pass and is already a fair model. Fine-tuning from it also converges much sooner,
because the first gradients no longer come from a random head.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .inference import logits_of
from .texts import column

MAX_ROWS = 20_000
# Weight of the L2 penalty against the summed loss, on standardised features.
PENALTY = 30.0


def fit_head(model: Any, rows: Any, collate: Any, seed: int) -> bool:
    """False, with the model unchanged, when it has no last layer that sees one vector per text."""
    modules = [
        module for name, module in model.named_modules() if not name.startswith(model.base_model_prefix + ".")
    ]
    layers = [module for module in modules if isinstance(module, torch.nn.Linear)]
    head = next((layer for layer in reversed(layers) if layer.out_features == model.config.num_labels), None)
    if head is None or head.bias is None:
        return False
    if len(rows) > MAX_ROWS:
        rows = rows.select(np.sort(np.random.default_rng(seed).choice(len(rows), MAX_ROWS, replace=False)))
    rows = rows.select(np.argsort(column(rows, "length"), kind="stable"))
    seen: list[Any] = []
    hook = head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().clone()))
    try:
        logits_of(model, rows, collate, "Reading features")
    finally:
        hook.remove()
    if seen[0].dim() != 2:
        return False
    features = torch.cat(seen)
    labels = torch.as_tensor(column(rows, "labels"), device=features.device)
    mean, spread = features.mean(0), features.std(0)
    # Features that barely vary would get weights large enough to upset fine-tuning.
    spread = spread.clamp(min=max(0.3 * float(spread.mean()), 1e-6))
    weight, bias = _logistic_regression((features - mean) / spread, labels, head.out_features)
    with torch.no_grad():
        head.weight.copy_(weight / spread)
        head.bias.copy_(bias - (weight / spread) @ mean)
    for module in modules:
        # The weights are now scaled to small differences between features, which dropout would drown.
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return True


def _logistic_regression(features: Any, labels: Any, classes: int) -> tuple[Any, Any]:
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(features @ weight.T + bias, labels)
        value = value + PENALTY / len(labels) * weight.square().sum() / 2
        value.backward()
        return value

    optimizer.step(loss)
    return weight.detach(), bias.detach()
