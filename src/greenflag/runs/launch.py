"""Checks a job, prepares its folder and hands it to the back end."""

from __future__ import annotations

import os
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import greenflag
from greenflag.backends import local
from greenflag.backends.python import Python, with_requirements
from greenflag.cache import cache_dir
from greenflag.errors import CheckFailed, InvalidJob
from greenflag.jobs.job import Job
from greenflag.jobs.load import load_job
from greenflag.runs import record
from greenflag.runs.channels import as_folder
from greenflag.runs.plan import Plan, plan_launch
from greenflag.runs.run import Run
from greenflag.runtime import guard, spec
from greenflag.runtime.launcher import now
from greenflag.runtime.masking import Masker

RECORDED_PACKAGES = (
    "accelerate",
    "datasets",
    "huggingface-hub",
    "peft",
    "tokenizers",
    "torch",
    "transformers",
)
NOTEBOOK_DRIVER = Path(local.__file__).with_name("notebook_driver.py")


def run(
    job: Job | str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    detach: bool = False,
    skip_check: bool = False,
) -> Run:
    """Check a job, launch it and return at once; `Run.wait` blocks. Raises CheckFailed on an error finding.

    `job` is a Job, or the path of a script, a notebook or a job.toml. `output` is a new or empty folder.
    With `detach`, Ctrl-C during `wait` leaves the run going.
    """
    plan, findings = prepare(load_job(job), output, skip_check)
    return Run(start(plan, findings=findings), stop_on_interrupt=not detach)


def prepare(job: Job, output: str | os.PathLike[str] | None, skip_check: bool) -> tuple[Plan, list[Any]]:
    """The plan and the check's findings, once nothing stands in the launch's way."""
    from greenflag.preflight.check import check

    job = job_to_launch(job)
    findings = []
    if not skip_check:
        verdict = check(job)
        if verdict.blocking:
            raise CheckFailed(verdict)
        if verdict.findings:
            print(*(_as_warning(each) for each in verdict.findings), sep="\n\n", end="\n\n", file=sys.stderr)
        findings = verdict.to_json()["findings"]
    _require_local(job)
    return plan_launch(job, output), findings


def job_to_launch(job: Job) -> Job:
    """The job that `job`'s estimator describes, which is for SageMaker unless told otherwise; or `job`."""
    from greenflag.preflight.launchers import launched_job

    return launched_job(job if job.names_platform else job.replace(on="sagemaker")) or job


def start(
    plan: Plan,
    *,
    findings: Sequence[Any] = (),
    python: Python | None = None,
    rehearsal: dict[str, Any] | None = None,
) -> Path:
    """Launch exactly `plan` and return its folder. `python` replaces this one and the job's requirements."""
    job, private = plan.job, plan.folder / spec.PRIVATE_FOLDER
    if python is None:
        python = Python.current()
        python = with_requirements(python, job.requirements_file) if job.requirements_file else python
    delivered = {name: channel.deliver() for name, channel in plan.channels.items()}
    scratch = cache_dir("scratch") / plan.name
    record.create_folder(plan.folder)
    with local.claim(private) as lock:
        try:
            plan.bundle.copy_to(plan.folder / "code")
            folders = {
                name: as_folder(path, private / "input" / "data" / name) for name, path in delivered.items()
            }
            job_spec = _spec(plan, python.add_layer(scratch), folders, scratch)._replace(rehearsal=rehearsal)
            spec.write_json(str(private / spec.SPEC_FILE), job_spec._asdict())
            for name in ("log.txt", "metrics.jsonl"):
                (plan.folder / name).touch()
            spec.write_json(str(plan.folder / "run.json"), _record(plan, python, findings))
        except BaseException:
            for path in (scratch, *plan.folder.iterdir()):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
            raise
        # -S: the launcher needs no packages, and must not be taken for a process of an outer job.
        command = [sys.executable, "-S", spec.LAUNCH_SCRIPT, str(private / spec.SPEC_FILE)]
        local.submit(command, os.environ, plan.folder / "log.txt", lock)
    if rehearsal is None:
        record.register(plan.name, plan.folder)
    return plan.folder


def _as_warning(finding: Any) -> str:
    if finding.repaired:
        return f"note[{finding.rule}]: repaired for this run: {finding.message}"
    return str(finding)


def _require_local(job: Job) -> None:
    if job.platform != "local":
        raise InvalidJob(
            f"This release checks jobs for {job.platform}, but launches only on this machine.",
            help="pass --on local to run it here",
        )
    if job.processes > 1 or job.nodes > 1:
        raise InvalidJob(
            "This release launches a job as one process.", help="leave out `processes` and `nodes`"
        )


def _spec(plan: Plan, python: Python, channels: dict[str, str], scratch: Path) -> spec.Spec:
    job = plan.job
    path = [*map(str, python.program_folders), job.env.get("PATH", os.environ.get("PATH", os.defpath))]
    users_own = Python.current().site_folders
    driver = [str(NOTEBOOK_DRIVER)] if job.is_notebook else []
    return spec.Spec(
        name=plan.name,
        folder=str(plan.folder),
        script=job.script.name,
        source=str(job.script.parent),
        command=[str(python.executable), *driver, job.script.name],
        argv=plan.argv,
        arguments=[spec.Argument(each.flag, list(each.words), each.value) for each in job.arguments],
        channels=channels,
        env={**job.env, "PATH": os.pathsep.join(path), "VIRTUAL_ENV": str(scratch)},
        secrets=list(job.secrets),
        guard_arguments=guard.RULE not in job.ignore,
        layers=[str(folder) for folder in python.site_folders if folder not in users_own],
        layered_over=sys.prefix if python.version == sys.version_info[:2] else "",
        scratch=str(scratch),
    )


def _record(plan: Plan, python: Python, findings: Sequence[Any]) -> dict[str, Any]:
    job = plan.job
    settings = {
        "script": str(job.script),
        "on": job.on,
        "args": job.args,
        "argv": plan.argv,
        "requirements": job.requirements_file and str(job.requirements_file),
        "env": job.env,
        "secrets": job.secrets,
        "ignore": job.ignore,
    }
    return {
        "format_version": record.FORMAT_VERSION,
        "name": plan.name,
        "status": "queued",
        "failure": None,
        "created_at": now(),
        "job": settings,
        "data": {name: channel.provenance for name, channel in plan.channels.items()},
        "host": socket.gethostname(),
        "python": "{}.{}".format(*python.version),
        "packages": {"greenflag": greenflag.__version__, **python.versions(RECORDED_PACKAGES)},
        "findings": Masker(job.secrets).data(findings),
    }
