"""Builds the world that a job's script starts in, and reads the script there."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet

from greenflag.jobs.job import Job
from greenflag.preflight.reading.program import Program
from greenflag.preflight.reading.reader import read_program
from greenflag.preflight.reading.sources import Source
from greenflag.preflight.reading.values import SOME_TEXT, UNKNOWN
from greenflag.preflight.reading.world import CHANNELS, MODEL_DIR, Sent, World
from greenflag.preflight.secrets import is_secret_name
from greenflag.targets.packages import Package
from greenflag.targets.resolve import find_target
from greenflag.targets.target import Target

if TYPE_CHECKING:
    from greenflag.preflight.launchers import Launch

# Variables that a platform, an image or a launcher may set without being asked.
_PROVIDED = re.compile(
    r"(SM|SAGEMAKER|TRAINING|AWS|KAGGLE|COLAB|GREENFLAG|CUDA|NCCL|NV|NVIDIA|TORCH\w*|OMPI|OMP|MKL|MASTER|LD|LC"
    r"|PYTHON\w*|PIP|CONDA|JPY|TPU|XRT|PJRT|FI|DLC|GIT|HF_HUB_(ENABLE|USER))(_\w+)?"
    r"|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|HOME|HOSTNAME|LANG|PATH|PWD|SHELL|TERM|TMPDIR|USER"
)


def target_of(job: Job, launch: Launch | None = None) -> Target:
    return find_target(
        job.on,
        installed=job.installed,
        requirements=job.requirements if launch else job.requirements_file,
        instance=job.sagemaker.instance,
        image=job.sagemaker.image,
        volume_gb=job.sagemaker.volume_gb,
        accelerator=job.kaggle.accelerator,
        torch=launch.text_of("pytorch_version") if launch else None,
        python=launch.text_of("py_version") if launch else None,
    )


def world_of(job: Job, launch: Launch | None = None) -> World:
    own = (Sent(each.flag, each.words, each.value, each.joined) for each in job.arguments)
    sent = launch.sent if launch else tuple(own)
    channels = launch.channels if launch else tuple(job.data)
    variables: dict[str, Any] = {
        **{
            f"SM_CHANNEL_{name}": f"{CHANNELS}/{each}" for each in channels or () for name in _spellings(each)
        },
        **{f"SM_HP_{name}": _text(each) for each in sent if each.flag for name in _spellings(each.name)},
        **dict.fromkeys((*job.secrets, *(launch.unknown_variables or () if launch else ())), SOME_TEXT),
        **job.env,
    }
    if not job.is_notebook or job.data:
        variables.update(SM_MODEL_DIR=MODEL_DIR, SM_OUTPUT_DATA_DIR="/opt/ml/output/data")
        variables.update(SM_OUTPUT_DIR="/opt/ml/output", SM_NUM_GPUS=SOME_TEXT, SM_HPS=SOME_TEXT)
    more_sent = launch is not None and launch.more_sent
    closed = ("SM_CHANNEL_",) * (channels is not None) + ("SM_HP_",) * (not more_sent)
    if job.is_notebook and job.platform == "local" and not job.data:
        closed = ()
    folder = launch.source_dir if launch and launch.source_dir else job.script.parent
    return World(target_of(job, launch), folder, sent, more_sent, variables, _inherited(job, launch, closed))


def read_in(source: Source, world: World) -> tuple[World, Program]:
    """Read a source on its target as that is after the source's own `pip install` lines."""
    program = read_program(source, world)
    target = world.target
    for command in program.commands:
        span = command.site.span
        after = target.after_command(command.text, path=span.path, line=span.line, cell=span.cell)
        target = after if command.site.certain else _perhaps(target, after)
    if target is world.target:
        return world, program
    world = dataclasses.replace(world, target=target)
    return world, read_program(source, world)


def _perhaps(before: Target, after: Target) -> Target:
    """A command that may not run leaves unknown the version of whatever it would replace."""
    changed = [name for name in before.packages if before.describe(name) != after.describe(name)]
    if not changed:
        return after
    return dataclasses.replace(
        after, packages={**after.packages, **dict.fromkeys(changed, Package(SpecifierSet()))}
    )


def this_process(name: str) -> Any:
    """A variable of the user's own environment. A secret's value is never read into the check."""
    value = os.environ.get(name)
    return SOME_TEXT if value and is_secret_name(name) else value


def _inherited(job: Job, launch: Launch | None, closed: tuple[str, ...]) -> Callable[[str], Any]:
    is_open = job.platform == "ray" or (launch is not None and launch.unknown_variables is None)
    is_custom = job.platform == "sagemaker" and "amazonaws.com" not in (
        job.sagemaker.image or "amazonaws.com"
    )

    def inherited(name: str) -> Any:
        if name.startswith(closed):
            return None
        if job.platform == "local":
            is_provided = _PROVIDED.fullmatch(name) and not name.startswith("SM_CHANNEL_")
            return this_process(name) or (UNKNOWN if is_provided else None)
        if name == "KAGGLE_KERNEL_RUN_TYPE":
            return "Batch" if job.platform == "kaggle" else None
        return (
            UNKNOWN if is_open or is_custom or name.startswith("SM_") or _PROVIDED.fullmatch(name) else None
        )

    return inherited


def _spellings(name: str) -> Iterable[str]:
    return {name.upper(), re.sub(r"\W", "_", name).upper()}


def _text(sent: Sent) -> Any:
    if sent.words is None:
        return SOME_TEXT
    is_exact = len(sent.words) == 1 and not isinstance(sent.value, bool | list)
    return sent.words[0] if is_exact else json.dumps(sent.value, default=str)
