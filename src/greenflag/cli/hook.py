"""The pre-commit hook: checks each job that a changed file belongs to.

A script alone says nothing of its arguments, data or target, so only jobs with a job.toml are checked.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from greenflag.errors import GreenflagError


def main(changed: Sequence[str]) -> int:
    from greenflag.preflight.check import check

    status = 0
    for job in dict.fromkeys(filter(None, map(_job_of, changed))):
        try:
            verdict = check(job)
        except GreenflagError as error:
            print(f"error: {error}", file=sys.stderr)
            status = error.exit_code
        else:
            print(f"{job}:\n{verdict}\n")
            status = max(status, int(not verdict.ok))
    return status


def _job_of(name: str) -> Path | None:
    path = Path(name)
    candidates = [path] if path.suffix == ".toml" else [folder / "job.toml" for folder in path.parents]
    return next((candidate for candidate in candidates if candidate.is_file()), None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
