import json
import subprocess
import sys

import pytest

from support import ASSETS, program
from support.checking import NEW, OLD, checked, found, write

BEST = "load_best_model_at_end=True"
BY_EPOCH = "eval_strategy='epoch', save_strategy='epoch'"
STOPS = "callbacks=[t.EarlyStoppingCallback()]"
HELD_OUT = "eval_dataset=rows"

# TrainingArguments' keywords, Trainer's keywords, and the rule that objects.
SETTINGS = [
    ("", "", None),
    (f"{BEST}, {BY_EPOCH}", f"{HELD_OUT}, {STOPS}", None),
    (BEST, HELD_OUT, "best-model-mismatch"),
    (f"{BEST}, eval_strategy='epoch'", HELD_OUT, "best-model-mismatch"),
    (f"{BEST}, eval_strategy='epoch', save_strategy='best'", HELD_OUT, None),
    (f"{BEST}, eval_strategy='steps', eval_steps=300", HELD_OUT, "best-model-mismatch"),
    (f"{BEST}, eval_strategy='steps', logging_steps=7", HELD_OUT, "best-model-mismatch"),
    (f"{BEST}, eval_strategy='steps', eval_steps=100", HELD_OUT, None),
    (f"{BEST}, eval_strategy='steps', eval_steps=0.1, save_steps=0.3", HELD_OUT, None),
    (f"{BEST}, eval_strategy='steps', eval_steps=0.3", HELD_OUT, "best-model-mismatch"),
    (f"{BY_EPOCH}, metric_for_best_model='f1'", HELD_OUT, "best-model-mismatch"),
    (
        f"{BY_EPOCH}, metric_for_best_model='f1'",
        f"{HELD_OUT}, compute_metrics=lambda p: dict(f2=1)",
        "best-model-mismatch",
    ),
    (
        f"{BY_EPOCH}, metric_for_best_model='eval_f1'",
        f"{HELD_OUT}, compute_metrics=lambda p: dict(f1=1)",
        None,
    ),
    (f"{BEST}, {BY_EPOCH}", "eval_dataset=dict(a=rows)", "best-model-mismatch"),
    (f"{BEST}, {BY_EPOCH}, metric_for_best_model='a_loss'", "eval_dataset=dict(a=rows)", None),
    ("metric_for_best_model='loss'", STOPS, "early-stopping-mismatch"),
    (BY_EPOCH, f"{HELD_OUT}, {STOPS}", "early-stopping-mismatch"),
    (f"{BY_EPOCH}, metric_for_best_model='loss'", f"{HELD_OUT}, {STOPS}", None),
    ("eval_strategy='epoch'", "", "evaluation-without-data"),
    ("eval_strategy=t.IntervalStrategy.STEPS", "eval_dataset=None", "evaluation-without-data"),
    ("fp16=True, bf16=True", "", "unsupported-precision"),
    ("report_to='tensorbord'", "", "unusable-tracker"),
]
TEMPLATE = """
import torch
import transformers as t
class Line(torch.nn.Linear):
    def forward(self, x, labels):
        return {{"loss": super().forward(x).sum(), "logits": x}}
rows = [{{"x": [1.0], "labels": 0}}]
options = dict(report_to="none", use_cpu=True, num_train_epochs=1)
options.update({0})
t.Trainer(Line(1, 1), t.TrainingArguments("out", **options), train_dataset=rows, {1}).train()
"""
RUN_ALL = """
import json, sys, transformers
failed = []
for code in json.load(sys.stdin):
    try:
        exec(code, {"__name__": "case"})
        failed.append(False)
    except (ValueError, KeyError, AssertionError):
        failed.append(True)
json.dump([transformers.__version__, failed], open("failed.json", "w"))
"""


