from __future__ import annotations

import dataclasses
import sys

from greenflag.preflight.reading.sources import Cell
from greenflag.preflight.registry import Reports, error, rule, unchecked, warning
from greenflag.preflight.subject import Subject


@rule("syntax-error", family="Versions")
def syntax_error(subject: Subject) -> Reports:
    """A script, a module that it imports, or a notebook cell is not valid Python.

    Bad:

        print "starting"

    Good:

        print("starting")

    The other cells of a notebook are still checked. Code in a syntax that is newer than the Python that runs
    greenflag, but that the target may have, is listed as unchecked.
    """
    launching = subject.launch.program.sources if subject.launch else []
    here, there = sys.version_info[:2], subject.target.python
    for source in (*launching, *subject.program.sources):
        for cell in source.cells:
            if cell.error is None:
                continue
            span = cell.line_span(cell.error.lineno or 1)
            if cell.error.offset:
                column = min(cell.error.offset - 1, span.end_column)
                span = dataclasses.replace(span, column=column, end_column=column + 1)
            if (there is None or there > here) and _is_newer_python(cell):
                yield unchecked(
                    f"This code, which needs a newer Python than {here[0]}.{here[1]} to be read.", span
                )
            else:
                # A person runs a launching notebook, and may skip a cell.
                report = warning if source in launching or source in subject.program.unsure_sources else error
                yield report(
                    span,
                    f"This is not valid Python: {cell.error.msg.rstrip('?.')}.",
                    help="correct the syntax",
                )


def _is_newer_python(cell: Cell) -> bool:
    # Python 3.12 freed f-strings and added generics, 3.11 `except*`; libcst knows them on any Python.
    if not cell.code or "nested" in str(cell.error) or "complex" in str(cell.error):
        return False
    import libcst

    try:
        libcst.parse_module(cell.code)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError):
        return False
    return True
