"""Hands each argument to argparse or click in the form that the script declared."""

from typing import Any, Callable, Dict, List, Optional

from . import notes
from .guard import Guard
from .patching import when_imported, wrap
from .spec import Argument, Spec

_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_SPELLINGS = {True: ("True", "true", "1"), False: ("False", "false", "0", "")}


def install(spec: Spec, guard: Guard) -> None:
    when_imported("argparse", _Argparse(spec, guard).patch)
    when_imported("click.core", lambda module: _patch_click(spec, module, "Command", "Group", "MultiCommand"))
    when_imported("typer.core", lambda module: _patch_click(spec, module, "TyperCommand", "TyperGroup"))


def _respell(spec: Spec, words: List[str], spell: Callable[[Argument], Optional[List[str]]]) -> List[str]:
    """`words`, with each boolean that we sent replaced by what `spell` makes of it."""
    words = list(words)
    for argument in spec.arguments:
        if not argument.flag or not argument.words or argument.words[0].lower() not in _TRUTH:
            continue
        joined = ["{}={}".format(argument.flag, argument.words[0]), *argument.words[1:]]
        for sent in ([argument.flag, *argument.words], joined):
            at = next((at for at in range(len(words)) if words[at : at + len(sent)] == sent), None)
            spelt = None if at is None else spell(argument)
            if at is not None and spelt is not None:
                words[at : at + len(sent)] = spelt
                break
    return words


def _switch(argument: Argument, opposite: Optional[str], has_positionals: bool) -> Optional[List[str]]:
    """The words for a flag that takes no value."""
    word, rest = argument.words[0], argument.words[1:]
    if word.isdigit() and has_positionals:
        return None
    if _TRUTH[word.lower()]:
        return [argument.flag, *rest]
    return [opposite, *rest] if opposite else rest


class _Argparse:
    def __init__(self, spec: Spec, guard: Guard) -> None:
        self._spec = spec
        self._guard = guard
        self._parsers: List[Any] = []  # the parser at work, then its subcommands' parsers
        flags = {argument.flag for argument in spec.arguments}
        sent = {word for argument in spec.arguments if argument.flag for word in argument.words}
        self._dashed_values = {word for word in sent - flags if word.startswith("-")}
        self._dashed_values = set() if "--" in sent else self._dashed_values

    def patch(self, module: Any) -> None:
        # The one method under parse_args, parse_known_args, their intermixed twins and HfArgumentParser.
        wrap(module, "ArgumentParser._parse_known_args", self._parse)
        wrap(module, "ArgumentParser._parse_optional", self._classify)
        wrap(module, "ArgumentParser.error", self._error)

    def _parse(
        self, original: Any, parser: Any, words: List[str], namespace: Any, *args: Any, **kwargs: Any
    ) -> Any:
        outermost = not self._parsers
        self._parsers.append(parser)
        try:
            spelt = _respell(self._spec, words, lambda argument: _spell(parser, namespace, argument))
            namespace, left = original(parser, spelt, namespace, *args, **kwargs)
            parsers = self._parsers
        finally:
            if outermost:
                self._parsers = []
        if outermost:
            self._report(parsers, words, left + getattr(namespace, "_unrecognized_args", []))
        return namespace, left

    def _report(self, parsers: List[Any], words: List[str], left: List[str]) -> None:
        given, unknown = ({str(word).partition("=")[0] for word in each} for each in (words, left))
        arguments = [argument for argument in self._spec.arguments if argument.flag in given]
        taken = [argument for argument in arguments if argument.flag not in unknown]
        surplus: Dict[str, List[str]] = {}
        for argument in taken:
            action = next(filter(None, (_action(parser, argument.flag) for parser in parsers)), None)
            room = {None: 1, "?": 1}.get(action.nargs, action.nargs) if action else None
            extra = argument.words[room:] if isinstance(room, int) and room > 0 else []
            if extra and all(word in left for word in extra):
                surplus[argument.flag] = extra
        if arguments:
            declared = [flag for parser in parsers for flag in parser._option_string_actions]
            self._guard.after_parse(declared, [argument.flag for argument in taken], surplus)

    def _classify(self, original: Any, parser: Any, word: str) -> Any:
        """argparse would take a value such as -1e-5 for a flag."""
        return None if word in self._dashed_values and self._guard.in_script else original(parser, word)

    def _error(self, original: Any, parser: Any, message: str) -> Any:
        cause = "The script refused its arguments: " + message
        notes.leave("hint", cause, self._guard.remedy_for(message))
        return original(parser, message)


def _action(parser: Any, flag: str) -> Any:
    actions = parser._option_string_actions
    if flag in actions or not parser.allow_abbrev:
        return actions.get(flag)
    matches = [action for name, action in actions.items() if name.startswith(flag)]
    return matches[0] if len(set(map(id, matches))) == 1 else None


def _spell(parser: Any, namespace: Any, argument: Argument) -> Optional[List[str]]:
    action = _action(parser, argument.flag)
    if action is None:
        return None
    if action.nargs != 0:
        return [argument.flag, *(_spell_value(action, word) for word in argument.words)]
    opposite = None
    if type(action).__name__ == "BooleanOptionalAction":
        negative = argument.flag.startswith("--no-")
        names = [name for name in action.option_strings if name.startswith("--")]
        opposite = next((name for name in names if name.startswith("--no-") != negative), None)
    name = argument.flag.lstrip("-").replace("-", "_")
    if action.const is False and action.dest == name and not name.startswith(("no_", "disable", "dont")):
        # `--shuffle` with store_false turns shuffling off, so it is false that passes the flag.
        argument = argument._replace(words=[str(not _TRUTH[argument.words[0].lower()]), *argument.words[1:]])
    words = _switch(argument, opposite, bool(parser._get_positional_actions()))
    if words is not None and argument.flag not in words and isinstance(action.const, bool):
        # Leaving the switch out is not enough when its default is on, or None.
        setattr(namespace, action.dest, not action.const)
    return words


def _spell_value(action: Any, word: str) -> str:
    """The spelling of true or false that this option's `type` reads rightly; for `type=bool` false is ""."""
    value = _TRUTH.get(word.lower())
    if value is None or (word.isdigit() and action.type is not bool):
        return word
    candidates = (word, *_SPELLINGS[value])
    if action.type in (None, str):
        return next((each for each in candidates if each in (action.choices or [word])), word)
    if type(action.type).__name__ == "FileType":  # Trying it would create files.
        return word
    for candidate in candidates:
        try:
            result = action.type(candidate)
        except Exception:
            continue
        # A type that makes something other than a truth value gets the word as it was sent.
        if result == value or not isinstance(result, int):
            return candidate
    return word


def _patch_click(spec: Spec, module: Any, *classes: str) -> None:
    def parse(original: Any, command: Any, context: Any, args: List[str]) -> Any:
        def spell(argument: Argument) -> Optional[List[str]]:
            for option in command.params:
                if getattr(option, "is_flag", False) and argument.flag in option.opts:
                    has_positionals = any(each.param_type_name == "argument" for each in command.params)
                    return _switch(argument, next(iter(option.secondary_opts), None), has_positionals)
            return None

        return original(command, context, _respell(spec, args, spell))

    for name in classes:
        if name in vars(module):
            wrap(module, name + ".parse_args", parse)
