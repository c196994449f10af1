"""Stage 6: recover a two-layer network from each fit, and write the study's model."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from labelwise.numerics.analysis.assessment import forecast
from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.models.learner import Predictor
from labelwise.numerics.recovery.recover import Recovery, recover_network
from labelwise.storage.pool.stored import SAMPLE_ROWS, Pool
from labelwise.storage.records import DamagedError, key_of
from labelwise.storage.study.outcome import ErrorEstimate, Outcome, TargetOutcome
from labelwise.tasks.model.caveats import failure_warnings, final_certificate
from labelwise.tasks.model.fitting import BasisFit, Fit, TargetFit, learning_curve, prune_fits
from labelwise.tasks.model.stored_model import StoredModel, load_model, save_model
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.bases import OwnBasis
from labelwise.tasks.scoring.leverage import Scoring


def recover_model(job: Job, pool: Pool, scoring: Scoring | None, fit: Fit) -> StoredModel:
    settings, progress = job.settings, progress_of(job.study, job.settings)
    shape = settings.model_dump(include={"activation", "width", "strict", "degree"})
    key = key_of(fit.key, shape, sorted(progress.failed), len(progress.pending))
    with suppress(DamagedError):
        if (stored := load_model(job.study.model_path)).outcome.key == key:
            return stored
    fixed = scoring if settings.fixed_family else None
    outcomes, networks = [], []
    with job.monitor.bar("Recovering the network", len(fit.targets)) as advance:
        for name, each in fit.targets.items():
            recovery = recover_network(
                _teacher(pool, fixed, each),
                pool.reference(SAMPLE_ROWS),
                activation=settings.activation,
                width=settings.width,
                strict=settings.strict,
                degree=settings.degree or 2,
                tolerance=each.assessment.rmse,
                seed=settings.seed,
            )
            curve = learning_curve(job, pool, scoring, fit, name)
            outcomes.append(_target_outcome(name, each, fixed, recovery, curve))
            networks.append(recovery.network)
            advance(1)
    certificate, guarantee = final_certificate(job, fixed, fit, progress)
    own = fixed.basis.function if fixed else None
    model = StoredModel(
        outcome=Outcome(
            key=key,
            labels_key=progress.key,
            targets=outcomes,
            certificate=certificate,
            guarantee=guarantee,
            basis=fixed.summary() if fixed else None,
            warnings=failure_warnings(job, pool, progress),
        ),
        schema=pool.schema,
        columns=pool.record.columns,
        encoding=pool.encoding,
        basis=own if isinstance(own, OwnBasis) else (settings.degree or 1) if fixed else None,
        fits=list(fit.targets.values()),
        networks=networks,
        rows=fit.training.rows[fit.training.rows >= 0],
    )
    save_model(job.study.model_path, model)
    prune_fits(job, keep=fit)
    return model


def _target_outcome(
    name: str,
    fit: TargetFit,
    fixed: Scoring | None,
    recovery: Recovery,
    curve: list[tuple[int, float]],
) -> TargetOutcome:
    judged = fit.assessment
    if isinstance(fit.predictor, Predictor):
        description = fit.predictor.description
    else:
        description = fixed.basis.description if fixed else ""
    return TargetOutcome(
        name=name,
        labels=len(fit.observed),
        description=description,
        error=ErrorEstimate(
            rmse=judged.rmse,
            low=judged.rmse_low,
            high=judged.rmse_high,
            reason=judged.reason,
            spread=judged.spread,
            curve=curve,
            at_twice_the_labels=forecast(*zip(*curve, strict=True)) if curve else None,
        ),
        activation=recovery.network.activation,
        width=len(recovery.network.a),
        recovery_residual=recovery.residual,
        relative_recovery_residual=recovery.relative_residual,
    )


def _teacher(pool: Pool, fixed: Scoring | None, fit: TargetFit) -> RowFunction:
    """The fit as a function of encoded inputs."""
    if isinstance(fit.predictor, Predictor):
        return fit.predictor.predict
    assert fixed is not None
    on_raw, decode = BasisFit(fixed.basis.function, fit.predictor), _decoder(pool)
    return lambda inputs: on_raw(decode(inputs))


def _decoder(pool: Pool) -> Callable[[Floats], Floats]:
    """The inverse of the pool's encoding, to the nearest level where inputs lie between two."""
    encoding, sample = pool.encoding, pool.sample[:1000]
    used = np.unique(encoding.source).tolist()
    copies = {
        column: original
        for column in range(sample.shape[1])
        if column not in used
        for original in used
        if np.array_equal(sample[:, column], sample[:, original], equal_nan=True)
    }

    def decode(inputs: Floats) -> Floats:
        plain = inputs * encoding.scale + encoding.center
        raw = np.tile(np.nan_to_num(np.fmax.reduce(sample, axis=0)), (len(inputs), 1))
        values = encoding.operation == Operation.VALUE
        raw[:, encoding.source[values]] = plain[:, values]
        for column in np.unique(encoding.source[encoding.operation == Operation.LEVEL]):
            own = (encoding.source == column) & (encoding.operation == Operation.LEVEL)
            raw[:, column] = encoding.parameter[own][np.argmax(plain[:, own], axis=1)]
        for flag in np.flatnonzero(encoding.operation == Operation.MISSING):
            raw[plain[:, flag] > 0.5, encoding.source[flag]] = np.nan
        raw[:, list(copies)] = raw[:, list(copies.values())]
        return raw

    return decode
