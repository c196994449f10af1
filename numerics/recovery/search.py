"""Which widths and starts to try. Effort is counted in steps, so a seed fixes the result."""

from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.levenberg_marquardt import Batch, Fit
from labelwise.numerics.recovery.soap import descend
from labelwise.numerics.recovery.student import Student, TrainingSet
from labelwise.numerics.recovery.units import moved_copies, random_units, steep_units

# Gaps, in tolerances. An independent gap g adds about g²/2 to the teacher's relative error.
# The goal eases as the next step grows costlier.
_NEGLIGIBLE_GAP = 0.08
_NARROW_GOAL = 0.22
_WIDE_GOAL = 0.28
_CLONING_GOAL = 0.4
# Growth has levelled off once it gains less than this, in squared tolerances.
_NEGLIGIBLE_GAIN = 0.002
# A teacher that a small student follows this closely, in standard deviations, is smooth.
_SMOOTH_GAP = 0.02

_NARROW_WIDTHS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 36, 50)
_STRICT_WIDTHS = (2, 4, 8, 16)
_STAGES = ((32, 1500, 0.15), (64, 5000, _WIDE_GOAL), (80, 8000, _WIDE_GOAL))  # width, steps, goal
_CLONED_WIDTHS = (512, 2048)
_MOST_CLONED_COLUMNS = 64
_MOST_NARROW_PARAMETERS = 250
_MOST_POLISHED_PARAMETERS = 750
_BATCH_ROWS = 2500


