"""The default strategy: after a first label-free round, the fit so far chooses the rows."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.goals.variance_reduction import Guide
from labelwise.numerics.models.learner import Family, prior_covariance
from labelwise.numerics.models.predictor import Predictor
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.scoring.bases import MODEL_SCORED_ROWS
from labelwise.tasks.scoring.leverage import RowScores, score_rows, tiled
from labelwise.tasks.scoring.shortlist import Thinning, shortlist_bytes
from labelwise.tasks.selection.samplers import Picks, Sampling
from labelwise.tasks.selection.strategies.base import Picker, Strategy

_FEWEST_LABELS_TO_STEER = 8
_ROWS_TO_ESTIMATE_MEAN = 2048


class ModelGuided(Strategy):
    usual_rounds = None

    def steers(self, progress: Progress) -> bool:
        return progress.in_hand >= _FEWEST_LABELS_TO_STEER

    def picker(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> Picker:
        if self._is_first_of_several(sampling, progress):
            return self._by_prior(sampling)
        if fit is None or not self.steers(progress):
            return super().picker(sampling, progress, fit)
        pool, sampler = self.pool, self.settings.sampler
        predictors, guides = [], []
        for name, each in fit.targets.items():
            if isinstance(each.predictor, Predictor):
                labelled = ~np.isnan(fit.training.labels[:, self.settings.target.index(name)])
                suspects = fit.training.raw[labelled][each.suspects]
                mistyped = suspects[~pool.encoding.clipped(suspects).any(axis=1)]
                predictors.append(each.predictor)
                guides.append(Guide.of(each.predictor, pool.encoding(mistyped)))
        scorer = _SummedScores(pool.encoding, tuple(each.scorer() for each in predictors))
        scores = self._ridge_leverage(sampling, scorer, fit.key)
        if sampler == "auto":
            failed = sampling.fetch(np.array(sorted(progress.failed), dtype=np.int64))
            tried = pool.encoding(fit.training.raw), pool.encoding(failed)
            return lambda: ("model-guided", sampling.by_model(guides, scores, scorer, *tried))
        if sampler == "pivotal" or sampling.start:
            return lambda: ("pivotal", sampling.pivotal(scores))
        return lambda: (sampler, Picks(sampling.independent(scores, None).weights))

    def _is_first_of_several(self, sampling: Sampling, progress: Progress) -> bool:
        """A study of one round keeps drawing its rows, so that their weights are unbiased."""
        settings = self.settings
        is_first = not (progress.rounds or progress.in_hand) and settings.sampler == "auto"
        return is_first and (sampling.allowance or np.inf) < 0.9 * (settings.budget or 0)

    def _by_prior(self, sampling: Sampling) -> Picker:
        settings, scoring, reference = self.settings, self.scoring(), self.pool.reference()
        family, (activation, width) = cast(Family, settings.family), settings.family_shape
        prior = prior_covariance(
            family, reference, activation=activation, width=width, seed=settings.seed
        )
        scores, none = scoring.leverage, reference[:0]
        guided = partial(sampling.by_model, [Guide(prior)], scores, _unscored, none, none)
        return lambda: ("model-guided", guided())

    def _ridge_leverage(self, sampling: Sampling, scorer: RowFunction, key: str) -> RowScores:
        pool, is_auto, thinning = self.pool, self.settings.sampler == "auto", None
        share = min(1.0, MODEL_SCORED_ROWS / pool.rows) if is_auto else 1
        if is_auto and shortlist_bytes(pool):
            mean = share * float(scorer(pool.sample[:_ROWS_TO_ESTIMATE_MEAN]).mean())
            thinning = Thinning.shortlisting(
                pool,
                self.settings.seed,
                mean,
                number=sampling.number,
                taken=len(sampling.taken),
            )
        return score_rows(
            sampling.work,
            pool,
            scorer,
            name="model-leverage",
            key=key,
            share=share,
            thinning=thinning,
        )


def _unscored(raw: Floats) -> Floats:
    """Before any label all rows are scored, so a score of 0 is a true one."""
    return np.zeros(len(raw))


@dataclass(frozen=True)
class _SummedScores:
    encoding: Encoding
    scorers: tuple[RowFunction, ...]

    def __call__(self, raw: Floats) -> Floats:
        parts = map(self.encoding, tiled(raw, self.encoding.width))
        return np.hstack([sum(scorer(inputs) for scorer in self.scorers) for inputs in parts])
