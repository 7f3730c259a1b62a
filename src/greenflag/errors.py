"""The exceptions that greenflag raises on purpose."""

from __future__ import annotations

from typing import Any


class GreenflagError(Exception):
    """Something the user can mend. `message` names the cause and `help` the remedy."""

    exit_code = 2

    def __init__(self, message: str, *, help: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help

    def __str__(self) -> str:
        return f"{self.message}\nhelp: {self.help}" if self.help else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and subclasses have constructors of their own.
        return _rebuild, (type(self), self.args), self.__dict__


def _rebuild(kind: type[GreenflagError], args: tuple[Any, ...]) -> GreenflagError:
    return kind.__new__(kind, *args)


class InvalidJob(GreenflagError):
    """A job's settings are wrong, or it cannot be launched as described."""


class CheckFailed(GreenflagError):
    """The check before a launch found an error. `verdict` holds the findings."""

    exit_code = 1

    def __init__(self, verdict: Any) -> None:
        super().__init__(
            f"The job was not launched, because its check failed.\n{verdict}",
            help="mend the errors, name their rules in `ignore`, or pass --skip-check",
        )
        self.verdict = verdict


class RunNotFound(GreenflagError):
    """No readable run has that name or folder."""


class DataError(GreenflagError):
    """Data cannot be read or written as asked."""
