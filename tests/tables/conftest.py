import pytest

import greenflag


@pytest.fixture
def table(tmp_path):
    return greenflag.create_table(tmp_path / "table", {"text": list("abcd"), "label": [0, 1, 0, 1]})
