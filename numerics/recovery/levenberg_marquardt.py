"""Levenberg–Marquardt training, for networks with at most a few hundred parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.student import Student, TrainingSet

# The weight of the penalty, in squared tolerances. A fit of p terms to k labels owes about p/k
# of its squared error to noise, which the student should not spend large weights to copy.
_PENALTY = 0.1
# Output weights cost less, since a near-polynomial needs large ones.
_OUTPUT_SHARE = 0.05
_PROBE = 0.1  # how far along a step its curvature is measured


@dataclass(frozen=True)
class Fit:
    """A student with its weighted errors, and its loss: their sum of squares plus the penalty."""

    student: Student
    errors: Floats
    loss: float


class Batch:
    """A weighted sample of the training rows, on which students are refined.

    Given a student's `errors`, it serves to find the last digits: it favours the rows that hold
    those errors, works in double precision and has a weaker penalty.
    """

    def __init__(
        self,
        training: TrainingSet,
        size: int,
        rng: np.random.Generator,
        errors: Floats | None = None,
    ) -> None:
        # Far rows are few but hold much of the error, so they are drawn more and weigh less.
        reach = np.einsum("ij,ij->i", training.x, training.x).astype(float) ** 2 + 1e-12
        emphasis = (training.y if errors is None else errors) ** 2 + 1e-30
        share = 0.5 + 0.25 * reach / reach.mean() + 0.25 * emphasis / emphasis.mean()
        chance = np.minimum(1, share * size / len(share))
        rows = rng.random(len(chance)) < chance
        self.training, self.precise = training, errors is not None
        self.x = np.ascontiguousarray(training.x[rows].T, float if self.precise else np.float32)
        self.y = training.y[rows]
        self.root_weights = ((chance[rows] * len(chance)) ** -0.5).astype(self.x.dtype)
        self.penalty = _PENALTY * training.tolerance**2 * (0.1 if self.precise else 1)

    def refine(self, student: Student, iterations: int) -> Fit:
        """Minimise gap² + penalty·log(1 + ‖θ‖²) over the trained parameters θ.

        The logarithm is weight decay with an unknown scale: it gives way where the teacher
        needs large weights.
        """
        fit, damping, slow_steps = self._score(student), 1e-6 if self.precise else 1e-3, 0
        for _ in range(iterations):
            jacobian, (theta, shares) = self._jacobian(fit.student), self._weights(fit.student)
            decay = self.penalty * shares / (1 + shares @ theta**2)
            curvature, gradient = jacobian @ jacobian.T, jacobian @ fit.errors + decay * theta
            # The output layer needs no damping where it is solved afresh at each step.
            damped = np.arange(len(theta)) < (student.W.size if self.precise else len(theta))
            for _ in range(10):
                factor, failed = dpotrf(curvature + np.diag(decay + damping * damped + 1e-13))
                if (
                    not failed
                    and (trial := self._step(fit, jacobian, gradient, factor)).loss < fit.loss
                ):
                    break
                damping *= 4
            else:
                break
            slow_steps = slow_steps + 1 if trial.loss > 0.999 * fit.loss else 0
            fit, damping = trial, damping / 4
            if slow_steps == 3 or fit.loss < (0.1 * self.training.tolerance) ** 2:
                break
        return fit

    def grow(self, student: Student, candidates: Floats, width: int) -> Student:
        """Add units up to `width`: one by one, the candidate that explains most."""
        W = np.vstack([student.W, candidates])
        gram, moment = self._output_equations(W, 0.1 * self.penalty)
        kept = list(range(len(student.a) + 1))
        while len(kept) <= width:
            through = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept])
            novelty = np.diag(gram) - np.sum(gram[kept] * through, axis=0)
            gain = (moment - moment[kept] @ through) ** 2 / np.maximum(novelty, 1e-30)
            gain[kept] = -1
            kept.append(int(np.argmax(gain)))
        return self._with_output(W[np.array(kept[1:]) - 1], 0.1 * self.penalty)

    def _step(self, fit: Fit, jacobian: Floats, gradient: Floats, factor: Floats) -> Fit:
        step = dpotrs(factor, gradient)[0]
        if not self.precise:
            return self._score(self._moved(fit.student, step))
        # Geodesic acceleration bends the step along the loss's narrow valley.
        change = self._score(self._moved(fit.student, _PROBE * step)).errors - fit.errors
        step += dpotrs(factor, jacobian @ (change / _PROBE + step @ jacobian) / _PROBE)[0]
        # Variable projection: the output layer is the best one for the new W.
        theta, shares = self._weights(fit.student)
        decay = self.penalty * _OUTPUT_SHARE / float(1 + shares @ theta**2)
        return self._score(self._with_output(self._moved(fit.student, step).W, decay))

    def _output_equations(self, W: Floats, ridge: float) -> tuple[Floats, Floats]:
        """The ridge equations of the output layer, for the constant and then each unit."""
        design = np.vstack([np.ones(len(self.y)), self._activate(W)[0]]) * self.root_weights
        gram = design @ design.T
        return gram + np.diag(ridge + 1e-13 * np.diag(gram)), design @ (self.y * self.root_weights)

    def _with_output(self, W: Floats, ridge: float) -> Student:
        output = np.linalg.solve(*self._output_equations(W, ridge))
        return Student(W, output[1:], float(output[0]))

    def _weights(self, student: Student) -> tuple[Floats, Floats]:
        """The trained weights θ, and each one's share in ‖θ‖²."""
        theta = np.concatenate([student.W.ravel(), student.a, [student.c]])
        shares = np.repeat([1, _OUTPUT_SHARE, 0], [student.W.size, len(student.a), 1])
        trained = self.training.parameters(len(student.a))
        return theta[:trained], shares[:trained]

    def _moved(self, student: Student, step: Floats) -> Student:
        size = student.W.size
        W = student.W - step[:size].reshape(student.W.shape)
        if self.training.strict:
            return Student(W, student.a)
        return Student(W, student.a - step[size:-1], student.c - float(step[-1]))

    def _activate(self, W: Floats) -> tuple[Floats, Floats]:
        return self.training.activate(W.astype(self.x.dtype) @ self.x)

    def _score(self, student: Student) -> Fit:
        output = student.a.astype(self.x.dtype) @ self._activate(student.W)[0] + student.c
        errors, (theta, shares) = (output - self.y) * self.root_weights, self._weights(student)
        loss = float(errors @ errors + self.penalty * np.log1p(shares @ theta**2))
        return Fit(student, errors, loss if np.isfinite(loss) else np.inf)

    def _jacobian(self, student: Student) -> Floats:
        """(parameters, rows): W's entries, and then a and c if they are trained."""
        (hidden, slope), size = self._activate(student.W), student.W.size
        jacobian = np.empty((self.training.parameters(len(student.a)), len(self.y)), self.x.dtype)
        slope *= student.a.astype(self.x.dtype)[:, None] * self.root_weights
        np.multiply(slope[:, None], self.x, out=jacobian[:size].reshape(*student.W.shape, -1))
        if not self.training.strict:
            jacobian[size:-1], jacobian[-1] = hidden * self.root_weights, self.root_weights
        return jacobian
