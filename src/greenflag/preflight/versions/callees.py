"""Names a program's calls as the data on releases names them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from greenflag.preflight.reading.program import Program
    from greenflag.preflight.reading.values import Call

_ON_A_CLASS = re.compile(r"(transformers|datasets)\.\w+(?:\.\w+)?")
_ON_AN_INSTANCE = re.compile(r"((?:transformers|datasets)\.[A-Z]\w*)\(\)\.(\w+)")
_TRANSFORMS = r"(?:\[\]|\.(?:map|filter|select|shuffle|sort|with_format|rename_columns?|remove_columns)\(\))*"
# The data may be a DatasetDict, whose `map` takes no keyword that a Dataset's lacks but these.
_MAPPING = re.compile(rf"datasets\.load_from_disk\(\){_TRANSFORMS}\.(map|filter)")
_ONLY_FOR_DICTS = {"cache_file_names", "with_split"}


def member_of(path: str) -> tuple[str, str] | None:
    """The class and the attribute in a path such as `transformers.Trainer().tokenizer`."""
    if match := _ON_AN_INSTANCE.fullmatch(path):
        return match[1], match[2]
    return None


def library_calls(program: Program) -> Iterator[tuple[Call, str]]:
    for call in program.calls:
        if not program.replaced.isdisjoint((f"{call.name}.__init__", call.name.replace("()", ""))):
            continue  # The script's own version may take anything.
        if member := member_of(call.name):
            yield call, ".".join(member)
        elif _ON_A_CLASS.fullmatch(call.name):
            yield call, call.name
        elif (match := _MAPPING.fullmatch(call.name)) and _ONLY_FOR_DICTS.isdisjoint(call.keywords):
            yield call, f"datasets.Dataset.{match[1]}"
