import subprocess
import sys

import pytest

from greenflag import Job
from greenflag.preflight.versions import standard_library
from support import ASSETS, program
from support.rule_cases import found, severities, verdict_of, write_job

NEW = {"on": "kaggle", "installed": ["transformers==5.27.1", "datasets==5.2.0"]}
OLD = {"on": "sagemaker:4.36"}
FROZEN = {"installed": ASSETS / "freeze.txt"}
IMPORTS = "import os, datasets, transformers\nfrom transformers import Trainer, TrainingArguments\n"
LOSS = (
    "class Mine(Trainer):\n    def compute_loss(self, model, inputs, return_outputs=False{}): ...\n"
    "Mine().train()"
)


@pytest.mark.parametrize(
    ("rule", "place", "code", "mentions"),
    [
        ("keyword-not-in-version", NEW, "TrainingArguments(**dict(evaluation_strategy='no'))", "4.51.0"),
        ("keyword-not-in-version", NEW, "class Mine(Trainer): ...\nMine(tokenizer=None)", "processing_class"),
        ("keyword-not-in-version", NEW, "TrainingArguments(learning_rat=1)", "did you mean `learning_rate`"),
        ("keyword-not-in-version", NEW, "Trainer().train(model_path='x')", "resume_from_checkpoint"),
        ("keyword-not-in-version", OLD, "TrainingArguments('o', eval_strategy='no')", "4.41.0"),
        ("keyword-not-in-version", OLD, "TrainingArguments(seed=1)", "output_dir"),
        (
            "keyword-not-in-version",
            {"on": "sagemaker:4.4"},
            "datasets.load_from_disk('d').map(len, desc='x')",
            "desc",
        ),
        ("value-not-in-version", NEW, "TrainingArguments(optim='adamw_hf')", "adamw_torch"),
        ("value-not-in-version", OLD, "TrainingArguments('o', save_strategy='epochs')", "`epoch`"),
        ("value-not-in-version", OLD, "TrainingArguments('o', warmup_steps=0.1)", "warmup_ratio=0.1"),
        ("import-not-in-version", NEW, "from transformers import AdamW", "torch.optim.AdamW"),
        ("import-not-in-version", NEW, "datasets.load_metric('f1')", "evaluate.load"),
        (
            "import-not-in-version",
            NEW,
            "from transformers.deepspeed import HfDeepSpeedConfig",
            "integrations",
        ),
        ("import-not-in-version", OLD, "from transformers import GemmaForCausalLM", "transformers>=4.38.0"),
        ("import-not-in-version", OLD, "from transformers import Trainr", "did you mean `Trainer`"),
        ("attribute-not-in-version", NEW, "Trainer().tokenizer.save_pretrained('o')", "processing_class"),
        ("attribute-not-in-version", NEW, "print(TrainingArguments().overwrite_output_dir)", "5.0.0"),
        ("override-outdated", NEW, LOSS.format(""), "num_items_in_batch"),
        ("not-in-this-python", {"on": "sagemaker:4.4"}, "from typing import Literal", "3.8"),
        ("not-in-this-python", OLD, "import tomllib", "3.11"),
        ("missing-package", FROZEN, "from sklearn.metrics import f1_score", "scikit-learn"),
    ],
)
def test_a_sure_failure_is_one_error_with_its_remedy(tmp_path, rule, place, code, mentions):
    (finding,) = found(write_job(tmp_path, IMPORTS + code, **place), rule)
    assert finding.severity == "error" and finding.line > 2
    assert mentions in finding.message + finding.help


@pytest.mark.parametrize(
    ("place", "code"),
    [
        (NEW, "try:\n    TrainingArguments(evaluation_strategy='no')\nexcept TypeError:\n    pass"),
        (NEW, "def never():\n    TrainingArguments(evaluation_strategy='no')"),
        (NEW, "if transformers.__version__.startswith('4.'):\n    from transformers import AdamW"),
        (NEW, "try:\n    from datasets import load_metric\nexcept ImportError:\n    load_metric = None"),
        (NEW, "from transformers import BertTokenizerFast, ViTImageProcessorFast, BertModel, logging"),
        (NEW, "from transformers.tokenization_utils import PreTrainedTokenizer"),
        (NEW, "from transformers.models.bert.modeling_bert import BertLayer"),
        (
            NEW,
            "class Mine(Trainer):\n    def __init__(self, tokenizer):\n        super().__init__()\n"
            "        self.tokenizer = tokenizer\nMine(tokenizer=1).tokenizer",
        ),
        (
            NEW,
            "settings = TrainingArguments()\nsettings.mine = 1\n"
            "print(settings.mine, settings.device, settings.n_gpu)",
        ),
        (NEW, LOSS.format(", **more")),
        (NEW, "if mystery.supports('version'):\n    Trainer(tokenizer=1)"),
        (OLD, LOSS.format("")),
        (OLD, "TrainingArguments('o', evaluation_strategy='epoch', logging_dir='l', optim='adamw_hf')"),
        (FROZEN, "import yaml, PIL.Image, google.protobuf, pkg_resources, json"),
        (FROZEN, "try:\n    import ftfy\nexcept ImportError:\n    pass"),
    ],
)
def test_healthy_code_gets_no_finding(tmp_path, place, code):
    findings = verdict_of(write_job(tmp_path, IMPORTS + code, **place)).findings
    assert [
        each
        for each in findings
        if "version" in each.rule or each.rule in ("override-outdated", "missing-package")
    ] == []


