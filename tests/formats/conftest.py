import json
import warnings
from pathlib import Path

import pytest

from greenflag.formats.notices import DataWarning
from greenflag.formats.options import ReadOptions
from greenflag.formats.source import open_data
from support import FIXTURES

SAVED = FIXTURES / "saved-datasets"


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", case_names())


def case_names():
    return sorted(str(path.parent.relative_to(SAVED)) for path in SAVED.glob("*/*/expected.json"))


@pytest.fixture(scope="session")
def expected():
    """What each saved dataset among the fixtures holds, by "release/case"."""
    return {name: json.loads((SAVED / name / "expected.json").read_text())["data"] for name in case_names()}


@pytest.fixture(autouse=True)
def warnings_are_expected(request):
    """A warning about data is part of the result, so one that a test does not ask for fails it."""
    with warnings.catch_warnings():
        if not request.node.get_closest_marker("filterwarnings"):
            warnings.simplefilter("error", DataWarning)
        yield


@pytest.fixture
def rows_of():
    def read(source, split="", **options):
        return open_data(source, ReadOptions(**options))[split].to_arrow().to_pylist()

    return read


@pytest.fixture
def read(tmp_path, rows_of):
    """Save the content as a file, and return its rows."""

    def save_and_read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(path, **options)

    return save_and_read


@pytest.fixture
def snapshot():
    """The content of every file below a folder."""
    return lambda folder: {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }
