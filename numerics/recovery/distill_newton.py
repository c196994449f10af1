"""Levenberg–Marquardt training, for networks with at most a few hundred parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.distill import Lesson, Student, random_units

# The weight of the penalty, in squared tolerances. A fit of p terms to k labels owes about p/k
# of its squared error to noise, which the student should not spend large weights to copy.
_PENALTY = 0.1
# Output weights cost less, since a near-polynomial needs large ones.
_OUTPUT_SHARE = 0.05
_CANDIDATE_UNITS = 96


@dataclass(frozen=True)
class Fit:
    """A student with its loss: the mean squared gap plus the penalty."""

    student: Student
    loss: float


class Batch:
    """A weighted sample of a lesson's rows, on which students are refined."""

    def __init__(
        self, lesson: Lesson, size: int, rng: np.random.Generator, *, emphasis: Floats | None = None
    ) -> None:
        # Far rows are few but hold much of the error, so they are drawn more and weigh less.
        reach = np.einsum("ij,ij->i", lesson.x, lesson.x).astype(float) ** 2 + 1e-12
        share = 0.5 + 0.25 * reach / reach.mean()
        emphasis = lesson.y**2 if emphasis is None else emphasis
        share += 0.25 * emphasis / max(float(emphasis.mean()), 1e-30)
        chance = np.minimum(1, share * size / len(share))
        rows = rng.random(len(chance)) < chance
        self.lesson = lesson
        self.x = np.ascontiguousarray(lesson.x[rows].T)
        self.y = lesson.y[rows]
        self.root_weights = ((chance[rows] * len(chance)) ** -0.5).astype(np.float32)
        self.penalty = _PENALTY * lesson.tolerance**2

    def refine(self, student: Student, iterations: int) -> Fit:
        """Minimise gap² + penalty·log(1 + ‖θ‖²) over the trained parameters θ.

        The logarithm is weight decay with an unknown scale: it gives way where the teacher
        needs large weights.
        """
        fit, damping, slow_steps = self._score(student), 1e-3, 0
        for _ in range(iterations):
            curvature, gradient = self._normal_equations(fit.student)
            identity = np.eye(len(gradient))
            for _ in range(10):
                _, step, failed = dposv(curvature + damping * identity, gradient)
                if (
                    not failed
                    and (trial := self._score(self._moved(fit.student, step))).loss < fit.loss
                ):
                    break
                damping *= 4
            else:
                break
            gain = fit.loss - trial.loss
            slow_steps = slow_steps + 1 if gain < 1e-3 * fit.loss else 0
            fit, damping = trial, damping / 4
            if slow_steps == 3:
                break
        return fit

    def grow(self, student: Student, width: int, rng: np.random.Generator) -> Student:
        """Add the best of some random units, up to `width`."""
        pool = random_units(self.lesson, _CANDIDATE_UNITS, rng)
        pool *= rng.choice([0.5, 1, 2], size=(len(pool), 1))
        return self.adopt(student, pool, width)

    def adopt(self, student: Student, pool: Floats, width: int) -> Student:
        """Add units up to `width`: one by one, the row of `pool` that explains most."""
        W = np.vstack([student.W, pool])
        gram, moment = self._output_equations(W)
        kept = list(range(len(student.a) + 1))
        while len(kept) <= width:
            through = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept])
            novelty = np.diag(gram) - np.sum(gram[kept] * through, axis=0)
            gain = (moment - moment[kept] @ through) ** 2 / np.maximum(novelty, 1e-30)
            gain[kept] = -1
            kept.append(int(np.argmax(gain)))
        return _with_output(W, gram, moment, kept)

    def prune(self, student: Student, width: int) -> Student:
        """Drop units down to `width`: one by one, the unit that the others replace best."""
        gram, moment = self._output_equations(student.W)
        kept = list(range(len(gram)))
        while len(kept) > width + 1:
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
            cost = (inverse @ moment[kept]) ** 2 / np.diag(inverse)
            del kept[1 + int(np.argmin(cost[1:]))]
        return _with_output(student.W, gram, moment, kept)

    def _output_equations(self, W: Floats) -> tuple[Floats, Floats]:
        """The ridge equations of the output layer, for the constant and then each unit."""
        hidden, _ = self.lesson.activate(W.astype(np.float32) @ self.x)
        design = np.vstack([np.ones(len(self.y)), hidden]) * self.root_weights
        gram = design @ design.T
        gram += np.diag(0.1 * self.penalty + 1e-11 * np.diag(gram))
        return gram, design @ (self.y * self.root_weights)

    def _penalised(self, student: Student) -> tuple[Floats, Floats]:
        """The trained weights θ, and each one's share in ‖θ‖²."""
        if self.lesson.strict:
            return student.W.ravel(), np.ones(student.W.size)
        shares = np.repeat([1, _OUTPUT_SHARE], [student.W.size, len(student.a)])
        return np.concatenate([student.W.ravel(), student.a]), shares

    def _moved(self, student: Student, step: Floats) -> Student:
        size = student.W.size
        W = student.W - step[:size].reshape(student.W.shape)
        if self.lesson.strict:
            return Student(W, student.a)
        return Student(W, student.a - step[size:-1], student.c - float(step[-1]))

    def _forward(self, student: Student) -> tuple[Floats, Floats, Floats]:
        hidden, slope = self.lesson.activate(student.W.astype(np.float32) @ self.x)
        output = student.a.astype(np.float32) @ hidden + student.c
        return hidden, slope, (output - self.y) * self.root_weights

    def _score(self, student: Student) -> Fit:
        errors = self._forward(student)[2]
        theta, shares = self._penalised(student)
        loss = float(errors @ errors + self.penalty * np.log1p(shares @ theta**2))
        return Fit(student, loss if np.isfinite(loss) else np.inf)

    def _normal_equations(self, student: Student) -> tuple[Floats, Floats]:
        hidden, slope, errors = self._forward(student)
        size = student.W.size
        jacobian = np.empty((self.lesson.parameters(len(student.a)), len(errors)), np.float32)
        slope *= student.a.astype(np.float32)[:, None] * self.root_weights
        np.multiply(slope[:, None], self.x, out=jacobian[:size].reshape(*student.W.shape, -1))
        if not self.lesson.strict:
            jacobian[size:-1] = hidden * self.root_weights
            jacobian[-1] = self.root_weights
        curvature = (jacobian @ jacobian.T).astype(float)
        gradient = (jacobian @ errors).astype(float)
        theta, shares = self._penalised(student)
        decay, decayed = self.penalty * shares / (1 + shares @ theta**2), np.arange(len(theta))
        curvature[decayed, decayed] += decay
        gradient[decayed] += decay * theta
        return curvature, gradient


def _with_output(W: Floats, gram: Floats, moment: Floats, kept: list[int]) -> Student:
    output = np.linalg.solve(gram[np.ix_(kept, kept)], moment[kept])
    return Student(W[np.array(kept[1:]) - 1], output[1:], float(output[0]))
