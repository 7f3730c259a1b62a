"""The script that a user would write. Usage: stock_finetune.py TRAIN.csv TEST.csv MODEL RATE OUTPUT

Each file has a column of texts and then one of labels. The last line printed is the test accuracy.
"""

import sys

from datasets import load_dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

train_file, test_file, name, rate, output = sys.argv[1:]
data = load_dataset("csv", data_files={"train": train_file, "test": test_file}, cache_dir=output)
text, label = data["train"].column_names
classes = sorted(set(data["train"][label]))
tokenizer = AutoTokenizer.from_pretrained(name)
data = data.map(
    lambda rows: {**tokenizer(rows[text], truncation=True), "labels": list(map(classes.index, rows[label]))},
    batched=True,
    remove_columns=[text, label],
)
trainer = Trainer(
    AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(classes)),
    TrainingArguments(
        output,
        learning_rate=float(rate),
        num_train_epochs=3,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        save_strategy="no",
        report_to="none",
    ),
    train_dataset=data["train"],
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()
result = trainer.predict(data["test"])
print((result.predictions.argmax(-1) == result.label_ids).mean())
