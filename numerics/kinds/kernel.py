"""A Gaussian process whose outputs share one kernel, so that all cost a single factorisation."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from labelwise.numerics.arrays import Floats
from labelwise.numerics.models.gp.matern import matern, matern_tiles, squared_distances


class Solved(NamedTuple):
    """`weights` and the leave-one-out `residuals` are (labels, outputs); `variances` is (labels,).

    `root` @ `root`ᵀ is the inverse of the labels' covariance.
    """

    weights: Floats
    residuals: Floats
    variances: Floats
    root: Floats


@dataclass(frozen=True)
class SharedKernel:
    """1 + Matérn(‖(x − x′) metric‖). The metric is (inputs,) if diagonal, else (inputs, inputs)."""

    metric: Floats
    noise: float
    smoothness: float = 2.5

    @classmethod
    def weighing(cls, weights: Floats, variances: Floats, scale: float, noise: float) -> Self:
        """Two random rows are about `scale`·√2 apart, and inputs add to that by their `weights`."""
        return cls(scale * np.sqrt(weights / max(float(weights @ variances), 1e-12)), noise)

    def embed(self, X: Floats) -> Floats:
        return np.asarray(X * self.metric if self.metric.ndim == 1 else X @ self.metric)

    def between(self, X: Floats, others: Floats) -> Floats:
        covariances = np.empty((len(X), len(others)))
        for tile, values in matern_tiles(self.embed(X), self.embed(others), self.smoothness):
            np.add(values, 1, out=covariances[tile])
        return covariances

    def solve(self, X: Floats, Y: Floats) -> Solved:
        root = _inverse_root(self.between(X, X), self.noise)
        weights, variances = root @ (root.T @ Y), 1 / np.einsum("ij,ij->i", root, root)
        return Solved(weights, weights * variances[:, None], variances, root)

    def variances(self, covariances: Floats, root: Floats) -> Floats:
        """Of a new label at each row, from its `covariances` with the labelled rows."""
        explained = np.square(covariances @ root).sum(axis=1)
        return np.asarray(np.maximum(2 - explained, 0) + self.noise)


def _inverse_root(covariance: Floats, noise: float) -> Floats:
    while True:
        factor, failed = lapack.dpotrf(covariance + noise * np.eye(len(covariance)))
        if not failed:
            return np.asarray(lapack.dtrtri(factor, overwrite_c=True)[0])
        if not (noise := 10 * noise) < 1e6:
            raise FloatingPointError("the covariance is not positive definite")


class Prior(NamedTuple):
    """Deviations from the starting kernel, of the logarithms but for `mixing`. 0 fixes a part."""

    scale: float
    each_input: float
    mixing: float
    noise: float
    least_noise: float


def tune(
    start: SharedKernel, X: Floats, Y: Floats, prior: Prior, *, steps: int
) -> tuple[SharedKernel, float]:
    """The most probable kernel near `start`, and minus its log posterior.

    The outputs' common size is profiled out, and they count as many as carry their variance.
    """
    rows, inputs = X.shape
    Y = Y - Y.mean(axis=0)
    if not Y.any():
        return start, 0.0
    Y = Y / np.abs(Y).max()
    outputs = np.square(Y).sum() ** 2 / np.square(Y.T @ Y).sum()
    X, mixes = start.embed(X), inputs**2 if prior.mixing else 0
    deviations = np.repeat(
        [prior.noise, prior.scale, prior.each_input, prior.mixing], [1, 1, inputs, mixes]
    )

    def parts(steps: Floats) -> tuple[float, Floats, Floats]:
        moved = steps * deviations
        noise = prior.least_noise + start.noise * np.exp(min(moved[0], 25))
        scales = np.exp(np.clip(moved[1] + moved[2 : 2 + inputs], -12, 6))
        mixing = np.eye(inputs) + moved[2 + inputs :].reshape(inputs, inputs) if mixes else scales
        return noise, scales, mixing

    def loss(steps: Floats) -> tuple[float, Floats]:
        noise, scales, mixing = parts(steps)
        mixed = X @ mixing if mixes else X
        points = mixed * scales
        values, slopes = matern(squared_distances(points, points), start.smoothness)
        root = _inverse_root(values + 1, noise)
        inverse = root @ root.T
        weights = inverse @ Y
        misfit = np.vdot(weights, Y)
        value = outputs * (rows * np.log(misfit) / 2 - np.log(root.diagonal()).sum())
        # Rasmussen and Williams, equation 5.9, then the chain rule through the distances.
        by_covariance = outputs / 2 * (inverse - rows / misfit * weights @ weights.T)
        slopes *= by_covariance
        by_point = -2 * (slopes.sum(axis=1)[:, None] * points - slopes @ points)
        by_scale = np.einsum("ij,ij->j", by_point, points)
        by_mixing = (X.T @ by_point * scales).ravel() if mixes else []
        by_noise = (noise - prior.least_noise) * by_covariance.trace()
        gradient = np.concatenate([[by_noise, by_scale.sum()], by_scale, by_mixing])
        return (value + steps @ steps / 2) / rows, (gradient * deviations + steps) / rows

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-4}
    best = minimize(loss, np.zeros(len(deviations)), jac=True, method="L-BFGS-B", options=options)
    noise, scales, mixing = parts(best.x)
    metric = (start.embed(np.eye(inputs)) @ mixing if mixes else start.metric) * scales
    return SharedKernel(metric, float(noise), start.smoothness), float(best.fun * rows)
