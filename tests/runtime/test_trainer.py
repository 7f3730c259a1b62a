"""Real Trainers and real trackers. A launch is slow, so each checks several things."""

import json
import sqlite3
import sys
from pathlib import Path

import pytest

import greenflag
from support import cli, program
from support.jobs import TRAINER, log_of, write

SCRIPT = """
import dataclasses, glob, json, shutil
from transformers import HfArgumentParser

@dataclasses.dataclass
class Options:
    off: bool = True
    on: bool = False
    names: list[str] = dataclasses.field(default_factory=list)

options, = HfArgumentParser(Options).parse_args_into_dataclasses()
assert options == Options(off=False, on=True, names=["a b", "1.10"]), options

model_dir = os.environ["SM_MODEL_DIR"]
first = trainer(
    output_dir=model_dir, save_steps=1, save_total_limit=2, eval_strategy="steps", eval_steps=1,
    load_best_model_at_end=True, **TRACKERS
)
first.train()
first.log({"custom": float("nan")})
first.save_model()
assert len(os.listdir(os.environ["GREENFLAG_CHECKPOINT_DIR"])) == 2
AutoModelForSequenceClassification.from_pretrained(sorted(glob.glob(model_dir + "/checkpoint-*"))[-1])
trainer(max_steps=1, report_to="none").train()
"""


@pytest.mark.parametrize(
    ("release", "trackers"),
    [("transformers-4.57", {}), ("newest", {"report_to": ["wandb", "tensorboard", "mlflow"]})],
    ids=["4.57-turns-on-every-tracker", "5-asked-for-them"],
)
def test_an_unchanged_trainer_script(release, trackers):
    write("job/train.py", f"{TRAINER}\nTRACKERS = {trackers}\n{SCRIPT}")
    write("job/job.toml", 'script = "train.py"\n[args]\noff = false\non = true\nnames = ["a b", 1.10]')
    python = sys.executable if release == "newest" else program(release)
    result = cli("run", "job/job.toml", "--output", "out", python=python)
    assert result.returncode == 0, result.stdout + result.stderr
    run = greenflag.open_run("out")
    assert run.record["packages"]["transformers"].startswith("5" if release == "newest" else "4.57")

    events = run.metrics()
    assert [event["step"] for event in events if "loss" in event] == [1, 2, 3, 4, 1]
    assert [event["step"] for event in events if "eval_loss" in event] == [1, 2, 3, 4]
    assert [event["custom"] for event in events if "custom" in event] == [None]
    assert all(isinstance(event["loss"], float) for event in events if "loss" in event)

    assert (run.model_dir / "model.safetensors").exists()
    assert not [*run.model_dir.rglob("checkpoint-*"), *Path("out/code").rglob("checkpoint-*")]
    states = {
        path.parent.relative_to("out/checkpoints")
        for path in Path("out/checkpoints").rglob("trainer_state.json")
    }
    assert len(states) == 3
    assert {Path("checkpoint-4"), Path("trainer-2/checkpoint-1")} < states
    assert json.loads(Path("out/checkpoints/checkpoint-4/trainer_state.json").read_text())["global_step"] == 4

    assert "wandb has no API key, so it records offline" in log_of(run)
    assert f"wandb sync {run.folder}/output/wandb/offline-run-*" in log_of(run)
    assert list(Path("out/output/wandb").glob("offline-run-*/*.wandb"))
    assert any(b"train/loss" in path.read_bytes() for path in Path("out").rglob("events.out.tfevents.*"))
    with sqlite3.connect("out/output/mlflow.db") as database:
        assert database.execute("select count(*) from metrics where key = 'loss'").fetchone() == (4,)
    assert sorted(path.name for path in Path("job").iterdir()) == ["job.toml", "train.py"]
