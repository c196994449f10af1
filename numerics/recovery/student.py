"""A student network while it is being trained, and the rows on which it imitates its teacher."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.models.network import Activation, activate

_MOST_SOLVED_UNITS = 2048


@dataclass(frozen=True)
class Student:
    """a·φ(Wx) + c, with W of shape (m, columns). Any bias is W's last column."""

    W: Floats
    a: Floats
    c: float = 0.0


@dataclass(frozen=True)
class TrainingSet:
    """Rows x (n, columns) and the teacher's scaled answers y (n,), in single precision.

    Unless `strict`, the last column of x is all ones. `tolerance` is in the units of y, and
    so are `output_scales`, the sizes at which a strict student may have its output layer fixed.
    """

    x: Floats
    y: Floats
    activation: Activation
    degree: int
    strict: bool
    tolerance: float
    output_scales: tuple[float, ...]
    input_axes: Floats | None  # each input's direction in x, if they were rotated

    def activate(self, z: Floats) -> tuple[Floats, Floats]:
        return activate(z, self.activation, self.degree)

    def hidden(self, student: Student, rows: slice) -> Floats:
        return self.activate(self.x[rows] @ student.W.T)[0]

    def parameters(self, width: int) -> int:
        """How many numbers are trained in a network of this width."""
        return width * int(self.x.shape[1]) + (0 if self.strict else width + 1)

    def errors(self, student: Student) -> Floats:
        """The student's output less the teacher's, on every row."""
        outputs = [self.hidden(student, tile) @ student.a for tile in tiles(len(self.y), 256)]
        return np.concatenate(outputs) + student.c - self.y

    def gap(self, student: Student) -> float:
        """The RMS of the errors, in tolerances; infinite for a student that diverged."""
        gap = float(np.sqrt(np.mean(self.errors(student) ** 2)))
        return gap / self.tolerance if np.isfinite(gap) else np.inf

    def solve_output(self, student: Student) -> Student:
        """The least-squares output layer for the student's hidden units, where that is allowed."""
        width = len(student.a)
        if self.strict or width > _MOST_SOLVED_UNITS:
            return student
        gram, moment = np.zeros((width + 1, width + 1)), np.zeros(width + 1)
        for tile in tiles(len(self.y), 1024):
            design = np.pad(self.hidden(student, tile), [(0, 0), (0, 1)], constant_values=1)
            gram += design.T @ design
            moment += self.y[tile] @ design
        # The ridge stops a unit that is nearly silent on these rows from being loud on others.
        ridge = (1e-6 * self.tolerance**2 + 1e-13) * len(self.y) + 1e-13 * gram.diagonal()
        _, output, failed = dposv(gram + np.diag(ridge), moment)
        if failed or not np.isfinite(output).all():
            return student
        return Student(student.W, output[:-1], float(output[-1]))
