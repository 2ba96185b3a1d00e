"""The dotted keys of a group of settings, and the types that they take."""

from collections.abc import Iterator
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel


def kinds_by_key(model: type[BaseModel], prefix: str = "") -> dict[str, set[type]]:
    """Return the types that each setting's single values may have, by dotted key. Sections are included."""
    found = {}
    for name, field in model.model_fields.items():
        found[prefix + name] = kinds = set(_types_in(field.annotation)) - {NoneType}
        for kind in kinds:
            if issubclass(kind, BaseModel):
                found |= kinds_by_key(kind, f"{prefix}{name}.")
    return found


def _types_in(annotation: Any) -> Iterator[type]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from map(type, arguments)
    elif origin:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _types_in(argument)
    elif isinstance(annotation, type):
        yield annotation
