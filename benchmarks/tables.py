"""What a change to a table costs, beside Lance and beside saving a new copy with `datasets`.

Usage: python benchmarks/tables.py [--rows 100000 1000000 10000000] [--stores local minio] [--only NAME...]

Needs `pip install pylance`, and for MinIO `python tools/prepare_tests.py minio`.
Times are medians of interleaved runs with a warm page cache.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import datasets
import lance
import numpy as np
import pyarrow as pa

import greenflag
from greenflag.progress import human_bytes
from greenflag.storage.store import open_store

ROOT = Path(__file__).resolve().parent.parent
REPEATS = 5
SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string(), "label": pa.int64()})
random = np.random.default_rng(0)


def texts(count, width):
    letters = random.integers(97, 123, count * width, np.uint8)
    offsets = np.arange(count + 1, dtype=np.int32) * width
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def batch(start, count, width):
    ids = np.arange(start, start + count)
    return pa.record_batch([pa.array(ids), texts(count, width), pa.array(ids % 2)], schema=SCHEMA)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(*actions, repeats=REPEATS):
    rounds = [[timed(action) for action in actions] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def ms(seconds):
    return f"{seconds * 1000:,.1f} ms"


def size(location):
    return sum(entry.size for entry in open_store(location).list())


def upload(folder, location):
    source, target = open_store(folder), open_store(location)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda entry: target.write(entry.key, source.read(entry.key)), source.list()))


class Case:
    """One size on one store. Texts have 1,000 bytes, or fewer to keep the table near 1 GB."""

    def __init__(self, rows, root, scratch):
        self.rows, self.root, self.scratch = rows, root, scratch
        self.width = min(1000, 10**9 // rows)
        self.local = open_store(root).is_local
        self.names = (f"c{n}" for n in itertools.count())

    @cached_property
    def saved(self):
        batches = (
            batch(start, min(1000, self.rows - start), self.width) for start in range(0, self.rows, 1000)
        )
        table = datasets.table.InMemoryTable(pa.Table.from_batches(batches))
        datasets.Dataset(table, fingerprint="0").save_to_disk(self.scratch / "saved")
        return datasets.load_from_disk(self.scratch / "saved")

    def fresh(self):
        return greenflag.create_table(f"{self.root}/{next(self.names)}", self.saved)

    @cached_property
    def ours(self):
        return self.fresh().location

    @cached_property
    def theirs(self):
        lance.write_dataset(self.saved.data.table.to_reader(), f"{self.root}/lance")
        return f"{self.root}/lance"

    @cached_property
    def resave(self):
        """Any change costs `datasets` a whole new copy."""
        dataset, folder = self.saved, self.scratch / "resaved"
        seconds = timed(
            lambda: (dataset.save_to_disk(folder), self.local or upload(folder, f"{self.root}/copy"))
        )
        written = size(folder)
        shutil.rmtree(folder)
        return f"resave {ms(seconds)}, {human_bytes(written)}"

    def compare(self, ours, theirs):
        before = size(self.ours), size(self.theirs)
        a, b = medians(ours, theirs)
        written = [
            (size(at) - was) / REPEATS for at, was in zip((self.ours, self.theirs), before, strict=True)
        ]
        line = f"{ms(a)}, {human_bytes(written[0])}; Lance {ms(b)}, {human_bytes(written[1])}; {self.resave}"
        return f"{line}; time {a / b:.2f}x Lance's", written[0]

    def add_ours(self, values):
        return greenflag.open_table(self.ours).add_column(next(self.names), values)

    def add_theirs(self, values):
        lance.dataset(self.theirs).add_columns(pa.table({next(self.names): values}).to_reader())

    def update(self):
        def ours():
            rows = random.choice(self.rows, 100, replace=False)
            greenflag.open_table(self.ours).update(rows, {"text": texts(100, self.width)})

        def theirs():
            rows = ", ".join(map(str, random.choice(self.rows, 100, replace=False)))
            lance.dataset(self.theirs).update({"text": f"'{texts(1, self.width)[0]}'"}, f"id IN ({rows})")

        return self.compare(ours, theirs)[0]

    def add_column(self):
        values = random.random(self.rows, np.float32)
        line, written = self.compare(lambda: self.add_ours(values), lambda: self.add_theirs(values))
        return f"{line}; {written / values.nbytes:.3f}x its own bytes"

    def see_column(self):
        """The reader has already read the version before."""
        values, file = random.random(self.rows, np.float32), str(self.scratch / "from-lance.arrow")

        def theirs():
            reader = lance.dataset(self.theirs).scanner().to_reader()
            with pa.ipc.new_stream(file, reader.schema) as writer:
                for part in reader:
                    writer.write_batch(part)
            return datasets.Dataset(datasets.table.MemoryMappedTable.from_file(file), fingerprint="0")[0]

        greenflag.open_table(self.ours).to_dataset()
        self.add_theirs(values)
        times = []
        for _ in range(3):
            self.add_ours(values)
            times.append((timed(lambda: greenflag.open_table(self.ours).to_dataset()[0]), timed(theirs)))
            os.remove(file)
        a, b = np.median(times, axis=0)
        return f"{ms(a)}; Lance {ms(b)}; {b / a:.0f}x sooner"

    def shuffled(self):
        ours = greenflag.open_table(self.ours).to_dataset(SCHEMA.names)
        rows = random.integers(0, self.rows, (300, 32)).tolist()
        a, b = medians(lambda: [ours[r] for r in rows], lambda: [self.saved[r] for r in rows], repeats=9)
        return f"300 batches of 32: {ms(a)}; load_from_disk {ms(b)}; {a / b:.2f}x"

    def small_writes(self):
        if not self.local and self.rows > 100_000:
            return "not run on MinIO above 100,000 rows"
        fresh, updated, appended = self.fresh(), self.fresh(), self.fresh()
        began, before = time.perf_counter(), size(updated.location)
        for step in range(1000):
            updated = updated.update([random.integers(self.rows)], {"text": texts(1, self.width)})
            appended = appended.append(batch(self.rows + step, 1, self.width))
        pace = (time.perf_counter() - began) / 2000
        rows = random.integers(0, self.rows, 1000).tolist()

        def reading(table, read):
            return lambda: read(greenflag.open_table(table.location).to_dataset())

        parts = []
        for name, read in (("1 row", lambda d: d[0]), ("1,000 random rows", lambda d: d[rows])):
            a, b, c = medians(*(reading(table, read) for table in (fresh, updated, appended)), repeats=15)
            parts.append(f"open and read {name}: fresh {ms(a)}, updated {b / a:.2f}x, appended {c / a:.2f}x")
        each = human_bytes((size(updated.location) - before) / 1000)
        return f"{'; '.join(parts)}; a commit took {ms(pace)}, an update wrote {each}"

    def import_memory(self):
        source = Path(self.saved.cache_files[0]["filename"]).parent
        command = [sys.executable, "-m", "greenflag", "table", "import", source, f"{self.root}/imported"]
        peak, began = 0, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None:
                for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                    peak = max(peak, int(line.split()[1]) * 1024) if line.startswith("RssAnon") else peak
                time.sleep(0.01)
        assert child.returncode == 0
        seconds = time.perf_counter() - began
        return f"{human_bytes(size(source))} in {seconds:.1f} s, peak {human_bytes(peak)} of anonymous memory"


def history(scratch, roots):
    for count in (10, 10_000):
        table = greenflag.create_table(scratch / f"history-{count}", {"0": [1]})
        for version in range(1, count):
            table = table.rename_column(str(version - 1), str(version))
    for name, root in roots.items():
        if name != "local":
            for count in (10, 10_000):
                upload(scratch / f"history-{count}", f"{root}/history-{count}")
        short, long = medians(
            *(lambda at=f"{root}/history-{count}": greenflag.open_table(at) for count in (10, 10_000)),
            repeats=51,
        )
        print(
            f"{name}: newest of 10 versions {ms(short)}, of 10,000 {ms(long)}; {long / short:.2f}x",
            flush=True,
        )


def start_minio(stack, folder):
    sys.path.insert(0, str(ROOT / "tests"))
    from support import s3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing123", AWS_REGION="us-east-1")
    url = stack.enter_context(s3.minio(ROOT / ".venvs" / "minio" / "bin" / "minio", folder))
    os.environ.update(AWS_ENDPOINT_URL=url, AWS_ALLOW_HTTP="true", AWS_EC2_METADATA_DISABLED="true")
    return s3.new_bucket(url).url


MEASURES = ("shuffled", "update", "add_column", "see_column", "small_writes", "import_memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--stores", nargs="+", choices=["local", "minio"], default=["local", "minio"])
    parser.add_argument("--only", nargs="+", choices=[*MEASURES, "history"], default=[*MEASURES, "history"])
    options = parser.parse_args()
    datasets.disable_progress_bars()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Lance {lance.__version__}")
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        roots = {
            name: top if name == "local" else start_minio(stack, top / "minio") for name in options.stores
        }
        for rows, (name, root) in itertools.product(options.rows, roots.items()):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["GREENFLAG_CACHE"] = scratch
                case = Case(rows, f"{root}/{rows}", Path(scratch))
                for measure in (measure for measure in MEASURES if measure in options.only):
                    print(f"{name}, {rows:,} rows, {measure}: {getattr(case, measure)()}", flush=True)
                store = open_store(case.root)
                store.delete([entry.key for entry in store.list()])
        if "history" in options.only:
            history(top, roots)
    print(f"load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
