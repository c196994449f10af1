"""The scaled coordinates in which students train, and the way back to a Network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.models.network import Activation, Network, soft_clip
from labelwise.numerics.recovery.distill import Lesson, Student

_TILE_ROWS = 1024
_MOST_ROTATED_INPUTS = 1024
# Tolerances as shares of the teacher's spread. A teacher below the finest is exact, which no
# network can match, so it gets the default too.
_FINEST_TOLERANCE = 1e-6
_DEFAULT_TOLERANCE = 3e-3


@dataclass(frozen=True)
class Request:
    """The form of network asked for, and the teacher's RMSE if it is known."""

    activation: Activation
    degree: int
    strict: bool
    tolerance: float | None


class Frame:
    """Rows and answers as a `lesson` to train on, and the first eighth of them as a `check`."""

    def __init__(self, rows: Floats, answers: Floats, request: Request, *, clip: float) -> None:
        self.request, self.clip = request, clip
        strict = request.strict
        self.offset = 0.0 if strict else float(answers.mean())
        self.scale = (rms(answers) or 1.0) if strict else spread(answers)
        self.centre: Floats = np.zeros(rows.shape[1])
        if not strict:
            self.centre = np.sum([tile.sum(0) for tile in self._tiles(rows)], 0) / len(rows)
        self.axes = self._principal_axes(rows)
        x = np.vstack([self._coordinates(tile) for tile in self._tiles(rows)])
        y = ((answers - self.offset) / self.scale).astype(np.float32)
        split = len(y) // 8
        self.lesson = Lesson(
            x=x[split:],
            y=y[split:],
            activation=request.activation,
            degree=request.degree,
            strict=strict,
            tolerance=_usable_tolerance(request.tolerance, spread(answers)) / self.scale,
            # The paper's a = ±1 is worth trying only for targets of about that size.
            output_scales=(2.0, 1 / self.scale) if 0.03 < self.scale < 30 else (2.0,),
            input_axes=self.axes,
        )
        self.check = replace(self.lesson, x=x[:split], y=y[:split])

    def network(self, student: Student) -> Network:
        """The same function, of encoded inputs and in the teacher's units."""
        request, width = self.request, len(student.a)
        W = student.W.T if request.strict else student.W.T[:-1]
        W = np.ascontiguousarray(W if self.axes is None else self.axes @ W)
        b = np.zeros(width) if request.strict else student.W[:, -1] - self.centre @ W
        a = student.a * self.scale * np.sqrt(width)
        c = student.c * self.scale + self.offset
        return Network(W, b, a, c, request.activation, request.degree, self.clip)

    def _tiles(self, rows: Floats) -> Iterator[Floats]:
        for tile in tiles(len(rows), _TILE_ROWS):
            yield soft_clip(rows[tile].astype(float), self.clip) - self.centre

    def _principal_axes(self, rows: Floats) -> Floats | None:
        """The axes along which the rows vary, unless there are too many inputs to find them.

        Training cannot pin down a weight along any other axis, yet an unseen category uses it.
        """
        columns = rows.shape[1]
        if columns > _MOST_ROTATED_INPUTS:
            return None
        gram = np.zeros((columns, columns))
        for tile in self._tiles(rows):
            gram += tile.T @ tile
        variances, axes = np.linalg.eigh(gram)
        return axes[:, variances >= 1e-10 * variances[-1]]

    def _coordinates(self, tile: Floats) -> Floats:
        x = (tile if self.axes is None else tile @ self.axes).astype(np.float32)
        return x if self.request.strict else np.pad(x, [(0, 0), (0, 1)], constant_values=1)


def rms(values: Floats) -> float:
    peak = float(np.abs(values).max())  # dividing by it keeps the squares in range
    return peak and peak * float(np.sqrt(np.mean((values / peak) ** 2)))


def spread(values: Floats) -> float:
    """The standard deviation; for values that differ by rounding alone, their size, or 1."""
    size, deviation = rms(values), rms(values - values.mean())
    return deviation if deviation > 1e-14 * size else size or 1.0


def _usable_tolerance(tolerance: float | None, deviation: float) -> float:
    if tolerance is None or tolerance < _FINEST_TOLERANCE * deviation:
        return _DEFAULT_TOLERANCE * deviation
    return min(tolerance, deviation)
