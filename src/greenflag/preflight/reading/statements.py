"""Statements: assignment, branches, loops and exceptions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from greenflag.preflight.reading import containers, definitions, handlers, imports, operators
from greenflag.preflight.reading.attributes import set_attribute
from greenflag.preflight.reading.flow import Leave, handles
from greenflag.preflight.reading.objects import Function, Instance, Items, Passed, Table
from greenflag.preflight.reading.values import MISSING, UNKNOWN, Call, Item, Parameter, Symbol

if TYPE_CHECKING:
    from greenflag.preflight.reading.reader import Reader

MAX_TURNS = 64


def execute(reader: Reader, node: ast.stmt) -> None:
    match node:
        case ast.Expr():
            reader.evaluate(node.value)
        case ast.Assign():
            value = reader.evaluate(node.value)
            for target in node.targets:
                assign(reader, target, value)
        case ast.AnnAssign() if node.value:
            assign(reader, node.target, reader.evaluate(node.value))
        case ast.AugAssign():
            _augment(reader, node)
        case ast.Import() | ast.ImportFrom():
            imports.execute(reader, node)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            reader.bind(node.name, definitions.define_function(reader, node))
        case ast.ClassDef():
            reader.bind(node.name, definitions.define_class(reader, node))
        case ast.If():
            operators.branch(
                reader, node.test, lambda: reader.run(node.body), lambda: reader.run(node.orelse)
            )
        case ast.For() | ast.AsyncFor():
            _for(reader, node)
        case ast.While():
            _while(reader, node)
        case ast.With() | ast.AsyncWith():
            _with(reader, node)
        case ast.Match():
            _match(reader, reader.evaluate(node.subject), node.cases)
        case ast.Return():
            value = reader.evaluate(node.value)
            if function := reader.flow.innermost("return"):
                function.results.append(value)
            raise Leave("return")
        case ast.Break() | ast.Continue():
            raise Leave(type(node).__name__.lower())
        case ast.Raise():
            _raise(reader, node)
        case ast.Assert():
            operators.branch(reader, node.test, lambda: None, lambda: stop(reader, node, "AssertionError"))
        case ast.Delete():
            for target in node.targets:
                assign(reader, target, MISSING)
        case ast.Global() | ast.Nonlocal():
            _declare(reader, node)
        case _ if hasattr(node, "handlers"):  # `try`, and from Python 3.11 `try` with `except*`
            _try(reader, node)


def assign(reader: Reader, target: ast.AST, value: Any) -> None:
    match target:
        case ast.Name():
            reader.bind(target.id, value)
        case ast.Attribute():
            set_attribute(reader, reader.evaluate(target.value), target, value)
        case ast.Subscript():
            container, key = reader.evaluate(target.value), reader.evaluate(target.slice)
            containers.set_item(reader, container, key, value, target.slice)
        case ast.Starred():
            assign(reader, target.value, value)
        case ast.Tuple() | ast.List():
            for element, part in zip(target.elts, _unpacked(target.elts, value), strict=True):
                assign(reader, element, part)


def stop(reader: Reader, node: ast.AST, exception: str) -> None:
    """The script raises here."""
    if reader.flow.undecided or handles(reader.flow.handlers, exception):
        raise Leave("raise", exception)
    reader.program.stops.append(reader.site(node))


def leave_program(reader: Reader, passed: Passed) -> None:
    status = passed.get("code", 0)
    if isinstance(status, Symbol) or not status:
        raise Leave("exit", "SystemExit" if isinstance(status, Symbol) else "")
    stop(reader, passed.node, "SystemExit")


def turns(reader: Reader, target: ast.AST, iterable: Any, body: Callable[[], None]) -> bool:
    """Read `body` for each item, or once for an unknown one. Says whether the items were known."""

    def turn(item: Any) -> None:
        with reader.flow.region("continue"):
            assign(reader, target, item)
            body()

    items = containers.items_of(iterable)
    limit = 1 if reader.is_hurried else 3 if isinstance(iterable, range) else MAX_TURNS
    if items is not None and len(items) <= limit:
        for item in items:
            turn(item)
        return True
    reader.flow.perhaps(lambda: turn(UNKNOWN), certain=bool(items) or not containers.may_be_empty(iterable))
    return False


def _unpacked(targets: list[ast.expr], value: Any) -> list[Any]:
    items = containers.items_of(value)
    star = next((index for index, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    if items is not None and star is not None and len(items) >= len(targets) - 1:
        end = len(items) - (len(targets) - star - 1)
        return [*items[:star], Items(items[star:end]), *items[end:]]
    if items is not None and len(items) == len(targets):
        return list(items)
    if star is None and isinstance(value, Call | Parameter):
        return [Item(value, index) for index in range(len(targets))]
    return [MISSING if value is MISSING else UNKNOWN] * len(targets)


def _augment(reader: Reader, node: ast.AugAssign) -> None:
    left, right = reader.evaluate(node.target), reader.evaluate(node.value)
    if isinstance(left, Table) and isinstance(node.op, ast.BitOr):
        containers.update(reader, left, right)
    elif isinstance(left, Items) and isinstance(node.op, ast.Add):
        containers.extend(reader, left, right)
    else:
        assign(reader, node.target, operators.binary(reader, node.op, left, right))


def _forget_counters(reader: Reader, loop: ast.stmt) -> None:
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            reader.step()
            if isinstance(reader.look_up(node.target.id), int | float):
                reader.bind(node.target.id, UNKNOWN)


def _for(reader: Reader, node: ast.For | ast.AsyncFor) -> None:
    iterable = reader.evaluate(node.iter)
    if isinstance(iterable, range) or containers.items_of(iterable) is None:
        _forget_counters(reader, node)
    with reader.flow.region("break"):
        turns(reader, node.target, iterable, lambda: reader.run(node.body))
        reader.run(node.orelse)


def _while(reader: Reader, node: ast.While) -> None:
    def turn() -> None:
        with reader.flow.region("continue"):
            _forget_counters(reader, node)
            reader.run(node.body)

    entered = operators.condition(reader, node.test)
    with reader.flow.region("break"):
        if entered is not False:
            reader.flow.perhaps(turn, certain=entered is True)
        reader.run(node.orelse)


def _with(reader: Reader, node: ast.With | ast.AsyncWith) -> None:
    suppressed: list[str] = []
    managers = []
    for item in node.items:
        manager = reader.evaluate(item.context_expr)
        suppressed += handlers.suppressed_by(reader, item.context_expr, manager)
        managers.append(manager)
        entered = manager if isinstance(manager, Call) else _call_own(reader, manager, "__enter__", node)
        if item.optional_vars:
            assign(reader, item.optional_vars, entered)

    def body() -> None:
        with reader.flow.region("raise", handlers=suppressed):
            reader.run(node.body)

    def leave(error: Any) -> None:
        for manager in reversed(managers):
            _call_own(reader, manager, "__exit__", node, error, error, error)

    try:
        if suppressed:
            reader.flow.perhaps(body, certain=True)
        else:
            body()
    except Leave:
        leave(UNKNOWN)
        raise
    leave(UNKNOWN if suppressed else None)


def _call_own(reader: Reader, owner: Any, name: str, node: ast.AST, *args: Any) -> Any:
    method = owner.kind.member(name) if isinstance(owner, Instance) and owner.kind else None
    return reader.call(method, node, owner, *args) if isinstance(method, Function) else UNKNOWN


def _match(reader: Reader, subject: Any, cases: list[ast.match_case]) -> None:
    for position, case in enumerate(cases):
        fits = _fits(reader, subject, case.pattern)
        if fits is False:
            continue
        for node in ast.walk(case.pattern):
            if name := getattr(node, "name", None):
                reader.bind(name, UNKNOWN)
        if fits and not case.guard:
            reader.run(case.body)
        else:
            rest = functools.partial(_match, reader, subject, cases[position + 1 :])
            reader.flow.fork(functools.partial(reader.run, case.body), rest)
        return


def _fits(reader: Reader, subject: Any, pattern: ast.pattern) -> bool | None:
    match pattern:
        case ast.MatchAs(pattern=None):
            return True
        case ast.MatchValue():
            return operators.compare(reader, ast.Eq(), subject, reader.evaluate(pattern.value))
        case ast.MatchOr():
            answers = [_fits(reader, subject, each) for each in pattern.patterns]
            return True if any(answers) else None if None in answers else False
    return None


def _raise(reader: Reader, node: ast.Raise) -> None:
    raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    name = handlers.class_name(raised)
    if name == "SystemExit":
        leave_program(reader, Passed(node, [reader.evaluate(each) for each in getattr(node.exc, "args", ())]))
    else:
        stop(reader, node, name)


def _declare(reader: Reader, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        home = reader.scope.module if isinstance(node, ast.Global) else reader.scope.parent
        while home and home.parent and name not in home.slots:
            home = home.parent
        if home:
            reader.scope.outer[name] = home


def _cannot_raise(statement: ast.stmt) -> bool:
    """Imports do not count here: one that may fail casts its own doubt."""
    simple = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant | ast.Name)
    return simple or isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass)


def _try(reader: Reader, node: Any) -> None:
    flow = reader.flow
    survived = handlers.survived(reader, node)
    is_safe = all(map(_cannot_raise, node.body))

    def body() -> None:
        nonlocal is_safe
        with flow.region("raise", handlers=survived) as region:
            try:
                reader.run(node.body)
            finally:
                is_safe = is_safe and not region.doubts
        if is_safe or not survived:
            reader.run(node.orelse)
        else:
            flow.fork(lambda: reader.run(node.orelse))

    def recover(handler: ast.ExceptHandler) -> None:
        if handler.name:
            reader.bind(handler.name, UNKNOWN)
        reader.run(handler.body)

    try:
        first = flow.attempt(body, certain=True)
        raised = first.leave.exception if first.leave and first.leave.kind == "raise" else None
        takers = (
            each for each in node.handlers if raised and handles(handlers.handled(reader, each), raised)
        )
        if taker := next(takers, None):
            first.leave = None
            flow.join([first])
            recover(taker)
        else:
            others = [] if is_safe else node.handlers
            flow.join([first, *(flow.attempt(functools.partial(recover, each)) for each in others)])
    except Leave:
        reader.run(node.finalbody)
        raise
    reader.run(node.finalbody)
