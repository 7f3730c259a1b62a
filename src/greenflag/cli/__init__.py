"""The command line: parses, calls one function, prints.

Command modules import the rest of greenflag inside their functions, which keeps `--help` quick.
"""

from __future__ import annotations

import io
import sys
import warnings

from greenflag.errors import GreenflagError


def main() -> None:
    from greenflag.cli.app import app

    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels and log lines may hold any character.
    try:
        app(prog_name="greenflag")
    except GreenflagError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        print(f"error: {error.strerror or error}{where}", file=sys.stderr)
        sys.exit(2)
