"""`def`, `lambda` and `class`."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING, Any

from greenflag.preflight.reading.handover import freeze
from greenflag.preflight.reading.objects import (
    Bound,
    Class,
    Field,
    Function,
    FunctionNode,
    Instance,
    Passed,
    Scope,
)
from greenflag.preflight.reading.values import MISSING, UNKNOWN, Call, Keyword, Symbol

if TYPE_CHECKING:
    from greenflag.preflight.reading.reader import Reader

_KINDS = {
    "builtins.staticmethod": "staticmethod",
    "builtins.classmethod": "classmethod",
    "builtins.property": "property",
    "functools.cached_property": "property",
}
_TRANSPARENT = ("functools.", "torch.", "contextlib.", "abc.", "typing.")


def define_function(reader: Reader, node: FunctionNode) -> Any:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    pairs = [
        *zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    defaults = {name.arg: reader.evaluate(default) for name, default in pairs if default}
    scope = reader.scope.parent if reader.scope.is_class and reader.scope.parent else reader.scope
    result: Any = Function(node, scope, reader.cell, defaults)
    for written in reversed(getattr(node, "decorator_list", ())):
        decorator = reader.evaluate(written)
        path = decorator.path if isinstance(decorator, Symbol) else "?"
        if isinstance(decorator, Function | Bound | Class | Instance):
            result = reader.call(decorator, written, result)
        elif isinstance(result, Function) and path in _KINDS:
            result.kind = _KINDS[path]
        elif isinstance(result, Function) and not path.startswith(_TRANSPARENT):
            result.wrapped = True
            if path.endswith((".command()", ".callback()", ".command")) and not path.startswith("click."):
                reader.flow.perhaps(partial(reader.call, result, written))
    return result


def define_class(reader: Reader, node: ast.ClassDef) -> Class:
    parents = [reader.evaluate(base) for base in node.bases]
    scope = Scope(reader.scope, is_class=True)
    kind = Class(node.name, parents, scope.slots, reader.site(node), reader.cell)
    kind.is_dataclass = any("dataclass" in ast.unparse(each) for each in node.decorator_list)
    with reader.inside(scope, reader.cell):
        reader.run(node.body)
    for member in scope.slots.values():
        if isinstance(member, Function) and member.owner is None:
            member.owner = kind
    for statement in node.body if kind.is_dataclass else ():
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            _add_field(reader, kind, statement.target, ast.unparse(statement.annotation).strip("'\""))
    reader.program.classes.append(kind)
    _run_class_hooks(reader, kind, node)
    return kind


def _run_class_hooks(reader: Reader, kind: Class, node: ast.ClassDef) -> None:
    """The user's code that runs when a class is made, which is how registries fill."""
    from greenflag.preflight.reading.calls import call_value

    keywords = {
        each.arg: Keyword(reader.evaluate(each.value), reader.cell.span(each))
        for each in node.keywords
        if each.arg
    }
    if given := keywords.pop("metaclass", None):
        kind.metaclass = given.value
    meta = next((each.metaclass for each in kind.lineage if isinstance(each.metaclass, Class)), None)
    parts = [kind.name, tuple(kind.parents), UNKNOWN]
    hooks: list[tuple[Any, list[Any]]] = [(kind.member("__init_subclass__", after=kind), [kind])]
    if meta:
        hooks = [(meta.member("__new__"), [meta, *parts]), *hooks, (meta.member("__init__"), [kind, *parts])]
    for hook, args in hooks:
        if isinstance(hook, Function):
            call_value(reader, hook, Passed(node, args, dict(keywords)))
    for written in reversed(node.decorator_list):
        if isinstance(decorator := reader.evaluate(written), Function | Bound | Class | Instance):
            reader.call(decorator, written, kind)


def _add_field(reader: Reader, kind: Class, target: ast.Name, annotation: str) -> None:
    name = target.id
    default, aliases, factory = kind.slots.get(name, MISSING), (), None
    if isinstance(default, Call):
        declared, default = default, UNKNOWN
        del kind.slots[name]
        if declared.method in ("field", "HfArg"):
            if declared.get("init") is False:
                return
            factory = declared.get("default_factory")
            default = declared.get("default", None, UNKNOWN if factory else MISSING)
            metadata = declared.get("metadata")
            if isinstance(metadata, dict) and metadata.keys() & {"nargs", "action", "type"}:
                annotation = "Any"
            aliases = (
                declared.get("aliases") or (isinstance(metadata, dict) and metadata.get("aliases")) or ()
            )
        if isinstance(default, list | dict):
            default = UNKNOWN
    if "ClassVar" not in annotation:
        listed = freeze(reader, aliases, target)
        names = tuple(map(str, listed)) if isinstance(listed, list | tuple) else (str(listed),)
        factory = factory if isinstance(factory, Class) and factory.is_dataclass else None
        kind.own_fields[name] = Field(name, annotation, default, names, reader.site(target), factory)
