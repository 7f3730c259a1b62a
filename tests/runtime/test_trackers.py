import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import program
from support.jobs import finish, log_of, result_of
from support.runtime import launch_with

KEY = "0123456789" * 4


@pytest.fixture
def closed_port():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def test_wandb_with_a_key_but_no_network_goes_offline(closed_port, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    script = """
    import json, wandb
    wandb.login()
    run = wandb.init(project="p", mode="online")
    offline = run.offline
    run.finish()
    print(json.dumps(offline))
    """
    run = finish(script, secrets=["WANDB_API_KEY"], env={"WANDB_BASE_URL": closed_port})
    assert result_of(run) is True
    assert log_of(run).count("wandb cannot reach 127.0.0.1, so it records offline") == 1


def test_wandb_with_a_key_that_the_script_sets_itself_is_left_to_call_its_server():
    requests = []

    class Refusal(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.headers["Authorization"])
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run = finish(
            f"import os, wandb\nos.environ['WANDB_API_KEY'] = {KEY!r}\nwandb.init()",
            env={"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"},
        )
        server.shutdown()
    assert requests
    assert all(requests)
    assert "records offline" not in log_of(run)


def test_mlflow_skinny_and_an_unreachable_server_still_record(closed_port, tmp_path):
    script = "import mlflow\nmlflow.set_experiment('e')\nmlflow.log_metric('loss', 0.25)"
    record, log = launch_with(program("trackers"), script, env={"MLFLOW_TRACKING_URI": closed_port})
    assert record["status"] == "succeeded", log
    assert "MLflow cannot reach 127.0.0.1" in log
    assert " 0.25 " in next(tmp_path.glob("run/output/mlruns/*/*/metrics/loss")).read_text()


@pytest.mark.parametrize(
    ("tracker", "use"),
    [
        ("comet_ml", "comet_ml.start().end()"),
        ("neptune", "neptune.init_run().stop()"),
        ("clearml", "clearml.Task.init(project_name='p', task_name='t').close()"),
        ("swanlab", "swanlab.init(project='p').finish()"),
    ],
)
def test_other_trackers_without_credentials_go_offline(tracker, use):
    record, log = launch_with(program("trackers"), f"import {tracker}\n{use}")
    assert record["status"] == "succeeded", log
    assert f"{tracker} has no API key, so it records offline" in log
