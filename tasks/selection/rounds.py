"""Stage 3: choose a round's rows, certify the selection, and record the request."""

from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.models.learner import Predictor
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import Round
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.model.weighting import certify_rounds, combined_weights
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.bases import MODEL_SCORED_ROWS
from labelwise.tasks.scoring.leverage import RowScores, Scoring, score_rows, tiled
from labelwise.tasks.scoring.shortlist import Thinning, shortlist_bytes
from labelwise.tasks.selection.budget import RoundPlan, design_key, family_key
from labelwise.tasks.selection.samplers import Picks, Sampling

_FEWEST_LABELS_TO_STEER = 8
_ROWS_TO_ESTIMATE_MEAN = 2048


@dataclass(frozen=True)
class _SummedScores:
    encoding: Encoding
    scorers: tuple[RowFunction, ...]

    def __call__(self, raw: Floats) -> Floats:
        parts = map(self.encoding, tiled(raw, self.encoding.width))
        return np.hstack([sum(scorer(inputs) for scorer in self.scorers) for inputs in parts])


def steers_by_labels(job: Job) -> bool:
    """Whether the next round is chosen with a model of the labels so far."""
    settings = job.settings
    if settings.fixed_family or settings.sampler in ("uniform", "bss"):
        return False
    return progress_of(job.study, settings).in_hand >= _FEWEST_LABELS_TO_STEER


def choose_round(
    job: Job, pool: Pool, order: RoundPlan, scoring: Scoring | None, fit: Fit | None
) -> Round | None:
    """Needs `fit` if the round steers by labels, else `scoring`. None if nothing is affordable."""
    settings, progress = job.settings, progress_of(job.study, job.settings)
    number = len(progress.rounds) + 1
    sampling = Sampling(job, pool, number, order.allowance, frozenset(progress.taken), order.start)
    bar = job.monitor.bar(f"Choosing rows, round {number}", None)
    if scoring is None:
        assert fit is not None
        guide = _Guide.of(sampling, fit)
        with bar:
            sampler, picks = guide.pick(sampling)
    else:
        with bar:
            sampler, picks = _pick_label_free(sampling, scoring)
    new = np.array([row for row in picks.weights if row not in sampling.taken], dtype=np.int64)
    if not len(new) and order.allowance is not None:
        return None
    costs = pool.costs(sampling.fetch(new)) if settings.cost else np.ones(len(new))
    request = Round(
        rows=new.tolist(),
        row_ids=pool.row_ids(new),
        costs=costs.tolist(),
        weights=picks.weights,
        start=order.start,
        pool_rows=pool.rows,
        sampler=sampler,
        family_key=family_key(job, pool),
        design_key=design_key(job, pool),
        coefficients=picks.coefficients,
        caveat=picks.caveat,
        budget=progress.spent + len(new) if order.allowance is None else progress.budget or 0,
        epsilon=settings.epsilon,
        milestones=order.milestones,
        fit_key=fit.key if fit else None,
        errors_before=fit.errors() if fit else {},
    )
    if scoring is not None:
        _certify(sampling, scoring, progress, request)
    job.study.save_round(number, request)
    return request


def _pick_label_free(sampling: Sampling, scoring: Scoring) -> tuple[str, Picks]:
    sampler = sampling.job.settings.sampler
    scores = None if sampler == "uniform" else scoring.leverage
    if sampler in ("auto", "pivotal") or sampling.start:
        return "pivotal", sampling.pivotal(scores, scoring if scores else None)
    if sampler == "bss":
        return sampler, sampling.barrier(scoring)
    return sampler, sampling.independent(scores, scoring)


@dataclass(frozen=True)
class _Guide:
    """The fit so far, and the pool's ridge leverage under it."""

    learners: list[Predictor]
    scorer: RowFunction
    scores: RowScores
    labelled: Floats
    failed: Floats

    @classmethod
    def of(cls, sampling: Sampling, fit: Fit) -> "_Guide":
        job, pool = sampling.job, sampling.pool
        predictors = [each.predictor for each in fit.targets.values()]
        learners = [predictor for predictor in predictors if isinstance(predictor, Predictor)]
        scorer = _SummedScores(pool.encoding, tuple(each.scorer() for each in learners))
        is_auto, thinning = job.settings.sampler == "auto", None
        share = min(1.0, MODEL_SCORED_ROWS / pool.rows) if is_auto else 1
        if is_auto and shortlist_bytes(pool.array.rows, pool.array.width):
            thinning = Thinning.shortlisting(
                pool.array,
                job.settings.seed,
                share * float(scorer(pool.sample[:_ROWS_TO_ESTIMATE_MEAN]).mean()),
                number=sampling.number,
                taken=len(sampling.taken),
            )
        scores = score_rows(
            job, pool, scorer, name="model-leverage", key=fit.key, share=share, thinning=thinning
        )
        failed = np.array(sorted(progress_of(job.study, job.settings).failed), dtype=np.int64)
        tried = map(pool.encoding, (fit.training.raw, job.gather(pool.array, failed)))
        return cls(learners, scorer, scores, *tried)

    def pick(self, sampling: Sampling) -> tuple[str, Picks]:
        sampler = sampling.job.settings.sampler
        if sampler == "auto":
            picks = sampling.by_model(
                self.learners, self.scores, self.scorer, self.labelled, self.failed
            )
            return "model-guided", picks
        if sampler == "pivotal" or sampling.start:
            return "pivotal", sampling.pivotal(self.scores)
        return sampler, Picks(sampling.independent(self.scores, None).weights)


def _certify(sampling: Sampling, scoring: Scoring, progress: Progress, request: Round) -> None:
    job, pool = sampling.job, sampling.pool
    rounds = [*progress.rounds, request]
    rows = np.array(sorted({row for each in rounds for row in each.weights}), dtype=np.int64)
    unfixed = f"the {job.settings.family} family is outside the paper's guarantee"
    request.certificate = certify_rounds(
        rounds,
        scoring.vectors(sampling.fetch(rows)),
        combined_weights(rounds, rows, pool.rows),
        family_key=request.family_key,
        caveats=[] if job.settings.fixed_family else [unfixed],
    )