def test_what_is_not_sure_is_no_error(tmp_path):
    floating = write_job(tmp_path, IMPORTS + "TrainingArguments(warmup_ratio=0.1)", on="kaggle")
    assert severities(floating, "keyword-not-in-version") == ["warning"]
    perhaps = write_job(tmp_path, IMPORTS + "if os.listdir():\n    Trainer(tokenizer=1)", **NEW)
    assert severities(perhaps, "keyword-not-in-version") == ["warning"]
    verdict = verdict_of(
        write_job(
            tmp_path,
            IMPORTS + "import ftfy\nTrainingArguments(x=1)",
            on="sagemaker",
            sagemaker={"image": "own"},
        )
    )
    assert verdict.ok and all(
        any(word in line for line in verdict.unchecked) for word in ("ftfy", "keywords", "Python")
    )


def test_logging_dir_is_accepted_and_ignored_by_early_5(tmp_path):
    job = write_job(tmp_path, IMPORTS + "TrainingArguments(logging_dir='logs')", on="sagemaker:5.3")
    assert severities(job, "keyword-ignored") == ["warning"]


def test_a_notebooks_pip_line_decides_the_release(tmp_path):
    cells = [
        "!pip install -q transformers==4.44.2",
        IMPORTS,
        "TrainingArguments('o', evaluation_strategy='no')",
    ]
    assert severities(write_job(tmp_path, cells, on="kaggle"), "keyword-not-in-version") == []
    (finding,) = found(write_job(tmp_path, cells[1:], on="kaggle"), "keyword-not-in-version")
    assert (finding.cell, finding.line, finding.severity) == (2, 1, "error")


SNIPPETS = [
    "if (n := 1): pass",
    "def f(a, /): pass",
    "x = 1\nprint(f'{x=}')",
    "x = 1\nprint(f'{x = :>4}')",
    "def f(x):\n    return 1, *x",
    "from __future__ import annotations",
    "with (open(__file__) as a, open(__file__) as b): pass",
    "match 1:\n    case 1: pass",
    "def f(x: list[int]): pass",
    "class A:\n    x: int | None = None",
    "x = 1\nprint(f'x={x!r} {x == 1} {x:=4} {{x=}}')",
    "def f(x):\n    y: list[int] = []\n    return (1, *x)",
    "with (open(__file__)) as a: pass",
    "def f(x: 'list[int]' = 1 | 2): pass",
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_syntax_is_an_error_exactly_where_python_36_fails(tmp_path, code):
    job = write_job(tmp_path, code, on="sagemaker:4.4")
    fails = subprocess.run([program("python-3.6"), job.script], capture_output=True).returncode != 0
    assert severities(job, "syntax-too-new") == ["error"] * fails


def test_syntax_is_judged_in_local_modules_and_for_the_targets_own_python(tmp_path):
    (tmp_path / "helper.py").write_text("def never():\n    return (n := 1)\n")
    (finding,) = found(write_job(tmp_path, "import helper", on="sagemaker:4.4"), "syntax-too-new")
    assert (finding.path.name, finding.line, finding.severity) == ("helper.py", 2, "error")
    assert found(write_job(tmp_path, "import helper", on="sagemaker:4.17"), "syntax-too-new") == []
    guarded = write_job(
        tmp_path, "try:\n    import helper\nexcept SyntaxError:\n    pass", on="sagemaker:4.4"
    )
    assert severities(guarded, "syntax-too-new") == ["warning"]


@pytest.mark.parametrize("environment", [None, "python-3.6", "datasets-1.18.4"])
def test_our_table_of_the_standard_library_agrees_with_python(environment):
    script = """
import sys, warnings
warnings.simplefilter("ignore")
print(*sys.version_info[:2])
for name in sys.argv[1:]:
    try:
        exec("from %s import %s" % tuple(name.split(".")) if "." in name else "import " + name)
        print(name)
    except ImportError:
        pass
"""
    added, removed = standard_library.ADDED, standard_library.REMOVED
    command = [
        program(environment) if environment else sys.executable,
        "-I",
        "-S",
        "-c",
        script,
        *added,
        *removed,
    ]
    major, minor, *present = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.split()
    python = (int(major), int(minor))
    expected = [name for name in added if added[name] <= python] + [
        name for name in removed if removed[name] > python
    ]
    assert present == expected


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        ("wcwidth", ["error"]),
        ("ftfy==6.3.1", []),
        ("some-toolkit", []),
        ("./vendored", []),
        ("pytest", ["error"]),
    ],
)
def test_a_package_is_missing_only_if_no_requirement_can_bring_it(tmp_path, requirements, expected):
    assert (
        severities(write_job(tmp_path, "import ftfy", requirements, **FROZEN), "missing-package") == expected
    )


