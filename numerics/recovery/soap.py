"""Minibatch training for wide networks: Adam in the eigenbasis of the gradient's covariance.

After "SOAP: Improving and Stabilizing Shampoo using Adam". Here the output layer is rotated by
the covariance of the hidden units.
"""

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.student import Student, TrainingSet

_BATCH_ROWS = 256
_RATE = 0.04
_DECAY = 0.3
_WARM_UP_STEPS = 50
_LONGEST_ROTATED_SIDE = 256


class _RotatedAdam:
    """Adam's step for a matrix, taken along the principal axes of its rows and of its columns."""

    def __init__(self, *shape: int) -> None:
        # A long side keeps its own axes, since finding others would cost more than it gains.
        sides = [side for side in (0, 1) if shape[side] <= _LONGEST_ROTATED_SIDE]
        self.axes = {side: np.eye(shape[side], dtype=np.float32) for side in sides}
        self.covariances = {side: 0 * axes for side, axes in self.axes.items()}
        self.momentum, self.variance = np.zeros((2, *shape), np.float32)
        self.steps = 0

    def observe(self, matrix: Floats, sides: tuple[int, ...] = (0, 1)) -> None:
        for side in self.axes.keys() & sides:
            product = matrix.T @ matrix if side else matrix @ matrix.T
            self.covariances[side] += 0.1 * (product - self.covariances[side])

    def refresh(self) -> None:
        momentum = self._rotate(self.momentum, back=True)
        for side, covariance in self.covariances.items():
            if np.isfinite(covariance).all():
                self.axes[side] = np.linalg.eigh(covariance)[1]
        self.momentum = self._rotate(momentum)

    def step(self, gradient: Floats) -> Floats:
        self.steps += 1
        rotated = self._rotate(gradient)
        self.momentum += 0.05 * (rotated - self.momentum)
        self.variance += max(0.01, 1 / self.steps) * (rotated * rotated - self.variance)
        return self._rotate(self.momentum / (np.sqrt(self.variance) + 1e-10), back=True)

    def _rotate(self, matrix: Floats, *, back: bool = False) -> Floats:
        for side, axes in self.axes.items():
            turn = axes.T if back else axes
            matrix = matrix @ turn if side else turn.T @ matrix
        return matrix


def descend(
    training: TrainingSet, student: Student, steps: int, rng: np.random.Generator
) -> Student:
    """Train for `steps` minibatches, with a rate that falls to zero, then solve the output."""
    width, columns = student.W.shape
    # Fewer steps for a network with so many weights that a step is slow.
    steps = int(steps * np.clip(9000 / ((width + 24) * (columns + 64)), 0.1, 1))
    W = student.W.T.astype(np.float32, order="C")
    output = np.r_[student.a, student.c].astype(np.float32)
    first, second = _RotatedAdam(columns, width), _RotatedAdam(1, width + 1)
    design = np.ones((_BATCH_ROWS, width + 1), np.float32)
    refresh_every = 100 if max(columns, width) <= 128 else 250
    peak_rate = _RATE * min(1, (32 / columns) ** 0.5)
    # Decay matters only once there are enough weights to learn the rows by heart.
    decay = _DECAY * min(1, columns * min(width, 64) / len(training.y)) ** 2
    for step in range(steps):
        rows = rng.integers(len(training.y), size=_BATCH_ROWS)
        x = training.x.take(rows, axis=0)
        hidden, slope = training.activate(x @ W)
        errors = hidden @ output[:-1] + output[-1] - training.y[rows]
        gradient = (x.T @ (slope * errors[:, None])) * output[:-1]
        if step % 5 == 0:
            first.observe(gradient)
        if step % 20 == 0:
            design[:, :-1] = hidden
            second.observe(design, sides=(1,))
        if step % refresh_every == 0 or step in (10, 30):
            first.refresh()
            second.refresh()
        rate = peak_rate * min(1, (step + 1) / _WARM_UP_STEPS, 1.5 * (1 - step / steps))
        W -= rate * (first.step(gradient) + decay * W)
        if not training.strict:
            output -= 0.3 * rate * second.step(np.append(errors @ hidden, errors.sum())[None])[0]
    a = student.a if training.strict else output[:-1].astype(float)
    return training.solve_output(Student(W.T.astype(float), a, float(output[-1])))
