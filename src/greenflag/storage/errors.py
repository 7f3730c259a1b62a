"""What storage raises."""

from __future__ import annotations

from greenflag.errors import DataError


class StorageError(DataError):
    """A folder or an object store refused a request, or did not answer."""


class Missing(StorageError):
    """The file does not exist."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url} does not exist.", help="check the path")
        self.url = url


class Unreachable(StorageError):
    """No usable reply came, so a write may or may not have landed. Asking again can succeed."""


class Unsupported(StorageError):
    """The store cannot create a file only if it is absent."""
