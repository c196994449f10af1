"""W recovery: fit one two-layer network to a model's predictions on unlabeled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from labelwise.numerics.arrays import Floats, Ints, RowFunction, stream, tiles
from labelwise.numerics.errors import InputError, LabelwiseError, suggest
from labelwise.numerics.features.target_scale import AS_GIVEN, TargetScale
from labelwise.numerics.models.network import Activation, Network
from labelwise.numerics.recovery.frame import Frame, NetworkForm, rms, spread
from labelwise.numerics.recovery.rows import nearby_rows, stray_rows
from labelwise.numerics.recovery.search import Search

_FEWEST_ROWS = 12288
_MOST_ROWS = 24576
_MOST_CELLS = 10_000_000
_MOST_HELD_ROWS = 2048
_TILE_ROWS = 1024
_STRAY_SHARE = 0.03
# (limit, margin): a near tie goes to harder clipping, which is safer on outliers beyond the sample.
_CLIPS = ((5.0, 0.8), (2.0, 0.85))
_FAR = 6.0  # standard deviations, past which an input counts as heavy-tailed


@dataclass(frozen=True)
class Recovery:
    """A network, and its RMS gap to the teacher on pool rows that it was not trained on.

    `relative_residual` is that gap over the teacher's standard deviation.
    """

    network: Network
    residual: float
    relative_residual: float


def recover_network(
    teacher: RowFunction,
    inputs: Floats,
    *,
    activation: Activation = "swish",
    width: int | None = None,
    strict: bool = False,
    degree: int = 2,
    tolerance: float | None = None,
    clip: float | None = None,
    scale: TargetScale = AS_GIVEN,
    seed: int = 0,
) -> Recovery:
    """Fit a network to `teacher` on `inputs`, a (rows, d) uniform sample of the encoded pool.

    `tolerance` is the teacher's own RMSE, if known: training stops once the gap adds little to
    it. With `width=None` the network grows as needed. `strict` trains W alone, with no biases
    and with a fixed at ± one common scale. `degree` is that of the polynomial activation.
    With `clip=None`, inputs are clipped if that helps. The teacher, the tolerance and the network
    are on the target's `scale`, and the residual is in the target's own units.
    """
    _check_options(inputs, activation, width, degree, tolerance)
    rng = stream(seed, "recovery")
    order = rng.permutation(len(inputs))
    held_count = min(_MOST_HELD_ROWS, max(1, len(inputs) // 6))
    held = inputs[order[:held_count]]
    # A single row has to serve for both training and measuring.
    rows = _training_rows(inputs, order[held_count:] if len(order) > 1 else order, rng)
    # A trial step may overflow; its loss is then infinite and the step is dropped.
    with threadpool_limits(1, "blas"), np.errstate(over="ignore", invalid="ignore"):
        answers, held_answers = _ask(teacher, rows), _ask(teacher, held)
        if not strict and _heavy_tailed(rows):
            rows, answers = _with_strays(teacher, rows, answers, rng)
        form = NetworkForm(activation, degree, strict, tolerance)
        if clip is None:
            frame = _choose_frame(rows, answers, form, rng)
        else:
            frame = Frame(rows, answers, form, clip=clip)
        search = Search(frame.training, frame.validation, rng)
        network = frame.network(search.of_width(width) if width else search.of_any_width())
        residual = rms(scale.inverse(network.predict(held)) - scale.inverse(held_answers))
    deviation = spread(scale.inverse(np.r_[answers, held_answers]))
    return Recovery(network, residual, residual / deviation)


def recover_hidden_layer(
    teachers: Sequence[tuple[RowFunction, float | None]],
    inputs: Floats,
    *,
    activation: Activation,
    width: int,
    degree: int,
    seed: int,
) -> Network:
    """`width` units, shared out among the teachers, each of which comes with its tolerance."""
    parts: list[Network] = []
    shares = map(len, np.array_split(range(width), min(width, len(teachers))))
    for (teacher, tolerance), share in zip(teachers, shares, strict=False):
        recovery = recover_network(
            teacher,
            inputs,
            activation=activation,
            width=share,
            degree=degree,
            tolerance=tolerance,
            clip=parts[0].clip if parts else None,
            seed=seed,
        )
        parts.append(recovery.network)
    W, b = np.hstack([part.W for part in parts]), np.hstack([part.b for part in parts])
    return replace(parts[0], W=W, b=b, a=np.zeros(width), c=0.0)


def _choose_frame(
    rows: Floats, answers: Floats, form: NetworkForm, rng: np.random.Generator
) -> Frame:
    """Clip heavy-tailed inputs, unless the teacher is easier to follow without."""
    best = Frame(rows, answers, form, clip=0.0)
    if form.strict or not _heavy_tailed(rows):
        return best
    least = Search(best.training, best.validation, rng).trial_gap()
    for clip, margin in _CLIPS:
        frame = Frame(rows, answers, form, clip=clip)
        gap = Search(frame.training, frame.validation, rng).trial_gap()
        if margin * gap <= least:
            best, least = frame, min(gap, least)
    return best


def _training_rows(inputs: Floats, positions: Ints, rng: np.random.Generator) -> Floats:
    """Those pool rows in single precision, with made-up rows if they are few, shuffled."""
    most = min(_MOST_ROWS, max(1024, _MOST_CELLS // inputs.shape[1]))
    positions = positions[:most]
    rows = np.empty((max(len(positions), min(most, _FEWEST_ROWS)), inputs.shape[1]), np.float32)
    slots = rng.permutation(len(rows))
    real, made_up = slots[: len(positions)], slots[len(positions) :]
    for tile in tiles(len(real), _TILE_ROWS):
        rows[real[tile]] = inputs[positions[tile]]
    if len(made_up):
        rows[made_up] = nearby_rows(rows[real], len(made_up), rng)
    return rows


def _heavy_tailed(rows: Floats) -> bool:
    return bool(max(rows.max(), -rows.min()) > _FAR)


def _with_strays(
    teacher: RowFunction, rows: Floats, answers: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Append stray rows, except where the teacher is wild, as a polynomial is off the pool."""
    strays = stray_rows(rows, int(_STRAY_SHARE * len(rows)), rng)
    if not len(strays):
        return rows, answers
    guesses = teacher(strays.astype(float))
    tame = (guesses >= answers.min()) & (guesses <= answers.max())
    return np.vstack([rows, strays[tame]]), np.r_[answers, guesses[tame]]


def _ask(teacher: RowFunction, rows: Floats) -> Floats:
    parts = [teacher(rows[tile].astype(float)) for tile in tiles(len(rows), _TILE_ROWS)]
    answers = np.concatenate(parts, dtype=float)
    if not np.isfinite(answers).all():
        raise LabelwiseError(
            "The fitted model predicts NaN or infinity on or near the pool, so no network can "
            "follow it. Check the labels for extreme values, or choose a simpler family."
        )
    return answers


def _check_options(
    inputs: Floats, activation: str, width: int | None, degree: int, tolerance: float | None
) -> None:
    if activation not in get_args(Activation):
        raise InputError(
            f"Unknown activation {activation!r}. {suggest(activation, get_args(Activation))}"
        )
    if width is not None and width < 1:
        raise InputError(f"The width is {width}. Give 1 or more, or none to have it chosen.")
    if activation == "polynomial" and degree < 1:
        raise InputError(f"The polynomial activation's degree is {degree}. Give 1 or more.")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"The tolerance is {tolerance}. Give an RMSE, or none if it is unknown.")
    if inputs.ndim != 2 or inputs.size == 0 or not np.isfinite(inputs).all():
        raise InputError("Recovery needs a table of finite numbers. Pass rows of the encoded pool.")
