"""Expressions: what each kind of node evaluates to."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from greenflag.preflight.reading import containers, operators, pure
from greenflag.preflight.reading.attributes import get_attribute
from greenflag.preflight.reading.calls import call_value
from greenflag.preflight.reading.definitions import define_function
from greenflag.preflight.reading.objects import OPEN, Items, Passed, Scope, Table
from greenflag.preflight.reading.statements import assign, turns
from greenflag.preflight.reading.values import UNKNOWN, Keyword, Symbol, maybe_missing, when_present

if TYPE_CHECKING:
    from greenflag.preflight.reading.reader import Reader

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(reader: Reader, node: ast.AST) -> Any:
    match node:
        case ast.Name():
            return reader.look_up(node.id)
        case ast.Constant():
            return node.value
        case ast.Attribute():
            return get_attribute(reader, reader.evaluate(node.value), node.attr, node)
        case ast.Call():
            return call_value(reader, reader.evaluate(node.func), _passed(reader, node))
        case ast.Subscript():
            return containers.get_item(reader, reader.evaluate(node.value), reader.evaluate(node.slice), node)
        case ast.Slice():
            parts = [reader.evaluate(part) for part in (node.lower, node.upper, node.step)]
            return slice(*parts) if all(isinstance(part, int | None) for part in parts) else UNKNOWN
        case ast.Tuple() | ast.List() | ast.Set():
            items, complete = _spread(reader, node.elts)
            if isinstance(node, ast.Tuple):
                return tuple(items) if complete else UNKNOWN
            return Items(items if complete else None)
        case ast.Dict():
            return _dict(reader, node)
        case ast.JoinedStr():
            parts = [reader.evaluate(part) for part in node.values]
            return pure.apply("".join, parts)
        case ast.FormattedValue():
            return _formatted(reader, node)
        case ast.BinOp():
            return operators.binary(reader, node.op, reader.evaluate(node.left), reader.evaluate(node.right))
        case ast.UnaryOp():
            return operators.unary(reader, node)
        case ast.BoolOp():
            return operators.short_circuit(reader, node.values, isinstance(node.op, ast.Or))
        case ast.Compare():
            return operators.chain(reader, node)
        case ast.IfExp():
            return operators.branch(
                reader, node.test, lambda: reader.evaluate(node.body), lambda: reader.evaluate(node.orelse)
            )
        case ast.NamedExpr():
            assign(reader, node.target, value := reader.evaluate(node.value))
            return value
        case ast.Lambda():
            return define_function(reader, node)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return _comprehension(reader, node)
        case ast.Await():
            return reader.evaluate(node.value)
        case ast.Yield() | ast.YieldFrom():
            reader.evaluate(node.value)
            if function := reader.flow.innermost("return"):
                function.results.append(UNKNOWN)
                # The rest runs later, as after the body of a `with`, or never.
                if not function.doubts:
                    reader.flow.doubt("return")
    return UNKNOWN


def _spread(reader: Reader, nodes: list[ast.expr]) -> tuple[list[Any], bool]:
    """The values up to the first unknown `*`, and whether there was none."""
    values: list[Any] = []
    complete = True
    for node in nodes:
        if isinstance(node, ast.Starred):
            items = containers.items_of(reader.evaluate(node.value))
        else:
            items = (reader.evaluate(node),)
        complete = complete and items is not None and len(values) < pure.MAX_SIZE
        if complete and items:
            values += items
    return values, complete


def _passed(reader: Reader, node: ast.Call) -> Passed:
    args, complete = _spread(reader, node.args)
    passed = Passed(node, args, open=not complete)
    for keyword in node.keywords:
        value = reader.evaluate(keyword.value)
        if keyword.arg:
            passed.keywords[keyword.arg] = Keyword(
                value, reader.cell.span(keyword), True, keyword, reader.cell
            )
            continue
        table = containers.as_table(value)
        passed.open = passed.open or table.open
        for name, entry in table.entries():
            origin = table.origins.get(name) or Keyword(None, reader.cell.span(keyword.value))
            passed.keywords[str(name)] = Keyword(
                when_present(entry), origin.span, not maybe_missing(entry), origin.node, origin.cell
            )
    return passed


def _dict(reader: Reader, node: ast.Dict) -> Table:
    table = Table()
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(reader, table, reader.evaluate(value))
        else:
            containers.set_item(reader, table, reader.evaluate(key), reader.evaluate(value), key)
    return table


def _formatted(reader: Reader, node: ast.FormattedValue) -> Any:
    value, specification = reader.evaluate(node.value), reader.evaluate(node.format_spec) or ""
    if node.conversion != -1:
        value = pure.apply(str if node.conversion == ord("s") else repr, value)
    if isinstance(specification, Symbol) or pure.asks_for_width(specification):
        return UNKNOWN
    return pure.apply(format, value, specification)


def _comprehension(reader: Reader, node: Comprehension) -> Any:
    result = Table() if isinstance(node, ast.DictComp) else Items([])
    complete = True

    def produce() -> None:
        if isinstance(node, ast.DictComp):
            containers.set_item(
                reader, result, reader.evaluate(node.key), reader.evaluate(node.value), node.key
            )
        elif isinstance(result, Items):
            containers.extend(reader, result, (reader.evaluate(node.elt),))

    def loop(generator: ast.comprehension, inner: Callable[[], None]) -> Callable[[], None]:
        def body() -> None:
            if generator.ifs:
                operators.branch(reader, ast.BoolOp(ast.And(), generator.ifs), inner, lambda: None)
            else:
                inner()

        def run() -> None:
            nonlocal complete
            complete = turns(reader, generator.target, reader.evaluate(generator.iter), body) and complete

        return run

    run = produce
    for generator in reversed(node.generators):
        run = loop(generator, run)
    with reader.inside(Scope(reader.scope), reader.cell):
        run()
    if isinstance(result, Table):
        # A fix cannot rename a key that is computed.
        result.origins = {key: Keyword(None, origin.span) for key, origin in result.origins.items()}
        if not complete:
            result.slots[OPEN] = True
    elif isinstance(node, ast.SetComp):
        return pure.apply(set, result)
    return result
