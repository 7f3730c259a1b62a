"""Scripts that a job starts itself, as `!python train.py --epochs 1` does in a notebook."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from greenflag.errors import InvalidJob
from greenflag.jobs.arguments import to_arguments
from greenflag.preflight.reading.program import Command
from greenflag.preflight.reading.reader import read_program
from greenflag.preflight.reading.sources import read_source
from greenflag.preflight.reading.world import Sent
from greenflag.preflight.registry import Unchecked, unchecked
from greenflag.preflight.subject import Subject

_RUNNER = re.compile(r"(.*/)?(python[\d.]*|torchrun|accelerate|deepspeed)")
_SETTING = re.compile(r"(\w+)=(.*)")


def started_scripts(subject: Subject) -> Iterator[Subject | Unchecked]:
    for command in subject.program.commands:
        words = _words(command.text)
        runner = next((word for word in words if not _SETTING.fullmatch(word)), "")
        at = next((index for index, word in enumerate(words) if word.endswith(".py")), None)
        if at is None or not _RUNNER.fullmatch(runner) or "pip" in words[:at]:
            continue
        try:
            yield _subject(subject, command, words[: words.index(runner)], words[at], words[at + 1 :])
        except InvalidJob as problem:
            yield unchecked(f"The script that this command starts. {problem.message}", command.site.span)


def _words(text: str) -> list[str]:
    """The words of the first simple command."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return []
    end = next((index for index, word in enumerate(words) if word and not word.strip("();<>|&")), len(words))
    is_descriptor = 0 < end < len(words) and words[end].startswith(">") and words[end - 1] in ("1", "2")
    return words[: end - is_descriptor]


def _subject(outer: Subject, command: Command, settings: list[str], script: str, words: list[str]) -> Subject:
    if command.folder is None or not command.site.certain:
        raise InvalidJob("Whether it runs, or in which folder, is decided at run time.")
    path = Path(os.path.normpath(command.folder / script))
    source = outer.program.written_files.get(path) or read_source(path)
    arguments = to_arguments(words)
    is_computed = re.compile(r"[${`*]").search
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
        variables=dict(setting.partition("=")[::2] for setting in settings),
        inherited=command.variable,
    )
    program = read_program(source, world, outer.program.written_files)
    return Subject(outer.job.replace(script=path, args=arguments), world, program, started=(outer, command))
