"""The local back end: a job is a detached process on this machine.

The launcher holds a file lock for as long as it lives. The system drops that lock however the process ends,
so unlike a process id, which is reused, the lock never makes a dead run look alive.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from greenflag.errors import GreenflagError

LOCK = "launcher.lock"


@contextlib.contextmanager
def claim(private: Path) -> Iterator[IO[str]]:
    """Mark a run as alive from before its record exists until its launcher takes over."""
    with open(os.open(private / LOCK, os.O_WRONLY | os.O_CREAT, 0o666), "w") as lock:
        _take(lock)
        _write_pid(lock, os.getpid())
        yield lock


def submit(command: Sequence[str], log: Path, lock: IO[str]) -> None:
    with log.open("ab") as output:
        launcher = subprocess.Popen(
            command,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,  # out of reach of the terminal's hang-up
        )
    _write_pid(lock, launcher.pid)
    threading.Thread(target=launcher.wait, daemon=True).start()


def is_alive(private: Path) -> bool:
    try:
        with (private / LOCK).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                import psutil

                return psutil.pid_exists(int(lock.read() or -1))
    except FileNotFoundError:
        pass
    return False


def cancel(launcher_pid: int) -> None:
    """Ask the launcher to end the job. Harmless if it already has."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(launcher_pid, signal.SIGTERM)


def kill_orphans(variable: str, value: str) -> None:
    """End what a vanished launcher left behind: the processes that carry its run's own variable."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(variable) == value:
                process.kill()


def _take(lock: IO[str]) -> None:
    """A launcher that has just ended, or somebody looking at the run, may hold it for a moment more."""
    for _ in range(100):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
            continue
        except OSError:
            pass  # Some network file systems have no locks.
        return
    raise GreenflagError("This run is already going.", help="see `greenflag runs`")


def _write_pid(lock: IO[str], pid: int) -> None:
    lock.seek(0)
    lock.write(f"{pid:<12}")
    lock.flush()
