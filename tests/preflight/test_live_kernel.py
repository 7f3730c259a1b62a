import json

import nbformat
import pytest
from nbclient import NotebookClient

import greenflag

REPORT = "import greenflag, json\nprint(json.dumps(greenflag.check().to_json()))"
ASKS = "name = 'x'\nif sys.flags.debug:\n    name = input('Your name? ')"


def test_a_kernel_checks_the_cells_that_it_has_run(tmp_path):
    cells = [
        "import sys\n!echo hello",
        "def f(:",
        "answer = input('Go on? ')",
        REPORT,
        "answer = 'y'  # input('Go on? ')",
        ASKS,
        REPORT,
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(
        notebook, allow_errors=True, timeout=200, resources={"metadata": {"path": tmp_path}}
    ).execute()
    first, second = (
        [
            (each["severity"], each["cell"], each["line"])
            for each in json.loads(cell.outputs[0].text)["findings"]
        ]
        for cell in notebook.cells
        if cell.source == REPORT
    )
    assert first == [("error", 3, 1)]
    assert second == [("warning", 6, 3)]


def test_outside_a_kernel_a_job_is_needed():
    with pytest.raises(greenflag.InvalidJob, match="not a notebook"):
        greenflag.check()
