"""What every kind of model is fitted to, and what it gives back."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.gp.kernel import Kernel
from labelwise.numerics.models.gp.posterior import Covariance
from labelwise.numerics.models.network import Activation


class Model(Protocol):
    """A dataclass of arrays, numbers and such dataclasses, which is stored field by field."""

    @property
    def covariance(self) -> Covariance | None: ...

    def predict(self, Z: Floats) -> Floats: ...


@dataclass(frozen=True)
class Problem:
    """Standardised labels; kernels are tuned on the rows `tuning`.

    `reference` is a sample of the pool. Once the first candidate is fitted, `guesses` are its
    held-out predictions, and its kernel is the `pilot` if it has a length scale for each input.
    """

    Z: Floats
    y: Floats
    reference: Floats
    input_warp: Warp
    tuning: Ints
    activation: Activation
    width: int
    final: bool
    rng: np.random.Generator
    pilot: Kernel | None = None
    guesses: Floats | None = None
    # Each label's variance, as far as replicates have shown it.
    noise: Floats | float = 0.0

    def known_noise(self, warp: Warp) -> Floats:
        return np.asarray(self.noise / warp.stretch(self.y) ** 2)


class Estimator(Protocol):
    def fit(self, problem: Problem, warp: Warp) -> "Candidate":
        """Fit a model to warp(problem.y)."""


@dataclass(frozen=True)
class Member:
    """A model of the warped target.

    `error` is its held-out RMSE in warped units. Under a bent warp, its output is kept within
    `limits`, since undoing the warp would blow up a stray value.
    """

    name: str
    model: Model
    warp: Warp
    limits: Floats
    error: float

    def predict(self, Z: Floats) -> Floats:
        return self.unwarp(self.model.predict(Z))

    def unwarp(self, warped: Floats) -> Floats:
        """The mean of the target, which under a bent warp is not the image of the warped mean."""
        if not self.warp.bent:
            return self.warp.invert(warped)
        warped = np.clip(warped, *self.limits)
        return (self.warp.invert(warped - self.error) + self.warp.invert(warped + self.error)) / 2


class Candidate(NamedTuple):
    """`held_out` is each labelled row's prediction without its own label."""

    member: Member
    held_out: Floats


def candidate(name: str, model: Model, warp: Warp, targets: Floats, residuals: Floats) -> Candidate:
    """From a model of the warped `targets`, and its held-out residuals."""
    margin = 0.15 * np.ptp(targets)
    limits = np.array([targets.min() - margin, targets.max() + margin])
    member = Member(name, model, warp, limits, float(np.sqrt(np.mean(residuals**2))))
    if warp.bent:
        member = replace(member, name=f"{name}, for the transformed target")
    return Candidate(member, member.unwarp(targets - residuals))
