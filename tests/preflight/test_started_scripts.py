"""What surrounds a script that a notebook starts: its input, and what has happened to its file."""

import pytest

from support.checking import checked, found, write


@pytest.fixture(autouse=True)
def script(tmp_path):
    write(tmp_path, "ask.py", "input()")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("!python ask.py < answers.txt", []),
        ("!python ask.py > log 2>&1 <<< y", []),
        ("import subprocess\nsubprocess.run(['python', 'ask.py'], input=b'y')", []),
        ("!echo y | pip uninstall wandb", []),
        ("!python ask.py < /dev/null", ["error"]),
        ("!python ask.py | tee log", ["error"]),
    ],
)
def test_a_prompt_with_answers_on_its_input_is_fine(tmp_path, cell, expected):
    assert found(checked(tmp_path, [cell], on="kaggle"), "unattended-prompt") == expected


def test_arguments_after_a_redirection_still_arrive(tmp_path):
    code = (
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n', required=True)\np.parse_args()"
    )
    write(tmp_path, "fit.py", code)
    assert not checked(tmp_path, ["!python fit.py 2> log --n 1"], on="kaggle").findings


@pytest.mark.parametrize("use", ["!python ask.py", "import ask"])
@pytest.mark.parametrize(
    "change",
    [
        "!sed -i 's/input/print/' ask.py",
        "!cd . && perl -pi -e 's/input/print/' *.py",
        "!patch -p1 < quiet.diff",
        "!git apply quiet.diff",
        "!cp /kaggle/input/code/ask.py .",
        "!cp -r /kaggle/input/code/* .",
        "%mv quiet.txt ask.py",
        "!echo pass > ask.py",
        "!bash mend.sh",
        "%%writefile -a ask.py\npass",
        "open('ask.py', 'w').write('')",
        "from pathlib import Path\nPath('ask.py').write_text('')",
        "from pathlib import Path\nfor each in Path.cwd().glob('*.py'):\n    each.write_text('')",
        "import shutil\nshutil.copy('quiet.py', 'ask.py')",
    ],
)
def test_a_file_that_the_notebook_changes_first_is_unchecked(tmp_path, change, use):
    write(tmp_path, "mend.sh", "sed -i s/input/print/ ask.py")
    verdict = checked(tmp_path, [change, use], on="kaggle")
    assert not verdict.findings
    assert any("ask.py" in line for line in verdict.unchecked)


@pytest.mark.parametrize(
    "cells",
    [
        ["!cat ask.py\n!sed -n 1p ask.py\n!cp ask.py backup/\n!cp model.bin $OUT", "!python ask.py"],
        ["open('ask.py').read()\nopen('log', 'w')\n!sed -i s/a/b/ other/ask.py", "!python ask.py"],
        ["!python ask.py", "!sed -i s/input/print/ ask.py"],
        ["!sed -i s/a/b/ ask.py", "%%writefile ask.py\ninput()", "!python ask.py"],
        ["%%writefile ask.py\ninput()", "!python ask.py", "%%writefile ask.py\npass"],
    ],
)
def test_a_file_is_judged_as_it_stands_when_it_starts(tmp_path, cells):
    assert found(checked(tmp_path, cells, on="kaggle"), "unattended-prompt") == ["error"]


def test_a_script_that_nothing_makes_is_missing(tmp_path):
    [finding] = checked(tmp_path, ["!pip install -q rich\n!ls", "!python aks.py --epochs 3"]).errors
    assert (finding.rule, finding.cell, finding.help) == ("missing-script", 2, "did you mean `ask.py`?")


@pytest.mark.parametrize(
    "cells",
    [
        ["!git clone https://example.com/code.git", "!python code/fit.py"],
        ["!python ask.py < answers", "!python fit.py"],
        ["import zipfile\nzipfile.ZipFile('code.zip').extractall()", "!python fit.py"],
        ["import helper\nhelper.get('fit.py')", "!python fit.py"],
        ["!echo pass > fit.py", "!python fit.py"],
        ["%%bash\ncd code\npython fit.py"],
        ["!python /kaggle/input/code/fit.py"],
        ["!python $CODE/fit.py"],
    ],
)
def test_a_script_that_may_arrive_is_unchecked(tmp_path, cells):
    verdict = checked(tmp_path, cells, on="kaggle")
    assert not verdict.findings
    assert any("this command starts" in line for line in verdict.unchecked)


def test_a_modules_argument_is_not_a_script(tmp_path):
    assert not checked(tmp_path, ["!python -m tool --out new.py"], on="kaggle").findings
