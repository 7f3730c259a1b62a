"""Warnings about data that was read, though perhaps not as the user expects."""

from __future__ import annotations

import warnings


class DataWarning(UserWarning):
    pass


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def excerpt(text: str, limit: int = 60) -> str:
    """A user's text, quoted for a message."""
    return repr(text if len(text) <= limit else f"{text[:limit]}...")
