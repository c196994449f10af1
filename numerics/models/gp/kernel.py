"""A sum of Matérn kernels, each with its own metric, plus a linear and an additive trend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, RowFunction, cached_tiles
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.gp.matern import matern_sums, matern_tiles
from labelwise.numerics.models.gp.series import series_sums

BENDS = 3
WAVES = 16
# Above this variance, single precision rounds by under a thousandth of the error.
ROUGH_NOISE = 1e-5

# A Matérn 3/2 spectrum, with a length scale of a quarter of the input's range.
FREQUENCIES = np.pi * np.arange(1, WAVES + 1, dtype=np.float32)
WAVE_SIZES = 1 / (1 + (FREQUENCIES / 8) ** 2)


def bend_basis(warped: Floats) -> Floats:
    """(rows, inputs, BENDS): gentle departures from a straight line, for a kernel to add to it."""
    return np.stack(_bend_shapes(warped), axis=-1)


def _bend_shapes(warped: Floats) -> list[Floats]:
    slow = 0.6 * warped
    return [2 * (np.sin(slow) - slow) / 0.6, np.cos(slow) / 0.6, np.sin(1.5 * warped) / 2]


@dataclass(frozen=True)
class Trend:
    """Explicit features: a constant, warped inputs, `raw` inputs, and cosines of `wavy` inputs.

    The raw inputs keep a straight line within reach after a skewed input has been warped.
    Each `*_bounds` is (2, columns); the features are constant outside them.
    """

    raw: Ints
    raw_bounds: Floats
    wavy: Ints
    wavy_bounds: Floats

    @classmethod
    def over(cls, Z: Floats, warp: Warp, wavy: Ints) -> Self:
        def widened(columns: Floats, margin: float) -> Floats:
            pad = margin * np.ptp(columns, axis=0) + 1e-9
            return np.array([columns.min(axis=0) - pad, columns.max(axis=0) + pad])

        raw = np.flatnonzero(warp.bent)
        return cls(raw, widened(Z[:, raw], 0.5), wavy, widened(warp(Z)[:, wavy], 0.1))

    def __call__(self, Z: Floats, warped: Floats) -> Floats:
        waves = np.cos(self._places(warped)[:, :, None] * FREQUENCIES) * WAVE_SIZES
        waves = waves.reshape(len(Z), WAVES * len(self.wavy))
        return np.column_stack([np.ones(len(Z)), warped / np.sqrt(Z.shape[1]), self._raw(Z), waves])

    def times(self, Z: Floats, warped: Floats, weights: Floats) -> Floats:
        """The features times `weights`, without forming them."""
        inputs = Z.shape[1]
        first, linear, raw, waves = np.split(weights, np.cumsum([1, inputs, len(self.raw)]))
        total = first + warped @ (linear / np.sqrt(inputs)) + self._raw(Z) @ raw
        sizes = (waves.reshape(-1, WAVES) * WAVE_SIZES).T.astype(np.float32)
        # cos (k + 1)θ = 2 cos θ cos kθ − cos (k − 1)θ, which spares all cosines but one.
        wave = np.cos(FREQUENCIES[0] * self._places(warped).T)
        doubled, before, spare = 2 * wave, np.ones_like(wave), np.empty_like(wave)
        for size in sizes if len(self.wavy) else ():
            total += size @ wave
            np.subtract(np.multiply(doubled, wave, out=spare), before, out=before)
            wave, before = before, wave
        return np.asarray(total)

    def _raw(self, Z: Floats) -> Floats:
        return np.asarray(np.clip(Z[:, self.raw], *self.raw_bounds))

    def _places(self, warped: Floats) -> Floats:
        low, high = self.wavy_bounds
        return np.asarray(np.clip((warped[:, self.wavy] - low) / (high - low), 0, 1), np.float32)

    def groups(self, inputs: int) -> Ints:
        """For each feature, the group whose prior variance it shares."""
        sizes = [1, inputs] + [1] * len(self.raw) + [WAVES] * len(self.wavy)
        return np.repeat(np.arange(len(sizes)), sizes)


@dataclass(frozen=True)
class Kernel:
    """Σ_c amplitudes[c]·Matérn(‖(v − v′) metrics[c]‖) + Σ_j trend_sizes[j]² f_j f′_j.

    v is the warped input plus its `bends` (inputs, BENDS), and f is the trend's features.
    """

    warp: Warp
    trend: Trend
    trend_sizes: Floats
    bends: Floats
    metrics: Floats
    amplitudes: Floats
    smoothness: float
    noise: float

    @classmethod
    def untuned(cls, warp: Warp) -> Self:
        """One Matérn term that treats all inputs alike, for use before there are labels."""
        inputs = len(warp.centre)
        none, bounds = np.empty(0, dtype=np.int64), np.empty((2, 0))
        trend, metrics = Trend(none, bounds, none, bounds), np.eye(inputs)[None] / np.sqrt(inputs)
        sizes, bends = np.full(1 + inputs, 0.3), np.zeros((inputs, BENDS))
        return cls(warp, trend, sizes, bends, 0.5 * metrics, np.ones(1), 2.5, 0.05)

    def embed(self, Z: Floats) -> Floats:
        warped = self.warp(Z)
        trend = self.trend(Z, warped) * self.trend_sizes
        return np.hstack([*(self.bend(warped) @ self.metrics), trend])

    def bend(self, warped: Floats, precision: type = np.float64) -> Floats:
        if not self.bends.any():
            return warped
        shapes: list[Floats] = _bend_shapes(warped.astype(precision, copy=False))
        return sum((each * size for each, size in zip(shapes, self.bends.T, strict=True)), warped)

    def between(self, points: Floats, others: Floats) -> Floats:
        total = points[:, self.trend_columns] @ others[:, self.trend_columns].T
        for amplitude, columns in zip(self.amplitudes, self.metric_columns, strict=True):
            for tile, values in matern_tiles(
                points[:, columns], others[:, columns], self.smoothness
            ):
                values *= amplitude
                total[tile] += values
        return total

    def diagonal(self, points: Floats) -> Floats:
        trend = points[:, self.trend_columns]
        return np.asarray(np.einsum("ij,ij->i", trend, trend) + self.amplitudes.sum())

    @property
    def metric_columns(self) -> list[slice]:
        count, _, width = self.metrics.shape
        return [slice(part * width, (part + 1) * width) for part in range(count)]

    @property
    def trend_columns(self) -> slice:
        return slice(self.metric_columns[-1].stop, None)

    @property
    def relevance(self) -> Floats:
        """Each input's inverse length scale in the first Matérn term."""
        return np.asarray(np.linalg.norm(self.metrics[0], axis=1))


