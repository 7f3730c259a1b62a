"""Healthy scripts in everyday styles, each beside a twin that does fail."""

import subprocess
import sys

import pytest

from support.checking import NEW, OLD, checked, found, write

QUIET = "import contextlib\n@contextlib.contextmanager\ndef quiet():\n    try: yield\n    {}: pass\n"
MANAGER = "class Quiet:\n    def __enter__(self): pass\n    def __exit__(self, *why): return {}\n"
PARSER = """import argparse
parser = argparse.ArgumentParser()
option = parser.add_argument('--x', required=True)
"""


@pytest.mark.parametrize(
    ("code", "healthy", "broken"),
    [
        ("open('{}.py', 'w').close()\nimport absent", "absent", "other"),
        ("import sys\nsys.path = ['{}'] + sys.path\nimport helper", "lib", "."),
        ("import site\n{}\nimport helper", "site.addsitedir('lib')", ""),
        ("import sys\nsys.modules['{}'] = sys\nimport absent", "absent", "other"),
        ("import os\nos.system('{}')\nimport helper", "sh bring.sh", "echo"),
        (
            "KINDS = ({}, OSError)\ntry:\n    import absent\nexcept KINDS:\n    pass",
            "ImportError",
            "KeyError",
        ),
        (QUIET + "with quiet():\n    import absent", "except Exception", "finally"),
        (MANAGER + "with Quiet():\n    import absent", "True", "False"),
        ("from unittest import mock\nwith mock.patch('builtins.{}'):\n    input()", "input", "print"),
        ("import os, sys\nif os.path.exists('lib'):\n    sys.exit({})\ninput()", "0", "'no'"),
        (PARSER + "{}\nparser.parse_args()", "option.required = False", "option.help = 'x'"),
        (PARSER + "{}\nparser.parse_args()", "for each in parser._actions: each.required = False", ""),
    ],
)
def test_the_verdict_agrees_with_running_the_script(tmp_path, code, healthy, broken):
    for name, filling in {"healthy": healthy, "broken": broken}.items():
        folder = tmp_path / name
        write(folder, "lib/helper.py", "")
        write(folder, "bring.sh", "cp lib/helper.py .")
        verdict = checked(folder, code.format(filling))
        done = subprocess.run([sys.executable, "train.py"], cwd=folder, input="", capture_output=True)
        assert verdict.ok == (done.returncode == 0) == (name == "healthy"), verdict


def test_a_compiled_module_beside_the_script_is_not_missing(tmp_path):
    write(tmp_path, "fast.cpython-311-x86_64-linux-gnu.so", "")
    write(tmp_path, "slow.txt", "")
    assert [each.line for each in checked(tmp_path, "import fast\nimport slow").findings] == [2]


@pytest.mark.parametrize(
    "install",
    [
        "import pip\npip.main(['install', *open('needs.txt')])",
        "import os\nfor line in open('needs.txt'):\n    os.system(f'pip install {line}')",
    ],
)
def test_a_package_that_may_have_been_installed_is_no_error(tmp_path, install):
    verdict = checked(tmp_path, f"{install}\nimport absent")
    assert not any("`absent`" in each.message for each in verdict.errors)


@pytest.mark.parametrize(
    "install", ["pip.main(['install', 'transformers=={}'])", "os.system('bash setup.sh')"]
)
@pytest.mark.parametrize("version", ["4.46.0", "4.36.0"])
def test_an_install_through_pip_main_or_a_shell_script_changes_the_target(tmp_path, install, version):
    write(
        tmp_path, "setup.sh", f"# pip install transformers==5.3.0\npip install \\\n  transformers=={version}"
    )
    code = f"import os, pip\n{install.format(version)}\nimport transformers\n"
    verdict = checked(tmp_path, code + "transformers.TrainingArguments('o', eval_strategy='no')", on=OLD)
    assert ("error" in found(verdict, "keyword-not-in-version")) == (version == "4.36.0")


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("print(x.lower() == 'true')", "warning"),
        ("eval(x)", "warning"),
        ("x == 'True'", "warning"),
        ("x", "error"),
    ],
)
def test_text_that_the_script_parses_itself_may_be_tested_first(tmp_path, body, severity):
    code = f"{PARSER}x = parser.parse_args().x\nif x:\n    {body}"
    assert found(checked(tmp_path, code, args={"x": "False"}), "misread-boolean") == [severity]


@pytest.mark.parametrize("value", ["$HF_TOKEN", "${MY_LOGIN}", "env:MY_LOGIN"])
def test_a_reference_to_a_secret_is_no_secret(tmp_path, value):
    assert found(checked(tmp_path, "", args={"hf_token": value}), "secret-as-argument") == []


def test_help_needs_no_required_argument(tmp_path):
    assert checked(tmp_path, PARSER + "parser.parse_args()", args=["--help"]).ok


def test_an_early_exit_does_not_excuse_a_script_that_trains(tmp_path):
    code = "import os, sys, transformers\nif os.path.exists('done'):\n    sys.exit()\ninput()\n"
    verdict = checked(tmp_path, code + "transformers.Trainer().train()", on=NEW)
    assert found(verdict, "unattended-prompt") == ["error"]


@pytest.mark.parametrize(
    ("patch", "use"),
    [
        ("transformers.AdamW = object", "from transformers import AdamW"),
        ("transformers.Trainer.__init__ = lambda self, **named: None", "transformers.Trainer(tokenizer=1)"),
    ],
)
def test_what_the_script_patches_into_a_library_is_there(tmp_path, patch, use):
    assert checked(tmp_path, f"import transformers\n{patch}\n{use}", on=NEW).ok
    assert not checked(tmp_path, f"import transformers\n{use}\n", on=NEW).ok


CONFIG = """
from dataclasses import asdict, dataclass, field
from transformers import TrainingArguments
@dataclass
class Schedule:
    {}
@dataclass
class Config:
    schedule: Schedule = field(default_factory=Schedule)
TrainingArguments("out", load_best_model_at_end=True, **asdict(Config().schedule))
"""


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ("eval_strategy: str = 'steps'", []),
        ("eval_strategy: str = 'epoch'", ["best-model-mismatch"]),
        ("eval_strategy: str = 'steps'; no_cuda: bool = True", ["keyword-not-in-version"]),
    ],
)
def test_settings_are_followed_through_nested_dataclasses(tmp_path, fields, rules):
    assert [each.rule for each in checked(tmp_path, CONFIG.format(fields), on=NEW).errors] == rules
