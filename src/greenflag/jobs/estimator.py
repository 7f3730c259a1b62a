"""A `Job` from a SageMaker estimator (SDK v2) or ModelTrainer (SDK v3). Neither SDK is imported."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from greenflag.errors import InvalidJob
from greenflag.jobs.arguments import WrittenFloat
from greenflag.jobs.job import Job, locate

_LOCATION_FIELDS = (
    "data_source",
    "s3_data_source",
    "s3_uri",
    "s3_data",
    "DataSource",
    "S3DataSource",
    "S3Uri",
)


def job_from_estimator(estimator: Any, inputs: Any = None, *, folder: Path | None = None) -> Job:
    """The job that `estimator.fit(inputs)` or `trainer.train(inputs)` would launch.

    Relative paths start from `folder`, which is the working directory by default.
    """
    if _get(estimator, "git_config"):
        raise InvalidJob(
            "The estimator's code is in a git repository.",
            help="clone it, point source_dir at the clone, and remove git_config",
        )
    is_trainer = hasattr(estimator, "source_code")
    code = _get(estimator, "source_code") if is_trainer else estimator
    compute = _get(estimator, "compute") if is_trainer else estimator
    source_dir, script = _source(code, folder)
    instance = _get(compute, "instance_type")
    is_local = str(instance).startswith("local")
    version = _get(estimator, "transformers_version")
    if hasattr(estimator, "pytorch_version"):  # The HuggingFace estimator renames it.
        version = version or _get(estimator, "framework_version")
    seconds = _get(estimator, "max_run") or _get(
        _get(estimator, "stopping_condition"), "max_runtime_in_seconds"
    )
    output = _get(estimator, "output_path") or _get(_get(estimator, "output_data_config"), "s3_output_path")
    image = _get(estimator, "image_uri", "training_image")
    settings = {
        "role": _get(estimator, "role"),
        "bucket": output.split("/")[2] if str(output).startswith("s3://") else None,
        "instance": None if is_local else instance,
        "image": image,
        "spot": bool(_get(compute, "use_spot_instances", "enable_managed_spot_training")),
        "max_hours": seconds / 3600 if isinstance(seconds, int | float) and seconds > 0 else None,
        "volume_gb": _get(compute, "volume_size", "volume_size_in_gb"),
    }
    channels = channels_of(_get(estimator, "input_data_config") if inputs is None else inputs)
    if model := _get(estimator, "model_uri"):
        channels[_get(estimator, "model_channel_name") or "model"] = model
    return Job(
        script,
        on=f"sagemaker:{version}" if version and not image else "sagemaker",
        requirements=_requirements(code, source_dir, is_trainer),
        processes=_processes(estimator, instance),
        nodes=_get(compute, "instance_count") or 1,
        args=_hyperparameters(estimator, folder),
        data={name: locate(_location(name, source), folder) for name, source in channels.items()},
        env=_get(estimator, "environment"),
        sagemaker={key: value for key, value in settings.items() if isinstance(value, str | int | float)},
    )


def channels_of(inputs: Any) -> dict[str, Any]:
    """Each channel's source by name, from any of the forms that `fit` and `train` take."""
    if not inputs:
        return {}
    if isinstance(inputs, Mapping):
        return dict(inputs)
    if isinstance(inputs, list | tuple):
        return {_get(each, "channel_name"): each for each in inputs}
    return {"training": inputs}


def _get(owner: Any, *names: str) -> Any:
    for name in names:
        value = owner.get(name) if isinstance(owner, Mapping) else getattr(owner, name, None)
        # SDK v3 marks what was left out with an instance of this class.
        if value is not None and type(value).__name__ != "Unassigned":
            return value
    return None


def _source(code: Any, folder: Path | None) -> tuple[Path | None, Path]:
    entry, source_dir = _get(code, "entry_point", "entry_script"), _get(code, "source_dir")
    if not isinstance(entry, str | Path):
        raise InvalidJob(
            "The estimator names no script.",
            help="give an estimator an entry_point, or a ModelTrainer's SourceCode an entry_script",
        )
    if "://" in str(source_dir) or str(source_dir).endswith(".tar.gz"):
        raise InvalidJob(
            f"The estimator's code is in {source_dir}.", help="point source_dir at a local folder"
        )
    root = Path(locate(source_dir, folder)) if source_dir else None
    return root, Path(locate(entry, root or folder))


def _requirements(code: Any, source_dir: Path | None, is_trainer: bool) -> Path | None:
    name = _get(code, "requirements") if is_trainer else "requirements.txt"
    path = source_dir / name if source_dir and name else None
    return path if path and (is_trainer or path.is_file()) else None


def _hyperparameters(estimator: Any, folder: Path | None) -> dict[str, Any]:
    given = _get(estimator, "hyperparameters", "_hyperparameters") or {}
    if callable(given):  # SDK v2 returns each value as JSON.
        given = {name: _decoded(value) for name, value in (given() or {}).items()}
    if isinstance(given, str):
        given = _read_hyperparameters(Path(locate(given, folder)))
    if not isinstance(given, Mapping):
        raise InvalidJob(f"The estimator's hyperparameters are a {type(given).__name__}, not a dict.")
    return {name: value for name, value in given.items() if not str(name).startswith("sagemaker_")}


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value, parse_float=WrittenFloat)
    except (TypeError, ValueError):
        return value


def _read_hyperparameters(path: Path) -> Any:
    import yaml  # type: ignore[import-untyped,unused-ignore]

    try:
        text = path.read_text(encoding="utf-8-sig")
        return decoded if isinstance(decoded := _decoded(text), dict) else yaml.safe_load(text)
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        raise InvalidJob(
            f"Cannot read hyperparameters from {path}.", help="name a JSON or YAML file"
        ) from None


def _location(name: str, source: Any) -> str:
    for _ in _LOCATION_FIELDS:
        if isinstance(source, str | Path):
            return str(source).removeprefix("file://")
        source = _get(source, "config", *_LOCATION_FIELDS)
    raise InvalidJob(
        f"Channel {name!r} is neither on S3 nor in a local folder.", help="give its S3 URI or path"
    )


def _processes(estimator: Any, instance: Any) -> int:
    from greenflag.targets.machines import sagemaker_machine

    distributed, distribution = _get(estimator, "distributed"), _get(estimator, "distribution")
    mpi, parallel = _get(distribution, "mpi"), _get(_get(distribution, "smdistributed"), "dataparallel")
    launchers = (_get(distribution, "torch_distributed"), _get(distribution, "pytorchddp"), mpi, parallel)
    if distributed is None and not any(_get(launcher, "enabled") for launcher in launchers):
        return 1
    count = _get(distributed, "process_count_per_node") or _get(mpi, "processes_per_host")
    return int(count or sagemaker_machine(instance).gpus or 1)
