import json

import greenflag
from support import ASSETS, ROOT, cli

EXAMPLES = ROOT / "examples"


def run_example(name, *words):
    assert "greenflag" not in (EXAMPLES / name / "train.py").read_text()
    result = cli("run", EXAMPLES / name / "job.toml", "--output", "out", "--", *words)
    assert result.returncode == 0, result.stdout + result.stderr
    return greenflag.open_run("out")


def test_the_classifier():
    run = run_example("classifier", "--model_name", ASSETS / "model", "--epochs", "2")
    assert [event["step"] for event in run.metrics() if "eval_accuracy" in event] == [12, 24]
    labels = json.loads((run.model_dir / "config.json").read_text())["id2label"]
    assert list(labels.values()) == ["billing", "bug", "delivery", "login", "returns"]


def test_the_language_model():
    from tokenizers import Tokenizer

    run = run_example("language_model")
    losses = [event["loss"] for event in run.metrics() if "loss" in event]
    assert losses[-1] < losses[0] - 0.3
    tokenizer = Tokenizer.from_file(str(run.model_dir / "tokenizer.json"))
    assert tokenizer.decode(tokenizer.encode("My parcel 📦 is late").ids) == "My parcel 📦 is late"
    assert json.loads((run.model_dir / "config.json").read_text())["model_type"] == "gpt2"
