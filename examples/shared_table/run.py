"""Workers add a model's predictions and tags to one table, while a reader follows along.

Usage: python examples/shared_table/run.py [LOCATION]

LOCATION is a new folder or s3://bucket/prefix. Each function could as well run on a machine of its own.
"""

import itertools
import math
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, wait

from datasets import ClassLabel

import greenflag

SENTIMENT = ClassLabel(names=["negative", "positive"])
WEIGHTS = {"great": 2.0, "fine": 0.4, "slow": -0.3, "broken": -2.5}
SCORERS = 3


def model(texts):
    """A tiny linear model, so that the example downloads nothing. Put a `transformers.pipeline` here."""
    return [1 / (1 + math.exp(-sum(WEIGHTS.get(word, 0) for word in text.split()))) for text in texts]


def predict(location, rank):
    """Each scorer fills its own share of the same two columns."""
    table = greenflag.open_table(location)
    rows = range(table.num_rows * rank // SCORERS, table.num_rows * (rank + 1) // SCORERS)
    scores = model(table.to_dataset(["text"])[rows]["text"])
    table.add_column("score", scores, rows=rows)
    table.add_column("prediction", [int(score > 0.5) for score in scores], rows=rows, feature=SENTIMENT)


def tag(location, word):
    """Taggers change the same cells, so one that loses a race reads them again."""
    while True:
        table = greenflag.open_table(location)
        found = table.to_dataset(["text", "tags"])[:]
        rows = [row for row, text in enumerate(found["text"]) if word in text]
        try:
            return table.update(rows, {"tags": [sorted([*found["tags"][row], word]) for row in rows]})
        except greenflag.Conflict:
            continue


def main(location):
    texts = [
        f"the {a} was {b} and the {c} {d}"
        for a, b, c, d in itertools.product(["screen", "price"], WEIGHTS, ["delivery", "battery"], WEIGHTS)
    ]
    table = greenflag.create_table(location, {"text": texts, "tags": [[]] * len(texts)})
    with ProcessPoolExecutor(SCORERS + 2, multiprocessing.get_context("spawn")) as pool:
        running = [pool.submit(predict, location, rank) for rank in range(SCORERS)]
        running += [pool.submit(tag, location, word) for word in ("price", "delivery")]
        while running:
            finished, running = wait(running, timeout=0.1)
            for worker in finished:
                worker.result()
            seen, table = table.version, table.latest()
            for commit in table.history()[seen:]:
                print(f"version {commit.version}: {commit.summary}")
    dataset = table.tag("scored").to_dataset()
    print(
        f"{len(dataset) - len(table.stale('prediction'))} of {len(dataset)} rows have a prediction, such as"
    )
    print(dataset[len(dataset) // 2])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else folder)
