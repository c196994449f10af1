"""Conditioning a covariance on labelled rows: exactly, or through Nyström anchors when many."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, cholesky, lapack

from labelwise.numerics.arrays import Floats, cached_tiles

EXACT_LABELS = 2560
JITTER = 1e-13

_ANCHORS = 2048
_MOST_WORK = 4e10  # labels times anchors squared
_ANCHOR_JITTER = 1e-10


class Covariance(Protocol):
    """A kernel, or the inner product of a network's gradient features."""

    @property
    def noise(self) -> float: ...

    def embed(self, Z: Floats) -> Floats:
        """The points that `between` and `diagonal` take."""

    def between(self, points: Floats, others: Floats) -> Floats: ...

    def diagonal(self, points: Floats) -> Floats: ...


class Regression(NamedTuple):
    """The mean is between(·, anchors) @ weights; `residuals` are leave-one-out."""

    anchors: Floats
    weights: Floats
    residuals: Floats


@dataclass(frozen=True)
class Nystrom:
    """The features between(·, anchors) @ root."""

    covariance: Covariance
    anchors: Floats
    root: Floats

    def __call__(self, Z: Floats) -> Floats:
        features = np.empty((len(Z), self.root.shape[1]))
        for tile in cached_tiles(len(Z), len(self.anchors), least=256):
            features[tile] = self.of_points(self.covariance.embed(Z[tile]))
        return features

    def of_points(self, points: Floats) -> Floats:
        return self.covariance.between(points, self.anchors) @ self.root

    def unexplained(self, points: Floats, features: Floats) -> Floats:
        """The variance that the features leave out."""
        explained = np.einsum("ij,ij->i", features, features)
        return np.asarray(np.maximum(self.covariance.diagonal(points) - explained, 0))


@dataclass(frozen=True)
class RidgeLeverage:
    """A row's variance given the labelled rows, over the noise's. Always positive."""

    known: Nystrom

    def __call__(self, Z: Floats) -> Floats:
        variance = np.empty(len(Z))
        for tile in cached_tiles(len(Z), len(self.known.anchors), least=256):
            points = self.known.covariance.embed(Z[tile])
            variance[tile] = self.known.unexplained(points, self.known.of_points(points))
        return variance / self.known.covariance.noise + 1e-6


def nystrom(covariance: Covariance, anchors: Floats, *, noise: Floats | float = 0.0) -> Nystrom:
    """Features whose inner products are the covariance that labels at `anchors` would explain."""
    gram = covariance.between(anchors, anchors)
    size = np.trace(gram) / len(gram)
    jitter = size * (JITTER if np.any(noise) else _ANCHOR_JITTER)
    while True:
        factor, failed = lapack.dpotrf(gram + (noise + jitter) * np.eye(len(gram)))
        if not failed:
            return Nystrom(covariance, anchors, lapack.dtrtri(factor, overwrite_c=True)[0])
        jitter *= 100
        if not jitter < size:
            raise FloatingPointError("the covariance is not positive definite")


def condition(covariance: Covariance, Z: Floats, *, anchors: int = _ANCHORS) -> Nystrom:
    """Features whose inner products are the covariance that labels at Z explain."""
    if len(Z) <= anchors:
        return nystrom(covariance, covariance.embed(Z), noise=covariance.noise)
    basis = nystrom(covariance, covariance.embed(_spaced(Z, anchors)))
    information = np.zeros((anchors, anchors))
    for tile in cached_tiles(len(Z), anchors, least=1024):
        features = basis(Z[tile])
        information += features.T @ features
    strengths, axes = np.linalg.eigh(information)
    strengths = np.maximum(strengths, 0)
    shrunk = axes * np.sqrt(strengths / (strengths + covariance.noise))
    return Nystrom(covariance, basis.anchors, basis.root @ shrunk)


def regress(covariance: Covariance, Z: Floats, targets: Floats, noise: Floats) -> Regression:
    """The posterior mean, given each label's noise variance."""
    if len(Z) > EXACT_LABELS:
        anchors = min(_ANCHORS, max(_ANCHORS // 2, int(np.sqrt(_MOST_WORK / len(Z)))))
        return regress_on_anchors(covariance, Z, targets, noise, anchors)
    points = covariance.embed(Z)
    root = nystrom(covariance, points, noise=noise).root
    weights = root @ (targets @ root)
    return Regression(points, weights, weights / np.einsum("ij,ij->i", root, root))


def regress_on_anchors(
    covariance: Covariance, Z: Floats, targets: Floats, noise: Floats, anchors: int
) -> Regression:
    """Ridge regression on Nyström features; the variance that they miss counts as noise."""
    basis = nystrom(covariance, covariance.embed(_spaced(Z, anchors)))
    features, noise = np.empty((len(Z), anchors)), noise.copy()
    for tile in cached_tiles(len(Z), anchors, least=512):
        points = covariance.embed(Z[tile])
        features[tile] = _times_upper(covariance.between(points, basis.anchors), basis.root)
        noise[tile] += basis.unexplained(points, features[tile])
        noise[tile] += _ANCHOR_JITTER * covariance.diagonal(points)
    deviation = np.sqrt(noise)
    features /= deviation[:, None]
    precision = features.T @ features
    precision.flat[:: anchors + 1] += 1 + JITTER * np.trace(precision)
    root = lapack.dtrtri(cholesky(precision, overwrite_a=True), overwrite_c=True)[0]
    coefficients = root @ ((targets / deviation) @ features @ root)
    leverage = np.empty(len(Z))
    for tile in cached_tiles(len(Z), anchors, least=512):
        leverage[tile] = np.square(_times_upper(features[tile], root)).sum(axis=1)
    residuals = (targets - deviation * (features @ coefficients)) / np.maximum(1 - leverage, 1e-9)
    return Regression(basis.anchors, basis.root @ coefficients, residuals)


def _times_upper(rows: Floats, upper: Floats) -> Floats:
    """rows @ upper in half the time, for a triangular matrix."""
    return np.asarray(blas.dtrmm(1.0, upper, rows.T, trans_a=True).T)


def _spaced(Z: Floats, count: int) -> Floats:
    """Rows from every round of labelling."""
    return Z[np.arange(count) * len(Z) // count]
