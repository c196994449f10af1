"""Nested dataclasses as plain arrays under dotted names, and back."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray


def pack(value: Any, name: str, *, without: str = "") -> dict[str, NDArray[Any]]:
    if isinstance(value, tuple):
        parts = {str(place): part for place, part in enumerate(value)}
    elif is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        parts.pop(without, None)
    else:
        return {} if value is None else {name: np.asarray(value)}
    return {k: v for key, part in parts.items() for k, v in pack(part, f"{name}.{key}").items()}


def unpack(hint: Any, arrays: Mapping[str, NDArray[Any]], name: str, **given: Any) -> Any:
    """`hint` is the type that was packed, and `given` are those of its fields that were not."""

    def has(part: str) -> bool:
        return any(f"{key}.".startswith(f"{part}.") for key in arrays)

    if isinstance(hint, UnionType):
        return unpack(get_args(hint)[0], arrays, name) if has(name) else None
    if get_origin(hint) is tuple:
        parts = takewhile(has, (f"{name}.{place}" for place in count()))
        return tuple(unpack(get_args(hint)[0], arrays, part) for part in parts)
    if isinstance(hint, type) and is_dataclass(hint):
        hints, lacking = get_type_hints(hint), {field.name for field in fields(hint)} - set(given)
        return hint(
            **given, **{key: unpack(hints[key], arrays, f"{name}.{key}") for key in lacking}
        )
    return arrays[name].item() if hint in (bool, int, float, str) else arrays[name]
