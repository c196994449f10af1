"""From a pool's raw columns to standardised model inputs.

A raw matrix holds numbers as they are, dates as days since 1970, categories as level indexes
(-1 for a level that the pool lacks) and missing cells as NaN.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Bools, Floats, Ints

Kind = Literal["number", "category", "date"]

_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_HASH_STEP = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class ColumnStatistics:
    """Per-column moments of some rows; `merge` joins them without cancellation."""

    rows: int
    present: Ints
    mean: Floats
    squares: Floats
    low: Floats
    high: Floats
    fractional: Bools
    fingerprint: NDArray[np.uint64]
    level_counts: Ints  # the levels of all category columns, end to end

    @classmethod
    def of(cls, raw: Floats, levels: Sequence[int]) -> Self:
        """`levels` is each column's number of levels, or 0."""
        columns = np.ascontiguousarray(raw.T)
        missing = np.isnan(columns)
        present = len(raw) - missing.sum(axis=1)
        filled = np.where(missing, 0.0, columns) if missing.any() else columns
        mean = filled.sum(axis=1) / np.maximum(present, 1)
        centred = filled - mean[:, None]
        centred[missing] = 0
        counts = [
            np.bincount(columns[j][~missing[j]].astype(np.int64), minlength=size)
            for j, size in enumerate(levels)
            if size
        ]
        return cls(
            rows=len(raw),
            present=present,
            mean=mean,
            squares=np.einsum("ij,ij->i", centred, centred),
            low=np.fmin.reduce(columns, axis=1),
            high=np.fmax.reduce(columns, axis=1),
            fractional=(filled != np.floor(filled)).any(axis=1),
            fingerprint=np.array([zlib.crc32(column) for column in columns], dtype=np.uint64),
            level_counts=np.concatenate([np.zeros(0, np.int64), *counts]),
        )

    def merge(self, later: Self) -> Self:
        present = self.present + later.present
        share = later.present / np.maximum(present, 1)
        shift = later.mean - self.mean
        return type(self)(
            rows=self.rows + later.rows,
            present=present,
            mean=self.mean + shift * share,
            squares=self.squares + later.squares + shift**2 * self.present * share,
            low=np.fmin(self.low, later.low),
            high=np.fmax(self.high, later.high),
            fractional=self.fractional | later.fractional,
            fingerprint=self.fingerprint * _HASH_STEP + later.fingerprint,
            level_counts=self.level_counts + later.level_counts,
        )


class Operation(IntEnum):
    """What an input takes from its column. The numbers are part of the stored format."""

    VALUE = 0
    LEVEL = 1
    MISSING = 2
    SINE = 3
    COSINE = 4


