"""New hidden units for a student that is to grow. Each function gives (count, columns) weights."""

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.recovery.student import TrainingSet


def random_units(training: TrainingSet, count: int, rng: np.random.Generator) -> Floats:
    """Units whose pre-activations have about unit variance.

    With many inputs they start smaller, since training has to undo most of a random direction.
    """
    columns = training.x.shape[1]
    W = rng.normal(scale=min(columns**-0.5, 5 / columns), size=(count, columns))
    if not training.strict:
        W[:, -1] = 0.5 * rng.normal(size=count)
    return W


def steep_units(
    training: TrainingSet, errors: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Units along single inputs that bend where the errors are largest.

    Gradient steps seldom find a feature that few rows show, such as a logarithm's steep end.
    """
    rows = rng.choice(len(errors), count, p=errors**4 / np.sum(errors**4))
    slopes = rng.choice([-1, 1], count) * np.exp(rng.uniform(0.5, 4.5, count))
    axes = np.eye(training.x.shape[1] - 1) if training.input_axes is None else training.input_axes
    W: Floats = np.pad(slopes[:, None] * rng.choice(axes, count), [(0, 0), (0, 1)])
    W[:, -1] = -np.sum(W * training.x[rows], axis=1) - rng.uniform(0, 3, count)
    return W


def moved_copies(W: Floats, count: int, spread: float, rng: np.random.Generator) -> Floats:
    """The units in turn, each moved at random, mostly along directions that the units use."""
    directions = W[:, :-1] / np.maximum(1, np.linalg.norm(W[:, :-1], axis=1, keepdims=True))
    _, sizes, axes = np.linalg.svd(directions, full_matrices=False)
    tilts = (rng.normal(size=(count, len(sizes))) * np.sqrt(sizes / sizes.sum())) @ axes
    moves = spread * np.column_stack([tilts, rng.normal(size=count)])
    return np.resize(W, moves.shape) + moves
