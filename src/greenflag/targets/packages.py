"""What pip leaves installed after a command, as far as that can be told without running it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from greenflag.targets.history import LIBRARIES, find_releases, known_releases
from greenflag.targets.release import Release
from greenflag.targets.requirements import Install
from greenflag.targets.versions import allows_python, exactly, only_version, within

Python = tuple[int, int] | None

# Installing one of these can move transformers and datasets too: the first kind up, the second either way.
_RAISES_THEM = re.compile(
    r"trl|sentence-transformers|liger-kernel|lighteval|lm-eval|evaluate|span-marker|mteb"
)
_MOVES_THEM = re.compile(
    r"unsloth.*|optimum.*|vllm|sglang|axolotl|llamafactory|autotrain-advanced|setfit|adapters|adapter-transformers"
    r"|autoawq|auto-gptq|gptqmodel|llmcompressor|simpletransformers|spacy-transformers|autogluon.*|ludwig|flair"
    r"|farm-haystack|allennlp|nemo-toolkit|ms-swift|gliner|colpali-engine|parler-tts|coqui-tts|ktrain|pylate"
)


@dataclass(frozen=True)
class Package:
    """The versions that an installed package may have, and the line that put it there."""

    specifier: SpecifierSet
    install: Install | None = None

    @property
    def version(self) -> Version | None:
        return only_version(self.specifier)


def possible_releases(library: str, package: Package | None, python: Python) -> tuple[Release, ...]:
    if package is None or not package.specifier:
        return ()
    if package.version:
        return find_releases(library, package.version)
    matching = [each for each in known_releases(library) if each.version in package.specifier]
    return tuple([each for each in matching if allows_python(each.python, python)] or matching)


def shared_bounds(releases: Sequence[Release]) -> dict[str, SpecifierSet]:
    """What all these releases depend on. A bound that differs among them is dropped."""
    each = [release.requires for release in releases]
    return {
        name: bound if all(other[name] == bound for other in each) else SpecifierSet()
        for name, bound in (each[0] if each else {}).items()
        if all(name in other for other in each)
    }


def with_dependencies(packages: Mapping[str, Package], python: Python) -> dict[str, Package]:
    """Add what transformers and datasets cannot be installed without."""
    implied: dict[str, Package] = {}
    for library in LIBRARIES:
        for name, bound in shared_bounds(possible_releases(library, packages.get(library), python)).items():
            implied[name] = Package(implied[name].specifier & bound if name in implied else bound)
    return {**implied, **packages}


def after(before: Mapping[str, Package], installs: Sequence[Install], python: Python) -> dict[str, Package]:
    """The packages after one pip call."""
    packages = dict(before)
    asked: dict[str, Package] = {}
    for install in installs:
        if install.name and install.uninstall:
            packages.pop(install.name, None)
        elif install.name and not install.problem:
            earlier = asked[install.name].specifier if install.name in asked else SpecifierSet()
            asked[install.name] = Package(earlier & install.specifier, install)
    for name, wanted in asked.items():
        packages[name] = _installed(name, before.get(name), wanted, python)
    arrivals = [each for each in installs if not (each.uninstall or each.no_deps or each.problem)]
    arrivals = [
        each for each in arrivals if not each.name or packages[each.name] is not before.get(each.name)
    ]
    for library in LIBRARIES:
        if (
            library in packages
            and library not in asked
            or packages.get(library) is before.get(library, False)
        ):
            limit = asked[library].specifier if library in asked else SpecifierSet()
            packages[library] = _unsettled(packages[library], limit, arrivals)
        cause = next((each for each in arrivals if each.name == library), None)
        if cause or (library in asked and not any(each.no_deps for each in installs)):
            bounds = shared_bounds(possible_releases(library, packages[library], python))
            for name in bounds.keys() - asked.keys():
                if name not in packages or not within(packages[name].specifier, bounds[name]):
                    packages[name] = Package(bounds[name])
        if packages.get(library) is not before.get(library):
            _forget_dependencies(packages, library, keep=asked, python=python)
    return packages


def _installed(name: str, current: Package | None, wanted: Package, python: Python) -> Package:
    assert wanted.install is not None
    if not wanted.install.is_from_index:
        is_main_branch = re.search(
            r"huggingface/(transformers|datasets)(\.git)?(@main)?(#|/?$)", wanted.install.text
        )
        if is_main_branch and name in LIBRARIES:
            return Package(SpecifierSet(f">={known_releases(name)[-1].version}"), wanted.install)
        return wanted
    if current and not wanted.install.upgrade and not wanted.version:
        fits = within(current.specifier, wanted.specifier)
        if fits:
            return current
        if fits is None:
            return Package(current.specifier & wanted.specifier, wanted.install)
    if current and current.version and wanted.version and current.version in wanted.specifier:
        return current
    if wanted.version:
        return Package(wanted.specifier, wanted.install)
    # An old package that was not in our list may be there all the same, and would be left alone.
    if current is None and not wanted.install.upgrade and name not in LIBRARIES:
        return wanted
    return Package(_newest(name, wanted.specifier, python), wanted.install)


def _newest(name: str, wanted: SpecifierSet, python: Python) -> SpecifierSet:
    known = known_releases(name)
    fitting = [each for each in known if each.version in wanted and allows_python(each.python, python)]
    if not fitting or python is None:
        return wanted
    return (
        wanted & SpecifierSet(f">={known[-1].version}")
        if fitting[-1] is known[-1]
        else exactly(fitting[-1].version)
    )


def _unsettled(package: Package, limit: SpecifierSet, arrivals: Sequence[Install]) -> Package:
    """A library that was not asked for by version, after packages that have bounds of their own on it."""
    for install in arrivals:
        if not only_version(limit) and (install.name is None or _MOVES_THEM.fullmatch(install.name)):
            return Package(limit, install)
    for install in arrivals:
        if not only_version(limit) and package.version and _RAISES_THEM.fullmatch(install.name or ""):
            return Package(limit & SpecifierSet(f">={package.version.public}"), install)
    return package


def _forget_dependencies(
    packages: dict[str, Package], library: str, keep: Mapping[str, Package], python: Python
) -> None:
    """Where the library's own version is open, so are those of the two packages that move with it."""
    package = packages.get(library)
    if package and not package.version and not (package.install and package.install.no_deps):
        bounds = shared_bounds(possible_releases(library, package, python))
        for name in {"tokenizers", "huggingface-hub"} & packages.keys() - keep.keys():
            packages[name] = Package(bounds.get(name, SpecifierSet()))
