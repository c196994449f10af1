"""Which widths and starts to try. Effort is counted in operations, so a seed fixes the result."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.distill import Lesson, Student, random_units, widen
from labelwise.numerics.distill_newton import Batch, Fit
from labelwise.numerics.distill_soap import descend

# Gaps, in tolerances. An independent gap g adds about g²/2 to the teacher's relative error.
_NARROW_GOAL = 0.3
_WIDE_GOAL = 0.2
_NEGLIGIBLE_GAP = 0.05
# Growth has levelled off once it gains less than this, in squared tolerances.
_NEGLIGIBLE_GAIN = 0.005

_NARROW_WIDTHS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26)
_STRICT_WIDTHS = (2, 4, 8, 16)
_WIDE_STAGES = ((32, 2000), (64, 4000), (64, 10000))  # width, steps
_MOST_NEWTON_PARAMETERS = 250
_BATCH_ROWS = 2500


def search(lesson: Lesson, check: Lesson, width: int | None, rng: np.random.Generator) -> Student:
    """Train on `lesson` until the gap on `check` is small enough, or the effort is spent."""
    batch = Batch(lesson, _BATCH_ROWS, rng)
    if width is not None:
        if lesson.parameters(width) <= _MOST_NEWTON_PARAMETERS:
            return _fit_narrow(batch, width, rng).student
        stages = [(width, steps) for _, steps in _WIDE_STAGES]
        return _fit_wide(lesson, check, stages, [], rng)
    narrow = _grow_narrow(batch, check, rng)
    if narrow and check.gap(narrow[-1]) <= _NARROW_GOAL * lesson.tolerance:
        return narrow[-1]
    return _fit_wide(lesson, check, list(_WIDE_STAGES), narrow, rng)


def probe(lesson: Lesson, check: Lesson, rng: np.random.Generator) -> float:
    """The gap after a short training, by which to compare ways of presenting the rows."""
    start = _start_wide(lesson, 24, rng)
    return check.gap(descend(lesson, start, _affordable(lesson, 24, 800), rng))


def _grow_narrow(batch: Batch, check: Lesson, rng: np.random.Generator) -> list[Student]:
    """Ever wider students, up to the first that is close and that more units hardly improve."""
    lesson = batch.lesson
    fits: list[Fit] = []
    for width in _STRICT_WIDTHS if lesson.strict else _NARROW_WIDTHS:
        if lesson.parameters(width) > _MOST_NEWTON_PARAMETERS:
            break
        if lesson.strict:
            fit = _fit_strict(batch, width, 6, rng)
        else:
            fit = batch.refine(
                batch.grow(fits[-1].student if fits else _empty(lesson), width, rng), 40
            )
        if (
            fits
            and fits[-1].loss - fit.loss < _NEGLIGIBLE_GAIN * lesson.tolerance**2
            and check.gap(fits[-1].student) <= _NARROW_GOAL * lesson.tolerance
        ):
            break
        fits.append(fit)
        if check.gap(fit.student) <= _NEGLIGIBLE_GAP * lesson.tolerance:
            break
    return [fit.student for fit in fits]


def _fit_narrow(batch: Batch, width: int, rng: np.random.Generator) -> Fit:
    """Leave local minima by adding spare units, training, and dropping the least useful."""
    lesson = batch.lesson
    if lesson.strict:
        return _fit_strict(batch, width, 24 if lesson.parameters(width) <= 100 else 8, rng)
    best = batch.refine(batch.grow(_empty(lesson), width, rng), 40)
    for attempt in range(8 if lesson.parameters(width) <= 100 else 3):
        if lesson.gap(best.student) <= _NEGLIGIBLE_GAP * lesson.tolerance:
            break
        start = best.student if attempt % 2 == 0 else _empty(lesson)
        spare = batch.refine(batch.grow(start, width + 2 - attempt % 2 * 2, rng), 20)
        fit = batch.refine(batch.prune(spare.student, width), 30)
        best = min(best, fit, key=lambda fit: fit.loss)
    return batch.refine(best.student, 60)


def _fit_strict(batch: Batch, width: int, starts: int, rng: np.random.Generator) -> Fit:
    """Train briefly from several fixed output layers, and finish the most promising."""
    lesson = batch.lesson
    fits = [
        batch.refine(Student(0.5 * random_units(lesson, width, rng), a), 12)
        for a in islice(cycle(_fixed_outputs(lesson, width)), starts)
    ]
    fits.sort(key=lambda fit: fit.loss)
    return min((batch.refine(fit.student, 60) for fit in fits[:3]), key=lambda fit: fit.loss)


def _fixed_outputs(lesson: Lesson, width: int) -> Iterator[Floats]:
    """Output layers ±s/√m, the most even splits of signs first."""
    splits = sorted(range(width + 1), key=lambda positive: abs(positive - width / 2))
    for positive in splits:
        signs = np.where(np.arange(width) < positive, 1.0, -1.0)
        for scale in lesson.output_scales:
            yield scale * signs / np.sqrt(width)


def _fit_wide(
    lesson: Lesson,
    check: Lesson,
    stages: list[tuple[int, int]],
    rivals: list[Student],
    rng: np.random.Generator,
) -> Student:
    """Train in ever longer stages, each going on from the last, and keep the closest student."""
    trained: list[Student] = []
    gaps: list[float] = []
    for width, steps in stages:
        if trained and (not lesson.strict or len(trained[-1].a) == width):
            start = widen(lesson, trained[-1], width, rng)
        else:
            start = _start_wide(lesson, width, rng)
        trained.append(descend(lesson, start, _affordable(lesson, width, steps), rng))
        gaps.append(check.gap(trained[-1]))
        stalled = len(gaps) > 1 and gaps[-1] > 0.98 * gaps[-2]
        if stalled or gaps[-1] <= _WIDE_GOAL * lesson.tolerance:
            break
    return min(rivals + trained, key=check.gap)


def _start_wide(lesson: Lesson, width: int, rng: np.random.Generator) -> Student:
    if lesson.strict:
        return Student(0.5 * random_units(lesson, width, rng), next(_fixed_outputs(lesson, width)))
    return widen(lesson, _empty(lesson), width, rng)


def _affordable(lesson: Lesson, width: int, steps: int) -> int:
    """Fewer steps for a network with so many weights that a step is slow."""
    cost = width * (lesson.x.shape[1] + 64)
    return max(steps // 10, int(steps * min(1, 8000 / cost)))


def _empty(lesson: Lesson) -> Student:
    return Student(np.empty((0, lesson.x.shape[1])), np.empty(0))
