"""The named distributions that a pool can be drawn from, and how many rows to draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, isfinite, log
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError, suggest

_PARAMETERS = {
    "uniform": ("low", "high"),
    "log-uniform": ("low", "high"),
    "normal": ("mean", "sd"),
    "log-normal": ("mu", "sigma"),
    "categories": ("values", "weights"),
}


@dataclass(frozen=True)
class Distribution:
    """For categories, `parameters` holds the probability of each of `levels`."""

    name: str
    parameters: tuple[float, ...]
    levels: tuple[str, ...] = ()

    def draw(self, rows: int, rng: np.random.Generator) -> Floats:
        """Categories are drawn as level indexes."""
        if self.levels:
            return rng.choice(len(self.levels), rows, p=self.parameters).astype(np.float64)
        first, second = self.parameters
        if self.name == "log-uniform":
            return np.exp(rng.uniform(log(first), log(second), rows))
        if self.name == "uniform":
            return rng.uniform(first, second, rows)
        normal = rng.normal(first, second, rows)
        return normal if self.name == "normal" else np.exp(normal)


def parse_distribution(column: str, entry: object) -> Distribution:
    """From a mapping such as {"distribution": "uniform", "low": 0, "high": 1}."""
    if not isinstance(entry, Mapping) or "distribution" not in entry:
        raise InputError(
            f"Input {column!r} names no distribution. Write, for example, "
            f'{column} = {{distribution = "uniform", low = 0, high = 1}}.'
        )
    name = str(entry["distribution"])
    if name not in _PARAMETERS:
        raise InputError(
            f"Input {column!r}: no distribution {name!r}. {suggest(name, _PARAMETERS)}"
        )
    expected = _PARAMETERS[name]
    for unknown in entry.keys() - {"distribution", *expected}:
        raise InputError(
            f"Input {column!r}: {name} has no {unknown!r}. {suggest(unknown, expected)}"
        )
    if name == "categories":
        return _categories(column, entry)
    first, second = (entry.get(parameter) for parameter in expected)
    if not (isinstance(first, int | float) and isinstance(second, int | float)):
        raise InputError(f"Input {column!r}: give {' and '.join(expected)} as numbers.")
    rule, holds = {
        "uniform": ("low < high", first < second),
        "log-uniform": ("0 < low < high", 0 < first < second),
    }.get(name, (f"{expected[1]} > 0", second > 0))
    if not (holds and isfinite(first) and isfinite(second)):
        raise InputError(
            f"Input {column!r}: {name} needs finite numbers with {rule}. Correct them."
        )
    return Distribution(name, (float(first), float(second)))


def _categories(column: str, entry: Mapping[str, Any]) -> Distribution:
    values = entry.get("values")
    if not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
        raise InputError(f"Input {column!r}: give values as a list of distinct categories.")
    weights = entry.get("weights", [1] * len(values))
    if not (
        isinstance(weights, list)
        and len(weights) == len(values)
        and all(isinstance(weight, int | float) and 0 < weight < np.inf for weight in weights)
    ):
        raise InputError(f"Input {column!r}: give one positive weight for each value, or none.")
    shares = tuple(weight / sum(weights) for weight in weights)
    return Distribution("categories", shares, tuple(map(str, values)))


def suggested_pool_size(condition_number: float, dimension: int, epsilon: float) -> int:
    """K log p + K/ε, with the constants that Lemmas F.1 and F.2 give at a tolerance of 1/2."""
    return ceil(condition_number * (12 * log(20 * dimension) + 2 / epsilon))