@pytest.mark.parametrize("environment", [None, "transformers-4.57"])
def test_the_rules_agree_with_the_real_trainer(tmp_path, environment):
    scripts = [TEMPLATE.format(*row) for row in SETTINGS]
    command = [program(environment) if environment else sys.executable, "-c", RUN_ALL]
    done = subprocess.run(command, input=json.dumps(scripts), text=True, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    version, failures = json.loads((tmp_path / "failed.json").read_text())
    for script, (*_, rule), has_failed in zip(scripts, SETTINGS, failures, strict=True):
        verdict = checked(tmp_path, script, on="kaggle", installed=[f"transformers=={version}"])
        assert has_failed == (rule is not None), script
        assert {finding.rule for finding in verdict.errors} == {rule} - {None}, script


def training(settings="", trainer="", after="trainer.train()"):
    lines = [f"args = t.TrainingArguments({settings})", f"trainer = t.Trainer(args=args, {trainer})", after]
    return "\n".join(["import os, torch, transformers as t", "rows = open('x')", *lines])


def test_old_releases_tie_early_stopping_to_the_best_model(tmp_path):
    code = training("'o', evaluation_strategy='epoch', metric_for_best_model='loss'", f"{HELD_OUT}, {STOPS}")
    assert found(checked(tmp_path, code, on="sagemaker:4.48.0"), "early-stopping-mismatch") == ["error"]
    assert not found(checked(tmp_path, code, on="sagemaker:4.49.0"), "early-stopping-mismatch")


def test_the_first_images_let_the_strategies_differ(tmp_path):
    code = training(f"'o', {BEST}, evaluation_strategy='epoch'", HELD_OUT)
    assert checked(tmp_path, code, on="sagemaker:4.4.2").ok


def test_settings_changed_after_they_are_built_count(tmp_path):
    after = (
        "args.metric_for_best_model = 'loss'\ntrainer.add_callback(t.EarlyStoppingCallback)\ntrainer.train()"
    )
    assert checked(tmp_path, training(f"'o', {BY_EPOCH}", HELD_OUT, after), on=NEW).ok
    assert not checked(tmp_path, training(f"'o', {BY_EPOCH}", HELD_OUT, after.partition("\n")[2]), on=NEW).ok


def test_settings_from_a_file_are_unknown_and_not_wrong(tmp_path):
    verdict = checked(tmp_path, training(f"{BEST}, **torch.load('settings')", STOPS), on=NEW)
    assert verdict.ok
    assert any("strategies match" in line for line in verdict.unchecked)


def test_an_error_rate_is_better_when_lower(tmp_path):
    code = training(
        f"'o', {BY_EPOCH}, metric_for_best_model='wer'", f"{HELD_OUT}, compute_metrics=rows.score"
    )
    assert found(checked(tmp_path, code, on=NEW), "best-model-mismatch") == ["warning"]


@pytest.mark.parametrize(("argument", "expected"), [("", ["error"]), ("rows", [])])
def test_evaluate_needs_data_from_somewhere(tmp_path, argument, expected):
    code = training("'o'", after=f"trainer.evaluate({argument})")
    assert found(checked(tmp_path, code, on=OLD), "evaluation-without-data") == expected


@pytest.mark.parametrize(
    ("on", "instance", "setting", "expected"),
    [
        (OLD, "ml.p3.2xlarge", "bf16=True", ["error"]),
        (OLD, "ml.g4dn.xlarge", "bf16=torch.cuda.is_available()", ["error"]),
        (OLD, "ml.g4dn.xlarge", "bf16=torch.cuda.is_bf16_supported()", []),
        (OLD, "ml.g4dn.xlarge", "bf16=torch.cuda.get_device_capability()[0] >= 8", []),
        (OLD, "ml.g4dn.xlarge", "fp16=True", []),
        (NEW, "ml.g4dn.xlarge", "bf16=True", ["warning"]),
        (NEW, "ml.g4dn.xlarge", "tf32=True", ["error"]),
        (NEW, "ml.g5.xlarge", "bf16=True, tf32=True", []),
        (NEW, "ml.m5.xlarge", "bf16=True", ["error"]),
        (NEW, "ml.m5.xlarge", "bf16=True, use_cpu=True", []),
        (NEW, "ml.future.large", "bf16=True", []),
    ],
)
def test_precision_is_judged_for_the_targets_gpu(tmp_path, on, instance, setting, expected):
    verdict = checked(tmp_path, training(f"'o', {setting}"), on=on, sagemaker={"instance": instance})
    assert found(verdict, "unsupported-precision") == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("os.environ['SM_MODEL_DIR']", ["warning"]),
        ("output_dir=os.path.join(os.environ['SM_MODEL_DIR'], 'runs')", ["warning"]),
        ("'/opt/ml/model/'", ["warning"]),
        ("'/opt/ml/model', save_strategy='no'", []),
        ("'/opt/ml/models'", []),
    ],
)
def test_checkpoints_stay_out_of_the_model_folder(tmp_path, settings, expected):
    assert found(checked(tmp_path, training(settings), on=NEW), "checkpoints-in-model-folder") == expected


