import json

import pytest

from support import ASSETS
from support.checking import NEW, OLD, checked, found, write

FOUR = {"on": "kaggle", "installed": ["transformers==4.57.6"]}
FIVE = {"on": "kaggle", "installed": ["transformers==5.3.0"]}
TRACKER = "tracker-without-credentials"


def training(settings=""):
    return f"import transformers as t\nt.Trainer(args=t.TrainingArguments('o', {settings})).train()"


@pytest.mark.parametrize(
    ("target", "before", "settings", "expected"),
    [
        (FOUR, "", "", ["error"]),
        (FOUR, "", "report_to=None", ["error"]),
        (FOUR, "", "report_to='none'", []),
        (FOUR, "", "report_to=[]", []),
        (FOUR, "", "report_to=['tensorboard']", []),
        (FOUR, "os.environ['WANDB_DISABLED'] = 'true'", "", []),
        (FOUR, "%env WANDB_MODE=offline", "", []),
        (FOUR, "os.environ['WANDB_SILENT'] = 'true'", "", ["error"]),
        (FOUR, "wandb.init(mode='disabled')", "", []),
        (FOUR, "wandb.login(key=open('k').read())", "", []),
        (FOUR, "os.environ['WANDB_API_KEY'] = open('k').read()", "", []),
        (FOUR, "!wandb login $key", "", []),
        (FOUR, "!wandb offline", "", []),
        (FOUR, "!pip uninstall -y wandb", "", []),
        (FOUR, "import greenflag\ngreenflag.unattended()", "", []),
        ({**FOUR, "secrets": ["WANDB_API_KEY"]}, "", "", []),
        ({**FOUR, "secrets": ["WANDB_API_KEY"], "kaggle": {"internet": False}}, "", "", ["error"]),
        (FIVE, "", "", []),
        (FIVE, "", "report_to='all'", ["error"]),
        (FIVE, "os.environ['WANDB_DISABLED'] = 'true'", "report_to='wandb'", ["error"]),
        (FIVE, "wandb.init()", "", ["error"]),
        (FIVE, "!pip install neptune", "report_to='neptune'", ["error"]),
        (FIVE, "!pip install neptune\n%env NEPTUNE_MODE=offline", "report_to='neptune'", []),
        ({"on": OLD}, "", "", []),
    ],
)
def test_a_tracker_in_a_notebook_needs_a_key_or_to_be_offline(tmp_path, target, before, settings, expected):
    cells = ["import os" + ", wandb" * ("wandb." in before), before, training(settings)]
    verdict = checked(tmp_path, cells, **target)
    assert found(verdict, TRACKER) == expected
    assert not verdict.blocking


def test_going_offline_after_training_is_too_late(tmp_path):
    cells = [training(), "import os\nos.environ['WANDB_MODE'] = 'offline'"]
    assert found(checked(tmp_path, cells, **FOUR), TRACKER) == ["error"]


def test_trackers_can_be_turned_off_after_the_settings_are_built(tmp_path):
    code = "import transformers as t\na = t.TrainingArguments('o')\na.report_to = None\n"
    code += "t.Trainer(args=a).train()"
    assert not checked(tmp_path, [code], **FOUR).findings
    assert not checked(tmp_path, [code], **FIVE).findings


def test_run_takes_a_scripts_tracker_offline(tmp_path):
    assert found(checked(tmp_path, training(), **FOUR), TRACKER) == ["warning"]


def test_a_local_job_has_the_users_own_key(tmp_path, monkeypatch):
    cells = ["import wandb\nwandb.init()"]
    assert found(checked(tmp_path, cells), TRACKER) == ["error"]
    monkeypatch.setenv("NETRC", str(write(tmp_path, "netrc", "machine api.wandb.ai password x")))
    assert checked(tmp_path, cells).ok
    assert not checked(tmp_path, cells, on="kaggle").ok


@pytest.mark.parametrize(
    ("target", "env", "settings", "expected"),
    [
        (FIVE, {}, "report_to=None", ["error"]),
        (FOUR, {}, "report_to=None", []),
        (FOUR, {"WANDB_DISABLED": "true"}, "report_to='wandb'", ["error"]),
        (FIVE, {"WANDB_DISABLED": "true"}, "report_to='wandb'", ["warning"]),
        (FIVE, {"WANDB_DISABLED": "true"}, "", []),
    ],
)
def test_old_switches_are_judged_by_release(tmp_path, target, env, settings, expected):
    assert (
        found(checked(tmp_path, training(settings), env=env, **target), "outdated-tracker-switch") == expected
    )


