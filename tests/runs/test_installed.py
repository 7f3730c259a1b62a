import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import ASSETS, ROOT, cli, program
from support.jobs import write, write_notebook

SCRIPT = """
import argparse, os
from datasets import load_from_disk
parser = argparse.ArgumentParser()
parser.add_argument("--freeze", type=bool, default=True)
print(parser.parse_args().freeze, len(load_from_disk(os.environ["SM_CHANNEL_TRAIN"])) > 0)
"""


def test_the_wheel_holds_every_source_file_and_runs_a_job(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        sources = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
        assert {str(path.relative_to(ROOT / "src")) for path in sources} <= set(wheel.namelist())
    write("job/train.py", "import sys\nprint(sys.modules['_greenflag_runtime'].__file__)")
    result = cli("run", "job/train.py", env={"PYTHONPATH": str(tmp_path / "site")})
    assert result.stdout.startswith(str(tmp_path / "site" / "greenflag" / "runtime")), result.stderr


@pytest.mark.parametrize("name", ["train.py", "train.ipynb"])
def test_a_job_runs_on_the_oldest_supported_packages(name):
    (write if name.endswith(".py") else write_notebook)(Path("job", name), SCRIPT)
    write("job/.gitignore", "*.log")
    words = ["--data", f"train={ASSETS / 'tokens' / 'train'}", "--", "--freeze", "false"]
    result = cli("run", f"job/{name}", *words, python=program("floor"))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "False True\n" in result.stdout
