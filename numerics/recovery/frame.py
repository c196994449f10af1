"""The scaled coordinates in which students train, and the way back to a Network."""

from dataclasses import dataclass, replace

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.models.network import Activation, Network, soft_clip
from labelwise.numerics.recovery.student import Student, TrainingSet

_MOST_ROTATED_INPUTS = 1024
# Tolerances as shares of the teacher's spread. A teacher below the finest is exact, which no
# network can match, so it gets the default too.
_FINEST_TOLERANCE = 1e-6
_DEFAULT_TOLERANCE = 3e-3


@dataclass(frozen=True)
class NetworkForm:
    """The form of network asked for, and the teacher's RMSE if it is known."""

    activation: Activation
    degree: int
    strict: bool
    tolerance: float | None


class Frame:
    """Rows and answers as a `training` set, but for the first eighth, the `validation` set."""

    def __init__(self, rows: Floats, answers: Floats, form: NetworkForm, *, clip: float) -> None:
        self.form, self.clip = form, clip
        strict = form.strict
        self.offset = 0.0 if strict else float(answers.mean())
        self.scale = (rms(answers) or 1.0) if strict else spread(answers)
        x = soft_clip(rows.astype(float), clip)
        self.centre = np.zeros(x.shape[1]) if strict else x.mean(axis=0)
        x -= self.centre
        self.axes = _principal_axes(x) if x.shape[1] <= _MOST_ROTATED_INPUTS else None
        x = (x if self.axes is None else x @ self.axes).astype(np.float32)
        x = x if strict else np.pad(x, [(0, 0), (0, 1)], constant_values=1)
        y = ((answers - self.offset) / self.scale).astype(np.float32)
        split = len(y) // 8
        self.training = TrainingSet(
            x=x[split:],
            y=y[split:],
            activation=form.activation,
            degree=form.degree,
            strict=strict,
            tolerance=_usable_tolerance(form.tolerance, spread(answers)) / self.scale,
            # The paper's a = ±1 is worth trying only for targets of about that size.
            output_scales=(2.0, 1 / self.scale) if 0.03 < self.scale < 30 else (2.0,),
            input_axes=self.axes,
        )
        self.validation = replace(self.training, x=x[:split], y=y[:split])

    def network(self, student: Student) -> Network:
        """The same function, of encoded inputs and in the teacher's units."""
        form, width = self.form, len(student.a)
        W = student.W.T if form.strict else student.W.T[:-1]
        W = np.ascontiguousarray(W if self.axes is None else self.axes @ W)
        b = np.zeros(width) if form.strict else student.W[:, -1] - self.centre @ W
        a = student.a * self.scale * np.sqrt(width)
        c = student.c * self.scale + self.offset
        return Network(W, b, a, c, form.activation, form.degree, self.clip)


def _principal_axes(x: Floats) -> Floats:
    """Training cannot pin down a weight along any other axis, yet an unseen category uses it."""
    variances, axes = np.linalg.eigh(x.T @ x)
    return axes[:, variances >= 1e-10 * variances[-1]]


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