@pytest.mark.parametrize(
    ("name", "expected"), [("wandb", ["error"]), ("tensorbord", ["error"]), ("tensorboard", [])]
)
def test_a_named_tracker_must_exist(tmp_path, name, expected):
    assert found(checked(tmp_path, training(f"report_to={name!r}"), on=OLD), "unusable-tracker") == expected


def test_mlflow_skinny_needs_a_server(tmp_path):
    freeze = write(tmp_path, "freeze.txt", "transformers==5.3.0\nmlflow-skinny==3.18.2")
    cells = [training("report_to='mlflow'")]
    assert found(checked(tmp_path, cells, installed=freeze), "unusable-tracker") == ["error"]
    verdict = checked(tmp_path, cells, installed=freeze, env={"MLFLOW_TRACKING_URI": "http://localhost"})
    assert not found(verdict, "unusable-tracker")


@pytest.mark.parametrize(
    "line",
    [
        "hub.login()",
        "hub.notebook_login()",
        "hub.login(token=os.getenv('HF_TOKEN'))",
        training("push_to_hub=True"),
    ],
)
def test_the_hub_needs_its_token(tmp_path, line):
    code = f"import os, huggingface_hub as hub\n{line}"
    assert found(checked(tmp_path, code, on=NEW), "unattended-login") == ["error"]
    assert not found(checked(tmp_path, code, on=NEW, secrets=["HF_TOKEN"]), "unattended-login")


def test_a_login_that_is_given_a_token_asks_nobody(tmp_path):
    code = "from huggingface_hub import login\nlogin(open('t').read())\n" + training("push_to_hub=True")
    assert not found(checked(tmp_path, code, on=NEW), "unattended-login")


def test_a_local_job_has_the_users_saved_hub_token(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(write(tmp_path, "home/token", "x").parent))
    assert checked(tmp_path, "import huggingface_hub\nhuggingface_hub.login()").ok


def test_wandb_login_fails_only_without_runs_protection(tmp_path):
    code = "import wandb\nwandb.login()"
    assert found(checked(tmp_path, [code], on="kaggle"), "unattended-login") == ["error"]
    assert checked(tmp_path, code, on="kaggle").ok


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("!huggingface-cli login", 1),
        ("!hf auth login --token $T", 0),
        ("!wandb login", 1),
        ("!accelerate config", 1),
        ("!accelerate config default", 0),
        ("!pip uninstall numpy", 1),
        ("!pip uninstall -qy numpy", 0),
    ],
)
def test_a_command_that_asks_is_a_warning(tmp_path, command, count):
    verdict = checked(tmp_path, [command], on="kaggle")
    assert found(verdict, "unattended-login") + found(verdict, "unattended-prompt") == ["warning"] * count


@pytest.mark.parametrize(
    ("architecture", "keywords", "expected"),
    [("OddModel", "", ["error"]), ("OddModel", "trust_remote_code=True", []), ("BertModel", "", [])],
)
def test_a_model_with_its_own_code_asks(tmp_path, architecture, keywords, expected):
    config = {"auto_map": {"AutoModel": "odd.OddModel"}, "architectures": [architecture]}
    write(tmp_path, "odd/config.json", json.dumps(config))
    code = f"from transformers import AutoModel\nAutoModel.from_pretrained('odd', {keywords})"
    assert found(checked(tmp_path, code, on=NEW), "unattended-prompt") == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("AutoModel.from_pretrained('org/name')", []),
        ("AutoModel.from_pretrained('org/name', revision='v2')", ["error"]),
        ("AutoModel.from_pretrained('/kaggle/input/model')", []),
        ("AutoModel.from_pretrained('../input/model')", []),
        ("AutoModel.from_pretrained(os.environ['SM_CHANNEL_MODEL'])", []),
        ("AutoModel.from_pretrained('/m').save_pretrained('best')\nAutoModel.from_pretrained('best')", []),
        ("AutoModel.from_pretrained('gpt2', cache_dir='/kaggle/input/cache')", []),
        ("load_dataset('imdb')", ["error"]),
        ("load_dataset('csv', data_files='a.csv')", []),
        ("import pandas\npandas.read_csv('https://example.com/a.csv')", ["error"]),
        ("os.system('pip install evaluate')", ["warning"]),
    ],
)
def test_downloads_need_the_internet(tmp_path, line, expected):
    code = f"import os\nfrom datasets import load_dataset\nfrom transformers import AutoModel\n{line}"
    job = {"on": "kaggle", "data": {"model": ASSETS / "model"}}
    assert (
        found(checked(tmp_path, code, kaggle={"internet": False}, **job), "download-without-internet")
        == expected
    )
    assert not found(checked(tmp_path, code, **job), "download-without-internet")