def test_a_module_need_not_be_named_after_its_package(tmp_path):
    assert found(write_job(tmp_path, "import tqx", "some-toolkit", **FROZEN), "missing-package") == []
    (tmp_path / "freeze.txt").write_text("sympy==1.14.0\n")
    job = write_job(tmp_path, "import isympy, torchvision", "", installed=tmp_path / "freeze.txt")
    assert [each.help for each in found(job, "missing-package")] == ["add torchvision to requirements.txt"]


def test_a_requirements_own_dependency_is_not_missing(tmp_path):
    assert found(write_job(tmp_path, "import pluggy", "pytest", **FROZEN), "missing-package") == []


def test_an_image_proves_no_absence(tmp_path):
    verdict = verdict_of(write_job(tmp_path, "import ftfy, peft, sklearn", on="sagemaker:4.26"))
    assert [(each.severity, each.help) for each in verdict.findings] == [
        ("warning", "add peft to requirements.txt")
    ]
    assert any("has ftfy." in line for line in verdict.unchecked)


@pytest.mark.parametrize(
    ("requirements", "expected", "mentions"),
    [
        ("tokenizers>=0.20", ["error"], "ImportError"),
        ("huggingface_hub==1.2.0", ["error"], "huggingface-hub<1.0"),
        ("transformers==4.49.0\ntokenizers==0.15.2", ["error"], "pip refuses"),
        ("transformers==5.3.0\naccelerate==1.12.0", ["error"], "torch>=2.4"),
        ("dill==0.4.0", ["warning"], "datasets 2.18.0"),
        ("torch==2.4.0", ["warning"], "replaces the image's torch"),
        ("transformers==4.49.0", [], ""),
        ("transformers[torch]==5.3.0", [], ""),
        ("tokenizers\ntorch>=2\nnumpy<2", [], ""),
    ],
)
def test_requirements_that_break_the_image(tmp_path, requirements, expected, mentions):
    findings = found(write_job(tmp_path, IMPORTS, requirements, **OLD), "requirement-conflict")
    assert [each.severity for each in findings] == expected
    assert all(mentions in each.message and each.path.name == "requirements.txt" for each in findings)


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("transformers==4.46.1", "4.18.0"),
        ("transformers==4.99.0", "no such release"),
        ("ftfy=6.1", "not a requirement"),
        ("pip install ftfy", "not a requirement"),
        ("-r absent.txt", "does not exist"),
        ("pickle", "part of Python"),
        ("certifi @ file:///croot/certifi_1/work", "folder of the computer"),
        ("emoji==2.0", "contradicts"),
    ],
)
def test_a_line_that_pip_refuses(tmp_path, line, mentions):
    job = write_job(tmp_path, "", f"emoji==1.7\n{line}\n", on="sagemaker:4.4")
    (finding,) = found(job, "requirement-not-installable")
    assert (finding.severity, finding.line) == ("error", 2) and mentions in finding.message + finding.help


@pytest.mark.parametrize(("folder", "expected"), [(".", ["error"]), ("scripts", [])])
def test_an_estimator_installs_only_the_requirements_in_its_source_dir(tmp_path, folder, expected):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "train.py").write_text("import peft\n")
    (tmp_path / folder / "requirements.txt").write_text("peft==0.3.0\n")
    launch = """
        from sagemaker.huggingface import HuggingFace
        HuggingFace(entry_point="train.py", source_dir="scripts", transformers_version="4.26").fit()
    """
    assert severities(Job(write_job(tmp_path, [launch]).script), "requirements-misplaced") == expected


@pytest.mark.parametrize(
    ("call", "expected"), [("training.shard([], 0, 1)", []), ("open_table('t')", ["error"])]
)
def test_only_what_travels_with_a_job_needs_no_greenflag_on_the_target(tmp_path, call, expected):
    job = write_job(tmp_path, f"import greenflag\ngreenflag.{call}", **FROZEN)
    assert severities(job, "missing-package") == expected
