"""Brings Trainer's checkpoints to the run's `checkpoints/`, wherever the script pointed them.

Trainer still writes where it was told to, so a script that loads or deletes its own checkpoints works.
Each finished one is hard-linked into place, and the originals leave the run's folder when the job ends.
"""

import os
import re
import shutil
from typing import Dict, Set

from .spec import Spec, read_json, write_json

_CHECKPOINT = re.compile(r"checkpoint-\d+$")


class Mirror:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._mirrored: Dict[str, Set[str]] = {}

    def watch(self, output_dir: str) -> str:
        """The folder that mirrors `output_dir`. A second Trainer's gets a subfolder, so none clash."""
        source, root = os.path.realpath(output_dir), os.path.realpath(self._spec.path("checkpoints"))
        mirrors = _mirrors(self._spec)
        if source not in mirrors:
            if _is_inside(source, root):
                mirrors[source] = source
            else:
                mirrors[source] = (
                    os.path.join(root, "trainer-{}".format(len(mirrors) + 1)) if mirrors else root
                )
            write_json(self._spec.private("mirrors.json"), mirrors)
        return mirrors[source]

    def update(self, output_dir: str, step: int) -> None:
        source, target = os.path.realpath(output_dir), self.watch(output_dir)
        if source == target:
            return
        names = self._mirrored.setdefault(source, set())
        newest = "checkpoint-{}".format(step)
        if os.path.isdir(os.path.join(source, newest)):
            _link_tree(os.path.join(source, newest), os.path.join(target, newest))
            names.add(newest)
        for name in [name for name in names if not os.path.isdir(os.path.join(source, name))]:
            shutil.rmtree(os.path.join(target, name), ignore_errors=True)  # save_total_limit removed it
            names.remove(name)


def collect(spec: Spec) -> None:
    """Move the originals out of `model/`, `output/` and `code/`. Folders outside the run are not ours."""
    mirrors = _mirrors(spec)
    for source, target in mirrors.items():
        if source == target or not _is_inside(source, os.path.realpath(spec.folder)):
            continue
        for parent, folders, _ in os.walk(source):
            for name in list(folders):
                path = os.path.join(parent, name)
                if path in mirrors or _is_inside(target, path):
                    folders.remove(name)
                elif _CHECKPOINT.match(name) and not os.path.islink(path):
                    folders.remove(name)
                    complete = os.path.exists(os.path.join(path, "trainer_state.json"))
                    suffix = "" if complete else ".incomplete"
                    _replace(path, os.path.join(target, os.path.relpath(path, source)) + suffix)


def _mirrors(spec: Spec) -> Dict[str, str]:
    path = spec.private("mirrors.json")
    return dict(read_json(path)) if os.path.exists(path) else {}


def _is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _link_tree(source: str, target: str) -> None:
    staged = os.path.join(os.path.dirname(target), ".staged")
    shutil.rmtree(staged, ignore_errors=True)
    shutil.copytree(source, staged, copy_function=_link_or_copy)
    _replace(staged, target)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _replace(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.rmtree(target, ignore_errors=True)
    os.rename(source, target)
