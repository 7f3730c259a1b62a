"""Fine-tune a text classifier on the CSV files of the `train` channel. An ordinary SageMaker-style script."""

import argparse
import csv
import os
from pathlib import Path

from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments


def read_rows(folder):
    for path in sorted(Path(folder).glob("*.csv")):
        with path.open(newline="", encoding="utf-8") as file:
            yield from csv.DictReader(file)


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model_name", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--text_column", default="text")
    parser.add_argument("--label_column", default="label")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--train_batch_size", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=1e-4)
    parser.add_argument("--train_dir", default=os.environ["SM_CHANNEL_TRAIN"])
    parser.add_argument("--model_dir", default=os.environ["SM_MODEL_DIR"])
    args, _ = parser.parse_known_args()

    rows = Dataset.from_list(list(read_rows(args.train_dir)))
    rows = rows.class_encode_column(args.label_column)
    names = rows.features[args.label_column].names
    tokenizer = AutoTokenizer.from_pretrained(args.model_name)

    def tokenize(batch):
        return {
            **tokenizer(batch[args.text_column], truncation=True, max_length=64),
            "labels": batch[args.label_column],
        }

    splits = rows.map(tokenize, batched=True, remove_columns=rows.column_names).train_test_split(0.2, seed=0)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model_name,
        id2label=dict(enumerate(names)),
        label2id={name: index for index, name in enumerate(names)},
        ignore_mismatched_sizes=True,
    )
    settings = TrainingArguments(
        output_dir="work",
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.train_batch_size,
        learning_rate=args.learning_rate,
        eval_strategy="epoch",
        logging_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        report_to="none",
    )
    trainer = Trainer(
        model,
        settings,
        train_dataset=splits["train"],
        eval_dataset=splits["test"],
        processing_class=tokenizer,
        compute_metrics=accuracy,
    )
    trainer.train()
    trainer.save_model(args.model_dir)


if __name__ == "__main__":
    main()
