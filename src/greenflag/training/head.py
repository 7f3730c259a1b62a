"""Fits a classifier's last layer on frozen features, before any fine-tuning.

That takes one forward pass and is already a fair model. Fine-tuning from it also converges much sooner,
because the first gradients no longer come from a random head.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .inference import run_through
from .texts import Texts

MAX_ROWS = 20_000
# Weight of the L2 penalty against the summed loss, on standardised features.
PENALTY = 30.0
# Small enough that a tanh is nearly straight.
INNER_SPREAD = 0.5
# How much features must vary between texts, as a share of their size, for the head to stay as it was fitted.
SAFE_SIGNAL = 0.5
# With fewer, the head can learn the rows by heart.
SAFE_ROWS_PER_FEATURE = 4


@dataclass(frozen=True)
class FittedHead:
    layer: Any
    softness: float

    def soften(self) -> None:
        """Scale the logits down for fine-tuning, which changes no prediction.

        Some models, such as RoBERTa, give nearly the same features for every text. A head that magnifies
        their differences also magnifies the first updates, and training would diverge. And a head that
        knows a small set by heart leaves no loss for the rest of the model to learn from.
        """
        self.layer.weight.data *= self.softness
        self.layer.bias.data *= self.softness


def fit_head(model: Any, texts: Texts, seed: int) -> FittedHead | None:
    """None, with the model unchanged, when it has no last layer that sees one vector per text."""
    one_text = texts.inputs(np.array([texts.lengths.argmin()])).to(model.device)
    layers = _layers_after_pooling(model, one_text)
    if not layers or layers[-1].out_features != model.config.num_labels or layers[-1].bias is None:
        return None
    head = layers[-1]
    has_inner = len(layers) > 1 and layers[-2].bias is not None and len(set(layers[-2].weight.shape)) == 1
    first = layers[-2] if has_inner else head
    if (count := len(texts.labels)) > MAX_ROWS:
        texts = texts.select(np.sort(np.random.default_rng(seed).choice(count, MAX_ROWS, replace=False)))
    with _inputs_of(first) as seen:
        order = np.concatenate([rows for rows, _ in run_through(model, texts, "Reading features")])
    features = torch.cat(seen)
    signal = float(features.std(0).mean() / features.square().mean().sqrt())
    softness = min(1.0, max(signal / SAFE_SIGNAL, 1e-3))
    if has_inner:
        features = _pass_through(model, first, head, features, one_text, softness * INNER_SPREAD)
    mean, spread = _scale_of(features)
    labels = torch.as_tensor(texts.labels[order], device=features.device)
    weight, bias = _logistic_regression((features - mean) / spread, labels, head.out_features)
    head.weight.data.copy_(weight / spread)
    head.bias.data.copy_(bias - (weight / spread) @ mean)
    return FittedHead(head, softness * min(1.0, len(features) / (SAFE_ROWS_PER_FEATURE * head.in_features)))


def _layers_after_pooling(model: Any, one_text: Any) -> list[Any]:
    """The linear layers at the model's end that get one vector per text, in the order in which they run."""
    layers: list[Any] = []

    def note(layer: Any, inputs: Any) -> None:
        layers[:] = [*layers, layer] if inputs[0].shape[:-1] == (1,) else []

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(note))
        model.eval()(**one_text)
    return layers


def _pass_through(model: Any, inner: Any, head: Any, features: Any, one_text: Any, scale: float) -> Any:
    """Make `inner` hand on the features, centred and at `scale`, and return what `head` then gets.

    Most classifiers have such a layer, untrained or trained for something else, and it blurs the features.
    """

    def through() -> Any:
        with torch.no_grad(), inner.register_forward_pre_hook(lambda *_: features), _inputs_of(head) as seen:
            model(**one_text)
        return seen[0]

    inner.weight.data.zero_()
    inner.bias.data.fill_(-2)
    cuts_negatives = bool(through().min() > -0.5)  # A ReLU or a GELU follows, and not a tanh.
    mean, spread = _scale_of(features)
    inner.weight.data.copy_(torch.diag(scale / spread))
    inner.bias.data.copy_(cuts_negatives * 2 * INNER_SPREAD - scale * mean / spread)
    return through()


@contextlib.contextmanager
def _inputs_of(layer: Any) -> Iterator[list[Any]]:
    seen: list[Any] = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().clone())):
        yield seen


def _scale_of(features: Any) -> tuple[Any, Any]:
    spread = features.std(0)
    # Features that barely vary would get weights large enough to upset fine-tuning.
    return features.mean(0), spread.clamp(min=max(0.3 * float(spread.mean()), 1e-6))


def _logistic_regression(features: Any, labels: Any, classes: int) -> tuple[Any, Any]:
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(features @ weight.T + bias, labels)
        value = value + PENALTY / len(labels) * weight.square().sum() / 2
        value.backward()
        return value

    optimizer.step(loss)
    return weight.detach(), bias.detach()
