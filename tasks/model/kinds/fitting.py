"""Fit the targets that are not numbers to the labels in hand."""

import numpy as np

from labelwise.numerics.arrays import stream
from labelwise.storage.kinds import Kinds, kinds_to_json
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of, read_arrays, read_checkpoint, write_arrays
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.kinds import KIND_FITS, fits_from_arrays, fits_to_arrays
from labelwise.tasks.model.kinds.base import Evidence, KindFit
from labelwise.tasks.model.observations import Observations
from labelwise.tasks.model.training import TrainingSet
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace

_REFERENCE_ROWS = 2048
_JUDGED_ROWS = 6000


def other_kinds(settings: Settings) -> Kinds:
    """The targets that are not numbers."""
    return {name: kind for name, kind in settings.kinds.items() if type(kind) in KIND_FITS}


def fit_others(
    work: Workspace, settings: Settings, pool: Pool, progress: Progress, training: TrainingSet
) -> dict[str, KindFit]:
    """They depend on no earlier fit, so one checkpoint serves. A target with no label is absent."""
    if not (kinds := other_kinds(settings)):
        return {}
    failed, path = sorted(progress.failed), work.study.fits_folder / "others" / "latest.npz"
    key = key_of(pool.record.key, progress.key, kinds_to_json(kinds), settings.seed, failed)
    header, arrays = read_checkpoint(path) or ({}, {})
    if header.get("key") == key:
        return fits_from_arrays(arrays)
    observations, fits = Observations.of(pool, training, settings.target), {}
    reference = pool.reference(_REFERENCE_ROWS)
    failed_rows = pool.encoding(work.compute.gather(pool.array, np.array(failed, dtype=np.int64)))
    with work.monitor.bar(f"Fitting {', '.join(kinds)}", len(kinds)) as advance:
        for name, kind in kinds.items():
            if places := [place for place, each in enumerate(training.values) if name in each]:
                evidence = Evidence(
                    name=name,
                    rows=pool.encoding(training.raw[places]),
                    labels=[training.values[place][name] for place in places],
                    inside=training.rows[places] >= 0,
                    reference=reference,
                    unlabelled=pool.encoding(observations.unlabelled(name).raw[:_JUDGED_ROWS]),
                    pool_rows=pool.rows,
                    failed=failed_rows,
                    rng=stream(settings.seed, "fit of a kind", len(places)),
                )
                fits[name] = KIND_FITS[type(kind)].fit(kind, evidence)
            advance(1)
    write_arrays(path, {"key": key}, fits_to_arrays(fits))
    # Going on from what was stored makes a resumed run the same as an unbroken one.
    return fits_from_arrays(read_arrays(path)[1])