@dataclass(frozen=True)
class Encoding:
    """Input j is (operation_j(raw[:, source_j], parameter_j) − center_j) / scale_j.

    A missing cell or an unseen level gives 0, the pool's mean. An input is kept between `low` and
    `high`, which are infinite unless the pool has stray cells in its column.
    """

    source: Ints
    operation: Ints
    parameter: Floats
    center: Floats
    scale: Floats
    low: Floats
    high: Floats

    @property
    def width(self) -> int:
        return len(self.source)

    @property
    def clips(self) -> bool:
        return bool(np.isfinite(self.high).any())

    def __call__(self, raw: Floats) -> Floats:
        """Map (rows, columns) to (rows, width)."""
        inputs = self._unclipped(raw)
        return np.clip(inputs, self.low, self.high, out=inputs) if self.clips else inputs

    def clipped(self, raw: Floats) -> Bools:
        """(rows, width): which inputs lie beyond their limits."""
        if not self.clips:
            return np.zeros((len(raw), self.width), dtype=bool)
        inputs = self._unclipped(raw)
        return (inputs < self.low) | (inputs > self.high)

    def _unclipped(self, raw: Floats) -> Floats:
        inputs = np.take(raw, self.source, axis=1)
        if self.operation.any():
            level = self.operation == Operation.LEVEL
            codes = inputs[:, level]
            inputs[:, level] = np.where(codes >= 0, codes == self.parameter[level], np.nan)
            flag = self.operation == Operation.MISSING
            inputs[:, flag] = np.isnan(inputs[:, flag])
            for operation, wave in ((Operation.SINE, np.sin), (Operation.COSINE, np.cos)):
                cycle = self.operation == operation
                inputs[:, cycle] = wave(2 * np.pi * inputs[:, cycle] / self.parameter[cycle])
        inputs -= self.center
        inputs /= self.scale
        inputs[np.isnan(inputs)] = 0
        return inputs

    def with_usual_levels(self, raw: Floats) -> Floats:
        """Raw rows with the commonest level in place of any that the pool never had.

        A polynomial is arbitrary between the levels, where a mean would lie.
        """
        raw, levels = raw.copy(), self.operation == Operation.LEVEL
        for column in np.unique(self.source[levels]):
            own, codes = levels & (self.source == column), raw[:, column]
            may_be_missing = Operation.MISSING in self.operation[self.source == column]
            unseen = codes < 0 if may_be_missing else ~(codes >= 0)
            codes[unseen] = self.parameter[own][np.argmax(self.center[own])]
        return raw

    def without_first_levels(self) -> Self:
        """For a polynomial: no limits, and one level fewer of each category, in the same span."""
        keep = (self.operation != Operation.LEVEL) | (self.parameter != 0)
        kept = {name: array[keep] for name, array in self.to_arrays().items()}
        return type(self)(**kept | _no_limits(int(keep.sum())))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Format 1 has no limits."""
        arrays = _no_limits(len(arrays["source"])) | dict(arrays)
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})


def _no_limits(width: int) -> dict[str, NDArray[Any]]:
    return {"low": np.full(width, -np.inf), "high": np.full(width, np.inf)}


@dataclass(frozen=True)
class FittedEncoding:
    encoding: Encoding
    constant: list[int]
    duplicate_of: dict[int, int]


_Input = tuple[Operation, float, float, float]  # operation, parameter, center, scale


def fit_encoding(
    statistics: ColumnStatistics, kinds: Sequence[Kind], levels: Sequence[int]
) -> FittedEncoding:
    """Encode the first len(kinds) columns, leaving out those that carry nothing new."""
    inputs: list[tuple[int, Operation, float, float, float]] = []
    constant, duplicate_of = [], {}
    first_with: dict[tuple[int, float, Kind], int] = {}
    level_counts = np.split(statistics.level_counts, np.cumsum(levels))
    for column, kind in enumerate(kinds):
        own = _column_inputs(statistics, column, kind, level_counts[column])
        identity = (int(statistics.fingerprint[column]), float(statistics.mean[column]), kind)
        if not own:
            constant.append(column)
        elif first_with.setdefault(identity, column) != column:
            duplicate_of[column] = first_with[identity]
        else:
            inputs += [(column, *entry) for entry in own]
    table = np.array(inputs, dtype=np.float64).reshape(-1, 5).T
    source, operation = table[:2].astype(np.int64, order="C")
    parameter, center, scale = table[2:].copy()
    encoding = Encoding(source, operation, parameter, center, scale, **_no_limits(len(source)))
    return FittedEncoding(encoding, constant, duplicate_of)


def _column_inputs(
    statistics: ColumnStatistics, column: int, kind: Kind, level_counts: Ints
) -> list[_Input]:
    present = int(statistics.present[column])
    span = statistics.high[column] - statistics.low[column]
    inputs: list[_Input] = []
    if span > 0 and kind == "category":
        for level in np.flatnonzero(level_counts).tolist():
            inputs.append(_indicator(Operation.LEVEL, level, level_counts[level] / present))
    elif span > 0:
        deviation = np.sqrt(statistics.squares[column] / present) or span
        inputs.append((Operation.VALUE, 0, statistics.mean[column], deviation))
    if kind == "date":
        periods = [_YEAR, _WEEK, _DAY] if statistics.fractional[column] else [_YEAR, _WEEK]
        for period in periods:
            # A cycle that the pool hardly completes cannot be told from the trend.
            if span > 0.95 * period:
                waves = (Operation.SINE, Operation.COSINE)
                inputs += [(wave, period, 0, np.sqrt(0.5)) for wave in waves]
    if 0 < present < statistics.rows:
        inputs.append(_indicator(Operation.MISSING, 0, 1 - present / statistics.rows))
    return inputs


def _indicator(operation: Operation, parameter: float, share: float) -> _Input:
    return operation, parameter, share, np.sqrt(share * (1 - share))
