"""The few things that readers need from a local path or an object store."""

from __future__ import annotations

import os
from pathlib import Path

import pyarrow as pa

from greenflag.errors import DataError

Location = str | os.PathLike[str]


def is_remote(location: Location) -> bool:
    return "://" in os.fspath(location)


def normalized(location: Location) -> str:
    text = os.fspath(location)
    return text.rstrip("/") if is_remote(text) else os.path.expanduser(text)


def child(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def is_file(location: str) -> bool:
    return os.path.isfile(location)


def list_files(folder: str) -> dict[str, str]:
    """Every file below `folder` by relative name, with a stamp that changes when the file does."""
    found = {}
    for path in Path(folder).rglob("*"):
        if path.is_file():
            stat = path.stat()
            found[path.relative_to(folder).as_posix()] = (
                f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            )
    return found


def read(location: str) -> pa.Buffer:
    try:
        with pa.memory_map(location) as file:
            return file.read_buffer()
    except OSError as error:
        raise DataError(f"Cannot read {location}: {error}", help="check the path") from error


def stamp(location: str) -> str | None:
    if not os.path.isfile(location):
        return None
    stat = os.stat(location)
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
