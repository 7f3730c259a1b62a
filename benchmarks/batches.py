"""Shuffled batches of 32 through a DataLoader: `fast_batches` beside `DataCollatorWithPadding`.

Usage: python benchmarks/batches.py [--rows 200000] [--batches 300] [--repeats 5]

Target: 15 times the stock loader. The rows are random tokens, memory-mapped, in `map`'s chunks of 1,000.
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorWithPadding

from greenflag.training import fast_batches

TOKENIZER = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "faulty-jobs" / "_assets" / "model"
MEAN_TOKENS = {"short texts": 16, "paragraphs": 64, "reviews": 256}


def write_tokens(path, rows, mean):
    rng = np.random.default_rng(0)
    lengths = rng.gamma(3, mean / 3, 1000).astype(int).clip(3, 512)
    offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
    tokens = {
        "input_ids": rng.integers(5, 30_000, lengths.sum(), dtype=np.int32),
        "token_type_ids": np.zeros(lengths.sum(), np.int8),
        "attention_mask": np.ones(lengths.sum(), np.int8),
    }
    columns = {name: pa.ListArray.from_arrays(offsets, values) for name, values in tokens.items()}
    chunk = pa.table({**columns, "label": rng.integers(0, 77, 1000)})
    with pa.ipc.new_stream(path, chunk.schema) as writer:
        for _ in range(rows // 1000):
            writer.write_table(chunk)


def microseconds_per_batch(dataset, collate, count):
    batches = iter(DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=collate))
    next(batches)  # The first one pays for the shuffle.
    start = time.perf_counter()
    done = sum(1 for _ in itertools.islice(batches, count))
    return (time.perf_counter() - start) / done * 1e6


def anonymous_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--batches", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    for title, mean in MEAN_TOKENS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "tokens.arrow")
            write_tokens(path, options.rows, mean)
            dataset = Dataset.from_file(path)
            before = anonymous_bytes()
            loaders = [fast_batches(dataset, tokenizer), (dataset, DataCollatorWithPadding(tokenizer))]
            microseconds_per_batch(*loaders[0], options.rows)
            grown = anonymous_bytes() - before
            first = [next(iter(DataLoader(rows, 32, collate_fn=collate))) for rows, collate in loaders]
            assert all(torch.equal(first[0][name], first[1][name]) for name in first[1])
            rounds = [
                [microseconds_per_batch(*loader, options.batches) for loader in loaders]
                for _ in range(options.repeats)
            ]
            ours, stock = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{title} ({mean} tokens): {ours:.0f} us a batch, stock {stock:.0f} us, "
                f"{stock / ours:.1f} times; an epoch over {os.path.getsize(path) / 1e6:.0f} MB "
                f"added {grown / 1e6:.0f} MB of memory"
            )
    print(f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores (target: 15 times)")


if __name__ == "__main__":
    main()
