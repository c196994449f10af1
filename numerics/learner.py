"""The network, kernel and auto families: fit a predictor, and choose the next rows for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from labelwise.numerics.arrays import Floats, Ints, RowFunction
from labelwise.numerics.network import Activation, soft_clip
from labelwise.numerics.pivotal import inclusion_probabilities, pivotal_sample

Family = Literal["auto", "network", "kernel"]


def round_sizes(budget: int, *, rounds: int | None, have: int) -> list[int]:
    """Split `budget` new labels into rounds, when `have` are already in hand."""
    if rounds is None:
        rounds = min(4, max(1, budget // 16), -(-4 * budget // max(1, budget + have)))
    rounds = max(1, min(rounds, budget))
    size, spare = divmod(budget, rounds)
    return [size + (index < spare) for index in range(rounds)]


@dataclass(frozen=True)
class _Features:
    centres: Floats

    def __call__(self, Z: Floats) -> Floats:
        r = cdist(soft_clip(Z, 5), self.centres) / np.sqrt(Z.shape[1])
        return np.asarray((1 + r) * np.exp(-r))


@dataclass(frozen=True)
class _Scorer:
    features: _Features

    def __call__(self, Z: Floats) -> Floats:
        return np.asarray(1.001 - self.features(Z).max(axis=1))


def prior_features(
    family: Family,
    reference: Floats,
    *,
    budget: int,
    activation: Activation,
    width: int | None,
    seed: int,
) -> RowFunction:
    """A label-free feature map for the first round."""
    return _Features(soft_clip(reference[: min(max(budget // 2, 1), 300)], 5))


@dataclass(frozen=True)
class Predictor:
    """Pass `held_out` and `residual_scale` to `assess`."""

    centres: Floats
    weights: Floats
    mean: float
    held_out: Floats
    residual_scale: Floats
    description: str = "a Matérn kernel"

    def predict(self, Z: Floats) -> Floats:
        return _Features(self.centres)(Z) @ self.weights + self.mean

    def scorer(self) -> RowFunction:
        return _Scorer(_Features(self.centres))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, d: Mapping[str, NDArray[Any]]) -> Self:
        return cls(d["centres"], d["weights"], float(d["mean"]), d["held_out"], d["residual_scale"])


def fit_predictor(
    Z: Floats,
    y: Floats,
    *,
    mass: Floats,
    reference: Floats,
    family: Family,
    activation: Activation,
    width: int | None,
    seed: int,
    previous: Predictor | None,
    final: bool,
) -> Predictor:
    """Fit one target."""
    centres = soft_clip(Z, 5)
    inverse = np.linalg.inv(_Features(centres)(Z) + 0.01 * np.eye(len(y)))
    weights = inverse @ (y - y.mean())
    held_out = y - weights / np.diag(inverse)
    return Predictor(centres, weights, float(y.mean()), held_out, np.ones(len(y)))


def choose_batch(
    predictors: list[Predictor],
    candidates: Floats,
    *,
    candidate_mass: Floats,
    scores: Floats,
    labelled: Floats,
    count: int,
    cost: Floats | None,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Positions of `count` candidates, best first, and the share of the pool each stands for."""
    chances = inclusion_probabilities(scores * candidate_mass, count)
    picks = pivotal_sample(soft_clip(candidates, 5), chances, rng)
    mass = candidate_mass[picks] / chances[picks]
    return picks, mass / mass.sum()
