"""What a job left comes back whole, and stays inside the run's folder."""

import io
import random
import tarfile
from pathlib import Path

import pytest

from greenflag.backends.sagemaker.backend import connect
from greenflag.errors import DataError
from support.jobs import write


def archive(*members):
    """A member is (name, bytes) or (name, tar type, link target)."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, kind, *link in members:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = kind, link[0]
            else:
                member.size = len(kind)
            tar.addfile(member, None if link else io.BytesIO(kind))
    return buffer.getvalue()


@pytest.fixture
def fetched(s3, tmp_path):
    """Stores objects under a job's prefix, fetches the job, and returns its folder's files."""
    request = {
        "TrainingJobName": "job",
        "HyperParameters": {"sagemaker_region": '"us-east-1"'},
        "OutputDataConfig": {"S3OutputPath": f"{s3.url}/jobs"},
        "CheckpointConfig": {"S3Uri": f"{s3.url}/jobs/job/checkpoints/"},
    }

    def fetch(objects):
        for key, data in objects.items():
            s3.client.put_object(Bucket=s3.name, Key=f"jobs/job/{key}", Body=data)
        connect().fetch(request, folder := tmp_path / "run")
        return {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }

    return fetch


def test_a_job_that_left_nothing_has_empty_folders(fetched):
    assert fetched({}) == {}
    assert sorted(path.name for path in Path("run").iterdir()) == ["checkpoints", "model", "output"]


def test_checkpoints_come_back_once_and_not_in_the_model(fetched):
    model = archive(("./weights", b"w"), ("checkpoint-2/weights", b"c"), ("checkpoint-best/weights", b"b"))
    files = fetched(
        {
            "output/model.tar.gz": model,
            "checkpoints/checkpoint-2/weights": b"c",
            "checkpoints/checkpoint-2/weights.sagemaker-uploaded": b"",
            "checkpoints/.staged/weights": b"half",
        }
    )
    assert files == {
        "model/weights": b"w",
        "model/checkpoint-best/weights": b"b",
        "checkpoints/checkpoint-2/weights": b"c",
    }
    inode = Path("run/checkpoints/checkpoint-2/weights").stat().st_ino
    assert fetched({}) == files
    assert Path("run/checkpoints/checkpoint-2/weights").stat().st_ino == inode


def test_nothing_is_written_or_linked_outside_the_folder(fetched, tmp_path):
    outside = write("outside/private", "private").absolute()
    model = archive(
        ("weights", b"w"),
        ("copy", tarfile.LNKTYPE, "weights"),
        ("sub/alias", tarfile.SYMTYPE, "../weights"),
        ("../../../escaped", b"x"),
        (str(tmp_path / "absolute"), b"x"),
        ("door", tarfile.SYMTYPE, str(outside.parent)),
        ("door/private", b"overwritten"),
        ("up", tarfile.SYMTYPE, "../../outside/private"),
        ("hard", tarfile.LNKTYPE, str(outside)),
        ("pipe", tarfile.FIFOTYPE, ""),
    )
    with pytest.warns(UserWarning, match="Left out of .*escaped"):
        files = fetched({"output/model.tar.gz": model})
    assert files == {
        **dict.fromkeys(("model/weights", "model/copy", "model/sub/alias"), b"w"),
        "model/door/private": b"overwritten",
    }
    assert outside.read_text() == "private"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside", "run"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3000], lambda data: data[:-8] + bytes(8), lambda _: b"text"]
)
def test_a_damaged_archive_leaves_the_last_model_in_place(damage, fetched):
    fetched({"output/model.tar.gz": archive(("weights", b"old"))})
    with pytest.raises(DataError, match=r"model\.tar\.gz is damaged"):
        fetched({"output/model.tar.gz": damage(archive(("weights", random.Random(0).randbytes(9000))))})
    assert Path("run/model/weights").read_bytes() == b"old"
    assert fetched({"output/model.tar.gz": archive(("other", b"new"))}) == {"model/other": b"new"}
