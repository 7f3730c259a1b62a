"""What tables raise."""

from __future__ import annotations

from collections.abc import Sequence

from greenflag.errors import DataError


class TableError(DataError):
    """A table cannot be read or changed as asked."""


class TableExists(TableError):
    """There is already a table at that location."""


class TableNotFound(TableError):
    """There is no such table, version or tag."""


class UnfitValues(TableError):
    """New values cannot be cast to their column's type."""


class VersionExpired(TableError):
    """`clean` removed the version."""

    def __init__(self, location: str, version: int) -> None:
        super().__init__(
            f"Version {version} of {location} was removed by `greenflag table clean`.",
            help="open the newest version; tag a version to keep it",
        )
        self.location = location
        self.version = version


class Damaged(TableError):
    """One of the table's files is missing, or is not what was written."""

    def __init__(self, url: str, problem: str) -> None:
        super().__init__(
            f"{url} {problem}.",
            help="copy the file back from a backup; `greenflag table verify` lists every damaged file",
        )
        self.url = url


class Conflict(TableError):
    """Another write stands in the way of this one, which committed nothing.

    `version` is the other write's. `rows` are positions in the version that this write started from.
    """

    exit_code = 1

    def __init__(
        self,
        cause: str,
        *,
        version: int,
        column: str | None = None,
        rows: Sequence[int] = (),
        help: str = "call latest(), look at what changed, and write again",
    ) -> None:
        super().__init__(f"{cause} in version {version}. Nothing was committed.", help=help)
        self.version = version
        self.column = column
        self.rows = list(rows)
