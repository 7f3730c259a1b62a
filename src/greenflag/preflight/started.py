"""Scripts that a job starts itself, as `!python train.py --epochs 1` does in a notebook."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from greenflag.errors import InvalidJob
from greenflag.jobs.arguments import to_arguments
from greenflag.preflight.reading import rewrites
from greenflag.preflight.reading.program import Command, Program
from greenflag.preflight.reading.reader import read_program
from greenflag.preflight.reading.shell_words import Simple, is_computed, simple_commands
from greenflag.preflight.reading.sources import read_source
from greenflag.preflight.reading.world import Sent
from greenflag.preflight.registry import Unchecked, unchecked
from greenflag.preflight.subject import Subject

_MAY_MAKE_FILES = re.compile(
    r"^\?|download|extract|unpack|copy|move|clone|retrieve|rename|link|write|export|convert|mount|exec"
)
_INSTALLS_PACKAGES = re.compile(
    r"(\S*python\S* -m |uv )?(pip3?|conda|mamba|apt(-get)?) (?!.*(-[et]|--target) )"
)


@dataclass(frozen=True)
class Start:
    command: Command
    line: Simple
    position: int
    """Of the script among the line's words."""

    @property
    def script(self) -> str:
        return self.line.words[self.position]

    @property
    def path(self) -> Path | None:
        if self.command.folder is None or is_computed(self.script):
            return None
        return Path(os.path.normpath(self.command.folder / self.script))


def starts(program: Program) -> Iterator[Start]:
    for command in program.commands:
        for line in simple_commands(command.text)[:1]:
            if (position := rewrites.started_script(line)) is not None:
                yield Start(command, line, position)


def started_scripts(subject: Subject) -> Iterator[Subject | Unchecked]:
    by_scripts: list[rewrites.Write] = []
    for start in starts(subject.program):
        if is_missing(subject, start):
            continue
        try:
            started = _subject(subject, start, by_scripts)
        except InvalidJob as problem:
            yield unchecked(
                f"The script that this command starts. {problem.message}", start.command.site.span
            )
        else:
            by_scripts += started.program.writes
            yield started


def is_missing(subject: Subject, start: Start) -> bool:
    """Whether the script is not in the job's folder, and nothing that ran before could have put it there."""
    program, command, path = subject.program, start.command, start.path
    if path is None or os.path.lexists(path) or not command.site.certain or program.gaps:
        return False
    if subject.job.platform != "local" and not path.is_relative_to(subject.world.folder):
        return False
    writes = program.writes[: command.writes]
    earlier = program.commands[: program.commands.index(command)]
    lines = (line for source in program.sources for cell in source.cells for line in cell.lines)
    return not (
        path in rewrites.known_files(writes)
        or rewrites.is_rewritten(writes, path)
        or not all(_makes_no_script(each.text) for each in earlier)
        or any(_MAY_MAKE_FILES.search(call.name) for call in program.calls[: command.order])
        or any(path.name in line and not rewrites.RUNNER.search(line) for line in lines)
    )


def _makes_no_script(text: str) -> bool:
    commands = simple_commands(text)
    return bool(commands) and all(
        rewrites.ONLY_LOOK.fullmatch(each.program) or _INSTALLS_PACKAGES.match(" ".join(each.words))
        for each in commands
    )


def _subject(outer: Subject, start: Start, by_scripts: list[rewrites.Write]) -> Subject:
    command, path = start.command, start.path
    if path is None or command.folder is None or not command.site.certain:
        raise InvalidJob("Whether it runs, or from where, is decided at run time.")
    writes = (*outer.program.writes[: command.writes], *by_scripts)
    if rewrites.is_rewritten(writes, path):
        raise InvalidJob(f"The job may write or change {path.name} first.")
    written = rewrites.known_files(writes)
    arguments = to_arguments(start.line.words[start.position + 1 :])
    sent = tuple(
        Sent(each.flag, None if any(map(is_computed, each.words)) else each.words, each.value, each.joined)
        for each in arguments
    )
    world = dataclasses.replace(
        outer.world,
        folder=command.folder,
        sent=sent,
        # A variable may expand to any number of flags.
        more_sent=any(each.words is None for each in sent),
        variables=dict(setting.partition("=")[::2] for setting in start.line.settings),
        inherited=command.variable,
        writes=writes,
        has_input=start.line.is_fed or command.has_input,
    )
    program = read_program(written.get(path) or read_source(path), world)
    return Subject(outer.job.replace(script=path, args=arguments), world, program, started=(outer, command))
