"""Runs as text."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from greenflag.runs.run import Run

_CLEAR_LINE = "\r\x1b[K"


def print_log(run: Run, follow: bool, skip: int = 0) -> None:
    on_terminal = sys.stdout.isatty()
    shown = ""
    for lines, bar in run._watch(follow):
        lines, skip = lines[skip:], max(0, skip - len(lines))
        bar = bar[: shutil.get_terminal_size().columns - 1] if on_terminal else ""
        if lines or bar != shown:
            sys.stdout.write(_CLEAR_LINE * bool(shown) + "".join(f"{line}\n" for line in lines) + bar)
            sys.stdout.flush()
            shown = bar


def outcome(run: Run) -> str:
    record = run.record
    lines = [
        f"Run {run.name} {record['status']} after {_duration(record)}. Its folder: {short_path(run.folder)}"
    ]
    return "\n".join([*lines, record["failure"]] if record["failure"] else lines)


def runs_table(runs: Sequence[Run]) -> str:
    if not runs:
        return "No runs here yet. Launch one with: greenflag run train.py"
    rows = [("RUN", "STATUS", "STARTED", "TIME", "SCRIPT")]
    for run in runs:
        record = run._glance()
        rows.append(
            (
                run.name,
                record["status"],
                _started(record),
                _duration(record),
                short_path(record["job"]["script"]),
            )
        )
    return table(rows)


def details(run: Run) -> str:
    record = run.record
    job = record["job"]
    rows = [
        ("run", run.name),
        ("status", record["status"] + (f" ({record['detail']})" if record.get("detail") else "")),
        ("started", f"{_started(record)}, {_duration(record)} on {record['host']}"),
        ("script", shlex.join([short_path(job["script"]), *job["argv"]])),
        *((f"data {name}", _channel(data)) for name, data in record["data"].items()),
        ("packages", ", ".join(f"{name} {version}" for name, version in record["packages"].items())),
        ("folder", short_path(run.folder)),
    ]
    latest = {key: value for event in run.metrics() for key, value in event.items()}
    metrics = [
        (key, f"{value:.4g}" if isinstance(value, float) else str(value)) for key, value in latest.items()
    ]
    return "\n\n".join(filter(None, [table(rows), table(metrics), record["failure"]]))


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _channel(data: dict[str, Any]) -> str:
    return short_path(data["source"]) + (f" (version {data['version']})" if "version" in data else "")


def short_path(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).removeprefix(os.getcwd() + os.sep)


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _started(record: dict[str, Any]) -> str:
    return f"{_time(record['created_at']).astimezone():%Y-%m-%d %H:%M}"


def _duration(record: dict[str, Any]) -> str:
    if "ended_at" not in record and record["status"] == "failed":
        return "an unknown time"
    end = _time(record["ended_at"]) if "ended_at" in record else datetime.now(timezone.utc)
    minutes, seconds = divmod(round((end - _time(record["created_at"])).total_seconds()), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
