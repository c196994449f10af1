"""Stage 5: fit each target to the labels in hand, and judge the fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labelwise.numerics.analysis.assessment import FEWEST_LABELS, Assessment, assess
from labelwise.numerics.arrays import Floats, Ints, RowFunction, stream, tiles
from labelwise.numerics.models.learner import Predictor, fit_predictor
from labelwise.numerics.models.least_squares import weighted_least_squares
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import Arrays, key_of, nest, read_checkpoint, unnest, write_arrays
from labelwise.tasks.model.training import TrainingSet, training_set
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.leverage import Scoring


@dataclass(frozen=True)
class TargetFit:
    """`predictor` works on encoded inputs, or is the coefficients of a fixed family's basis."""

    predictor: Predictor | Floats
    assessment: Assessment
    observed: Floats
    held_out: Floats

    def to_arrays(self) -> Arrays:
        if isinstance(self.predictor, Predictor):
            fitted = nest("predictor", self.predictor.to_arrays())
        else:
            fitted = {"coefficients": self.predictor}
        seen = {"observed": self.observed, "held_out": self.held_out}
        return fitted | seen | nest("assessment", self.assessment.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learned = unnest("predictor", arrays)
        return cls(
            predictor=Predictor.from_arrays(learned) if learned else arrays["coefficients"],
            assessment=Assessment.from_arrays(unnest("assessment", arrays)),
            observed=arrays["observed"],
            held_out=arrays["held_out"],
        )


@dataclass(frozen=True)
class Fit:
    """A target with no label yet is absent from `targets`."""

    key: str
    training: TrainingSet
    targets: dict[str, TargetFit]

    def errors(self) -> dict[str, tuple[int, float]]:
        return {
            name: (len(each.observed), each.assessment.rmse)
            for name, each in self.targets.items()
            if each.assessment.rmse is not None
        }

    def meets(self, target_error: float | None) -> bool:
        """Judged by the upper end of each interval, so that luck does not stop a study."""
        highs = [each.assessment.rmse_high for each in self.targets.values()]
        return target_error is not None and all(
            high is not None and high <= target_error for high in highs
        )


@dataclass(frozen=True)
class BasisFit:
    """A fixed family's fit, as a function of raw rows."""

    basis: RowFunction
    coefficients: Floats

    def __call__(self, raw: Floats) -> Floats:
        step = max(256, 2**19 // len(self.coefficients))
        parts = [self.basis(raw[tile]) @ self.coefficients for tile in tiles(len(raw), step)]
        return np.concatenate([np.empty(0), *parts])


def fit_key(job: Job, pool: Pool, scoring: Scoring | None, progress: Progress, final: bool) -> str:
    settings = job.settings
    rounds = [(each.rows, each.fit_key) for each in progress.rounds]
    shared = (pool.record.key, progress.key, settings.target, settings.seed, rounds)
    if scoring is not None and settings.fixed_family:
        return key_of(shared, scoring.basis.key)
    return key_of(shared, settings.family, settings.family_shape, final)


def fit_labels(job: Job, pool: Pool, scoring: Scoring | None, *, final: bool) -> Fit:
    """A fixed family needs its `scoring`. A fit that is not `final` may be cheaper."""
    progress = progress_of(job.study, job.settings)
    key = fit_key(job, pool, scoring, progress, final)
    training = _weighted(job, scoring, training_set(job, pool, progress))
    if not (targets := _stored_fits(job, key)):
        last_key = next((each.fit_key for each in reversed(progress.rounds) if each.fit_key), None)
        earlier = _stored_fits(job, last_key, pool_key=pool.record.key)
        arrays: Arrays = {}
        names = [
            name
            for name, labels in zip(job.settings.target, training.labels.T, strict=True)
            if not np.isnan(labels).all()
        ]
        with job.monitor.bar(f"Fitting {len(training.rows):,} labels", len(names)) as advance:
            for index, name in enumerate(names):
                fitter = Fitter(job, pool, scoring, training, name)
                fitted = fitter.fit(fitter.usable, previous=earlier.get(name), final=final)
                arrays |= nest(str(index), fitted.to_arrays())
                advance(1)
        header = {"targets": names, "pool": pool.record.key, "family": _family(job)}
        write_arrays(job.study.fits_folder / f"{key}.npz", header, arrays)
        # Going on from what was stored makes a resumed run the same as an unbroken one.
        targets = _stored_fits(job, key)
    return Fit(key, training, targets)


def learning_curve(
    job: Job, pool: Pool, scoring: Scoring | None, fit: Fit, name: str
) -> list[tuple[int, float]]:
    """Estimated RMSE by label count: from the rounds, else from random parts of the labels."""
    if (now := fit.errors().get(name)) is None:
        return []
    rounds = progress_of(job.study, job.settings).rounds
    points = dict(each.errors_before[name] for each in rounds if name in each.errors_before)
    if not any(count <= 0.8 * now[0] for count in points):
        fitter = Fitter(job, pool, scoring, fit.training, name)
        shuffled = stream(job.settings.seed, "learning curve").permutation(fitter.usable)
        fewest = 2 * scoring.whitener.rank if scoring and job.settings.fixed_family else 0
        for count in (len(shuffled) // 4, len(shuffled) // 2):
            if count >= max(fewest, FEWEST_LABELS):
                part = fitter.fit(np.sort(shuffled[:count]), previous=None, final=False)
                if part.assessment.rmse is not None:
                    points[count] = part.assessment.rmse
    return [*sorted(point for point in points.items() if point[0] < now[0]), now]


def prune_fits(job: Job, *, keep: Fit) -> None:
    """Keep the fits that chose rows, which later fits start from, and the latest."""
    wanted = {keep.key, *(each.fit_key for each in job.study.rounds()[-2:])}
    for path in job.study.fits_folder.glob("*.npz"):
        if path.stem not in wanted and not job.settings.target_error:
            path.unlink()


@dataclass(frozen=True)
class Fitter:
    job: Job
    pool: Pool
    scoring: Scoring | None
    training: TrainingSet
    target: str

    @property
    def labels(self) -> Floats:
        return self.training.labels[:, self.job.settings.target.index(self.target)]

    @property
    def usable(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.labels))

    def fit(self, places: Ints, *, previous: TargetFit | None, final: bool) -> TargetFit:
        settings, pool = self.job.settings, self.pool
        raw, labels = self.training.raw[places], self.labels[places]
        mass = self.training.weights[places] / self.training.weights[places].sum()
        inputs, reference = pool.encoding(raw), pool.reference()
        predictor: Predictor | Floats
        if self.scoring is not None and settings.fixed_family:
            solved = weighted_least_squares(self.scoring.vectors(raw), labels, mass)
            predictor, held_out = (
                self.scoring.whitener.matrix @ solved.coefficients,
                solved.held_out,
            )
            on_reference = BasisFit(self.scoring.basis.function, predictor)(
                pool.sample[: len(reference)]
            )
            residual_scale = None
        else:
            assert settings.family in ("auto", "network", "kernel")
            start = previous.predictor if previous else None
            predictor = fit_predictor(
                inputs,
                labels,
                mass=mass,
                reference=reference,
                family=settings.family,
                activation=settings.family_shape[0],
                width=settings.family_shape[1],
                seed=settings.seed,
                previous=start if isinstance(start, Predictor) else None,
                final=final,
            )
            held_out, residual_scale = predictor.held_out, predictor.residual_scale
            on_reference = predictor.predict(reference)
        assessment = assess(
            inputs,
            labels,
            held_out,
            mass=mass,
            reference=reference,
            predict=lambda _: on_reference,
            seed=settings.seed,
            residual_scale=residual_scale,
        )
        return TargetFit(predictor, assessment, labels, held_out)


def _weighted(job: Job, scoring: Scoring | None, training: TrainingSet) -> TrainingSet:
    """In least squares, a row that was not drawn must not outweigh the pool by its leverage."""
    if scoring is not None and job.settings.fixed_family and training.brought.any():
        basis = scoring.basis.function(training.raw[training.brought])
        training.weights[training.brought] /= (
            0.5 + 0.5 * scoring.whitener.leverage(basis) / scoring.whitener.rank
        )
    return training


def _family(job: Job) -> str:
    return key_of(job.settings.family, job.settings.family_shape)


def _stored_fits(job: Job, key: str | None, *, pool_key: str | None = None) -> dict[str, TargetFit]:
    """With `pool_key`, only if they were fitted with the same encoding and family."""
    stored = read_checkpoint(job.study.fits_folder / f"{key}.npz") if key else None
    if stored is None:
        return {}
    header, arrays = stored
    if pool_key and (header["pool"], header["family"]) != (pool_key, _family(job)):
        return {}
    return {
        name: TargetFit.from_arrays(unnest(str(index), arrays))
        for index, name in enumerate(header["targets"])
    }
