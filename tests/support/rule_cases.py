"""Small jobs for the tests of the version rules, the data rules and the fixes."""

import json
import os
from textwrap import dedent
from unittest import mock

from greenflag import Job
from greenflag.preflight.check import check


def write_job(folder, code, requirements=None, **settings):
    """`code` is a script, or a list of cells for a notebook."""
    if isinstance(code, list):
        cells = [{"cell_type": "code", "source": dedent(cell).strip().splitlines(True)} for cell in code]
        script = folder / "train.ipynb"
        script.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1))
    else:
        script = folder / "train.py"
        script.write_text(dedent(code).lstrip("\n"))
    if requirements is not None:
        (folder / "requirements.txt").write_text(requirements)
    return Job(script, **settings)


def verdict_of(job):
    """A rule that crashes fails the test, where a user would see one more unchecked line."""
    with mock.patch.dict(os.environ, GREENFLAG_DEBUG="1"):
        return check(job)


def found(job, rule):
    return [finding for finding in verdict_of(job).findings if finding.rule == rule]


def severities(job, rule):
    return [finding.severity for finding in found(job, rule)]
