"""The race from the tests, at length: 32 processes make 50 mixed commits each while a reader, `compact`
and `clean` run, and then every value is checked.

Usage: python tools/soak_tables.py [LOCATION] [--workers 32] [--commits 50]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.tables import race

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "location", nargs="?", help="a new folder or s3:// prefix; default: a temporary folder"
    )
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--commits", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        table = race(options.location or folder, options.workers, options.commits)
    print(
        f"{table.version:,} versions, {table.num_rows:,} rows and {len(table.column_names)} columns "
        f"in {time.monotonic() - began:.0f} s. Every value is right."
    )
