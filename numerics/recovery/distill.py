"""What the trainers share: the rows to imitate, and the network while it is being trained."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dposv

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.models.network import Activation, activate

_TILE_CELLS = 2**16
_MOST_SOLVED_UNITS = 2048


@dataclass(frozen=True)
class Student:
    """a·φ(Wx) + c, with W of shape (m, columns). Any bias is W's last column."""

    W: Floats
    a: Floats
    c: float = 0.0


@dataclass(frozen=True)
class Lesson:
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
    input_axes: Floats | None  # each input's direction in x, if x is rotated

    def activate(self, z: Floats) -> tuple[Floats, Floats]:
        return activate(z, self.activation, self.degree)

    def parameters(self, width: int) -> int:
        """How many numbers are trained in a network of this width."""
        return width * int(self.x.shape[1]) + (0 if self.strict else width + 1)

    def tiles(self, width: int) -> list[slice]:
        rows = max(128, _TILE_CELLS // max(width, self.x.shape[1]))
        return list(tiles(len(self.y), rows))

    def errors(self, student: Student) -> Floats:
        """The student's output less the teacher's, on every row."""
        outputs = [
            self.activate(self.x[tile] @ student.W.T)[0] @ student.a
            for tile in self.tiles(len(student.a))
        ]
        return np.concatenate(outputs) + student.c - self.y

    def gap(self, student: Student) -> float:
        """The RMS of the errors; infinite for a student that diverged."""
        gap = float(np.sqrt(np.mean(self.errors(student) ** 2)))
        return gap if np.isfinite(gap) else np.inf


def random_units(lesson: Lesson, count: int, rng: np.random.Generator) -> Floats:
    """(count, columns) weights whose pre-activations have about unit variance.

    With many inputs they start smaller, since training has to undo most of a random direction.
    """
    columns = lesson.x.shape[1]
    W = rng.normal(scale=min(columns**-0.5, 5 / columns), size=(count, columns))
    if not lesson.strict:
        W[:, -1] = 0.5 * rng.normal(size=count)
    return W


def widen(lesson: Lesson, student: Student, width: int, rng: np.random.Generator) -> Student:
    """Add random units with small output weights, up to `width`."""
    count = width - len(student.a)
    W = np.vstack([student.W, random_units(lesson, count, rng)])
    return Student(W, np.r_[student.a, 0.01 * rng.normal(size=count)], student.c)


def output_ridge(lesson: Lesson) -> float:
    """Stops a unit that is nearly silent on these rows from being loud on others."""
    return 1e-6 * lesson.tolerance**2 + 1e-13


def solve_output(lesson: Lesson, student: Student) -> Student:
    """The least-squares output layer for the student's hidden units, where that is allowed."""
    width = len(student.a)
    if lesson.strict or width > _MOST_SOLVED_UNITS:
        return student
    gram, moment = np.zeros((width + 1, width + 1), order="F"), np.zeros(width + 1)
    for tile in lesson.tiles(width):
        hidden, _ = lesson.activate(lesson.x[tile] @ student.W.T)
        design = np.column_stack([hidden, np.ones(len(hidden))])
        gram = dsyrk(1.0, design.T, beta=1.0, c=gram, overwrite_c=True)
        moment += lesson.y[tile] @ design
    diagonal = np.arange(width + 1)
    gram[diagonal, diagonal] *= 1 + 1e-13
    gram[diagonal, diagonal] += output_ridge(lesson) * len(lesson.y)
    _, output, failed = dposv(gram, moment, overwrite_a=True)
    if failed or not np.isfinite(output).all():
        return student
    return replace(student, a=output[:-1], c=float(output[-1]))
