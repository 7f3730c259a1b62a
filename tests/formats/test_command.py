import subprocess
from pathlib import Path

from support import FIXTURES, ROOT, cli, program


def test_convert_takes_the_reader_flags_and_refuses_to_overwrite(tmp_path, rows_of):
    (tmp_path / "in.csv").write_bytes("x:y\né:1,234\n".encode("cp850"))
    flags = ["--delimiter", ":", "--encoding", "cp850", "--decimal", "comma"]
    done = cli("convert", "in.csv", "out", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Wrote 1 row to out\n", "")
    assert rows_of(tmp_path / "out") == [{"x": "é", "y": 1.234}]
    refused = cli("convert", "in.csv", "out", cwd=tmp_path)
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: out already exists")


def test_convert_says_which_column_needs_a_newer_reader(tmp_path):
    done = cli("convert", FIXTURES / "saved-datasets/3.1.0/f-image", tmp_path / "out")
    assert done.returncode == 0
    assert done.stderr == "warning: Column 'image' (Image) needs datasets 1.18.0 or later to open.\n"


def test_the_readers_and_the_writer_work_on_the_oldest_supported_releases(tmp_path):
    files = [
        Path(__file__).with_name(f"test_{name}.py")
        for name in ("saved", "delimited", "json", "files", "memory", "python_values")
    ]
    command = [
        program("floor"),
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        tmp_path,
        *files,
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
