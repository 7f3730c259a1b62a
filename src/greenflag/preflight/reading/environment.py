"""`os.environ` as the script sees it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from greenflag.preflight.reading.objects import OPEN
from greenflag.preflight.reading.program import VariableRead
from greenflag.preflight.reading.values import MISSING, UNKNOWN, either, maybe_missing, options_of
from greenflag.preflight.reading.world import World

if TYPE_CHECKING:
    from greenflag.preflight.reading.reader import Reader


def entry(world: World, variables: Mapping[Any, Any], name: Any) -> Any:
    """A variable's value; MISSING if it is unset, or among the options if it may be."""
    value = variables.get(name, MISSING)
    if not maybe_missing(value):
        return value
    inherited = UNKNOWN if OPEN in variables else world.inherited(str(name))
    before = [MISSING, UNKNOWN] if inherited is UNKNOWN else [MISSING if inherited is None else inherited]
    return either([*(option for option in options_of(value) if option is not MISSING), *before])


def _value(found: Any) -> Any:
    return None if found is MISSING else UNKNOWN if maybe_missing(found) else found


def note_read(reader: Reader, name: Any, found: Any, node: ast.AST, *, required: bool) -> None:
    reader.program.variable_reads.append(VariableRead(str(name), _value(found), required, reader.site(node)))


def snapshot(reader: Reader) -> Callable[[str], Any]:
    world, variables = reader.world, dict(reader.environ.slots)
    return lambda name: _value(entry(world, variables, name))
