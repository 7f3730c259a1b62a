"""The script behind `greenflag finetune`: text classification on transformers' Trainer.

Channels `train`, and optionally `validation` and `test`, are saved datasets with a `text` column and a
ClassLabel column `label`. Test labels past the training set's are classes that training never saw.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import tempfile
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.trainer_pt_utils import LengthGroupedSampler

from .head import fit_head
from .inference import logits_of
from .scores import score, stratified_split
from .texts import Texts, column, load_texts

MAX_LENGTH = 512
PATIENCE = 2
EXAMPLES = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default=os.environ.get("SM_CHANNEL_MODEL"))
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=42)
    return parser.parse_args()


class LengthGroupedTrainer(transformers.Trainer):  # type: ignore[misc]
    """The argument that asks for this was renamed in transformers 5.2; the method was not."""

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        lengths = column(self.train_dataset, "length").tolist()
        return LengthGroupedSampler(self.args.train_batch_size, lengths=lengths)


def load_model(name: str, labels: list[str]) -> tuple[Any, Any, int]:
    """The model with a head for `labels`, its tokenizer, and the most tokens that a text may have."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    config = AutoConfig.from_pretrained(name)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    config.pad_token_id = tokenizer.pad_token_id
    model = AutoModelForSequenceClassification.from_pretrained(
        name, config=config, ignore_mismatched_sizes=True
    )
    positions = getattr(config, "max_position_embeddings", None) or MAX_LENGTH
    tokenizer.model_max_length = min(MAX_LENGTH, tokenizer.model_max_length, max(positions, 0) or MAX_LENGTH)
    return model.float(), tokenizer, tokenizer.model_max_length


def training_arguments(model: Any, train: Texts, options: argparse.Namespace) -> Any:
    is_long = np.percentile(column(train.tokens, "length"), 95) > 256
    batch_size = 16 if is_long or len(train.labels) < 1000 else 32
    steps_per_epoch = math.ceil(len(train.labels) / batch_size)
    # A small set needs more passes to get a useful number of steps.
    epochs = min(10, max(3, math.ceil(100 / steps_per_epoch))) if options.epochs is None else options.epochs
    has_gpu = torch.cuda.is_available()
    has_bf16 = has_gpu and torch.cuda.get_device_capability()[0] >= 8
    return transformers.TrainingArguments(
        output_dir=os.environ["GREENFLAG_CHECKPOINT_DIR"],
        num_train_epochs=epochs,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=2 * batch_size,
        # Wider models need smaller steps: 2e-4 at MiniLM's width, 5e-5 at BERT's.
        learning_rate=min(5e-4, 2e-4 * (384 / getattr(model.config, "hidden_size", 768)) ** 2),
        warmup_steps=math.ceil(0.1 * epochs * steps_per_epoch),
        weight_decay=0.01,
        label_smoothing_factor=0.1,
        bf16=has_bf16,
        fp16=has_gpu and not has_bf16,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="macro_f1",
        logging_steps=min(50, steps_per_epoch),
        remove_unused_columns=False,
        dataloader_pin_memory=has_gpu,
        report_to="none",
        seed=options.seed,
    )


def make_trainer(
    model: Any, tokenizer: Any, train: Texts, validation: Texts, options: argparse.Namespace
) -> Any:
    pad = transformers.DataCollatorWithPadding(tokenizer)
    by_length = np.argsort(column(validation.tokens, "length"), kind="stable")
    return LengthGroupedTrainer(
        model=model,
        args=training_arguments(model, train, options),
        train_dataset=train.tokens,
        eval_dataset=validation.tokens.select(by_length),
        processing_class=tokenizer,
        data_collator=lambda rows: pad([{k: v for k, v in row.items() if k != "length"} for row in rows]),
        preprocess_logits_for_metrics=lambda out, _: (out[0] if isinstance(out, tuple) else out).argmax(-1),
        compute_metrics=lambda result: score(result.predictions, result.label_ids),
        callbacks=[transformers.EarlyStoppingCallback(PATIENCE)],
    )


