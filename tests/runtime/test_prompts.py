import json
import shutil

import pytest

from support import ASSETS
from support.jobs import finish, log_of, result_of, write


@pytest.mark.parametrize(
    ("line", "prompt", "remedy"),
    [
        ("input('Start training? [y/n] ')", "Start training? [y/n]", "as an argument"),
        ("import getpass; getpass.getpass('Database password: ')", "Database password:", "secrets"),
        ("import click; click.confirm('Delete it?')", "Delete it?", "as an argument"),
        ("import huggingface_hub; huggingface_hub.login()", "Log in to the Hugging Face Hub", "HF_TOKEN"),
        ("from huggingface_hub import notebook_login; notebook_login()", "Log in to the", "HF_TOKEN"),
    ],
)
def test_a_prompt_fails_at_once_with_its_words_and_a_remedy(line, prompt, remedy):
    failure = finish(f"print('before')\n{line}").failure
    assert f'"{prompt}' in failure
    assert remedy in failure.partition("help:")[2]
    assert "job/train.py:2" in failure


def test_remote_code_is_never_accepted_for_the_user(tmp_path):
    model = shutil.copytree(ASSETS / "model", tmp_path / "model")
    write(
        model / "config.json", json.dumps({"model_type": "theirs", "auto_map": {"AutoConfig": "own.Config"}})
    )
    write(model / "own.py", "print('remote code ran')")
    run = finish(f"from transformers import AutoConfig\nAutoConfig.from_pretrained({str(model)!r})")
    assert "Do you wish to run the custom code?" in run.failure
    assert "help: read the model's code, then pass trust_remote_code=True" in run.failure
    assert "remote code ran" not in log_of(run)


def test_a_hub_login_that_has_its_token_carries_on(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_placeholder")
    run = finish(
        "import huggingface_hub\nhuggingface_hub.login(skip_if_logged_in=False)", secrets=["HF_TOKEN"]
    )
    assert run.status == "succeeded"


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_loop_that_keeps_asking_is_ended(caught):
    run = finish(f"while True:\n    try:\n        input('Again? ')\n    except {caught}:\n        pass")
    assert '"Again?"' in run.failure


def test_a_script_that_works_between_its_questions_is_not_ended():
    script = """
    import os
    os.times = lambda: (epoch, 0, 0, 0, 0)  # a second of work in each
    for epoch in range(30):
        try:
            input("Stop here? ")
        except EOFError:
            pass
    """
    assert finish(script).status == "succeeded"


@pytest.mark.parametrize(
    ("script", "expected"),
    [("print('Sure?')\ninput()", "The job asked a question"), ("breakpoint()\nprint()", "`breakpoint()`")],
)
def test_a_prompt_without_words_is_explained(script, expected):
    assert expected in finish(script).failure


def test_a_script_that_copes_with_no_input_or_supplies_its_own_is_left_alone():
    script = """
    import io, json, subprocess, sys
    try:
        first = input("Name? ")
    except EOFError:
        first = "default"
    piped = subprocess.run(["python", "-c", "print(input())"], input="piped", text=True, capture_output=True)
    sys.stdin = io.StringIO("replaced")
    print(json.dumps([first, piped.stdout.strip(), input()]))
    """
    assert result_of(finish(script)) == ["default", "piped", "replaced"]


def test_a_prompt_in_a_child_process_is_the_reported_cause():
    write("job/child.py", "input('Overwrite? ')")
    failure = finish("import subprocess\nsubprocess.run(['python', 'child.py'], check=True)").failure
    assert '"Overwrite?"' in failure
    assert "job/child.py:1" in failure
