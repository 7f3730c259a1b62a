from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from greenflag.preflight.findings import Edit
from greenflag.preflight.fixes.edits import Fix
from greenflag.preflight.registry import Reports, rule
from greenflag.preflight.versions.gaps import report_failure

if TYPE_CHECKING:
    from greenflag.preflight.reading.objects import Class, FunctionNode
    from greenflag.preflight.subject import Subject

# The method, what Trainer came to pass to it, and its position if it is not passed by name.
_GROWN = (
    ("compute_loss", "num_items_in_batch", None),
    ("training_step", "num_items_in_batch", 3),
    ("log", "start_time", 2),
)


@rule("override-outdated", family="Versions")
def override_outdated(subject: Subject) -> Reports:
    """A subclass of Trainer overrides a method without an argument that the target's Trainer passes to it.

    From transformers 4.46 `compute_loss` and `training_step` are given `num_items_in_batch`, and from 4.47
    `log` is given `start_time`. An older override fails at the first step.

    Bad:

        def compute_loss(self, model, inputs, return_outputs=False): ...

    Good:

        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None): ...

    With gradient accumulation, check how your loss is scaled: Trainer may no longer divide it by the number
    of steps. `--fix` adds the argument only where there is no accumulation.
    """
    for train in subject.program.calls_to("transformers.*Trainer().train"):
        own: Class | None = getattr(train.receiver, "subclass", None)
        if own is None:
            continue
        for name, added, position in _GROWN:
            method = own.methods.get(name)
            # Trainer calls `training_step`, and only its own version of that calls `compute_loss`.
            is_called = name != "compute_loss" or "training_step" not in own.methods
            if not (is_called and isinstance(method, ast.FunctionDef)) or _takes(method, added, position):
                continue
            if subject.target.accepts(f"transformers.Trainer.{name}", added):
                definer = next(each for each in own.lineage if name in each.slots)
                yield from report_failure(
                    train.site,
                    "TypeError",
                    definer.cell.line_span(method.lineno),
                    f"Trainer passes `{added}` to `{name}` in {subject.target.describe('transformers')}, and "
                    f"{definer.name}.{name} does not take it.",
                    f"add `{added}=None` to its parameters",
                    _add_parameter(definer, method, added, position) if _keeps_scale(subject, name) else (),
                )


def _takes(method: FunctionNode, name: str, position: int | None) -> bool:
    given = method.args
    if getattr(method, "decorator_list", None):
        return True
    if position is None:
        return bool(given.kwarg) or any(each.arg == name for each in (*given.args, *given.kwonlyargs))
    return bool(given.vararg) or len(given.posonlyargs) + len(given.args) > position


def _keeps_scale(subject: Subject, method: str) -> bool:
    settings = subject.program.calls_to("transformers.*TrainingArguments")
    return method == "log" or all(
        call.get("gradient_accumulation_steps", default=1) == 1 for call in settings
    )


def _add_parameter(own: Class, method: ast.FunctionDef, name: str, position: int | None) -> Fix:
    given = method.args
    if (
        given.vararg
        or given.kwonlyargs
        or given.kwarg
        or not given.args
        or position not in (None, len(given.args))
    ):
        return ()
    last = own.cell.span(given.defaults[-1] if given.defaults else given.args[-1])
    before = own.cell.span(given.args[-1])
    indent = before.excerpt[: before.column]
    end = replace(last, line=last.end_line, column=last.end_column)
    return (Edit(end, f", {name}=None" if indent.strip() else f",\n{indent}{name}=None"),)
