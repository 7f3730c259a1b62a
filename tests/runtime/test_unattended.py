import sys

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from greenflag.backends.notebook_driver import ThisPython
from support import program
from support.jobs import TRAINER, write, write_notebook

FIRST_CELL = "import greenflag\ngreenflag.unattended()\ngreenflag.unattended()"
TRAINING_CELL = """
settings = dict(eval_strategy="steps", eval_steps=2, save_steps=2, load_best_model_at_end=True)
result = trainer([EarlyStoppingCallback(3)], metric_for_best_model="loss", **settings).train()
print("steps:", result.global_step)
"""
KAGGLE_SECRETS = """
class UserSecretsClient:
    def get_secret(self, label):
        return {"HF_TOKEN": "hf_attached_value", "OWN": "own_attached_value"}[label]
"""


def save_version(*cells, python=sys.executable):
    """Run cells as Kaggle's Save Version does, with no greenflag around them, and return what they print."""

    class Kernel(ThisPython):
        @property
        def kernel_spec(self):
            spec = super().kernel_spec
            spec.argv = [python, *spec.argv[1:]]
            return spec

    notebook = nbformat.read(write_notebook("saved.ipynb", *cells), 4)
    NotebookClient(notebook, kernel_manager_class=Kernel, timeout=240, startup_timeout=240).execute()
    return "".join(output.get("text", "") for cell in notebook.cells[1:] for output in cell.outputs)


def test_a_trainer_cell_dies_for_want_of_a_wandb_key():
    with pytest.raises(CellExecutionError, match="No API key configured"):
        save_version(TRAINER, TRAINING_CELL, python=program("transformers-4.57"))


def test_the_same_cell_finishes_after_one_line():
    printed = save_version(FIRST_CELL, TRAINER, TRAINING_CELL, python=program("transformers-4.57"))
    assert "steps: 4" in printed
    assert printed.count("wandb sync") >= 1


@pytest.mark.parametrize("cells", [[FIRST_CELL, "input('Ready? ')"], [FIRST_CELL + "\ninput('Ready? ')"]])
def test_a_prompt_in_a_batch_kernel_is_quoted(cells):
    with pytest.raises(CellExecutionError, match=r'The job asked "Ready\?"'):
        save_version(*cells)


def test_a_script_started_by_a_cell_cannot_wait_at_its_terminal():
    write("ask.py", "input('Go on? ')")
    printed = save_version(FIRST_CELL, f"!{sys.executable} ask.py", "!read answer || echo unanswered")
    assert 'The job asked "Go on?"' in printed
    assert "unanswered" in printed


def test_prompts_still_work_while_somebody_is_there():
    manager, client = start_new_kernel(startup_timeout=240)
    printed = []
    try:
        for cell in (FIRST_CELL, "import getpass\nprint(input('Name? '), getpass.getpass('Key? '))"):
            reply = client.execute_interactive(
                cell,
                timeout=240,
                allow_stdin=True,
                stdin_hook=lambda request: client.input(request["content"]["prompt"].upper().strip()),
                output_hook=lambda message: printed.append(message["content"].get("text", "")),
            )
            assert reply["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(printed) == "NAME? KEY?\n"


def test_attached_kaggle_secrets_are_loaded_and_masked():
    write("kaggle_secrets.py", KAGGLE_SECRETS)
    printed = save_version(
        "import greenflag, os\ngreenflag.unattended(secrets=['OWN'])",
        "print(os.environ['HF_TOKEN'][:3], os.environ['OWN'], 'WANDB_API_KEY' in os.environ)",
        "try:\n    greenflag.unattended(['ABSENT'])\nexcept LookupError as error:\n    print(error)",
    )
    assert "hf_ *** False" in printed
    assert "attached_value" not in printed
    assert "Secret ABSENT is not set" in printed
