"""What the driver of a notebook job calls inside the kernel, between the user's cells."""

import os
import sys

from . import failures, process
from .spec import Spec


def begin(argv: "list[str]") -> None:
    spec, guard = process.job
    sys.argv = [spec.script, *argv]
    guard.in_kernel = True
    sys.modules["IPython"].get_ipython()._greenflag_cells = {}


def before_cell(number: int, source: str) -> None:
    shell = sys.modules["IPython"].get_ipython()
    shell._greenflag_cells[shell.execution_count] = (number, source)
    vars(sys).pop("last_value", None)


def after_error(number: int, cause: str) -> None:
    spec, guard = process.job
    error = getattr(sys, "last_value", None)
    if not isinstance(error, SystemExit):
        failures.record_exception(spec, guard, error or Exception(cause), _whole_cell(spec, number, error))


def end() -> None:
    process.job[1].at_exit()


def _whole_cell(spec: Spec, number: int, error: object) -> "dict[str, object]":
    """The place of an error that has no frame in the cell, such as a syntax error."""
    line = error.lineno if isinstance(error, SyntaxError) and error.lineno else 1
    return {"path": os.path.join(spec.source, spec.script), "cell": number, "line": line}
