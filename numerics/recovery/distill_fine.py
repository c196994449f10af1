"""The last digits, in double precision, for a teacher as exact as a smooth simulator's."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.distill import Lesson, Student, output_ridge, solve_output
from labelwise.numerics.recovery.distill_newton import Batch

_CANDIDATES = 300
_RECRUITS = 12
_ROWS_PER_PARAMETER = 5
_PROBE = 0.1  # how far along a step its curvature is measured
_CLONE_SPREAD = 0.1


def recruit(lesson: Lesson, student: Student, rng: np.random.Generator) -> Student:
    """Add the few most useful of many candidate units."""
    errors = lesson.errors(student)
    pool = np.vstack([_steep_units(lesson, errors, rng), _copies(student.W, _CANDIDATES, 0.3, rng)])
    batch = Batch(lesson, 4000, rng, emphasis=errors**2)
    return solve_output(lesson, batch.adopt(student, pool, len(student.a) + _RECRUITS))


def clone(lesson: Lesson, student: Student, width: int, rng: np.random.Generator) -> Student:
    """Widen with slightly moved copies of the units, and solve the output layer.

    Differences between copies act as a unit's first and higher derivatives in its weights, so
    one linear solve gains what many more training steps would.
    """
    count = width - len(student.a)
    W = np.vstack([student.W, _copies(student.W, count, _CLONE_SPREAD, rng)])
    return solve_output(lesson, Student(W, np.r_[student.a, np.zeros(count)], student.c))


def polish(lesson: Lesson, student: Student, iterations: int, rng: np.random.Generator) -> Student:
    """Levenberg–Marquardt on W, with geodesic acceleration and the output solved at each step."""
    size = max(2000, _ROWS_PER_PARAMETER * lesson.parameters(len(student.a)))
    problem = _Projection(Batch(lesson, size, rng, emphasis=lesson.errors(student) ** 2))
    point, damping = problem.solve(student.W), 1e-6
    for _ in range(iterations):
        jacobian = problem.jacobian(point)
        curvature = jacobian @ jacobian.T
        for _ in range(12):
            trial = problem.step(point, jacobian, curvature, damping)
            if trial.loss < point.loss:
                break
            damping *= 3
        else:
            break
        point, damping = trial, damping / 3
        if point.loss < (0.1 * lesson.tolerance) ** 2:
            break
    return solve_output(lesson, Student(point.W, point.output[:-1], float(point.output[-1])))


def _steep_units(lesson: Lesson, errors: Floats, rng: np.random.Generator) -> Floats:
    """Units along single inputs that bend where the errors are largest.

    Gradient steps seldom find a feature that few rows show, such as a logarithm's steep end.
    """
    rows = rng.choice(len(errors), _CANDIDATES, p=errors**4 / np.sum(errors**4))
    slopes = rng.choice([-1, 1], len(rows)) * np.exp(rng.uniform(0.5, 4.5, len(rows)))
    axes = np.eye(lesson.x.shape[1] - 1) if lesson.input_axes is None else lesson.input_axes
    units: Floats = np.pad(slopes[:, None] * rng.choice(axes, len(rows)), [(0, 0), (0, 1)])
    units[:, -1] = -np.sum(units * lesson.x[rows], axis=1) - rng.uniform(0, 3, len(rows))
    return units


def _copies(W: Floats, count: int, spread: float, rng: np.random.Generator) -> Floats:
    """The units in turn, each moved at random, mostly along directions that the units use."""
    directions = W[:, :-1] / np.maximum(1, np.linalg.norm(W[:, :-1], axis=1, keepdims=True))
    _, sizes, axes = np.linalg.svd(directions, full_matrices=False)
    tilts = (rng.normal(size=(count, len(sizes))) * np.sqrt(sizes / sizes.sum())) @ axes
    moves = spread * np.column_stack([tilts, rng.normal(size=count)])
    return np.resize(W, moves.shape) + moves


@dataclass(frozen=True)
class _Point:
    """Hidden weights with their best output layer: a, then c."""

    W: Floats
    output: Floats
    design: Floats
    slope: Floats
    errors: Floats
    loss: float


class _Projection:
    """A batch's least-squares problem as a function of W alone (variable projection)."""

    def __init__(self, batch: Batch) -> None:
        self.lesson = batch.lesson
        self.x = batch.x.astype(float)
        self.root_weights = batch.root_weights.astype(float)
        self.y = batch.y * self.root_weights
        self.ridge = output_ridge(self.lesson)

    def solve(self, W: Floats) -> _Point:
        design, slope = self._design(W)
        factor, failed = dpotrf(design @ design.T + self.ridge * np.eye(len(design)))
        output = dpotrs(factor, design @ self.y)[0]
        errors = output @ design - self.y
        loss = np.inf if failed else float(errors @ errors + self.ridge * output @ output)
        return _Point(W, output, design, slope, errors, loss)

    def jacobian(self, point: _Point) -> Floats:
        """(parameters, rows): W's entries, then the output layer."""
        size = point.W.size
        jacobian = np.empty((size + len(point.output), len(self.y)))
        slope = point.slope * point.output[:-1, None] * self.root_weights
        np.multiply(slope[:, None], self.x, out=jacobian[:size].reshape(*point.W.shape, -1))
        jacobian[size:] = point.design
        return jacobian

    def step(self, point: _Point, jacobian: Floats, curvature: Floats, damping: float) -> _Point:
        """The point that a damped step reaches, or `point` itself if the damping is too weak."""
        size, shape = point.W.size, point.W.shape
        diagonal = np.repeat([damping, self.ridge], [size, len(point.output)])
        factor, failed = dpotrf(curvature + np.diag(diagonal), overwrite_a=True)
        if failed:
            return point
        gradient = jacobian @ point.errors
        gradient[size:] += self.ridge * point.output
        velocity = -dpotrs(factor, gradient)[0]
        near, _ = self._design(point.W + _PROBE * velocity[:size].reshape(shape))
        change = (point.output + _PROBE * velocity[size:]) @ near - self.y - point.errors
        bend = (change / _PROBE - velocity @ jacobian) / _PROBE
        move = velocity - dpotrs(factor, jacobian @ bend)[0]
        return self.solve(point.W + move[:size].reshape(shape))

    def _design(self, W: Floats) -> tuple[Floats, Floats]:
        hidden, slope = self.lesson.activate(W @ self.x)
        return np.vstack([hidden * self.root_weights, self.root_weights]), slope
