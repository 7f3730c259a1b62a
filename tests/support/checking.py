"""Writes small scripts and notebooks, and checks them."""

import json
import os
import textwrap
from unittest import mock

from greenflag import Job, check

OLD = "sagemaker:4.36.0"
NEW = "sagemaker:5.3.0"


def write(folder, name, code):
    """A script from text, or a notebook from a list of cells."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(code, list):
        cells = [
            {"cell_type": "code", "source": textwrap.dedent(cell).strip("\n"), "metadata": {}, "outputs": []}
            for cell in code
        ]
        code = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    path.write_text(textwrap.dedent(code), encoding="utf-8")
    return path


def checked(folder, code, **settings):
    """The verdict on this code. A crash in the reader or in a rule fails the test."""
    script = write(folder, "train.ipynb" if isinstance(code, list) else "train.py", code)
    with mock.patch.dict(os.environ, GREENFLAG_DEBUG="1"):
        return check(Job(script, **settings))


def found(verdict, rule):
    """The severities of one rule's findings."""
    return [finding.severity for finding in verdict.findings if finding.rule == rule]
