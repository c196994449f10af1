"""W recovery: fit one two-layer network to a model's predictions on unlabeled rows."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from labelwise.numerics.arrays import Floats, Ints, RowFunction, stream
from labelwise.numerics.distill import Lesson, Student
from labelwise.numerics.errors import InputError, LabelwiseError, suggest
from labelwise.numerics.network import Activation, Network, soft_clip
from labelwise.numerics.recovery_rows import nearby_rows
from labelwise.numerics.recovery_search import probe, search

_FEWEST_ROWS = 8192
_MOST_ROWS = 24576
_MOST_CELLS = 10_000_000
_MOST_HELD_ROWS = 2048
_MOST_ROTATED_INPUTS = 1024
_TILE_ROWS = 1024
_CLIP = 5.0
_FAR = 6.0  # standard deviations, past which an input counts as heavy-tailed
# Tolerances as shares of the teacher's spread. A teacher below the finest is exact.
_FINEST_TOLERANCE = 1e-6
_DEFAULT_TOLERANCE = 3e-3


@dataclass(frozen=True)
class Recovery:
    """A network, and its RMS gap to the teacher on pool rows that it was not trained on.

    `relative_residual` is that gap over the teacher's standard deviation.
    """

    network: Network
    residual: float
    relative_residual: float


def recover_network(
    teacher: RowFunction,
    inputs: Floats,
    *,
    activation: Activation = "swish",
    width: int | None = None,
    strict: bool = False,
    degree: int = 2,
    tolerance: float | None = None,
    seed: int = 0,
) -> Recovery:
    """Fit a network to `teacher` on `inputs`, a (rows, d) uniform sample of the encoded pool.

    `tolerance` is the teacher's own RMSE, if known: training stops once the gap adds little to
    it. With `width=None` the network grows as needed. `strict` trains W alone, with no biases
    and with a fixed at ± one common scale. `degree` is that of the polynomial activation.
    """
    _check_options(inputs, activation, width, degree, tolerance)
    rng = stream(seed, "recovery")
    order = rng.permutation(len(inputs))
    held_count = min(_MOST_HELD_ROWS, max(1, len(inputs) // 6))
    held = inputs[order[:held_count]]
    # A single row has to serve for both training and measuring.
    rows = _training_rows(inputs, order[held_count:] if len(order) > 1 else order, rng)
    # A trial step may overflow; its loss is then infinite and the step is dropped.
    with threadpool_limits(1, "blas"), np.errstate(over="ignore", invalid="ignore"):
        answers, held_answers = _ask(teacher, rows), _ask(teacher, held)
        form = _Form(activation, degree, strict, tolerance)
        frame = _choose_frame(rows, answers, form, rng)
        network = frame.network(search(frame.lesson, frame.check, width, rng))
        residual = _rms(network.predict(held) - held_answers)
    return Recovery(network, residual, residual / _spread(np.r_[answers, held_answers]))


@dataclass(frozen=True)
class _Form:
    activation: Activation
    degree: int
    strict: bool
    tolerance: float | None


class _Frame:
    """The scaled coordinates in which students train, and the way back to a Network."""

    def __init__(self, rows: Floats, answers: Floats, form: _Form, clip: float) -> None:
        self.form, self.clip = form, clip
        self.offset = 0.0 if form.strict else float(answers.mean())
        self.scale = (_rms(answers) or 1.0) if form.strict else _spread(answers)
        x = self._rotate(rows)
        y = ((answers - self.offset) / self.scale).astype(np.float32)
        spread = _spread(answers)
        tolerance = form.tolerance or 0.0
        if tolerance < _FINEST_TOLERANCE * spread:
            tolerance = _DEFAULT_TOLERANCE * spread
        # The paper's a = ±1 is worth trying only for targets of about that size.
        scales = (2.0, 1 / self.scale) if 0.03 < self.scale < 30 else (2.0,)
        split = len(y) // 8
        self.lesson = Lesson(
            x[split:],
            y[split:],
            form.activation,
            form.degree,
            form.strict,
            min(tolerance, spread) / self.scale,
            scales,
        )
        self.check = replace(self.lesson, x=x[:split], y=y[:split])

    def _rotate(self, rows: Floats) -> Floats:
        """Clipped rows on their principal axes, less the axes along which no row varies.

        Training cannot pin down a weight along such an axis, yet an unseen category uses it.
        """
        tiles = [slice(start, start + _TILE_ROWS) for start in range(0, len(rows), _TILE_ROWS)]
        columns = rows.shape[1]
        self.centre = np.zeros(columns)
        if not self.form.strict:
            self.centre = sum(
                soft_clip(rows[t].astype(float), self.clip).sum(0) for t in tiles
            ) / len(rows)

        def centred(tile: slice) -> Floats:
            return soft_clip(rows[tile].astype(float), self.clip) - self.centre

        self.axes = None
        if columns <= _MOST_ROTATED_INPUTS:
            gram = np.zeros((columns, columns))
            for block in map(centred, tiles):
                gram += block.T @ block
            variances, axes = np.linalg.eigh(gram)
            self.axes = axes[:, variances >= 1e-10 * variances[-1]]
            columns = self.axes.shape[1]
        x = np.ones((len(rows), columns + (not self.form.strict)), np.float32)
        for tile in tiles:
            x[tile, :columns] = centred(tile) if self.axes is None else centred(tile) @ self.axes
        return x

    def network(self, student: Student) -> Network:
        width = len(student.a)
        W = student.W.T if self.form.strict else student.W.T[:-1]
        W = np.ascontiguousarray(W if self.axes is None else self.axes @ W)
        b = np.zeros(width) if self.form.strict else student.W[:, -1] - self.centre @ W
        a = student.a * self.scale * np.sqrt(width)
        c = student.c * self.scale + self.offset
        return Network(W, b, a, c, self.form.activation, self.form.degree, self.clip)


def _choose_frame(rows: Floats, answers: Floats, form: _Form, rng: np.random.Generator) -> _Frame:
    """Clip heavy-tailed inputs, unless the teacher is easier to follow without."""
    plain = _Frame(rows, answers, form, 0.0)
    if form.strict or max(rows.max(), -rows.min()) < _FAR:
        return plain
    clipped = _Frame(rows, answers, form, _CLIP)
    return min(clipped, plain, key=lambda frame: probe(frame.lesson, frame.check, rng))


def _training_rows(inputs: Floats, positions: Ints, rng: np.random.Generator) -> Floats:
    """Those pool rows in single precision, with made-up rows if they are few, shuffled."""
    most = min(_MOST_ROWS, max(1024, _MOST_CELLS // inputs.shape[1]))
    positions = positions[:most]
    rows = np.empty((max(len(positions), min(most, _FEWEST_ROWS)), inputs.shape[1]), np.float32)
    slots = rng.permutation(len(rows))
    real, made_up = slots[: len(positions)], slots[len(positions) :]
    for start in range(0, len(real), _TILE_ROWS):
        rows[real[start : start + _TILE_ROWS]] = inputs[positions[start : start + _TILE_ROWS]]
    if len(made_up):
        rows[made_up] = nearby_rows(rows[real], len(made_up), rng)
    return rows


def _ask(teacher: RowFunction, rows: Floats) -> Floats:
    tiles = (rows[start : start + _TILE_ROWS] for start in range(0, len(rows), _TILE_ROWS))
    answers = np.concatenate([teacher(tile.astype(float)) for tile in tiles], dtype=float)
    if not np.isfinite(answers).all():
        raise LabelwiseError(
            "The fitted model predicts NaN or infinity on or near the pool, so no network can "
            "follow it. Check the labels for extreme values, or choose a simpler family."
        )
    return answers


def _rms(values: Floats) -> float:
    peak = float(np.abs(values).max())  # dividing by it keeps the squares in range
    return peak and peak * float(np.sqrt(np.mean((values / peak) ** 2)))


def _spread(values: Floats) -> float:
    """The standard deviation; for values that differ by rounding alone, their size, or 1."""
    size, spread = _rms(values), _rms(values - values.mean())
    return spread if spread > 1e-14 * size else size or 1.0


def _check_options(
    inputs: Floats, activation: str, width: int | None, degree: int, tolerance: float | None
) -> None:
    if activation not in get_args(Activation):
        raise InputError(
            f"Unknown activation {activation!r}. {suggest(activation, get_args(Activation))}"
        )
    if width is not None and width < 1:
        raise InputError(f"The width is {width}. Give 1 or more, or none to have it chosen.")
    if activation == "polynomial" and degree < 1:
        raise InputError(f"The polynomial activation's degree is {degree}. Give 1 or more.")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"The tolerance is {tolerance}. Give an RMSE, or none if it is unknown.")
    if inputs.ndim != 2 or inputs.size == 0 or not np.isfinite(inputs).all():
        raise InputError("Recovery needs a table of finite numbers. Pass rows of the encoded pool.")
