import json
import re
import shutil
from pathlib import Path

import datasets
import pytest

import greenflag
from greenflag.cache import cache_dir
from greenflag.runtime.rehearsal.sample import sample
from support import ASSETS, FIXTURES, cli, program
from support.jobs import TRAINER, write, write_notebook

CASES = FIXTURES / "faulty-jobs"


def rehearse(source, **settings):
    verdict = greenflag.rehearse(greenflag.Job(write("job/train.py", source), **settings))
    return verdict, (cache_dir("rehearsals") / "train.log").read_text()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_a_fault_that_reading_cannot_see_is_found_and_its_healthy_twin_passes():
    case = CASES / "early-stopping-metric-absent"
    before = snapshot(case), snapshot(ASSETS)
    broken = cli("rehearse", case / "broken" / "job.toml", "--format", "json")
    (finding,) = json.loads(broken.stdout)["findings"]
    assert (broken.returncode, finding["rule"], finding["severity"]) == (1, "rehearsal-failed", "error")
    assert "recall" in finding["message"]
    assert "trainer.train()" in (case / "broken" / "train.py").read_text().splitlines()[finding["line"] - 1]

    fixed = cli("rehearse", case / "fixed" / "job.toml")
    assert fixed.returncode == 0, fixed.stdout
    assert re.search(r"trained for \d steps on \d+ rows, evaluated, saved checkpoints, resumed", fixed.stderr)
    assert (snapshot(case), snapshot(ASSETS)) == before
    assert not Path(".greenflag").exists()


def test_a_gpu_job_rehearses_on_an_old_images_packages_and_publishes_nothing(tmp_path):
    shutil.copytree(ASSETS, "assets")
    script = f"""
    import transformers
    assert transformers.__version__ == "4.36.0"
    fit = trainer(
        max_steps=100_000, bf16=True, tf32=True, optim="paged_adamw_8bit", push_to_hub=True,
        hub_model_id="a/b", output_dir={str(tmp_path / "assets" / "model")!r},
    )
    fit.model.to("cuda")
    fit.train()
    fit.save_model()
    fit.model.save_pretrained({str(tmp_path / "saved")!r})
    AutoModelForSequenceClassification.from_pretrained({str(tmp_path / "saved")!r}, device_map="auto")
    fit.push_to_hub()
    """
    write("job/train.py", TRAINER + script.replace("\n    ", "\n"))
    before = snapshot(tmp_path)
    cache = {"GREENFLAG_CACHE": str(Path(program("stage-4.36")).parents[1])}
    words = ["--on", "sagemaker:4.36.0", "--instance", "ml.g5.xlarge", "--secrets", "HF_TOKEN"]
    result = cli("rehearse", "job/train.py", *words, "--format", "json", env=cache)
    report = json.loads(result.stdout)
    assert not [each for each in report["findings"] if each["rule"].endswith("-failed")], result.stdout
    assert "resumed from one" in result.stderr
    unchecked = "\n".join(report["unchecked"])
    assert "The rest of the script" not in unchecked
    assert 'adapted to this CPU: bf16, tf32, optim=paged_adamw_8bit, to("cuda"), device_map' in unchecked
    assert re.search(r"differed from .*4\.36\.0.*torch 2\.\d+\S* for 2\.1\.0", unchecked)
    assert "skips: push_to_hub" in unchecked
    assert snapshot(tmp_path) == before


@pytest.mark.thorough
def test_a_sample_is_invisible_to_the_script_and_a_checkpoint_that_cannot_load_is_a_warning():
    script = """
    import datasets, wandb
    big = datasets.Dataset.from_dict({"n": range(20_000)}).map(lambda batch: batch, batched=True)
    big.select([19_999])
    fit = trainer(report_to="wandb")
    fit._load_from_checkpoint = lambda *_: {}["state"]
    fit.train()
    print("wandb", wandb.run.disabled)
    """
    verdict, log = rehearse(TRAINER + script.replace("\n    ", "\n"), env={"WANDB_MODE": "online"})
    assert [(each.rule, each.severity) for each in verdict.findings if "failed" in each.rule] == [
        ("resume-failed", "warning")
    ]
    assert "wandb True" in log


def test_the_users_files_are_left_alone_and_the_script_sees_its_own_changes(tmp_path):
    for name in ("notes.txt", "old/a.txt", "gone.txt", "moved.txt"):
        write(f"mine/{name}", "before")
    script = """
    import os, pathlib, shutil
    mine = pathlib.Path(os.environ["SM_CHANNEL_MINE"])
    with open(mine / "notes.txt", "a") as file:
        file.write(" after")
    (mine / "new" / "deep").mkdir(parents=True)
    (mine / "new" / "deep" / "b.txt").write_text("new")
    os.replace(mine / "moved.txt", mine / "new" / "c.txt")
    os.remove(mine / "gone.txt")
    shutil.rmtree(mine / "old")
    with open("/opt/ml/model/weights", "w") as file:
        file.write("1")
    model = os.listdir(os.environ["SM_MODEL_DIR"])
    print((mine / "notes.txt").read_text(), sorted(os.listdir(mine / "new")), model)
    """
    before = snapshot("mine")
    verdict, log = rehearse(script, data={"mine": "mine"})
    assert (verdict.findings, log) == ([], "before after ['c.txt', 'deep'] ['weights']\n")
    assert snapshot("mine") == before


def test_a_failing_cell_is_the_place_of_the_finding():
    (finding,) = greenflag.rehearse(write_notebook("job/a.ipynb", "x = []", "y = 1\nx.pop()")).findings
    assert (finding.path.name, finding.cell, finding.line) == ("a.ipynb", 3, 2)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("import huggingface_hub\nhuggingface_hub.hf_hub_download('a/b', 'c')", "needs a download"),
        ("open('/kaggle/input/reviews/train.csv')", "only on the platform"),
    ],
)
def test_what_this_machine_cannot_reach_is_unchecked_and_no_error(script, reason):
    verdict, _ = rehearse(script, on="ray")
    assert verdict.ok
    assert any(reason in each for each in verdict.unchecked)


def test_a_script_that_does_not_end_is_stopped():
    verdict = greenflag.rehearse(write("job/train.py", "import time\ntime.sleep(600)"), minutes=0.01)
    assert verdict.ok
    assert any("stopped after" in each for each in verdict.unchecked)


def test_a_target_whose_packages_cannot_be_had_is_unchecked():
    verdict = greenflag.rehearse(greenflag.Job(write("job/train.py", ""), installed=["no-such-package==1"]))
    assert verdict.ok
    assert any("cannot be built here" in each for each in verdict.unchecked)


@pytest.mark.parametrize("kind", ["shuffled dataset", "list"])
def test_the_sample_holds_the_longest_row_and_every_label(kind):
    rows = [{"input_ids": [1, 2], "labels": 0} for _ in range(500)]
    rows[317]["labels"], rows[401]["labels"], rows[250]["input_ids"] = 3, 1, [1] * 90
    few = sample(
        rows if kind == "list" else datasets.Dataset.from_list(rows).shuffle(seed=0), 6, multiple_of=4
    )
    few = [few[index] for index in range(len(few))]
    assert len(few) == 8
    assert {row["labels"] for row in few} == {0, 1, 3}
    assert max(len(row["input_ids"]) for row in few) == 90
