"""Progress of long work: a bar on a terminal, plain lines in a log, nothing when the work is quick."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

Unit = Literal["rows", "bytes", "files"]
Advance = Callable[[int], None]

QUIET_SECONDS = 1.0
SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress(title: str, total: int | None = None, unit: Unit = "rows") -> Iterator[Advance]:
    """Yield a function to call with each amount of work done."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (QUIET_SECONDS if on_terminal else SECONDS_BETWEEN_LINES)
    done = 0
    draw: Callable[[int, str], None] | None = None

    def amount(count: int) -> str:
        return human_bytes(count) if unit == "bytes" else f"{count:,} {unit}"

    def advance(count: int) -> None:
        nonlocal done, due, draw
        done += count
        if time.monotonic() < due:
            return
        text = amount(done) if total is None else f"{amount(done)} of {amount(total)}"
        if on_terminal:
            draw = draw or stack.enter_context(_bar(title, total))
            draw(done, text)
        else:
            print(f"{title}: {text}", file=sys.stderr, flush=True)
            due = time.monotonic() + SECONDS_BETWEEN_LINES

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[text]}", markup=False),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(title, total=total, text="")
        yield lambda done, text: bar.update(task, completed=done, text=text)


def human_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