@pytest.mark.parametrize(("instance", "expected"), [("ml.g4dn.xlarge", ["error"] * 2), ("ml.g5.xlarge", [])])
def test_accelerate_and_flash_attention_need_ampere_too(tmp_path, instance, expected):
    code = """
        import accelerate, transformers
        accelerate.Accelerator(mixed_precision="bf16")
        transformers.AutoModel.from_pretrained("m", attn_implementation="flash_attention_2")
    """
    verdict = checked(tmp_path, code, on=OLD, sagemaker={"instance": instance})
    assert found(verdict, "unsupported-precision") == expected


@pytest.mark.parametrize(
    ("parts", "after", "expected"),
    [
        ("callbacks=[Asks()]", "trainer.train()", ["error"]),
        ("callbacks=[Asks()]", "", ["warning"]),
        ("compute_metrics=lambda p: input()", "trainer.evaluate(rows)", ["error"]),
        ("compute_metrics=lambda p: input()", "trainer.train()", ["warning"]),
    ],
)
def test_a_trainers_hooks_run_if_it_does(tmp_path, parts, after, expected):
    code = "import transformers as t\nclass Asks(t.TrainerCallback):\n  def on_epoch_end(self, *a): input()\n"
    verdict = checked(tmp_path, code + training("'o'", parts, after), on=NEW)
    assert found(verdict, "unattended-prompt") == expected


def sparse(path, gigabytes):
    with write(path.parent, path.name, "").open("wb") as file:
        file.truncate(gigabytes * 10**9)
    return path.parent


@pytest.mark.parametrize(
    ("settings", "volume_gb", "expected"),
    [
        ("save_strategy='epoch', num_train_epochs=10", None, ["error"]),
        ("save_strategy='epoch', num_train_epochs=10", 100, []),
        ("save_strategy='epoch', num_train_epochs=10, save_total_limit=2", None, []),
        ("save_strategy='epoch', num_train_epochs=10, save_only_model=True", None, []),
        ("max_steps=5000", None, ["error"]),
        ("save_steps=1, per_device_train_batch_size=1", None, ["error"]),
        ("save_steps=500", None, []),
    ],
)
def test_checkpoints_must_fit_on_the_disk(tmp_path, settings, volume_gb, expected):
    data = {"model": sparse(tmp_path / "model/model.safetensors", 2), "train": ASSETS / "tokens/train"}
    parts = (
        "model=t.AutoModel.from_pretrained(os.environ['SM_CHANNEL_MODEL']), "
        "train_dataset=datasets.load_from_disk(os.environ['SM_CHANNEL_TRAIN'])"
    )
    machine = {"instance": "ml.p3.2xlarge", "volume_gb": volume_gb}
    code = "import datasets\n" + training(f"'o', {settings}", parts)
    assert found(checked(tmp_path, code, on=NEW, data=data, sagemaker=machine), "disk-too-small") == expected


def test_the_data_alone_may_not_fit(tmp_path):
    data = {"train": sparse(tmp_path / "data/rows.bin", 31)}
    [finding] = checked(tmp_path, "", on=NEW, data=data, sagemaker={"instance": "ml.p3.2xlarge"}).errors
    assert "31.0 GB" in finding.message
    assert "volume_gb" in finding.help
