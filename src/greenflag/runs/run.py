"""The `Run` object: a view of a run's folder, from any process."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greenflag.backends import local
from greenflag.errors import GreenflagError, RunNotFound
from greenflag.jobs.settings import suggest
from greenflag.runs.record import ENDED, known_folders, read_record
from greenflag.runtime.launcher import update_record
from greenflag.runtime.spec import PRIVATE_FOLDER, SPEC_FILE, SPEC_VARIABLE

POLL_SECONDS = 0.05
_VANISHED = (
    "The run's process vanished without recording an outcome.\n"
    "help: it was killed, or the machine restarted or ran out of memory; the log shows how far it got"
)


class Run:
    """One launch of a job. Everything about it is in `folder`.

    >>> run = greenflag.run(job).wait()
    >>> run.status, run.metrics()[-1], run.model_dir
    """

    def __init__(self, folder: Path, *, stop_on_interrupt: bool = False) -> None:
        self.folder = folder
        self.name: str = read_record(folder)["name"]
        self._private = folder / PRIVATE_FOLDER
        self._stop_on_interrupt = stop_on_interrupt

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.status}>"

    @property
    def record(self) -> dict[str, Any]:
        """The contents of `run.json`, as they are now."""
        record = read_record(self.folder)
        if record["status"] in ENDED or local.is_alive(self._private):
            return record
        record = read_record(self.folder)  # It may have ended properly since the first look.
        if record["status"] not in ENDED:
            local.kill_orphans(SPEC_VARIABLE, str(self._private / SPEC_FILE))
            record.update(status="failed", failure=_VANISHED)
            with contextlib.suppress(OSError):  # Somebody else's run, or a read-only copy.
                update_record(str(self.folder), **record)
        return record

    @property
    def status(self) -> str:
        """queued, running, succeeded, failed or stopped."""
        return str(self.record["status"])

    @property
    def failure(self) -> str | None:
        """Why the run failed, in a few lines."""
        return self.record.get("failure")

    @property
    def model_dir(self) -> Path:
        return self.folder / "model"

    def metrics(self) -> list[dict[str, Any]]:
        """Every Trainer log event so far."""
        events = []
        with contextlib.suppress(FileNotFoundError), (self.folder / "metrics.jsonl").open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # A line being written, or cut short by a kill.
                    events.append(json.loads(line))
        return events

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """The log's lines, without line ends. With `follow`, keep going until the run ends."""
        for lines, _ in self._watch(follow):
            yield from lines

    def wait(self, timeout: float | None = None) -> Run:
        """Block until the run ends, however it ends. Raises TimeoutError after `timeout` seconds.

        Ctrl-C here stops a run that this process launched, unless it was detached.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while self.status not in ENDED:
                if deadline is not None and time.monotonic() >= deadline:
                    raise TimeoutError(f"Run {self.name} is still going after {timeout} s.")
                time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:
            if self._stop_on_interrupt:
                self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the job and every process it started. Harmless if it has already ended."""
        told = False
        while (record := self.record)["status"] not in ENDED:
            if record["host"] != socket.gethostname():
                raise GreenflagError(f"Run {self.name} is on {record['host']}.", help="stop it from there")
            if "pid" in record and not told:
                local.cancel(record["pid"])
                told = True
            time.sleep(POLL_SECONDS)

    def _watch(self, follow: bool) -> Iterator[tuple[list[str], str]]:
        """The lines that are new at each look, and the progress bar that the job is drawing."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pending = ""
        with (self.folder / "log.txt").open("rb") as log:
            while True:
                is_last = not follow or self.status in ENDED
                while chunk := log.read(1 << 20):
                    *lines, pending = (pending + decoder.decode(chunk)).split("\n")
                    yield lines, ""
                if is_last:
                    yield [pending] if pending else [], ""
                    return
                bar = self._private / "bar.txt"
                yield [], bar.read_text(encoding="utf-8", errors="replace") if bar.exists() else ""
                time.sleep(POLL_SECONDS)


def open_run(name: str | os.PathLike[str]) -> Run:
    """A run by its name, a start of its name that no other shares, or its folder."""
    text = os.fspath(name)
    if text and os.path.isfile(os.path.join(text, "run.json")):
        return Run(Path(text).resolve())
    known = known_folders()
    matches = [text] if text in known else sorted(each for each in known if text and each.startswith(text))
    if len(matches) == 1:
        return Run(known[matches[0]])
    if matches:
        raise RunNotFound(
            f"{len(matches)} runs start with {text!r}.", help=f"name one, such as {matches[-1]}"
        )
    hint = (
        suggest(text, sorted(known)[-5:])
        if known
        else "give the run's folder, or go to where it was launched"
    )
    raise RunNotFound(f"There is no run called {text!r}.", help=hint)


def list_runs() -> list[Run]:
    """The readable runs launched from the working directory or a folder above it, newest first."""
    runs = []
    for name, folder in known_folders().items():
        with contextlib.suppress(RunNotFound):
            record = read_record(folder)
            if record["name"] == name:  # An --output folder can be deleted and used again.
                runs.append((record["created_at"], Run(folder)))
    return [run for _, run in sorted(runs, key=lambda pair: pair[0], reverse=True)]
