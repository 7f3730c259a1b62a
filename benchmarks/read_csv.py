"""Clean CSV to Arrow files on disk: `greenflag.convert` beside `load_dataset("csv")` with an empty cache.

Usage: python benchmarks/read_csv.py [--megabytes 200] [--repeats 3]

Both run in this process, in turn, after a warm-up on a small file.
"""

import argparse
import csv
import io
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import greenflag

WORDS = ["the", "kettle", "is", "on,", "très", "bien", "delivery", "arrived", '"late"', "again"]
SHAPES = {
    "reviews": lambda rng: {
        "id": rng.randrange(10**9),
        "text": " ".join(rng.choices(WORDS, k=rng.randint(5, 80))),
        "label": rng.choice(["positive", "negative", "neutral"]),
        "score": round(rng.random(), 4),
    },
    "numbers": lambda rng: (
        {f"count_{index}": rng.randrange(10_000) for index in range(5)}
        | {f"value_{index}": round(rng.gauss(0, 100), 4) for index in range(5)}
    ),
}


def make_file(path, make_row, megabytes):
    rng = random.Random(0)
    block = io.StringIO()
    csv.writer(block, lineterminator="\n").writerows(make_row(rng).values() for _ in range(5000))
    content = block.getvalue().encode()
    with path.open("wb") as file:
        file.write(",".join(make_row(rng)).encode() + b"\n")
        for _ in range(max(1, round(megabytes * 1e6 / len(content)))):
            file.write(content)


def with_greenflag(path, folder):
    return greenflag.convert(path, folder)[""]


def with_datasets(path, folder):
    import datasets

    datasets.disable_progress_bars()
    return len(datasets.load_dataset("csv", data_files=str(path), cache_dir=folder, split="train"))


def measure(path):
    seconds, counts = [], set()
    for read in (with_greenflag, with_datasets):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            counts.add(read(path, folder))
            seconds.append(time.perf_counter() - start)
    assert len(counts) == 1, f"the readers disagree on the number of rows: {counts}"
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "data.csv")
        for shape, make_row in SHAPES.items():
            make_file(path, make_row, 0)
            measure(path)
            make_file(path, make_row, options.megabytes)
            runs = [measure(path) for _ in range(options.repeats)]
            ours, theirs = map(statistics.median, zip(*runs, strict=True))
            print(f"{shape}: greenflag {ours:.2f} s, datasets {theirs:.2f} s, time ratio {ours / theirs:.2f}")
    print(
        f"{options.megabytes} MB each, load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores (target: 1.0)"
    )


if __name__ == "__main__":
    main()
