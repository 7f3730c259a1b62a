import json

import pytest

import greenflag
from support import FIXTURES

CASES = sorted(path.parent for path in (FIXTURES / "faulty-jobs").glob("*/expected.json"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    monkeypatch.setenv("GREENFLAG_DEBUG", "1")
    monkeypatch.setenv("HF_TOKEN", "dummy")


def test_there_are_twenty_cases():
    assert len(CASES) == 20


@each_case
def test_the_broken_twin_is_found_at_its_stage(case):
    expected = json.loads((case / "expected.json").read_text())
    verdict = greenflag.check(case / "broken" / "job.toml")
    if expected["stage"] == "rehearsal":
        assert verdict.ok
        assert any(word in line for line in verdict.unchecked for word in expected["mentions"])
        return
    texts = [
        f"{each.message} {each.help}" for each in verdict.findings if each.severity == expected["severity"]
    ]
    assert any(word in text for text in texts for word in expected["mentions"]), verdict
    assert len(verdict.errors) == (expected["severity"] == "error"), verdict


@each_case
def test_the_fixed_twin_gets_no_error(case):
    verdict = greenflag.check(case / "fixed" / "job.toml")
    assert verdict.ok, verdict
    broken = greenflag.check(case / "broken" / "job.toml")
    assert len(verdict.findings) < len(broken.findings) or verdict.unchecked


@pytest.mark.parametrize(
    ("name", "blocks"),
    [
        ("false-parsed-by-type-bool", False),
        ("hyperparameter-with-a-space", False),
        ("kaggle-wandb-by-default", False),
        ("asks-before-training", True),
        ("batch-size-dash-underscore", True),
    ],
)
def test_only_faults_that_run_cannot_repair_block_it(name, blocks):
    verdict = greenflag.check(FIXTURES / "faulty-jobs" / name / "broken")
    assert not verdict.ok
    assert bool(verdict.blocking) == blocks