@dataclass(frozen=True)
class Search:
    """Trains on `training` until the gap on `validation` is small, or the effort is spent."""

    training: TrainingSet
    validation: TrainingSet
    rng: np.random.Generator

    def of_any_width(self) -> Student:
        # Narrow comes first, since a wide student copies a fit's noise along with its signal.
        gap, best = self.validation.gap, self._grow_narrow()
        if gap(best) <= _NARROW_GOAL:
            return best
        wide = self._train_wide(None)
        for goal in (_WIDE_GOAL, 2 * _CLONING_GOAL):
            if gap(wide) > goal and self._is_smooth(wide):
                wide = self._polish(wide, extra_units=12)
        return min(best, self._clone(wide), key=gap)

    def of_width(self, width: int) -> Student:
        if self.training.parameters(width) > _MOST_NARROW_PARAMETERS:
            student = self._train_wide(width)
        else:
            student = self._fit_narrow(width).student
        if self.validation.gap(student) > _WIDE_GOAL and self._is_smooth(student):
            return self._polish(student, extra_units=0)
        return student

    def trial_gap(self) -> float:
        """The gap after a short training, by which to compare ways of presenting the rows."""
        return self.validation.gap(descend(self.training, self._widened(None, 24), 800, self.rng))

    def _batch(self) -> Batch:
        return Batch(self.training, _BATCH_ROWS, self.rng)

    def _grow_narrow(self) -> Student:
        """The first student that is close and that more units hardly improve, or else the best."""
        training, batch, gap = self.training, self._batch(), self.validation.gap
        best = Fit(self._widened(None, 1), np.empty(0), np.inf)
        for width in _STRICT_WIDTHS if training.strict else _NARROW_WIDTHS:
            if training.parameters(width) > _MOST_NARROW_PARAMETERS:
                break
            if training.strict or width == 1:
                fit = self._best_start(batch, width, 2 if training.strict else 1)
            else:
                fit = batch.refine(batch.grow(best.student, self._candidates(), width), 40)
            if best.loss - fit.loss > _NEGLIGIBLE_GAIN * training.tolerance**2:
                best = fit
            elif gap(best.student) <= 2 * _NARROW_GOAL:
                break
            if gap(best.student) <= _NEGLIGIBLE_GAP:
                break
        # The penalty may be all that keeps the student from its goal.
        for _ in range(3):
            if _NARROW_GOAL < gap(best.student) < 3 * _NARROW_GOAL and best.loss < np.inf:
                batch.penalty /= 3
                best = batch.refine(best.student, 15)
        return best.student

    def _fit_narrow(self, width: int) -> Fit:
        batch, starts = self._batch(), 8 if self.training.parameters(width) <= 100 else 4
        if self.training.strict or self.training.activation != "relu":
            return self._best_start(batch, width, starts)
        # The closest ReLU fit to a smooth teacher spends its few kinks on mimicking curvature, and
        # lands further from the truth. So kinks go where swish units go, unless that fits badly.
        swish = replace(self, training=replace(self.training, activation="swish"))
        batch.penalty *= 4
        guided = batch.refine(swish._fit_narrow(width).student, 40)
        direct = self._best_start(batch, width, starts)
        return direct if direct.loss < 0.7 * guided.loss else guided

    def _best_start(self, batch: Batch, width: int, count: int) -> Fit:
        """Escape local minima: train briefly from many starts, and finish the most promising."""
        if self.training.strict:
            outputs = islice(cycle(self._fixed_outputs(width)), 3 * count)
            starts = [
                Student(0.5 * random_units(self.training, width, self.rng), a) for a in outputs
            ]
        else:
            empty = Student(np.empty((0, self.training.x.shape[1])), np.empty(0))
            starts = [batch.grow(empty, self._candidates(), width) for _ in range(count)]
        fits = sorted((batch.refine(start, 12) for start in starts), key=lambda fit: fit.loss)
        return min((batch.refine(fit.student, 60) for fit in fits[:3]), key=lambda fit: fit.loss)

    def _train_wide(self, fixed_width: int | None) -> Student:
        """Ever longer trainings, each going on from the last, while they pay."""
        # With many inputs, a wider network would learn the rows by heart.
        widest = max(16, len(self.training.y) // (3 * self.training.x.shape[1]))
        best, least = None, np.inf
        for width, steps, goal in _STAGES:
            start = self._widened(best, fixed_width or min(width, widest))
            best = best or start
            student = descend(self.training, start, steps, self.rng)
            before, gap = least, self.validation.gap(student)
            if gap < least:
                best, least = student, gap
            if gap >= 0.98 * before or gap <= goal or self._is_smooth(best):
                break
        assert best is not None
        return best

    def _is_smooth(self, student: Student) -> bool:
        """Whether second-order steps would pay. ReLU's kinks defeat them."""
        return (
            not self.training.strict
            and self.training.activation != "relu"
            and self.training.parameters(len(student.a)) <= _MOST_POLISHED_PARAMETERS
            and self.validation.gap(student) * self.training.tolerance < _SMOOTH_GAP
        )

    def _polish(self, student: Student, *, extra_units: int) -> Student:
        """The last digits, for a teacher as exact as a smooth simulator's."""
        training, rng, errors = self.training, self.rng, self.training.errors(student)
        width = len(student.a) + extra_units
        size = training.parameters(width)
        batch = Batch(training, max(2000, 5 * size), rng, errors)
        candidates = [
            steep_units(training, errors, 300, rng),
            moved_copies(student.W, 300, 0.3, rng),
        ]
        # A step costs the cube of the number of parameters, so a larger student gets fewer.
        steps = int(np.clip(50 * (500 / size) ** 3, 15, 60))
        fit = batch.refine(batch.grow(student, np.vstack(candidates), width), steps)
        return min(student, training.solve_output(fit.student), key=self.validation.gap)

    def _clone(self, student: Student) -> Student:
        """Widen with slightly moved copies of the units, and solve the output layer.

        Differences between copies act as a unit's first and higher derivatives in its weights, so
        one linear solve gains what many more training steps would.
        """
        best, gap = student, self.validation.gap
        clonable = not self.training.strict and self.training.x.shape[1] <= _MOST_CLONED_COLUMNS
        for width in _CLONED_WIDTHS:
            if not clonable or gap(best) <= _CLONING_GOAL:
                break
            W = np.vstack(
                [student.W, moved_copies(student.W, width - len(student.a), 0.1, self.rng)]
            )
            cloned = self.training.solve_output(Student(W, np.zeros(width)))
            if gap(cloned) > 0.95 * gap(best):  # not worth its width
                break
            best = cloned
        return best

    def _candidates(self) -> Floats:
        sizes: Floats = self.rng.choice([0.5, 1, 2], (96, 1))
        return sizes * random_units(self.training, len(sizes), self.rng)

    def _widened(self, student: Student | None, width: int) -> Student:
        """Add random units with small output weights. A strict student has to start afresh."""
        count = width - (len(student.a) if student else 0)
        if self.training.strict and count:
            W = 0.5 * random_units(self.training, width, self.rng)
            return Student(W, self._fixed_outputs(width)[0])
        W, a = random_units(self.training, count, self.rng), 0.01 * self.rng.normal(size=count)
        if student is None:
            return Student(W, a)
        return Student(np.vstack([student.W, W]), np.r_[student.a, a], student.c)

    def _fixed_outputs(self, width: int) -> list[Floats]:
        """Output layers ±s/√m, the most even splits of signs first."""
        splits = sorted(range(width + 1), key=lambda positive: abs(positive - width / 2))[:24]
        signs = [np.where(np.arange(width) < positive, 1.0, -1.0) for positive in splits]
        return [s * each / np.sqrt(width) for each in signs for s in self.training.output_scales]
