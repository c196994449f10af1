"""A kernel with a handful of settings, for hundreds of inputs: fingerprints or embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack

from labelwise.numerics.arrays import Floats, Ints, cached_tiles
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel

FARTHEST = 3.0
TINY = 1e-9

_USUAL_SIZES = np.array([0.2, 0.1, 0.5, 0.05, 0.2, 0.1])  # the five terms, then the noise
_PRIOR_PRECISION = 0.25
_MOST_STEPS = 15


@dataclass(frozen=True)
class WideKernel:
    """Σ sizes·(1, v·v′, v·v′/(‖v‖² + ‖v′‖² − v·v′), exp(−2(‖v‖ − ‖v′‖)²), focus).

    v is (warp(Z) − origin)/length, with each cell clipped before the division. The third term is
    Tanimoto's similarity, since the origin is at each bit's commoner value. The fourth compares
    the rows' sizes, and `focus` is a kernel of the few inputs in `columns`.
    """

    warp: Warp
    origin: Floats
    length: float
    sizes: Floats
    noise: float
    columns: Ints
    focus: Kernel

    @classmethod
    def untuned(cls, warp: Warp, reference: Floats) -> Self:
        """With no focus."""
        warped, first = warp(reference), np.zeros(1, dtype=np.int64)
        origin = np.median(warped, axis=0)
        squares = np.square((warped - origin).clip(-FARTHEST, FARTHEST)).sum(axis=1)
        sizes, focus = np.append(_USUAL_SIZES[:4], 0), Kernel.untuned(warp.of_columns(first))
        length = float(np.sqrt(squares.mean())) or 1.0
        return cls(warp, origin, length, sizes, float(_USUAL_SIZES[-1]), first, focus)

    def embed(self, Z: Floats) -> Floats:
        cells = (self.warp(Z) - self.origin).clip(-FARTHEST, FARTHEST) / self.length
        return np.hstack([cells, self.focus.embed(Z[:, self.columns])])

    def between(self, points: Floats, others: Floats) -> Floats:
        total = np.zeros((len(points), len(others)))
        for size, term in zip(self.sizes, self._terms(points, others), strict=False):
            total += size * term
        return total

    def diagonal(self, points: Floats) -> Floats:
        cells, focused = np.hsplit(points, [len(self.origin)])
        squares, (constant, linear, similar, sized, focus) = _squares(cells), self.sizes
        varying = linear * squares + similar
        return np.asarray(constant + sized + varying + focus * self.focus.diagonal(focused))

    def focused(self, columns: Ints, focus: Kernel) -> Self:
        return replace(self, columns=columns, focus=focus, sizes=np.append(self.sizes[:4], 1))

    def tuned(self, Z: Floats, targets: Floats, known_noise: Floats) -> Self:
        """The most probable sizes and noise, by damped steps on the average information."""
        points, ones = self.embed(Z), np.ones((len(Z), len(Z)))
        terms = np.array([*(term * ones for term in self._terms(points, points)), np.eye(len(Z))])
        usual = np.log(np.append(_USUAL_SIZES[: len(terms) - 1], _USUAL_SIZES[-1]))
        settings = usual.copy()
        for _ in range(_MOST_STEPS):
            sizes = np.exp(settings)
            gram = np.tensordot(sizes, terms, 1) + np.diag(known_noise + TINY * sizes.sum())
            inverse = lapack.dpotri(lapack.dpotrf(gram)[0])[0]
            inverse += np.triu(inverse, 1).T
            alpha = inverse @ targets
            V = (terms @ alpha).T * sizes
            gradient = (sizes * np.tensordot(terms, inverse, 2) - alpha @ V) / 2
            gradient += _PRIOR_PRECISION * (settings - usual)
            curvature = V.T @ inverse @ V / 2 + (_PRIOR_PRECISION + 0.5) * np.eye(len(terms))
            step = np.linalg.solve(curvature, gradient)
            settings -= step / max(1, np.abs(step).max() / 1.5)
            if gradient @ step < 0.1:
                break
        *found, noise = np.exp(settings)
        found += [0] * (len(self.sizes) - len(found))
        return replace(self, sizes=np.array(found), noise=float(noise))

    def _terms(self, points: Floats, others: Floats) -> Iterator[Floats | float]:
        """The focus is left out while its size is 0."""
        width = len(self.origin)
        products = points[:, :width] @ others[:, :width].T
        left, right = _squares(points[:, :width])[:, None], _squares(others[:, :width])
        yield 1.0
        yield products
        yield (products + TINY) / (left + right - products + TINY)
        yield np.exp(-2 * (np.sqrt(left) - np.sqrt(right)) ** 2)
        if self.sizes[-1]:
            yield self.focus.between(points[:, width:], others[:, width:])


@dataclass(frozen=True)
class WideModel:
    """A wide kernel's posterior mean. `anchors` are embedded rows."""

    covariance: WideKernel
    anchors: Floats
    weights: Floats

    def predict(self, Z: Floats) -> Floats:
        kernel, output = self.covariance, np.empty(len(Z))
        for tile in cached_tiles(len(Z), len(self.weights), least=256):
            output[tile] = kernel.between(kernel.embed(Z[tile]), self.anchors) @ self.weights
        return output

    def focused_part(self) -> KernelModel:
        """What the focus adds to the prediction, as a function of its own columns."""
        kernel = self.covariance
        anchors, weights = self.anchors[:, len(kernel.origin) :], kernel.sizes[-1] * self.weights
        return KernelModel.of(kernel.focus, anchors, weights)


def _squares(cells: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", cells, cells))
