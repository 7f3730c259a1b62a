"""The same tests on the oldest Python, datasets, pyarrow and obstore that greenflag allows."""

import subprocess

import pytest

from support import ROOT, program


@pytest.mark.timeout(900)
def test_tables_work_on_the_oldest_releases(tmp_path):
    files = [
        f"tests/tables/test_{name}.py"
        for name in ("dataset", "writes", "structs", "compute", "format", "commands")
    ]
    # The floor has no moto, and the other two take long without touching a library that differs there.
    chosen = "not (moto or damaged_download or verify_names or racing)"
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, "-k", chosen]
    command = [program("floor"), "-m", "pytest", *options, *files, "tests/storage/test_store.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
