"""A local file or folder, named by what it holds."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import xxhash

from greenflag.errors import DataError
from greenflag.progress import Advance, progress

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    modified: int
    digest: str

    def read(self, start: int, length: int) -> bytes:
        """Bytes that still belong to `digest`: others, once stored under it, would be reused for ever."""
        with _reading(self.path), self.path.open("rb") as file:
            file.seek(start)
            data, status = file.read(length), os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise DataError(
                f"{self.path} changed while it was being sent. No job was started.",
                help="launch again once nothing is writing to it",
            )
        return data


def read_files(source: Path) -> dict[str, File]:
    """Files by their path within `source`. A single file goes by its own name."""
    with _reading(source):
        found = dict(_walk(source, (source.resolve(),))) if source.is_dir() else {source: source.stat()}
    root = source if source.is_dir() else source.parent
    with progress(f"Reading {source}", sum(each.st_size for each in found.values()), "bytes") as advance:
        return {
            _name(path, root): File(path, status.st_size, status.st_mtime_ns, _digest(path, advance))
            for path, status in found.items()
        }


def digest_of(files: dict[str, File]) -> str:
    listing = sorted((name, file.size, file.digest) for name, file in files.items())
    return xxhash.xxh3_128_hexdigest(json.dumps(listing).encode())


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[Path, os.stat_result]]:
    for path in sorted(folder.iterdir()):
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            yield path, status
        elif stat.S_ISDIR(status.st_mode) and (real := path.resolve()) not in ancestors:
            yield from _walk(path, (*ancestors, real))


def _name(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    if any(character < " " or "\ud800" <= character <= "\udfff" for character in name):
        raise DataError(f"S3 cannot hold a file called {name!a}, as {root} does.", help="rename it")
    return name


def _digest(path: Path, advance: Advance) -> str:
    digest = xxhash.xxh3_128()
    with _reading(path), path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            advance(len(chunk))
    return digest.hexdigest()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or path}: {error.strerror}.", help="mend or remove it"
        ) from None
