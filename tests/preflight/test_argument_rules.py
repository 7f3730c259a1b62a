import pytest

from support import ASSETS
from support.checking import NEW, OLD, checked, found

TOKEN = "hf_" + "Ab3d" * 8


def script(*options, parse="args, _ = p.parse_known_args()"):
    lines = [f"p.add_argument({option})" for option in options]
    return "\n".join(["import argparse, json, os, sys", "p = argparse.ArgumentParser()", *lines, parse])


def rules(verdict):
    return [finding.rule for finding in verdict.errors]


def test_a_dropped_flag_names_the_spelling_that_was_meant(tmp_path):
    [finding] = checked(tmp_path, script("'--train-batch-size'"), args={"train_batch_size": 8}).blocking
    assert finding.rule == "dropped-argument"
    assert "--train-batch-size" in finding.message
    assert finding.line == 3


@pytest.mark.parametrize("code", [script("'--other'"), "print('no parser')"])
def test_a_flag_that_nothing_declares_is_dropped(tmp_path, code):
    assert rules(checked(tmp_path, code, args={"epochs": 1})) == ["dropped-argument"]


@pytest.mark.parametrize(
    "code",
    [
        script("'--epochs_total'"),
        script("'-n', '--epochs'"),
        script("'--a'") + "\nprint(sys.argv[1:][0] + 'x')",
        script("'--a'") + "\njson.loads(os.environ['SM_HPS'])",
        script("'--a'") + "\nos.environ['SM_HP_EPOCHS']",
        script("'--a'") + "\nq = argparse.ArgumentParser()\nq.add_argument('--epochs')\nq.parse_known_args()",
        script("'--a'", parse="args, rest = p.parse_known_args()\nos.execvp('x', rest)"),
        script("'--a'", parse="for name in os.listdir():\n    p.add_argument('--' + name)\np.parse_args()"),
        script("'--a'", parse="for name in ['epochs']:\n    p.add_argument(f'--{name}')\np.parse_args()"),
        script("'--a'", parse="p.add_argument_group('g').add_argument('--epochs')\np.parse_args()"),
        script("'--a'", parse="p.add_subparsers().add_parser('x')\np.parse_args()"),
        script("'--a'", parse="import numpy\nnumpy.add_flags(p)\np.parse_args()"),
        script("'--epochs'", parse="argparse.ArgumentParser(parents=[p], add_help=False).parse_args()"),
        script("'--a'", parse="sys.argv = sys.argv[:1]\np.parse_args()"),
        "import click\n@click.command()\n@click.option('--epochs')\ndef main(epochs): pass\nmain()",
    ],
)
def test_a_flag_that_something_may_read_is_healthy(tmp_path, code):
    assert not checked(tmp_path, code, args={"epochs": 1}).findings


@pytest.mark.parametrize(
    ("options", "args", "expected"),
    [
        (["'--epochs'"], {"epoks": 1}, ["unknown-argument"]),
        (["'--lr_a'", "'--lr_b'"], {"lr": 1}, ["unknown-argument"]),
        (["'--name', required=True", "'data'"], {}, ["missing-argument"] * 2),
        (["'--name', required=True", "'data'"], ["d", "--name", "n"], []),
        (["'--size', nargs=2"], {"size": 1}, ["missing-argument"]),
        (["'--n', type=int"], {"n": 2.5}, ["wrong-argument-type"]),
        (["'--n', type=float"], {"n": "-1e-5"}, []),
        (["'--n', type=int, choices=range(3)"], {"n": 5}, ["wrong-argument-type"]),
        (["'--n', choices=['a', 'b']"], {"n": "c"}, ["wrong-argument-type"]),
        (["'--n', type=int, choices=[0, 1]"], {"n": True}, []),
        (["'--names'"], {"names": ["a", "b"]}, ["split-argument"]),
        (["'--names', nargs='+'"], {"names": ["a", "b c"]}, []),
        (["'--fast', action='store_true'"], {"fast": False}, []),
        (["'--fast', action=argparse.BooleanOptionalAction"], {"fast": False}, []),
        (["'--fast', type=bool"], {"fast": False}, []),
        (["'--fast', type=bool"], {"fast": "no"}, ["misread-boolean"]),
        (
            ["'--n', type=int", "'--m', required=True"],
            {"n": "x", "z": 1},
            ["unknown-argument", "missing-argument", "wrong-argument-type"],
        ),
    ],
)
def test_a_strict_parser_is_judged_as_run_would_feed_it(tmp_path, options, args, expected):
    verdict = checked(tmp_path, script(*options, parse="p.parse_args()"), args=args)
    assert sorted(rules(verdict)) == sorted(expected)


@pytest.mark.parametrize(
    "option",
    [
        "action='store_true'",
        "action=argparse.BooleanOptionalAction",
        "type=bool",
        "type=lambda text: text.lower() in ('true', '1')",
    ],
)
@pytest.mark.parametrize("value", [True, False])
def test_a_boolean_flows_into_the_script(tmp_path, option, value):
    code = script(f"'--ask', {option}") + "\nif args.ask:\n    input()"
    assert found(checked(tmp_path, code, args={"ask": value}), "unattended-prompt") == ["error"] * value


def test_false_as_untyped_text_is_misread_only_where_it_is_tested(tmp_path):
    code, args = script("'--fast', default=False"), {"fast": False}
    assert rules(checked(tmp_path, code + "\nif args.fast: pass", args=args)) == ["misread-boolean"]
    assert checked(tmp_path, code + "\nif args.fast == 'True': pass", args=args).ok


