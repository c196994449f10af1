"""Recover a two-layer network from each fit, and write the study's model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from labelwise.numerics.recovery.recover import Recovery, recover_network
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.stored import SAMPLE_ROWS
from labelwise.storage.records import DamagedError, key_of
from labelwise.storage.study.kind_outcomes import KindOutcome
from labelwise.storage.study.outcome import Outcome, TargetOutcome
from labelwise.tasks.model.caveats import failure_warnings
from labelwise.tasks.model.families.frozen_network import OuterLayer
from labelwise.tasks.model.fitting import Fit, Fitting, TargetFit
from labelwise.tasks.model.judging import error_estimate
from labelwise.tasks.model.observations import Observations
from labelwise.tasks.model.stored_model import StoredModel, load_model, save_model


def recover_model(
    fitting: Fitting, fit: Fit, certify: Callable[[Fit], tuple[Certificate | None, str]]
) -> StoredModel:
    """`certify` gives the certificate of the rows that were fitted, and what it means."""
    work, settings, progress = fitting.work, fitting.settings, fitting.progress
    pool, fitter = fitting.pool, fitting.fitter
    shape = settings.model_dump(include={"activation", "width", "strict", "degree"})
    key = key_of(fit.key, shape, sorted(progress.failed), len(progress.pending))
    with suppress(DamagedError):
        if (stored := load_model(work.study.model_path)).outcome.key == key:
            return stored
    outcomes, networks = [], []
    with work.monitor.bar("Recovering the network", len(fit.targets)) as advance:
        for name, each in fit.targets.items():
            recovery = _recover(fitting, each)
            # The earlier rounds' errors are those of another kind of model.
            curve = [] if isinstance(fitter, OuterLayer) else fitting.learning_curve(fit, name)
            outcomes.append(
                TargetOutcome(
                    name=name,
                    labels=len(each.observed),
                    description=fitter.describe(each.predictor),
                    error=error_estimate(each.assessment, curve),
                    activation=recovery.network.activation,
                    width=len(recovery.network.a),
                    recovery_residual=recovery.residual,
                    relative_recovery_residual=recovery.relative_residual,
                )
            )
            networks.append(recovery.network)
            advance(1)
    others = [each.outcome(n, fitting.learning_curve(fit, n)) for n, each in fit.others.items()]
    every: list[TargetOutcome | KindOutcome] = [*outcomes, *others]
    certificate, guarantee = certify(fit) if outcomes else (None, "")
    if certificate and certificate.bound is not None and certificate.statement == guarantee:
        guarantee += _scales_of_bound(fit)
        certificate = replace(certificate, statement=guarantee)
    model = StoredModel(
        outcome=Outcome(
            key=key,
            labels_key=progress.key,
            targets=sorted(every, key=lambda each: settings.target.index(each.name)),
            certificate=certificate,
            guarantee=guarantee,
            basis=fitter.summary(),
            warnings=[
                *progress.lacking,
                *failure_warnings(work.compute, pool, progress),
                *fitting.doubts(fit),
            ],
        ),
        schema=pool.schema,
        columns=pool.record.columns,
        encoding=pool.encoding,
        basis=fitter.stored_basis,
        fits=list(fit.targets.values()),
        networks=networks,
        rows=np.array(sorted(progress.labelled), dtype=np.int64),
        observations=Observations.of(pool, fit.training, settings.target),
        others=fit.others,
    )
    save_model(work.study.model_path, model)
    fitting.prune(keep=fit)
    return model


def _scales_of_bound(fit: Fit) -> str:
    """A bound is about the least-squares problem, which knows no --log and no --bounds."""
    said = ""
    for name, each in fit.targets.items():
        if each.scale.log:
            said += f" For {name}, this is about the error of its logarithm."
        if np.isfinite([each.scale.low, each.scale.high]).any():
            said += f" For {name}, the best fit that it is compared with ignores --bounds."
    return said


def _recover(fitting: Fitting, fit: TargetFit) -> Recovery:
    fitter, settings = fitting.fitter, fitting.settings
    if isinstance(fitter, OuterLayer):
        return Recovery(fitter.network(fit.predictor), 0.0, 0.0)
    return recover_network(
        fitter.function(fit.predictor),
        fitting.pool.reference(SAMPLE_ROWS),
        activation=settings.activation,
        width=settings.width,
        strict=settings.strict,
        degree=settings.degree or 2,
        tolerance=fit.modelled_rmse,
        scale=fit.scale,
        seed=settings.seed,
    )
