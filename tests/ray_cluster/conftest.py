import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import in_empty_folder  # noqa: F401

NODES = Path(__file__).with_name("nodes.py")


@pytest.fixture(scope="session")
def two_nodes(tmp_path_factory):
    """Two real Ray nodes with a CPU each. Their Python has greenflag's dependencies and no greenflag."""
    pytest.importorskip("ray")
    folder = tmp_path_factory.mktemp("nodes")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, NODES, folder], start_new_session=True, **pipes) as nodes:

        def tell(command):
            print(command, file=nodes.stdin, flush=True)
            return answer()

        def answer():
            return json.loads(next(line for line in nodes.stdout if line.startswith("{")))

        yield SimpleNamespace(tell=tell, **answer())


@pytest.fixture
def cluster(two_nodes, monkeypatch):
    """`.url` is the dashboard's address, and `.address` is Ray's own."""
    for name in [name for name in os.environ if name.startswith("RAY_") and "ADDRESS" in name]:
        monkeypatch.delenv(name)
    for name, value in two_nodes.env.items():
        monkeypatch.setenv(name, value)
    return two_nodes
