"""Imports: the script's own modules are read, and all others are recorded."""

from __future__ import annotations

import ast
import dataclasses
import os
import re
import sys
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from greenflag.errors import InvalidJob
from greenflag.preflight.reading import facts
from greenflag.preflight.reading.handover import record_call
from greenflag.preflight.reading.objects import OPEN, Passed, Scope
from greenflag.preflight.reading.program import Import
from greenflag.preflight.reading.rewrites import is_rewritten
from greenflag.preflight.reading.sources import Source, read_source
from greenflag.preflight.reading.values import MISSING, UNKNOWN, Attribute, Ref, when_present
from greenflag.preflight.reading.world import World

if TYPE_CHECKING:
    from greenflag.preflight.reading.reader import Reader

_COMPILED = (".so", ".pyd", ".pyc", ".pyx")
_BRINGS_CODE = re.compile(
    r"^site\.|^sys\.(meta_path|path_hooks|modules\.(update|setdefault))"
    r"|\.(extractall|unpack_archive|copytree|clone_from)$"
)


def execute(reader: Reader, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            _import_from(reader, node, alias)
            continue
        top = alias.name.partition(".")[0]
        if module := _local(reader, alias.name):
            reader.bind(alias.asname or top, module if alias.asname else _local(reader, top))
        else:
            _record(reader, node, alias.name, None)
            reader.bind(alias.asname or top, Ref(alias.name if alias.asname else top))


def import_by_name(reader: Reader, passed: Passed) -> Any:
    name = passed.get("name", 0)
    if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
        record_call(reader, "importlib.import_module", passed)
        return UNKNOWN
    if module := _local(reader, name):
        return module
    _may_fail(reader, is_importable(reader, name), "ModuleNotFoundError")
    return Ref(name)


def member(reader: Reader, module: Scope, name: str) -> Any:
    value = module.slots.get(name, MISSING)
    if value is not MISSING:
        return when_present(value)
    inner = _find(reader, module.folder, name) if module.is_package and module.folder else None
    return _load(reader, inner) if inner else Attribute(UNKNOWN, name)


def exported(world: World, name: str) -> bool | None:
    """Whether every release that the target may have lets this dotted name be imported."""
    answers = {release.exports(name) for release in world.target.releases(name.partition(".")[0])}
    return answers.pop() if len(answers) == 1 else None


def is_importable(reader: Reader, module: str, name: str | None = None) -> bool | None:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return True if reader.world.target.python == sys.version_info[:2] and name is None else None
    if _find_top(reader, top):
        return True
    present = reader.world.target.provides(top)
    if present and (name or "." in module):
        return exported(reader.world, f"{module}.{name}" if name else module)
    return present if reader.search_path.items is not None else present or None


def _may_fail(reader: Reader, present: bool | None, exception: str) -> None:
    if present is False:
        reader.fail(exception)
    elif present is None:
        reader.flow.doubt("raise", exception)


def _record(reader: Reader, node: ast.Import | ast.ImportFrom, module: str, name: str | None) -> None:
    site, top = reader.site(node), module.partition(".")[0]
    provided = top in sys.stdlib_module_names or reader.world.target.provides(top)
    is_supplied = f"{module}.{name}" in reader.patched or f"sys.modules[{module}]" in reader.patched
    if is_supplied or (not provided and _is_compiled(reader, top)):
        return
    if not provided and (reader.search_path.items is None or _may_have_arrived(reader, top)):
        # It may be in a folder that is only known at run time, or be put there by the script.
        site = dataclasses.replace(site, undecided=True)
    reader.program.imports.append(Import(module, name, site, node))
    present = is_importable(reader, module, None if name == "*" else name)
    _may_fail(reader, present, "ImportError" if name and provided else "ModuleNotFoundError")


def _is_compiled(reader: Reader, name: str) -> bool:
    entries = (each for each in reader.search_path.items or () if isinstance(each, str | PurePath))
    files = (file for entry in entries for file in Path(reader.folder or "", entry).glob(f"{name}.*"))
    return any(file.suffix in _COMPILED for file in files)


def _may_have_arrived(reader: Reader, name: str) -> bool:
    """The script has installed or unpacked something, or has handled a file of this name."""
    cells = (cell for source in reader.program.sources for cell in source.cells)
    return (
        reader.unread_folders
        or any(_BRINGS_CODE.search(call.name) for call in reader.program.calls)
        or any(re.search(rf"""["'/]{re.escape(name)}\.py["']""", cell.code) for cell in cells)
    )


def _import_from(reader: Reader, node: ast.ImportFrom, alias: ast.alias) -> None:
    module = _relative(reader, node) if node.level else _local(reader, node.module or "")
    name = alias.asname or alias.name
    if module and alias.name == "*":
        reader.scope.module.stars += module.stars
        for key, value in list(module.slots.items()):
            if not key.startswith("_"):
                reader.bind(key, value)
    elif module or node.level:
        reader.bind(name, member(reader, module, alias.name) if module else UNKNOWN)
    else:
        _record(reader, node, node.module or "", alias.name)
        dotted = f"{node.module}.{alias.name}"
        if alias.name == "*":
            reader.scope.module.stars.append(node.module or "")
        else:
            reader.bind(name, when_present(reader.patched.get(dotted, facts.constant(reader, dotted))))


def _relative(reader: Reader, node: ast.ImportFrom) -> Scope | None:
    folder = reader.scope.module.folder
    if folder is None or node.level > len(folder.parents):
        return None
    return _descend(reader, _load(reader, [folder, *folder.parents][node.level - 1]), node.module or "")


def _local(reader: Reader, dotted: str) -> Scope | None:
    top, _, rest = dotted.partition(".")
    found = _find_top(reader, top)
    if found and rest and _is_bare_folder(found) and not _find(reader, found, rest.partition(".")[0]):
        return None
    return _descend(reader, _load(reader, found), rest) if found else None


def _descend(reader: Reader, module: Scope, dotted: str) -> Scope:
    for part in filter(None, dotted.split(".")):
        inner = _find(reader, module.folder, part) if module.is_package and module.folder else None
        module = _load(reader, inner) if inner else Scope()
    return module


def _find_top(reader: Reader, name: str) -> Path | None:
    if name in ("os", "sys"):  # Loaded before any script starts.
        return None
    for entry in reader.search_path.items or (reader.program.sources[0].path.parent,):
        if not isinstance(entry, str | PurePath):
            reader.unread_folders = True
            continue
        folder = Path(os.path.normpath(os.path.join(reader.folder or "", entry)))
        if not os.path.isdir(folder):
            reader.unread_folders = True
        found = _find(reader, folder, name)
        if found and not (_is_bare_folder(found) and _loses_to_library(reader, found)):
            return found
    return None


def _is_bare_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.isfile(path / "__init__.py")


def _loses_to_library(reader: Reader, folder: Path) -> bool:
    """A folder with no __init__.py, such as the `wandb/` that wandb leaves behind, hides no package."""
    if folder.name in sys.stdlib_module_names or reader.world.target.provides(folder.name):
        return True
    holds_code = any(folder.glob("*.py")) or any(folder.glob("*/*.py"))
    return not holds_code and not any(folder in path.parents for path in reader.program.written_files)


def _find(reader: Reader, folder: Path, name: str) -> Path | None:
    file, package = folder / f"{name}.py", folder / name
    if os.path.isfile(package / "__init__.py"):
        return package
    if file in reader.program.written_files or os.path.isfile(file):
        return file
    return package if os.path.isdir(package) else None


def _load(reader: Reader, path: Path) -> Scope:
    if path not in reader.modules:
        is_package = path.suffix != ".py" or os.path.isdir(path)
        file = path / "__init__.py" if is_package else path
        scope = reader.modules[path] = Scope(folder=file.parent, is_package=is_package)
        scope.slots.update(__name__=path.stem, __file__=str(file))
        if source := source_at(reader, file):
            reader.run_source(source, scope)
    return reader.modules[path]


def source_at(reader: Reader, file: Path) -> Source | None:
    exists = file in reader.program.written_files or os.path.isfile(file)
    if exists and is_rewritten((*reader.world.writes, *reader.program.writes), file):
        reader.program.gaps.append((f"{file.name}, which the job may change before it uses it.", None))
        reader.flow.write(reader.environ.slots, OPEN, True)
        return None
    if file in reader.program.written_files or not os.path.isfile(file):
        return reader.program.written_files.get(file)
    try:
        return read_source(file)
    except InvalidJob as error:
        reader.program.gaps.append((error.message, None))
        return None
