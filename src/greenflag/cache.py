"""Where greenflag keeps what it can build again."""

from __future__ import annotations

import os
from pathlib import Path


def cache_dir(purpose: str) -> Path:
    """The folder for one kind of cached thing. `GREENFLAG_CACHE` moves all of them."""
    root = os.environ.get("GREENFLAG_CACHE")
    if not root:
        from platformdirs import user_cache_dir

        root = user_cache_dir("greenflag")
    folder = Path(root).expanduser().absolute() / purpose
    folder.mkdir(parents=True, exist_ok=True)
    return folder
