"""The distribution of one input. Integers are drawn as integers, so that no digit is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from labelwise.numerics.arrays import Bools, Floats

# Floats or integers; for categories, the index of each one's level.
Values = NDArray[Any]
Scalar = bool | int | float | str

_BATCH = 4096


class Distribution(Protocol):
    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        """Fewer rows from the same generator are the first of more, so that a pool can grow."""

    def quantile(self, shares: Floats) -> Values:
        """The inverse of the cumulative distribution, for shares strictly between 0 and 1."""

    def admits(self, values: Values) -> Bools:
        """Which values lie within its range."""


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float
    log: bool = False

    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        if self.log:
            return np.exp(rng.uniform(math.log(self.low), math.log(self.high), rows))
        return rng.uniform(self.low, self.high, rows)

    def quantile(self, shares: Floats) -> Values:
        if self.log:
            return self.low ** (1 - shares) * self.high**shares
        return self.low + (self.high - self.low) * shares

    def admits(self, values: Values) -> Bools:
        return (values >= self.low) & (values <= self.high)


@dataclass(frozen=True)
class Normal:
    mean: float
    sd: float
    log: bool = False

    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        normal = rng.normal(self.mean, self.sd, rows)
        return np.exp(normal) if self.log else normal

    def quantile(self, shares: Floats) -> Values:
        normal: Floats = self.mean + self.sd * ndtri(shares)
        return np.exp(normal) if self.log else normal

    def admits(self, values: Values) -> Bools:
        return values > (0 if self.log else -np.inf)


@dataclass(frozen=True)
class Integer:
    """Both ends are included."""

    low: int
    high: int

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    @property
    def dtype(self) -> type[np.integer[Any]]:
        return np.int64 if self.high < 2**63 else np.uint64

    def nth(self, places: Values) -> Values:
        return np.asarray(places.astype(self.dtype) + self.dtype(self.low))

    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        return rng.integers(self.low, self.high, rows, dtype=self.dtype, endpoint=True)

    def quantile(self, shares: Floats) -> Values:
        return self.nth(np.floor(shares * self.count))

    def admits(self, values: Values) -> Bools:
        return np.asarray((values >= self.low) & (values <= self.high) & (values % 1 == 0))


@dataclass(frozen=True)
class Choice:
    """Categories, numeric levels or a constant."""

    values: tuple[Scalar, ...]
    shares: tuple[float, ...]
    are_categories: bool

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def levels(self) -> list[str]:
        return [str(value) for value in self.values]

    def nth(self, places: Values) -> Values:
        return places if self.are_categories else exact_array(self.values)[places]

    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        return self.nth(rng.choice(self.count, rows, p=self.shares))

    def quantile(self, shares: Floats) -> Values:
        order = np.argsort(self.nth(np.arange(self.count)))
        ends = np.cumsum(np.array(self.shares)[order])[:-1]
        return self.nth(order[np.searchsorted(ends, shares)])

    def admits(self, values: Values) -> Bools:
        return np.isin(values, self.nth(np.arange(self.count)))

    def place_of(self, value: object) -> int:
        """-1 if it is none of the values. 10, 10.0 and "10" are one category."""
        if str(value) in self.levels:
            return self.levels.index(str(value))
        numbers = [as_number(each) for each in self.values]
        number = as_number(value)
        return numbers.index(number) if number is not None and number in numbers else -1


@dataclass(frozen=True)
class Truncated:
    """A frozen distribution of scipy.stats between two ends, which may be infinite."""

    law: Any
    low: float
    high: float

    @property
    def is_discrete(self) -> bool:
        return hasattr(self.law, "pmf")

    @property
    def mass(self) -> float:
        start, stop, _ = self._tail_shares()
        return abs(stop - start)

    def _tail_shares(self) -> tuple[float, float, Any]:
        """The ends as shares of the nearer tail, where floats are precise, and the way back."""
        below = math.nextafter(self.low, -math.inf) if self.is_discrete else self.low
        if self.is_discrete and math.isfinite(below) and self.is_whole:
            below = math.ceil(self.low) - 1
        if self.law.cdf(below) > 0.5:
            return self.law.sf(below), self.law.sf(self.high), self.law.isf
        return self.law.cdf(below), self.law.cdf(self.high), self.law.ppf

    @property
    def is_whole(self) -> bool:
        return self.is_discrete and float(self.law.median()).is_integer()

    def draw(self, rows: int, rng: np.random.Generator) -> Values:
        # Most distributions have a sampler that is much faster than their quantile function.
        if self.mass < 0.05:
            return self.quantile(rng.random(rows))
        kept: list[Values] = []
        while sum(map(len, kept)) < rows:
            drawn = self.law.rvs(size=_BATCH, random_state=rng)
            kept.append(drawn[(drawn >= self.low) & (drawn <= self.high)])
        return np.concatenate(kept)[:rows]

    def quantile(self, shares: Floats) -> Values:
        start, stop, inverse = self._tail_shares()
        values: Values = np.clip(inverse(start + (stop - start) * shares), self.low, self.high)
        return values.astype(np.int64) if self.is_whole else values

    def admits(self, values: Values) -> Bools:
        low, high = self.law.support()
        within: Bools = (values >= max(low, self.low)) & (values <= min(high, self.high))
        return within & (self.law.pmf(values) > 0) if self.is_discrete else within


def exact_array(numbers: Sequence[Any]) -> Values:
    """Left to itself, NumPy turns a mix of short and 64-bit integers into floats."""
    is_unsigned = all(isinstance(n, int) and 0 <= n < 2**64 for n in numbers)
    return np.array(numbers, dtype=np.uint64 if is_unsigned and max(numbers) >= 2**63 else None)


def as_number(value: object) -> int | float | None:
    """A finite number, or text that spells one."""
    for kind in (int, float):
        try:
            number = kind(int(value) if isinstance(value, bool) else str(value))
        except ValueError:
            continue
        return number if abs(number) < math.inf else None
    return None
