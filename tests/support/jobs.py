"""Small jobs for tests."""

import json
import sys
import textwrap
import time
from pathlib import Path

import nbformat
import psutil

import greenflag
from support import ASSETS

# Defines `trainer(**settings)`, for a model so small that importing transformers is the slow part.
TRAINER = f"""
import os
from datasets import load_from_disk
from transformers import AutoModelForSequenceClassification, EarlyStoppingCallback, Trainer, TrainingArguments

def trainer(callbacks=None, **settings):
    rows = load_from_disk({str(ASSETS / "tokens" / "validation")!r}, keep_in_memory=True).select(range(16))
    model = AutoModelForSequenceClassification.from_pretrained({str(ASSETS / "model")!r})
    settings = TrainingArguments(**{{"output_dir": "work", "max_steps": 4, "logging_steps": 1, **settings}})
    return Trainer(model, settings, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)
"""


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def write_notebook(path, *cells):
    """A title, then the code cells: the first of them is cell 2."""
    code = [nbformat.v4.new_code_cell(textwrap.dedent(cell).strip("\n")) for cell in cells]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Title"), *code])
    notebook.metadata.kernelspec = {"name": "somebody-elses-kernel", "display_name": "Theirs"}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return Path(path)


def start(source, **settings):
    """Launch a script from the working directory without the static check, so the runtime is on its own."""
    script = source if isinstance(source, Path) else write("job/train.py", source)
    return greenflag.run(greenflag.Job(script, **settings), skip_check=True)


def finish(source, **settings):
    return start(source, **settings).wait(timeout=240)


def log_of(run):
    return "\n".join(run.logs())


def result_of(run):
    """The JSON that a successful script printed last."""
    assert run.status == "succeeded", log_of(run)
    return json.loads(log_of(run).splitlines()[-1])


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command(*words):
    return [sys.executable, "-m", "greenflag", *map(str, words)]
