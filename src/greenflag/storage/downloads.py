"""Local copies of remote files, bounded in size: the least recently used go first.

Removing a copy that a process has open or memory-mapped is harmless, so nothing is locked.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from greenflag.cache import cache_dir
from greenflag.storage.errors import StorageError
from greenflag.storage.local import STAGED_SUFFIX, explained

DEFAULT_LIMIT_GB = 50
ABANDONED_SECONDS = 3600

# Bytes this process may add to a cache folder before it counts the folder again.
_allowance: dict[Path, float] = {}


def find(identity: str, suffix: str = "") -> Path | None:
    """The cached copy, if there is one."""
    path = _path(identity, suffix)
    try:
        os.utime(path)
    except OSError:
        return path if path.is_file() else None
    return path


def fetch(identity: str, fill: Callable[[BinaryIO], object], suffix: str = "") -> Path:
    """The copy of the content that `identity` names. `fill` writes it if it is not cached."""
    if found := find(identity, suffix):
        return found
    path = _path(identity, suffix)
    staged = path.with_name(f".{uuid.uuid4().hex}{STAGED_SUFFIX}")
    with explained("write to the download cache (GREENFLAG_CACHE moves it) in", path.parent):
        try:
            with staged.open("xb") as file:
                fill(file)
                size = file.tell()
                file.flush()
                # Or a power cut could leave a file of the right size with the wrong content.
                os.fsync(file.fileno())
            os.replace(staged, path)
        finally:
            staged.unlink(missing_ok=True)
        _allowance[path.parent] = _allowance.get(path.parent, 0) - size
        if _allowance[path.parent] < 0:
            _evict(path.parent, keep=path)
    return path


def _path(identity: str, suffix: str) -> Path:
    return cache_dir("downloads") / (hashlib.sha256(identity.encode()).hexdigest()[:32] + suffix)


def _limit(folder: Path, used: int) -> float:
    setting = os.environ.get("GREENFLAG_CACHE_GB")
    if not setting:
        return min(DEFAULT_LIMIT_GB * 1e9, (shutil.disk_usage(folder).free + used) * 0.8)
    try:
        return float(setting) * 1e9
    except ValueError:
        raise StorageError(
            f"GREENFLAG_CACHE_GB is {setting!r}.", help="set it to a number, such as 20"
        ) from None


def _evict(folder: Path, keep: Path) -> None:
    copies = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            found = path.stat()
            if path.suffix != STAGED_SUFFIX:
                copies.append((found.st_mtime_ns, found.st_size, path))
            elif found.st_mtime < time.time() - ABANDONED_SECONDS:
                path.unlink()
    used = sum(size for _, size, _ in copies)
    limit = _limit(folder, used)
    for _, size, path in sorted(copies):
        if used > limit and path != keep:
            path.unlink(missing_ok=True)
            used -= size
    _allowance[folder] = min(limit - used, limit / 20)
