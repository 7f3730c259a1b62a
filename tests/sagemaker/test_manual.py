from support.manual import run_page
from support.sagemaker_service import ROLE, client


def test_the_pages_examples_reach_sagemaker(sagemaker, s3):
    secrets = client("secretsmanager", s3.endpoint)
    secrets.create_secret(Name="HF_TOKEN", SecretString="first")
    wandb = secrets.create_secret(Name="team/wandb", SecretString="second")["ARN"]
    rewrite = {
        r" --role \w+": "",
        r"--on sagemaker\S*": rf"\g<0> --detach --role {ROLE} --bucket {s3.name}",
        r"arn:aws:secretsmanager:\S+wandb\S+": wandb,
        r"run\.wait\(\)": "run",
    }
    prelude = f"""
from types import SimpleNamespace
estimator = SimpleNamespace(
    entry_point="train.py", source_dir=".", role={ROLE!r}, output_path={s3.url!r}, instance_count=1,
    instance_type="ml.g5.xlarge", transformers_version="4.36", hyperparameters=lambda: {{"epochs": "3"}},
)
inputs = {{"train": "data/train"}}
"""
    try:
        run_page("docs/sagemaker.md", prelude=prelude, rewrite=rewrite)
    finally:
        for name in ("HF_TOKEN", "team/wandb"):
            secrets.delete_secret(SecretId=name, ForceDeleteWithoutRecovery=True)
    assert len(sagemaker.jobs) == 4