@pytest.mark.parametrize(("value", "expected"), [("args.lr", ["error"]), ("float(args.lr)", [])])
def test_text_is_not_a_learning_rate(tmp_path, value, expected):
    code = script("'--lr', default=5e-5") + (
        f"\nimport transformers as t\nt.Trainer(args=t.TrainingArguments('o', learning_rate={value})).train()"
    )
    assert found(checked(tmp_path, code, args={"lr": 3e-5}, on=NEW), "wrong-argument-type") == expected


HF_SCRIPT = """
    import sys
    from dataclasses import dataclass, field
    from typing import List, Optional
    from transformers import HfArgumentParser, TrainingArguments

    @dataclass
    class Model:
        name: str = field(metadata={"aliases": ["--model"]})
        fast: bool = True
        tags: str = field(default="", metadata={"nargs": "+"})
        layers: Optional[List[int]] = None

    @dataclass
    class Training(TrainingArguments):
        alpha: float = 0.5

    parser = HfArgumentParser((Model, Training))
    if len(sys.argv) == 2 and sys.argv[1].endswith(".json"):
        model, training = parser.parse_json_file(sys.argv[1])
    else:
        model, training = parser.parse_args_into_dataclasses()
    if training.do_predict:
        input()
"""


@pytest.mark.parametrize(
    ("on", "args", "expected"),
    [
        (NEW, {"no_fast": True, "layers": [1, 2], "alpha": 1, "fp16": False, "report_to": "none"}, []),
        (NEW, {"num-train-epochs": 2, "tags": ["a", "b"]}, []),
        (OLD, {"num-train-epochs": 2}, ["unknown-argument"]),
        (OLD, {"evaluation_strategy": "no"}, []),
        (NEW, {"evaluation_strategy": "no"}, ["unknown-argument"]),
        (NEW, {"max_steps": 1.5}, ["wrong-argument-type"]),
        (NEW, {"fp16": "maybe"}, ["wrong-argument-type"]),
        (NEW, {"model": None}, ["missing-argument"]),
        (OLD, {"output_dir": None}, ["missing-argument"]),
        (NEW, {"output_dir": None}, []),
        (NEW, {"do_predict": True}, ["unattended-prompt"]),
        (NEW, {"load_best_model_at_end": True}, ["best-model-mismatch"]),
    ],
)
def test_hfargumentparser_knows_the_targets_own_fields(tmp_path, on, args, expected):
    verdict = checked(tmp_path, HF_SCRIPT, on=on, args={"model": "m", "output_dir": "o", **args})
    assert rules(verdict) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("os.environ['SM_CHANNEL_TEST']", ["error"]),
        ("os.environ['SM_CHANNEL_TRAIN']", []),
        ("[os.environ[f'SM_CHANNEL_{name.upper()}'] for name in ('train', 'test')]", ["error"]),
        ("os.getenv('SM_CHANNEL_TEST', 'data')", []),
        ("load_from_disk(os.getenv('SM_CHANNEL_TEST'))", ["error"]),
        ("load_from_disk('/opt/ml/input/data/test/x')", ["error"]),
        ("load_from_disk('/opt/ml/input/data/train')", []),
        ("try:\n    os.environ['SM_CHANNEL_TEST']\nexcept KeyError:\n    pass", []),
        ("os.environ.setdefault('SM_CHANNEL_TEST', 'x')\nos.environ['SM_CHANNEL_TEST']", []),
    ],
)
def test_a_channel_must_be_sent_only_if_it_is_needed(tmp_path, line, expected):
    code = f"import os\nfrom datasets import load_from_disk\n{line}"
    verdict = checked(tmp_path, code, on=NEW, data={"train": ASSETS / "tokens/train"})
    assert found(verdict, "missing-channel") == expected


def test_a_channel_that_does_not_exist_is_an_error(tmp_path):
    assert rules(checked(tmp_path, "", data={"train": tmp_path / "nowhere"})) == ["missing-channel"]


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("hf_token", TOKEN, True),
        ("auth", TOKEN, True),
        ("wandb-api-key", "0123456789abcdef", True),
        ("db_password", "hunter2hunter2", True),
        ("max_tokens", 512, False),
        ("pad_token", "<|endoftext|>", False),
        ("use_auth_token", True, False),
        ("hf_token", "HF_TOKEN", False),
        ("text_key", "review_body", False),
        ("run_name", "hf_sentiment_classifier_baseline", False),
        ("run_name", "hf_sentiment_classifier_v2_final", False),
    ],
)
def test_a_secret_argument_is_found_and_never_shown(tmp_path, name, value, is_secret):
    verdict = checked(tmp_path, script(f"'--{name}', type=int"), args={name: value})
    assert found(verdict, "secret-as-argument") == ["error"] * is_secret
    assert not is_secret or value not in str(verdict) + str(verdict.to_json())


def test_the_scripts_own_check_is_a_warning_and_reading_goes_on(tmp_path):
    code = script("'--name'") + "\nif args.name is None:\n    raise ValueError('name')\ninput()"
    assert [finding.rule for finding in checked(tmp_path, code).findings] == [
        "script-stops",
        "unattended-prompt",
    ]
    assert not found(checked(tmp_path, code, args={"name": "x"}), "script-stops")
