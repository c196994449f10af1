"""Read one input's entry, such as {"distribution": "uniform", "low": 0, "high": 1}."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.spaces.distributions import (
    Choice,
    Distribution,
    Integer,
    Normal,
    Truncated,
    Uniform,
)

_ENDS = ("low", "high")
_PARAMETERS = {
    "uniform": _ENDS,
    "log-uniform": _ENDS,
    "integer": _ENDS,
    "normal": ("mean", "sd", *_ENDS),
    "log-normal": ("mu", "sigma", *_ENDS),
    "levels": ("values", "weights"),
    "categories": ("values", "weights"),
    "constant": ("value",),
}


def parse_distribution(column: str, entry: object) -> Distribution:
    if not isinstance(entry, Mapping) or "distribution" not in entry:
        raise InputError(
            f"Input {column!r} names no distribution. Write, for example, "
            f'{column} = {{distribution = "uniform", low = 0, high = 1}}.'
        )
    given = dict(entry)
    name = str(given.pop("distribution"))
    try:
        if name not in _PARAMETERS or (name == "uniform" and given.keys() & {"loc", "scale"}):
            return _from_scipy(name, given)
        _check_names(name, given, _PARAMETERS[name])
        if name in ("levels", "categories", "constant"):
            return _choice(name, given)
        return _normal(name, given) if name.endswith("normal") else _range(name, given)
    except InputError as error:
        raise InputError(f"Input {column!r}: {error}") from None


def entry_of(frozen: Any) -> dict[str, Any]:
    """The entry for a frozen distribution, such as scipy.stats.weibull_min(2, scale=8)."""
    names = [*_shapes(frozen.dist), "loc", "scale"]
    return {"distribution": frozen.dist.name, **dict(zip(names, frozen.args, strict=False))} | dict(
        frozen.kwds
    )


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e308


def _check_names(name: str, given: Mapping[str, Any], expected: Sequence[str]) -> None:
    for unknown in sorted(given.keys() - set(expected)):
        raise InputError(f"{name} has no {unknown!r}. {suggest(unknown, expected)}")


def _numbers(given: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    if not all(is_number(given.get(name)) for name in names):
        raise InputError(f"give {' and '.join(names)} as finite numbers, with no quotes or units.")
    return [given[name] for name in names]


def _range(name: str, given: Mapping[str, Any]) -> Distribution:
    low, high = _numbers(given, _ENDS)
    if name == "integer":
        if low % 1 or high % 1 or low > high:
            raise InputError("integer needs whole numbers with low <= high. Correct them.")
        _check_length([int(low), int(high)])
        return Integer(int(low), int(high))
    is_log = name == "log-uniform"
    if not low < high or (is_log and low <= 0):
        remedy = 'For one value, use "constant".' if low == high else "Correct them."
        raise InputError(f"{name} needs {'0 < ' * is_log}low < high. {remedy}")
    return Uniform(float(low), float(high), log=is_log)


def _check_length(numbers: Sequence[Any]) -> None:
    whole = [number for number in numbers if isinstance(number, int)] or [0]
    if min(whole) < -(2**63) or max(whole) >= (2**63 if min(whole) < 0 else 2**64):
        raise InputError('integers must fit in 64 bits. Give longer ones as "categories".')


def _normal(name: str, given: Mapping[str, Any]) -> Distribution:
    centre, spread = _numbers(given, _PARAMETERS[name][:2])
    if spread <= 0:
        raise InputError(f"{name} needs {_PARAMETERS[name][1]} > 0. Correct it.")
    if not (ends := {end: given[end] for end in _ENDS if end in given}):
        return Normal(float(centre), float(spread), log=name == "log-normal")
    if name == "normal":
        return _from_scipy("norm", {"loc": centre, "scale": spread, **ends})
    return _from_scipy("lognorm", {"s": spread, "scale": math.exp(min(centre, 700)), **ends})


def _choice(name: str, given: Mapping[str, Any]) -> Choice:
    if name == "constant" and not isinstance(given.get("value"), int | float | str):
        raise InputError("give its value as a number, as text, or as true or false.")
    values = [given["value"]] if name == "constant" else given.get("values")
    are_categories = name == "categories" or isinstance(given.get("value"), bool | str)
    if not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
        raise InputError(f"give values as a list of distinct {name}.")
    if not are_categories:
        if not all(is_number(value) and not isinstance(value, bool) for value in values):
            raise InputError(f'{name} takes finite numbers. For anything else, use "categories".')
        if len(set(values)) < len(values):
            raise InputError("give each level once.")
        _check_length(values)
    weights = given.get("weights", [1] * len(values))
    if not (
        isinstance(weights, list)
        and len(weights) == len(values)
        and all(is_number(weight) and weight > 0 for weight in weights)
    ):
        raise InputError("give one positive weight for each value, or none.")
    total = sum(weights)
    plain = (value if isinstance(value, int | float) else str(value) for value in values)
    return Choice(tuple(plain), tuple(weight / total for weight in weights), are_categories)


def _shapes(family: Any) -> list[str]:
    return str(family.shapes or "").replace(",", " ").split()


def _from_scipy(name: str, given: dict[str, Any]) -> Truncated:
    from scipy import stats  # slow to import, and most spaces do without it

    kinds = (stats.rv_continuous, stats.rv_discrete)
    families = {key: each for key, each in vars(stats).items() if isinstance(each, kinds)}
    if name not in families:
        choices = [*_PARAMETERS, *families]
        raise InputError(
            f"no distribution {name!r}, here or in scipy.stats. {suggest(name, choices)}"
        )
    family = families[name]
    shapes = _shapes(family)
    scaling = ["loc", "scale"] if isinstance(family, stats.rv_continuous) else ["loc"]
    _check_names(name, given, [*shapes, *scaling, *_ENDS])
    if lacking := [shape for shape in shapes if shape not in given]:
        raise InputError(f"{name} needs {' and '.join(lacking)}, as scipy.stats.{name} does.")
    ends = {"low": -math.inf, "high": math.inf}
    ends |= {end: given.pop(end) for end in _ENDS if end in given and end not in shapes}
    try:
        with np.errstate(all="ignore"):
            law = Truncated(family(**given), float(ends["low"]), float(ends["high"]))
            is_valid = not math.isnan(law.law.support()[0]) and math.isfinite(law.law.median())
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{name} is not defined for these parameters. See scipy.stats.{name} for its rules."
        )
    if not (law.low <= law.high and law.mass > 0):
        raise InputError(
            f"it has no values between low = {law.low:g} and high = {law.high:g}. Correct them."
        )
    return law
