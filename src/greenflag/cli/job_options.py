"""The flags that describe a job, shared by every command that takes one."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from greenflag.errors import InvalidJob

Command = Callable[..., None]
Names = list[str] | None

# keyword: (type, metavar, help)
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "on": (str | None, "PLACE", "local (default), sagemaker[:VERSION], kaggle or ray."),
    "data": (Names, "NAME=PATH", "A channel, sent as SM_CHANNEL_<NAME>. Repeatable."),
    "env": (Names, "NAME=VALUE", "An environment variable. Repeatable."),
    "secrets": (Names, "NAME", "A variable to pass on and keep out of logs. Repeatable."),
    "requirements": (str | None, "FILE", "Packages to install on top [default: requirements.txt]."),
    "installed": (Names, "PIN|FILE", "What the target has: NAME==VERSION (repeatable), or a pip freeze."),
    "ignore": (Names, "RULE", "A rule to skip. Repeatable."),
    "processes": (int | None, "N", "Processes per node."),
    "nodes": (int | None, "N", "Number of nodes."),
    "role": (str | None, "ARN", "SageMaker: execution role."),
    "bucket": (str | None, "NAME", "SageMaker: S3 bucket."),
    "instance": (str | None, "TYPE", "SageMaker: instance type."),
    "image": (str | None, "URI", "SageMaker: a custom image."),
    "spot": (bool | None, None, "SageMaker: spot training."),
    "max_hours": (float | None, "HOURS", "SageMaker: time limit."),
    "volume_gb": (int | None, "GB", "SageMaker: disk size."),
    "accelerator": (str | None, "NAME", "Kaggle: machine shape."),
    "internet": (bool | None, None, "Kaggle: internet access."),
    "address": (str | None, "URL", "Ray: the cluster's address."),
}
_PLATFORM_KEYS = {
    "sagemaker": ("role", "bucket", "instance", "image", "spot", "max_hours", "volume_gb"),
    "kaggle": ("accelerator", "internet"),
    "ray": ("address",),
}
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_SOURCE = Annotated[str, typer.Argument(metavar="JOB", help="A script, a notebook or a job.toml.")]
_WORDS = Annotated[Names, typer.Argument(metavar="[-- ARGS]", help="The script's own arguments.")]


def takes_job(command: Command) -> Command:
    """Give `command(job, ...)` the JOB argument, a flag for each job key, and `-- ARGS`."""

    def with_job(settings: dict[str, Any], source: str, words: Names, **options: Any) -> None:
        from greenflag.jobs.load import load_job

        job = load_job(source, words or (), **settings)
        if _PLATFORM_KEYS.keys() & settings.keys() - {job.platform}:
            from greenflag.runs.launch import job_to_launch

            _warn_of_idle_flags(settings, job_to_launch(job).platform)
        command(job, **options)

    arguments = [
        inspect.Parameter("source", _KEYWORD, annotation=_SOURCE),
        inspect.Parameter("words", _KEYWORD, annotation=_WORDS, default=None),
    ]
    return _with_flags(with_job, command, arguments, list(_FLAGS))


def takes_place(command: Command) -> Command:
    """Give `command(settings, ...)` the flags that say where a job runs, for a job whose script is ours."""

    def with_place(settings: dict[str, Any], **options: Any) -> None:
        _warn_of_idle_flags(settings, settings.get("on", "local").partition(":")[0])
        command(settings, **options)

    keys = [key for key in _FLAGS if key not in ("data", "processes", "nodes")]
    return _with_flags(with_place, command, [], keys)


def _warn_of_idle_flags(settings: dict[str, Any], platform: str) -> None:
    for other in sorted(_PLATFORM_KEYS.keys() & settings.keys() - {platform}):
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in settings[other])
        print(f"warning: {flags} would need --on {other}, and this job is on {platform}.", file=sys.stderr)


def _with_flags(
    call: Command, command: Command, arguments: list[inspect.Parameter], keys: list[str]
) -> Command:
    def with_flags(**options: Any) -> None:
        call(_overrides({key: options.pop(key) for key in keys}), **options)

    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
    parameters = [*arguments, *(parameter.replace(kind=_KEYWORD) for parameter in own)]
    for key in keys:
        kind, metavar, text = _FLAGS[key]
        option = Annotated[kind, typer.Option(metavar=metavar, help=text, show_default=False)]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(key, _KEYWORD, annotation=option, default=None))
    functools.update_wrapper(with_flags, command, assigned=("__name__", "__doc__"))
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _overrides(flags: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if value is not None and value != []}
    for key in {"data", "env"} & given.keys():
        given[key] = _pairs(key, given[key])
    if len(pins := given.get("installed", ())) == 1 and ("=" not in pins[0] or os.path.isfile(pins[0])):
        given["installed"] = pins[0]
    for platform, keys in _PLATFORM_KEYS.items():
        if settings := {key: given.pop(key) for key in keys if key in given}:
            given[platform] = settings
    return given


def _pairs(flag: str, items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise InvalidJob(f"--{flag} {item} has no name.", help=f"write --{flag} {_FLAGS[flag][1]}")
        if name in pairs:
            raise InvalidJob(f"--{flag} names {name!r} twice.", help="give each name once")
        pairs[name] = value
    return pairs
