"""Code behind a test that the job's surroundings decide."""

import pytest

from support.checking import NEW, checked, found

REGISTRIES = [
    "class Task:\n    def __init_subclass__(cls):\n        known[cls.__name__] = cls\nclass Ner(Task): ...",
    "class Task:\n    def __init_subclass__(cls, name):\n        known[name] = cls\n"
    "class Tagging(Task, name='Tag'):\n    def __init_subclass__(cls, **more):\n"
    "        super().__init_subclass__(**more)\nclass Own(Tagging, name='Ner'): ...",
    "class Meta(type):\n    def __init__(cls, name, bases, body):\n        known[name] = cls\n"
    "class Task(metaclass=Meta): ...\nclass Ner(Task): ...",
    "def register(kind):\n    known[kind.__name__] = kind\n    return kind\n@register\nclass Ner: ...",
]
LOOK_UP = "known = {{}}\n{}\nif {!r} not in known:\n    raise ValueError"


@pytest.mark.parametrize("registry", REGISTRIES)
def test_a_registry_fills_as_its_classes_are_made(tmp_path, registry):
    assert not checked(tmp_path, LOOK_UP.format(registry, "Ner")).findings
    assert found(checked(tmp_path, LOOK_UP.format(registry, "Other")), "script-stops") == ["warning"]


def test_a_registry_that_unread_code_may_fill_is_unchecked(tmp_path):
    plugins = "import importlib, os\nfor name in os.listdir():\n    importlib.import_module(name)"
    verdict = checked(tmp_path, LOOK_UP.format(plugins, "Ner"))
    assert not verdict.findings and verdict.unchecked


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("'test' in json.loads(os.environ['SM_CHANNELS'])", []),
        ("'test' in json.loads(os.environ['SM_TRAINING_ENV'])['channel_input_dirs']", []),
        ("'train' in json.loads(os.environ['SM_CHANNELS'])", ["error"]),
        ("os.listdir()", ["warning"]),
    ],
)
def test_a_channel_behind_a_test_for_it_is_optional(tmp_path, test, expected):
    code = f"import json, os\nif {test}:\n    os.environ['SM_CHANNEL_TEST']"
    verdict = checked(tmp_path, code, on=NEW, data={"train": tmp_path})
    assert found(verdict, "missing-channel") == expected
    assert all(("if this line" in each.message) == (each.severity == "warning") for each in verdict.findings)


@pytest.mark.parametrize(
    ("test", "on"),
    [
        ("'google.colab' in sys.modules", NEW),
        ("'google.colab' in str(get_ipython())", "kaggle"),
        ("'COLAB_GPU' in os.environ", NEW),
    ],
)
def test_a_login_that_is_only_for_colab_is_not_reached(tmp_path, test, on):
    code = f"import os, sys, huggingface_hub\nif {test}:\n    huggingface_hub.notebook_login()"
    assert not checked(tmp_path, [code], on=on).findings


def test_colabs_module_may_be_loaded_on_kaggle(tmp_path):
    code = "import sys, huggingface_hub as hub\nif 'google.colab' in sys.modules:\n    hub.notebook_login()"
    (finding,) = checked(tmp_path, [code], on="kaggle").findings
    assert finding.severity == "warning"


@pytest.mark.parametrize(
    ("before", "is_reported", "is_unchecked"),
    [
        ("!pip install --no-index --find-links /kaggle/input/wheels seqeval", True, False),
        ("!cp -r /kaggle/input/m/model mine", True, False),
        ("!cp -r /kaggle/input/metrics/seqeval .", False, False),
        ("!cp -r /kaggle/input/metrics/* .", False, True),
        ("!unzip metrics.zip", False, True),
    ],
)
def test_only_a_command_that_may_make_the_folder_excuses_a_download(
    tmp_path, before, is_reported, is_unchecked
):
    cells = [before, "import evaluate\nevaluate.load('seqeval')"]
    verdict = checked(tmp_path, cells, on="kaggle", kaggle={"internet": False})
    assert found(verdict, "download-without-internet") == ["error"] * is_reported
    assert any("unpacks" in line for line in verdict.unchecked) == is_unchecked
