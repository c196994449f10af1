"""Minibatch training for wide networks: Adam in the eigenbasis of the gradient's covariance.

After "SOAP: Improving and Stabilizing Shampoo using Adam". Here the output layer is rotated by
the covariance of the hidden units.
"""

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.distill import Lesson, Student, solve_output

_BATCH_ROWS = 256
_RATE = 0.04
_DECAY = 0.3
_WARM_UP_STEPS = 50
_LONGEST_ROTATED_SIDE = 256


class _Axes:
    """The principal axes of a running covariance. A long side keeps its own axes."""

    def __init__(self, size: int) -> None:
        self.rotates = size <= _LONGEST_ROTATED_SIDE
        self.covariance = np.zeros((size, size) if self.rotates else 0, np.float32)
        self.axes = np.eye(len(self.covariance), dtype=np.float32)

    def observe(self, rows: Floats) -> None:
        if self.rotates:
            self.covariance += 0.1 * (rows.T @ rows - self.covariance)

    def refresh(self) -> None:
        if self.rotates and np.isfinite(self.covariance).all():
            self.axes = np.linalg.eigh(self.covariance)[1]

    def into(self, rows: Floats) -> Floats:
        return rows @ self.axes if self.rotates else rows

    def back(self, rows: Floats) -> Floats:
        return rows @ self.axes.T if self.rotates else rows


class _RotatedAdam:
    """Adam's step for a matrix, taken along the principal axes of its rows and columns."""

    def __init__(self, rows: int, columns: int) -> None:
        self.left, self.right = _Axes(rows), _Axes(columns)
        self.momentum = np.zeros((rows, columns), np.float32)
        self.variance = np.zeros((rows, columns), np.float32)
        self.steps = 0

    def refresh(self) -> None:
        momentum = self._back(self.momentum)
        self.left.refresh()
        self.right.refresh()
        self.momentum = self._into(momentum)

    def step(self, gradient: Floats) -> Floats:
        self.steps += 1
        rotated = self._into(gradient)
        self.momentum += 0.05 * (rotated - self.momentum)
        self.variance += max(0.01, 1 / self.steps) * (rotated * rotated - self.variance)
        return self._back(self.momentum / (np.sqrt(self.variance) + 1e-10))

    def _into(self, matrix: Floats) -> Floats:
        return self.right.into(self.left.into(matrix.T).T)

    def _back(self, matrix: Floats) -> Floats:
        return self.right.back(self.left.back(matrix.T).T)


def descend(lesson: Lesson, student: Student, steps: int, rng: np.random.Generator) -> Student:
    """Train for `steps` minibatches, with a rate that falls to zero, then solve the output."""
    width, columns = student.W.shape
    W = student.W.T.astype(np.float32, order="C")
    output = np.r_[student.a, student.c].astype(np.float32)
    first, second = _RotatedAdam(columns, width), _RotatedAdam(1, width + 1)
    design = np.ones((_BATCH_ROWS, width + 1), np.float32)
    refresh_every = 100 if max(columns, width) <= 128 else 250
    peak_rate = _RATE * min(1, (32 / columns) ** 0.5)
    # Decay matters only once there are enough weights to learn the rows by heart.
    decay = _DECAY * min(1, columns * min(width, 64) / len(lesson.y)) ** 2
    for step in range(steps):
        rows = rng.integers(len(lesson.y), size=_BATCH_ROWS)
        x = lesson.x.take(rows, axis=0)
        hidden, slope = lesson.activate(x @ W)
        errors = hidden @ output[:-1] + output[-1] - lesson.y[rows]
        gradient = ((x.T * errors) @ slope) * output[:-1]
        if step % 5 == 0:
            first.left.observe(gradient.T)
            first.right.observe(gradient)
        if step % 20 == 0:
            design[:, :-1] = hidden
            second.right.observe(design)
        if step % refresh_every == 0 or step in (10, 30):
            first.refresh()
            second.refresh()
        rate = peak_rate * min(1, (step + 1) / _WARM_UP_STEPS, 1.5 * (1 - step / steps))
        W -= rate * (first.step(gradient) + decay * W)
        if not lesson.strict:
            output -= 0.3 * rate * second.step(np.append(errors @ hidden, errors.sum())[None])[0]
    a = student.a if lesson.strict else output[:-1].astype(float)
    return solve_output(lesson, Student(W.T.astype(float), a, float(output[-1])))
