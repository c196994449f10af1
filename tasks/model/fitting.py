"""Fit each target to the labels in hand, and judge the fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from labelwise.numerics.analysis.assessment import FEWEST_LABELS, Assessment
from labelwise.numerics.arrays import Bools, Floats, Ints, stream
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.models.learner import Predictor
from labelwise.numerics.models.screening import still_missed
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import Arrays, key_of, nest, read_checkpoint, unnest, write_arrays
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Fitter, Parameters
from labelwise.tasks.model.judging import judge, meets
from labelwise.tasks.model.kinds import all_within
from labelwise.tasks.model.kinds.base import KindFit
from labelwise.tasks.model.kinds.fitting import fit_others, other_kinds
from labelwise.tasks.model.readings import fit_readings
from labelwise.tasks.model.scaling import takes_labels_as_given, target_scale
from labelwise.tasks.model.suspects import (
    input_warnings,
    label_warnings,
    stray_rows,
    suspect_labels,
)
from labelwise.tasks.model.training import TrainingSet, training_set
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace


@dataclass(frozen=True)
class TargetFit:
    """The predictor gives the target on its `scale`; all else is in the target's own units."""

    predictor: Parameters
    assessment: Assessment
    observed: Floats
    held_out: Floats
    # Places in `observed` of the labels that look mistyped.
    suspects: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    @property
    def scale(self) -> TargetScale:
        return self.assessment.scale

    @property
    def modelled_rmse(self) -> float | None:
        """The error on the scale of the predictor."""
        if not self.scale.log or self.assessment.rmse is None:
            return self.assessment.rmse
        misses = self.scale.forward(self.observed) - self.scale.forward(self.held_out)
        return float(np.sqrt(np.mean(np.delete(misses, self.suspects) ** 2)))

    def to_arrays(self) -> Arrays:
        if isinstance(self.predictor, Predictor):
            fitted = nest("predictor", self.predictor.to_arrays())
        else:
            fitted = {"coefficients": self.predictor}
        seen = {"observed": self.observed, "held_out": self.held_out, "suspects": self.suspects}
        return fitted | seen | nest("assessment", self.assessment.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        learned = unnest("predictor", arrays)
        return cls(
            predictor=Predictor.from_arrays(learned) if learned else arrays["coefficients"],
            assessment=Assessment.from_arrays(unnest("assessment", arrays)),
            observed=arrays["observed"],
            held_out=arrays["held_out"],
            suspects=arrays.get("suspects", np.empty(0, dtype=np.int64)),
        )


@dataclass(frozen=True)
class Fit:
    """`targets` are the numeric ones. A target with no label yet is absent."""

    key: str
    training: TrainingSet
    targets: dict[str, TargetFit]
    others: dict[str, KindFit] = field(default_factory=dict)

    def errors(self) -> dict[str, tuple[int, float]]:
        return {
            name: (len(each.observed), each.assessment.rmse)
            for name, each in self.targets.items()
            if each.assessment.rmse is not None
        } | {name: (fit.labels, fit.error[0]) for name, fit in self.others.items() if fit.error}

    def meets(self, target_error: float | None) -> bool:
        has_all = len(self.targets) + len(self.others) == self.training.labels.shape[1]
        numbers = meets((each.assessment for each in self.targets.values()), target_error)
        return has_all and numbers and all_within(self.others.values(), target_error or 0)


@dataclass(frozen=True)
class Fitting:
    """The labels in hand, and the family that is fitted to them."""

    work: Workspace
    settings: Settings
    pool: Pool
    fitter: Fitter
    progress: Progress

    def fit(self, *, final: bool) -> Fit:
        settings, pool, progress = self.settings, self.pool, self.progress
        rounds = [(each.rows, each.fit_key) for each in progress.rounds]
        shared = (pool.record.key, progress.key, settings.target, settings.seed, rounds)
        scales = settings.bounds, settings.log, *map(repr, other_kinds(settings).values())
        key = key_of(shared, scales, sorted(progress.failed), *self.fitter.key(final=final))
        training = training_set(self.work.compute, pool, progress, settings.target)
        training = self.fitter.weighted(training)
        if not (targets := self._stored(key)) and self._numeric(training):
            self._fit_and_store(key, training, final)
            # Going on from what was stored makes a resumed run the same as an unbroken one.
            targets = self._stored(key)
        others = fit_others(self.work, settings, pool, progress, training)
        return Fit(key, training, targets, others)

    def learning_curve(self, fit: Fit, name: str) -> list[tuple[int, float]]:
        """Estimated RMSE by label count: from the rounds, else from random parts of the labels."""
        if (now := fit.errors().get(name)) is None:
            return []
        earlier = (each.errors_before for each in self.progress.rounds)
        points = dict(errors[name] for errors in earlier if name in errors)
        if name in fit.targets and not any(count <= 0.8 * now[0] for count in points):
            usable = self._labelled(fit.training, name)
            shuffled = stream(self.settings.seed, "learning curve").permutation(usable)
            for count in (len(shuffled) // 4, len(shuffled) // 2):
                if count >= max(2 * self.fitter.dimension, FEWEST_LABELS):
                    places = np.sort(shuffled[:count])
                    part = self._fit_target(fit.training, name, places, None, final=False)
                    if part.assessment.rmse is not None:
                        points[count] = part.assessment.rmse
        return [*sorted(point for point in points.items() if point[0] < now[0]), now]

    def doubts(self, fit: Fit) -> Iterator[str]:
        """Warnings that name the suspect inputs and labels."""
        settings, pool = self.settings, self.pool
        yield from input_warnings(self.work.compute, pool, clipped=not settings.fixed_family)
        yield from (text for name, other in fit.others.items() for text in other.warnings(name))
        for name, each in fit.targets.items():
            yield from label_warnings(
                pool,
                name,
                fit.training.rows[self._labelled(fit.training, name)],
                labels=each.observed,
                held_out=each.held_out,
                suspects=each.suspects,
                asked=settings.scale_of(name),
                left_out=not takes_labels_as_given(settings),
            )

    def prune(self, *, keep: Fit) -> None:
        """Keep the fits that chose rows, which later fits start from, and the latest."""
        wanted = {keep.key, *(each.fit_key for each in self.progress.rounds[-2:])}
        for path in self.work.study.fits_folder.glob("*.npz"):
            if path.stem not in wanted and not self.settings.target_error:
                path.unlink()

    def _fit_and_store(self, key: str, training: TrainingSet, final: bool) -> None:
        keys = (each.fit_key for each in reversed(self.progress.rounds))
        earlier = self._stored(next(filter(None, keys), None), alike=True)
        names = self._numeric(training)
        arrays: Arrays = {}
        with self.work.monitor.bar(f"Fitting {len(training.rows):,} labels", len(names)) as advance:
            for index, name in enumerate(names):
                places = self._labelled(training, name)
                fitted = self._fit_target(training, name, places, earlier.get(name), final=final)
                arrays |= nest(str(index), fitted.to_arrays())
                advance(1)
        header = {"targets": names, **self._origin}
        write_arrays(self.work.study.fits_folder / f"{key}.npz", header, arrays)

    def _numeric(self, training: TrainingSet) -> list[str]:
        names = (name for name in self.settings.target if name not in other_kinds(self.settings))
        return [name for name in names if len(self._labelled(training, name))]

    def _labelled(self, training: TrainingSet, name: str) -> Ints:
        return np.flatnonzero(~np.isnan(training.labels[:, self.settings.target.index(name)]))

    def _fit_target(
        self,
        training: TrainingSet,
        name: str,
        places: Ints,
        start: TargetFit | None,
        *,
        final: bool,
    ) -> TargetFit:
        """Without the labels of stray inputs, and again without any that look mistyped."""
        raw, as_given = training.raw[places], takes_labels_as_given(self.settings)
        mass = training.weights[places] / training.weights[places].sum()

        def without(suspects: Bools) -> TargetFit:
            rest = self._fit_labels(training, name, places[~suspects], start, final)
            if not suspects.any():
                return rest
            observed = training.labels[places, self.settings.target.index(name)]
            held_out = rest.scale.inverse(self.fitter.predict(rest.predictor, raw))
            observed[~suspects], held_out[~suspects] = rest.observed, rest.held_out
            misses = (observed - held_out)[suspects]
            judged = rest.assessment.counting_suspects(misses, mass[suspects])
            return replace(rest, assessment=judged, observed=observed, held_out=held_out)

        strays = stray_rows(self.pool, raw)
        fit = without(strays & (not as_given))
        suspects = suspect_labels(self.pool, raw, fit.observed, fit.held_out, fit.scale)
        if (suspects != strays).any() and not as_given:
            refit = without(suspects)
            misses = refit.scale.forward(refit.observed) - refit.scale.forward(refit.held_out)
            upheld = strays | still_missed(misses, suspects)
            if (upheld != strays).any():
                fit = refit if (upheld == suspects).all() else without(upheld)
            suspects = upheld
        return replace(fit, suspects=np.flatnonzero(suspects))

    def _fit_labels(
        self, training: TrainingSet, name: str, places: Ints, start: TargetFit | None, final: bool
    ) -> TargetFit:
        raw, labels = (
            training.raw[places],
            training.labels[places, self.settings.target.index(name)],
        )
        mass = training.weights[places] / training.weights[places].sum()
        earlier = start.predictor if start else None
        scale = target_scale(self.settings, self.pool, name, training.rows[places], raw, labels)
        readings = training.readings_on(places, name, labels)
        solution, labels, single = fit_readings(
            self.fitter, raw, readings, mass, scale, start=earlier, final=final
        )
        failed = self.work.compute.gather(
            self.pool.array, np.array(sorted(self.progress.failed), int)
        )
        assessment = judge(self.pool, raw, single, mass, solution, failed=failed, scale=scale)
        return TargetFit(solution.parameters, assessment, labels, solution.held_out)

    @property
    def _origin(self) -> dict[str, str]:
        family = key_of(self.settings.family, self.settings.family_shape)
        return {"pool": self.pool.record.key, "family": family}

    def _stored(self, key: str | None, *, alike: bool = False) -> dict[str, TargetFit]:
        """With `alike`, only if they were fitted with the same encoding and family."""
        stored = read_checkpoint(self.work.study.fits_folder / f"{key}.npz") if key else None
        header, arrays = stored or ({"targets": []}, {})
        if alike and any(header.get(name) != value for name, value in self._origin.items()):
            return {}
        return {
            name: TargetFit.from_arrays(unnest(str(index), arrays))
            for index, name in enumerate(header["targets"])
        }
