"""One target's model as the analysis sees it: its predictions, and how far they may be off."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from labelwise.numerics.arrays import Bools, Floats, Ints, stream, tiles
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.gp.kernel import Kernel
from labelwise.numerics.models.gp.posterior import Nystrom, condition
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.models.residuals import residual_sizes
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.pool.stored import open_pool
from labelwise.storage.study.folder import Study
from labelwise.tasks.model.observations import Observations, stored_observations
from labelwise.tasks.model.stored_model import StoredModel

_DRAWS = 128
_ANCHORS = 256
_TILE_ROWS = 1024


def with_observations(model: StoredModel, study: Study) -> StoredModel:
    """A model of format 1 holds no rows, so it takes them from its study if they are there."""
    record = None if model.observations else read_pool_record(study.path)
    pool = record and open_pool(study, record)
    if not pool or pool.schema != model.schema:
        return model
    return replace(model, observations=stored_observations(study))


@dataclass(frozen=True)
class Subject:
    """`model` has one target. Values are in multiples of `unit`, so that squares stay finite.

    A `quick` analysis, for the report, looks at fewer rows.
    """

    model: StoredModel
    quick: bool = False

    @property
    def name(self) -> str:
        return self.model.targets[0]

    @property
    def observations(self) -> Observations:
        if self.model.observations is None:
            raise InputError(
                "This model is from an earlier release and holds no rows of its pool, and its "
                "study's stored pool is missing or has changed. `labelwise run` restores it."
            )
        return self.model.observations

    @cached_property
    def sample(self) -> Floats:
        return self.observations.sample[: 2 * _TILE_ROWS if self.quick else None]

    @cached_property
    def inputs(self) -> tuple[list[str], Ints]:
        """The user's own columns, and which of them each raw column belongs to.

        A list column, such as an embedding, is one input, unless there is no other.
        """
        columns = self.model.schema.columns
        names = [column.block or column.name for column in columns]
        if len(set(names)) == 1:
            names = [column.name for column in columns]
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        return list(places), np.array([places[name] for name in names])

    @cached_property
    def categories(self) -> Bools:
        return np.array([column.kind == "category" for column in self.model.schema.columns])

    @cached_property
    def labels(self) -> Floats:
        """In the target's own units. One that seems mistyped gives way to its prediction."""
        fit = self.model.fits[0]
        labels = fit.observed.copy()
        labels[fit.suspects] = fit.held_out[fit.suspects]
        return labels

    @cached_property
    def unit(self) -> float:
        return float(np.abs(self.labels).max()) or 1.0

    @cached_property
    def values(self) -> Floats:
        """The predictions for the sample."""
        return self.predict(self.sample)

    @property
    def rmse(self) -> float | None:
        rmse = self.model.outcome.targets[0].error.rmse
        return None if rmse is None else rmse / self.unit

    def predict(self, raw: Floats) -> Floats:
        return self.model.values(raw)[:, 0] / self.unit

    def deviations(self, raw: Floats) -> Floats:
        """(draws, rows): joint draws of the truth less the prediction; 0 if the error is unknown.

        Their shape is a Gaussian process's posterior. Their size is set so that, with the
        process's noise, they add up to the error that was measured on held-out labels.
        """
        if not (self.rmse and len(raw)):
            return np.zeros((2, len(raw)))
        (anchors, weights), covariance = self._paths, self._posterior.covariance
        draws = np.empty((len(raw), weights.shape[1]))
        for tile in tiles(len(raw), _TILE_ROWS):
            points = covariance.embed(self.model.encoding(raw[tile]))
            draws[tile] = covariance.between(points, anchors) @ weights
        return np.asarray(draws.T * np.interp(self.predict(raw), *self._error_profile))

    def residuals(self) -> tuple[Floats, Floats]:
        """Each label's held-out prediction, and its residual at the size that pool rows have."""
        held_out, residuals = self._held_out
        sizes = np.interp(held_out, *self._error_profile)
        return held_out, residuals / (np.sqrt(np.mean((residuals / sizes) ** 2)) or 1.0)

    @property
    def _held_out(self) -> tuple[Floats, Floats]:
        fit = self.model.fits[0]
        return fit.held_out / self.unit, (self.labels - fit.held_out) / self.unit

    @cached_property
    def _error_profile(self) -> Floats:
        """(2, knots): predictions, and the RMSE of the rows that have them."""
        held_out, residuals = self._held_out
        knots, sizes = residual_sizes(held_out, residuals, np.ones(len(held_out)))
        sizes /= sizes.max()
        typical = np.sqrt(np.mean(np.interp(self.values, knots, sizes) ** 2))
        return np.array([knots, sizes * self.rmse / typical])

    @cached_property
    def _posterior(self) -> Nystrom:
        predictor = self.model.fits[0].predictor
        if isinstance(predictor, Predictor):
            covariance = predictor.first_covariance
            return Nystrom(covariance, predictor.score_anchors, predictor.score_root)
        # A fixed basis may miss the truth's shape, so its own covariance would be too sure.
        kernel = Kernel.untuned(input_warp(self.model.encoding(self.sample[:_TILE_ROWS])))
        labelled = self.observations.raw[:: -(-len(self.observations.raw) // _TILE_ROWS)]
        return condition(kernel, self.model.encoding(labelled), anchors=_ANCHORS)

    @cached_property
    def _paths(self) -> tuple[Floats, Floats]:
        """The draws are between(·, anchors) @ weights: exact at some pool rows, smooth between."""
        known, covariance = self._posterior, self._posterior.covariance
        rows, draws = (_ANCHORS // 2, _DRAWS // 2) if self.quick else (_ANCHORS, _DRAWS)
        points = covariance.embed(self.model.encoding(self.sample[:rows]))
        features = known.of_points(points)
        variances, axes = eigh(covariance.between(points, points) - features @ features.T)
        kept = variances > max(1e-6 * variances[-1], 1e-13 * covariance.diagonal(points).sum())
        half = stream(0, "deviations").standard_normal((kept.sum(), draws // 2))
        weights = axes[:, kept] / np.sqrt(variances[kept]) @ np.hstack([half, -half])
        weights /= np.sqrt(variances.clip(0).mean() + covariance.noise)
        return (
            np.vstack([points, known.anchors]),
            np.vstack([weights, -known.root @ (features.T @ weights)]),
        )
