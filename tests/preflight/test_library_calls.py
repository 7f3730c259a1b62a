"""Calls between a script and a release: to an override, to a dataset's method, or to a version test."""

import pytest

from support.checking import NEW, OLD, checked, found
from support.rule_cases import severities, write_job

SAMPLER = "def _get_train_sampler(self): ..."
STEP = "def prediction_step(self, model, inputs, prediction_loss_only): ..."


@pytest.mark.parametrize(
    ("methods", "settings", "start", "expected"),
    [
        ([SAMPLER], "", "train", ["error"]),
        ([SAMPLER], "", "evaluate", []),
        (["def _get_train_sampler(self, dataset=None): ..."], "", "train", []),
        (["def _get_train_sampler(self, *given, **named): ..."], "", "train", []),
        ([SAMPLER, "def get_train_dataloader(self): return self._get_train_sampler()"], "", "train", []),
        (
            [SAMPLER, "def get_train_dataloader(self): return super().get_train_dataloader()"],
            "",
            "train",
            ["error"],
        ),
        ([STEP], "", "evaluate", ["error"]),
        ([STEP], "", "train", []),
        ([STEP], "eval_strategy='epoch'", "train", ["error"]),
        ([STEP], "eval_strategy='steps'", "train", ["warning"]),
        ([STEP], "eval_strategy=input", "train", []),
        (["def evaluate(self): ..."], "eval_strategy='epoch'", "train", ["error"]),
        (["def evaluate(self): ..."], "", "train", []),
        (["def save_model(self, output_dir=None): ..."], "", "train", ["warning"]),
        (["def save_model(self, output_dir=None): ..."], "save_strategy='no'", "train", []),
        (["def create_optimizer(self): ..."], "", "train", []),
        (["def log(self, logs): ..."], "", "train", ["error"]),
        (["def training_step(self, model, inputs): ..."], "", "train", ["error"]),
    ],
)
def test_an_override_must_take_what_trainer_passes_where_the_job_reaches_it(
    tmp_path, methods, settings, start, expected
):
    code = "\n    ".join(["from transformers import *\nclass Mine(Trainer):", *methods])
    code += f"\nMine(args=TrainingArguments('out', {settings})).{start}()"
    assert found(checked(tmp_path, code, on="sagemaker:4.56.2"), "override-outdated") == expected


@pytest.mark.parametrize(("data", "on"), [("None", OLD), ("load_dataset('a', streaming=True)", NEW)])
def test_an_old_sampler_is_fine_on_an_old_release_or_a_stream(tmp_path, data, on):
    code = "from transformers import Trainer\nfrom datasets import load_dataset\n"
    code += f"class Mine(Trainer):\n    {SAMPLER}\nMine(train_dataset={data}).train()"
    assert not found(checked(tmp_path, code, on=on), "override-outdated")


@pytest.mark.parametrize(
    ("call", "is_refused"),
    [
        ("load_dataset('a', split='train').train_test_split(random_state=1)", True),
        (
            "load_dataset('a')['train'].shuffle().train_test_split(seed=1)['test'].shuffle(random_state=1)",
            True,
        ),
        ("Dataset.from_dict({}).map(str).train_test_split(random_state=1)", True),
        ("load_from_disk('a').map(str, batch=True)", True),
        ("load_dataset('a', streaming=True).map(str, num_proc=2)", True),
        ("load_dataset('a', streaming=True).shuffle(buffer_size=2)", False),
        ("load_dataset('a', streaming=input).shuffle(buffer_size=2)", False),
        ("load_dataset('a').shuffle(seeds={})", False),
        ("load_from_disk('a').map(str, cache_file_names={})", False),
        ("load_from_disk('a').with_format('pandas')['text'].map(str, na_action='ignore')", False),
        ("Dataset.from_dict({}).to_pandas().filter(like='a')", False),
        ("Dataset.from_dict({})['a'].sort(key=len)", False),
    ],
)
def test_a_datasets_methods_are_judged_by_what_made_it(tmp_path, call, is_refused):
    verdict = checked(tmp_path, f"from datasets import Dataset, load_dataset, load_from_disk\n{call}", on=NEW)
    assert found(verdict, "keyword-not-in-version") == ["error"] * is_refused


@pytest.mark.parametrize(
    ("code", "requirements", "expected"),
    [
        ("check_min_version('4.57.0.dev0')", None, ["error"]),
        ("check_min_version('4.57.0.dev0')", "transformers==4.57.0", []),
        ("check_min_version('99.0.dev0')", "git+https://github.com/huggingface/transformers", []),
        ("check_min_version('4.36.0')", None, []),
        ("try:\n    check_min_version('5')\nexcept ImportError:\n    pass", None, []),
        ("require_version('datasets>=3', 'upgrade it')", None, ["error"]),
        ("require_version('datasets>=3')", "trl", []),
        ("require_version('datasets>=1.8.0')", None, []),
        ("require_version('ftfy>=1')", None, []),
    ],
)
def test_a_scripts_own_version_test_gets_the_targets_answer(tmp_path, code, requirements, expected):
    head = "from transformers.utils import check_min_version\n"
    head += "from transformers.utils.versions import require_version\n"
    assert severities(write_job(tmp_path, head + code, requirements, on=OLD), "version-refused") == expected
