"""Splits a shell line into its simple commands."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field

_SETTING = re.compile(r"\w+=.*")
_COMPUTED = re.compile(r"[${`*?~]")
_DESCRIPTOR = re.compile(r"(?<=\s)[012](?=[<>])")
_PREFIXES = ("sudo", "time", "nohup", "then", "do", "else")


@dataclass
class Simple:
    """One program with its words. Its redirections are not among them."""

    settings: list[str] = field(default_factory=list)
    """The `NAME=value` words before the program."""
    words: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    is_fed: bool = False
    """A file, a here-document or a pipe is its standard input."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not word.startswith("-")]


def simple_commands(text: str) -> list[Simple]:
    """Nothing, if a quote is left open."""
    lexer = shlex.shlex(_DESCRIPTOR.sub("", text), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = iter(list(lexer))
    except ValueError:
        return []
    commands = [current := Simple()]
    for token in tokens:
        if not token or token.strip("();<>|&"):
            if not current.words and _SETTING.fullmatch(token):
                current.settings.append(token)
            elif current.words or token not in _PREFIXES:
                current.words.append(token)
        elif "<" in token:
            current.is_fed = next(tokens, "") != "/dev/null"
        elif ">" in token:
            target = next(tokens, "")
            current.outputs += [target] if not token.endswith("&") and target != "/dev/null" else []
        else:
            commands.append(current := Simple(is_fed=token in ("|", "|&")))
    return [each for each in commands if each.words or each.outputs]


def is_computed(word: str) -> bool:
    """Whether the shell or IPython puts something else in its place."""
    return bool(_COMPUTED.search(word))
