import subprocess
import sys

from greenflag import open_table
from support import ROOT


def test_the_shared_table_example_loses_no_prediction_or_tag(tmp_path):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/shared_table/run.py", tmp_path], text=True
    )
    assert output.count("version ") == 8
    for row in open_table(tmp_path, "scored").to_arrow().to_pylist():
        assert row["prediction"] == (row["score"] > 0.5)
        assert row["tags"] == [word for word in ("delivery", "price") if word in row["text"]]
