"""Hugging Face training jobs that work the first time they run without you."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from greenflag.errors import CheckFailed as CheckFailed
    from greenflag.errors import DataError as DataError
    from greenflag.errors import GreenflagError as GreenflagError
    from greenflag.errors import InvalidJob as InvalidJob
    from greenflag.errors import RunNotFound as RunNotFound
    from greenflag.jobs.job import Job as Job

__version__ = "0.1.0"

# Each name loads its module on first use, so `import greenflag` costs nothing.
_HOMES = {
    "CheckFailed": "errors",
    "DataError": "errors",
    "GreenflagError": "errors",
    "InvalidJob": "errors",
    "Job": "jobs.job",
    "RunNotFound": "errors",
    "Conflict": "tables.errors",
    "TableError": "tables.errors",
    "TableExists": "tables.errors",
    "TableNotFound": "tables.errors",
    "VersionExpired": "tables.errors",
    "Table": "tables.table",
    "create_table": "tables.table",
    "open_table": "tables.table",
    "convert": "formats.convert",
    "check": "preflight.check",
    "Finding": "preflight.findings",
    "Verdict": "preflight.findings",
    "rehearse": "runs.rehearse",
    "run": "runs.launch",
    "Run": "runs.run",
    "open_run": "runs.run",
    "list_runs": "runs.run",
    "unattended": "runtime.unattended",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'greenflag' has no attribute {name!r}")
    return getattr(import_module(f"greenflag.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