def train_best(trainer: Any, train: Texts, validation: Texts, model_dir: str) -> Any:
    """Save and return whichever is best on validation data: the fitted head, or one of the epochs."""
    model, pad = trainer.model, transformers.DataCollatorWithPadding(trainer.processing_class)
    best = -1.0
    if fit_head(model, train.tokens, pad, trainer.args.seed):
        scores = score(logits_of(model, validation.tokens, pad, "Validating").argmax(-1), validation.labels)
        trainer.log({f"eval_{name}": value for name, value in scores.items()})
        best = scores["macro_f1"]
        trainer.save_model(model_dir)
    elif not trainer.args.num_train_epochs:
        raise ValueError("This model's head cannot be fitted on its own: give --epochs 1 or more.")
    if trainer.args.num_train_epochs:
        trainer.train()
        if trainer.state.best_metric >= best:
            trainer.save_model(model_dir)
    return AutoModelForSequenceClassification.from_pretrained(model_dir).to(trainer.args.device)


def assess(model: Any, pad: Any, texts: Texts, title: str) -> dict[str, Any]:
    confidence = torch.softmax(torch.from_numpy(logits_of(model, texts.tokens, pad, title)), -1).numpy()
    predicted = confidence.argmax(-1)
    names = texts.original.features["label"].names
    spread_out = np.unique(np.linspace(0, len(predicted) - 1, EXAMPLES).astype(int)).tolist()
    examples = [
        {
            "text": texts.original[row]["text"][:300],
            "label": names[texts.labels[row]],
            "predicted": names[predicted[row]],
            "confidence": float(confidence[row].max()),
        }
        for row in spread_out
    ]
    return {**texts.counts, **score(predicted, texts.labels), "examples": examples}


def main() -> None:
    options = parse_arguments()
    transformers.set_seed(options.seed)
    channels = {
        name: os.environ.get(f"SM_CHANNEL_{name.upper()}") for name in ("train", "validation", "test")
    }
    with open(os.path.join(os.environ["SM_CHANNEL_TRAIN"], "dataset_info.json"), encoding="utf-8") as file:
        labels = json.load(file)["features"]["label"]["names"]
    transformers.logging.set_verbosity_error()  # It would warn that the new head is untrained.
    model, tokenizer, max_length = load_model(options.model, labels)
    transformers.logging.disable_progress_bar()  # for every save and load from here on
    pad = transformers.DataCollatorWithPadding(tokenizer)
    with tempfile.TemporaryDirectory() as scratch:
        data = {
            name: load_texts(path, tokenizer, max_length, scratch) for name, path in channels.items() if path
        }
        counts = {name: texts.counts for name, texts in data.items()}
        for name, count in counts.items():
            print(
                f"{name}: {count['rows']:,} rows, {count['truncated']:,} truncated to {max_length} tokens; "
                f"left out: {count['no_label']:,} with no label, {count['no_text']:,} with no text"
            )
        train = data.pop("train")
        if "validation" not in data:
            kept, held = stratified_split(train.labels, options.seed)
            train, data = train.select(kept), {"validation": train.select(held), **data}
        trainer = make_trainer(model, tokenizer, train, data["validation"], options)
        best = train_best(trainer, train, data["validation"], os.environ["SM_MODEL_DIR"])
        results = {name: assess(best, pad, texts, f"Scoring {name}") for name, texts in data.items()}
    trainer.log(
        {f"{name}_{key}": each[key] for name, each in results.items() for key in ("accuracy", "macro_f1")}
    )
    summary = {
        "format_version": 1,
        "labels": labels,
        "max_length": max_length,
        "data": counts,
        "scores": results,
    }
    with open(os.path.join(os.environ["SM_OUTPUT_DATA_DIR"], "scores.json"), "w", encoding="utf-8") as file:
        json.dump(summary, file, indent=2)
