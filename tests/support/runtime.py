"""Runs a script through the runtime alone, on a Python that does not have greenflag."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from greenflag.jobs.arguments import to_arguments
from greenflag.runtime.spec import Spec
from support import ROOT
from support.jobs import write


def launch_with(python, source, args=(), env=None, secrets=None):
    """The run's record and its log."""
    folder = Path("run").absolute()
    runtime = shutil.copytree(ROOT / "src" / "greenflag" / "runtime", "runtime")
    write(folder / "code" / "train.py", source)
    write(folder / "run.json", "{}")
    write(folder / "log.txt", "")
    arguments = to_arguments(args)
    spec = Spec(
        name="test",
        folder=str(folder),
        script="train.py",
        source="project",
        command=[python, "train.py"],
        argv=[word for each in arguments for word in each.argv],
        arguments=[(each.flag, each.words, each.value) for each in arguments],
        channels={},
        env=env or {},
        secrets=list(secrets or {}),
    )
    path = write(folder / ".launch" / "job.json", json.dumps(spec._asdict()))
    variables = {**os.environ, "LC_ALL": "C", **(secrets or {})}
    subprocess.run([python, f"{runtime}/startup/_greenflag_launch.py", path], env=variables, timeout=240)
    return json.loads((folder / "run.json").read_text()), (folder / "log.txt").read_text()
