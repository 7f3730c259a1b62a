"""The settings that belong to one platform: the [sagemaker], [kaggle] and [ray] tables of job.toml."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from greenflag.errors import InvalidJob


class SageMakerSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    role: str | None = None
    bucket: str | None = None
    instance: str | None = None
    image: str | None = None
    spot: bool = False
    max_hours: Annotated[float, msgspec.Meta(gt=0)] | None = None
    volume_gb: Annotated[int, msgspec.Meta(gt=0)] | None = None


class KaggleSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    accelerator: str | None = None
    internet: bool = True


class RaySettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    address: str | None = None


Settings = TypeVar("Settings", bound=msgspec.Struct)


def to_settings(kind: type[Settings], table: str, given: Settings | Mapping[str, Any] | None) -> Settings:
    if isinstance(given, kind):
        return given
    if isinstance(given, Mapping):
        refuse_unknown_keys(given, kind.__struct_fields__, f"[{table}]")
        given = {key: float(value) if isinstance(value, float) else value for key, value in given.items()}
    try:
        return msgspec.convert({} if given is None else given, kind)
    except msgspec.ValidationError as error:
        raise InvalidJob(f"A setting in [{table}] is wrong: {str(error).replace('$.', '')}.") from None


def refuse_unknown_keys(given: Iterable[str], known: Iterable[str], where: str) -> None:
    known = sorted(known)
    for key in given:
        if key not in known:
            raise InvalidJob(f"{where} has no setting called {key!r}.", help=suggest(str(key), known))


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
