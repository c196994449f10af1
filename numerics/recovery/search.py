"""Which widths and starts to try. Effort is counted in operations, so a seed fixes the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.distill import Lesson, Student, random_units, widen
from labelwise.numerics.recovery.distill_fine import clone, polish, recruit
from labelwise.numerics.recovery.distill_newton import Batch, Fit
from labelwise.numerics.recovery.distill_soap import descend

# Gaps, in tolerances. An independent gap g adds about g²/2 to the teacher's relative error.
# The goal eases as the next step grows costlier.
_NARROW_GOAL = 0.22
_FINAL_GOAL = 0.28
_STAGE_GOALS = (0.15, _FINAL_GOAL, _FINAL_GOAL)
_CLONING_GOAL = 0.4
_CLONING_REACH = 0.75  # cloning about halves a gap
_NEGLIGIBLE_GAP = 0.08
# Growth has levelled off once it gains less than this, in squared tolerances.
_NEGLIGIBLE_GAIN = 0.002
# A teacher that a small student follows this closely, in standard deviations, is smooth.
_SMOOTH_GAP = 0.02

_NARROW_WIDTHS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 36, 50)
_STRICT_WIDTHS = (2, 4, 8, 16)
_STAGE_WIDTHS = (32, 64, 80)
_STAGE_STEPS = (1500, 5000, 8000)
_CLONED_WIDTHS = (512, 1536)
_WIDEST = 2048
_MOST_CLONED_COLUMNS = 64
_MOST_NEWTON_PARAMETERS = 250
_MOST_POLISHED_PARAMETERS = 750
_BATCH_ROWS = 2500


def search(lesson: Lesson, check: Lesson, width: int | None, rng: np.random.Generator) -> Student:
    """Train on `lesson` until the gap on `check` is small enough, or the effort is spent."""
    batch = Batch(lesson, _BATCH_ROWS, rng)
    if width is not None:
        return _fixed_width(batch, check, width, rng)
    # Narrow comes first, since a wide student copies a fit's noise along with its signal.
    narrow = _grow_narrow(batch, check, rng)
    if narrow is None:
        return _grow_wide(lesson, check, rng)
    narrow = _loosened(batch, check, narrow)
    if _within(check, narrow, _NARROW_GOAL):
        return narrow
    return min(narrow, _grow_wide(lesson, check, rng), key=check.gap)


def probe(lesson: Lesson, check: Lesson, rng: np.random.Generator) -> float:
    """The gap after a short training, by which to compare ways of presenting the rows."""
    start = _start_wide(lesson, 24, rng)
    return check.gap(descend(lesson, start, _affordable(lesson, 24, 800), rng))


def _within(check: Lesson, student: Student, tolerances: float) -> bool:
    return check.gap(student) <= tolerances * check.tolerance


def _fixed_width(batch: Batch, check: Lesson, width: int, rng: np.random.Generator) -> Student:
    lesson = batch.lesson
    if lesson.parameters(width) <= _MOST_NEWTON_PARAMETERS:
        kinked = lesson.activation == "relu" and not lesson.strict
        student = (_fit_kinked if kinked else _fit_narrow)(batch, width, rng).student
    else:
        student = _descend_in_stages(lesson, check, [width] * len(_STAGE_STEPS), rng)
    if _within(check, student, _FINAL_GOAL) or not _worth_polishing(check, student):
        return student
    return min(student, _polished(lesson, student, rng), key=check.gap)


def _grow_wide(lesson: Lesson, check: Lesson, rng: np.random.Generator) -> Student:
    # With many inputs, a wider network would learn the rows by heart.
    widest = max(16, len(lesson.y) // (3 * lesson.x.shape[1]))
    student = _descend_in_stages(lesson, check, [min(m, widest) for m in _STAGE_WIDTHS], rng)
    for near in (_FINAL_GOAL, _CLONING_REACH):
        if not _within(check, student, near) and _worth_polishing(check, student):
            polished = _polished(lesson, recruit(lesson, student, rng), rng)
            student = min(student, polished, key=check.gap)
    best = student
    clonable = not lesson.strict and lesson.x.shape[1] <= _MOST_CLONED_COLUMNS
    far = _worth_polishing(check, student) and not _within(check, student, _CLONING_REACH)
    for width in (_WIDEST,) if far else _CLONED_WIDTHS:
        if not clonable or _within(check, best, _CLONING_GOAL):
            break
        cloned = clone(lesson, student, width, rng)
        if check.gap(cloned) > 0.95 * check.gap(best):  # not worth its width
            break
        best = cloned
    return best


def _descend_in_stages(
    lesson: Lesson, check: Lesson, widths: list[int], rng: np.random.Generator
) -> Student:
    """Ever longer trainings, each going on from the last, while they pay."""
    best = _start_wide(lesson, widths[0], rng)
    for width, steps, goal in zip(widths, _STAGE_STEPS, _STAGE_GOALS, strict=True):
        if lesson.strict and width > len(best.a):
            start = _start_wide(lesson, width, rng)
        else:
            start = widen(lesson, best, width, rng)
        student = descend(lesson, start, _affordable(lesson, width, steps), rng)
        stalled = check.gap(student) >= 0.98 * check.gap(best)
        best = min(best, student, key=check.gap)
        if stalled or _within(check, best, goal) or _worth_polishing(check, best):
            break
    return best


def _worth_polishing(check: Lesson, student: Student) -> bool:
    return (
        not check.strict
        and check.activation != "relu"  # its kinks defeat second-order steps
        and check.parameters(len(student.a)) <= _MOST_POLISHED_PARAMETERS
        and check.gap(student) < _SMOOTH_GAP
    )


def _loosened(batch: Batch, check: Lesson, student: Student) -> Student:
    """Weaken the penalty in steps, in case it is all that keeps the student from the goal."""
    for _ in range(3):
        if _NARROW_GOAL < check.gap(student) / check.tolerance < 3 * _NARROW_GOAL:
            batch.penalty /= 3
            student = batch.refine(student, 15).student
    return student


def _polished(lesson: Lesson, student: Student, rng: np.random.Generator) -> Student:
    """A step costs the cube of the number of parameters, so a larger student gets fewer."""
    steps = int(np.clip(50 * (500 / lesson.parameters(len(student.a))) ** 3, 15, 60))
    return polish(lesson, student, steps, rng)


def _grow_narrow(batch: Batch, check: Lesson, rng: np.random.Generator) -> Student | None:
    """The first student that is close and that more units hardly improve, or else the best."""
    lesson = batch.lesson
    best: Fit | None = None
    for width in _STRICT_WIDTHS if lesson.strict else _NARROW_WIDTHS:
        if lesson.parameters(width) > _MOST_NEWTON_PARAMETERS:
            break
        if lesson.strict:
            fit = _fit_strict(batch, width, 6, rng)
        else:
            fit = batch.refine(batch.grow(best.student if best else _empty(lesson), width, rng), 40)
        gain = best.loss - fit.loss if best else np.inf
        if best is None or gain > _NEGLIGIBLE_GAIN * lesson.tolerance**2:
            best = fit
        elif _within(check, best.student, 2 * _NARROW_GOAL):
            break
        if _within(check, best.student, _NEGLIGIBLE_GAP):
            break
    return best.student if best else None


def _fit_narrow(batch: Batch, width: int, rng: np.random.Generator) -> Fit:
    """Leave local minima by fresh starts, and by adding spare units and dropping the weakest."""
    lesson = batch.lesson
    if lesson.strict:
        return _fit_strict(batch, width, 24 if lesson.parameters(width) <= 100 else 8, rng)
    best = batch.refine(batch.grow(_empty(lesson), width, rng), 40)
    for attempt in range(8 if lesson.parameters(width) <= 100 else 3):
        if lesson.gap(best.student) <= _NEGLIGIBLE_GAP * lesson.tolerance:
            break
        start, extra = (_empty(lesson), 0) if attempt % 2 else (best.student, 2)
        spare = batch.refine(batch.grow(start, width + extra, rng), 20)
        fit = batch.refine(batch.prune(spare.student, width), 30)
        best = min(best, fit, key=lambda fit: fit.loss)
    return batch.refine(best.student, 60)


def _fit_kinked(batch: Batch, width: int, rng: np.random.Generator) -> Fit:
    """Place ReLU units where swish units go, unless a direct fit is much closer.

    The closest fit to a smooth teacher spends its few kinks on mimicking curvature, with large
    weights that cancel, and so lands further from the truth.
    """
    smooth = Batch(replace(batch.lesson, activation="swish"), _BATCH_ROWS, rng)
    batch.penalty *= 4
    guided = batch.refine(_fit_narrow(smooth, width, rng).student, 40)
    direct = _fit_narrow(batch, width, rng)
    return direct if direct.loss < 0.7 * guided.loss else guided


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


def _start_wide(lesson: Lesson, width: int, rng: np.random.Generator) -> Student:
    if lesson.strict:
        return Student(0.5 * random_units(lesson, width, rng), next(_fixed_outputs(lesson, width)))
    return widen(lesson, _empty(lesson), width, rng)


def _affordable(lesson: Lesson, width: int, steps: int) -> int:
    """Fewer steps for a network with so many weights that a step is slow."""
    cost = (width + 24) * (lesson.x.shape[1] + 64)
    return max(steps // 10, int(steps * min(1, 9000 / cost)))


def _empty(lesson: Lesson) -> Student:
    return Student(np.empty((0, lesson.x.shape[1])), np.empty(0))
