import botocore.loaders
import botocore.retries.standard
import botocore.session
import pytest

import greenflag
from support import in_empty_folder  # noqa: F401
from support.jobs import write
from support.sagemaker_service import ROLE, Service

LOADER = botocore.loaders.create_loader()


@pytest.fixture(autouse=True)
def quick_botocore(monkeypatch):
    """Parse each service's model once, and do not pause between retries."""
    monkeypatch.setattr(botocore.session, "create_loader", lambda path: LOADER)
    monkeypatch.setattr(botocore.retries.standard.ExponentialBackoff, "delay_amount", lambda *_: 0)


@pytest.fixture(autouse=True)
def sagemaker(s3, tmp_path_factory, monkeypatch):
    """The stand-in, reached as any endpoint is."""
    service = Service(s3.endpoint, tmp_path_factory.mktemp("hosts"))
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER", service.url)
    for owner in ("ADMIN", "USER"):
        monkeypatch.delenv(f"SAGEMAKER_{owner}_CONFIG_OVERRIDE", raising=False)
    yield service
    service.close()


@pytest.fixture
def job(s3):
    """Makes a job for the test's own bucket."""

    def make(source="print('hello')", *, on="sagemaker", sagemaker=None, **settings):
        platform = {"role": ROLE, "bucket": s3.name, **(sagemaker or {})}
        return greenflag.Job(write("job/train.py", source), on=on, sagemaker=platform, **settings)

    return make


@pytest.fixture
def launch(job):
    return lambda *source, **settings: greenflag.run(job(*source, **settings), skip_check=True)


@pytest.fixture
def sent(launch, sagemaker):
    """Launches a job, and returns the request as SageMaker got it."""
    return lambda *source, **settings: sagemaker.jobs[launch(*source, **settings).name].request
