"""Real S3 servers on loopback, as fixtures."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support import program

# One request at a time: moto tests If-None-Match and then writes, with no lock between the two.
MOTO = """
import sys, threading
from moto.server import DomainDispatcherApplication, create_backend_app, run_simple

app, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

def in_turn(environ, start_response):
    with lock:
        return list(app(environ, start_response))

run_simple("127.0.0.1", int(sys.argv[1]), in_turn, threaded=True)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command_for, health_path, env=None):
    """Run a server and yield its URL. Another process may take the port first, so try a few."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(5):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command_for(port), env={**os.environ, **(env or {})}, **quiet) as server:
            try:
                deadline = time.monotonic() + 120
                while server.poll() is None and time.monotonic() < deadline:
                    try:
                        opener.open(url + health_path, timeout=10).close()
                    except OSError:
                        time.sleep(0.1)
                    else:
                        yield url
                        return
            finally:
                server.kill()
    raise RuntimeError(f"{command_for(port)} did not start")


def moto():
    return serving(
        lambda port: [sys.executable, "-c", MOTO, str(port)],
        "/moto-api/data.json",
    )


def minio(executable, folder):
    return serving(
        lambda port: [executable, "server", str(folder), "--address", f"127.0.0.1:{port}"],
        "/minio/health/cluster",
        {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        },
    )


def new_bucket(endpoint):
    """An empty bucket: `.url`, `.name`, `.endpoint`, and `.client` from botocore."""
    from botocore.session import Session

    client = Session().create_client("s3", endpoint_url=endpoint)
    name = f"test-{uuid.uuid4().hex[:12]}"
    client.create_bucket(Bucket=name)
    return SimpleNamespace(url=f"s3://{name}", name=name, endpoint=endpoint, client=client)


@pytest.fixture(scope="session")
def moto_server():
    pytest.importorskip("moto")
    with moto() as url:
        yield url


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with minio(program("minio", "minio"), tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture
def s3(moto_server, monkeypatch):
    """An empty bucket on moto, with AWS_ENDPOINT_URL set."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server)
    return new_bucket(moto_server)


@pytest.fixture(params=["local", "moto", "minio"])
def anywhere(request, tmp_path, monkeypatch):
    """An empty location, once on each kind of storage."""
    if request.param == "local":
        return str(tmp_path / "place")
    endpoint = request.getfixturevalue(f"{request.param}_server")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return f"{new_bucket(endpoint).url}/place"
