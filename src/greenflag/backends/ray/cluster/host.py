"""Usage: python host.py CALL.json

Runs the job's runtime in a process of its own, because that handles signals and ends all its descendants.
A byte on stdin stops the job. So does the end of stdin, which means that the Ray worker has died.
"""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path


def main(call_file: Path) -> int:
    call = json.loads(call_file.read_text(encoding="utf-8"))
    is_orphan = threading.Event()

    def watch() -> None:
        if not os.read(0, 1):
            is_orphan.set()
        os.killpg(0, signal.SIGTERM)

    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, and children inherit that.
    threading.Thread(target=watch, daemon=True).start()
    sys.path[0] = os.path.join(call["package"], "runtime", "startup")
    from _greenflag_loader import load

    outcome = load("hosted").main(**call)
    call_file.with_name("status.txt").write_text(outcome["status"])
    if is_orphan.is_set():
        shutil.rmtree(call_file.parent, ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