@dataclass(frozen=True)
class KernelModel:
    """A kernel's posterior mean. `anchors` holds only the Matérn columns of embedded rows.

    `weights` is (anchors,), or (terms, anchors) and mostly 0 once the model has been thinned.
    """

    covariance: Kernel
    anchors: Floats
    weights: Floats
    trend_weights: Floats

    @classmethod
    def of(cls, kernel: Kernel, points: Floats, weights: Floats) -> Self:
        """The function between(·, points) @ weights."""
        split = kernel.trend_columns.start
        return cls(kernel, points[:, :split].copy(), weights, weights @ points[:, split:])

    @property
    def term_weights(self) -> Floats:
        return np.broadcast_to(self.weights, (len(self.covariance.amplitudes), len(self.anchors)))

    def terms(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """The metric, anchors and weights of each Matérn term that is in use."""
        kernel = self.covariance
        for term, columns in enumerate(kernel.metric_columns):
            weights = kernel.amplitudes[term] * self.term_weights[term]
            if (used := weights != 0).any():
                yield kernel.metrics[term], self.anchors[used, columns], weights[used]

    def predict(self, Z: Floats) -> Floats:
        kernel, output = self.covariance, np.empty(len(Z))
        terms = [(metric, self._summing(*parts)) for metric, *parts in self.terms()]
        precision = np.float32 if kernel.noise > ROUGH_NOISE else np.float64
        for tile in cached_tiles(len(Z), Z.shape[1], least=8192):
            # Columns are contiguous, since NumPy is slow to broadcast along short rows.
            warped = kernel.warp(rows := np.asfortranarray(Z[tile]))
            bent = kernel.bend(warped, precision)
            total = kernel.trend.times(rows, warped, kernel.trend_sizes * self.trend_weights)
            for metric, sums in terms:
                total += sums((metric.T @ bent.T).T)
            output[tile] = total
        return output

    def _summing(self, anchors: Floats, weights: Floats) -> RowFunction:
        """In single precision, as far as its rounding stays under a thousandth of the noise."""
        smoothness, tolerance = self.covariance.smoothness, 1e-3 * np.sqrt(self.covariance.noise)
        if 1e-7 * np.linalg.norm((np.square(anchors).sum(axis=1) + 1) * weights) >= tolerance:
            return lambda points: series_sums(points, anchors, weights, smoothness, tolerance)
        anchors, weights = anchors.astype(np.float32), weights.astype(np.float32)
        return lambda points: matern_sums(points, anchors, weights, smoothness)
