"""The labelled rows in an order that does not depend on when their labels came."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.storage.pool.stored import Pool, raw_row
from labelwise.tasks.model.weighting import combined_weights
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.compute import Compute


@dataclass(frozen=True)
class TrainingSet:
    """`rows` is -1 outside the pool, and `labels` is (rows, targets) with NaN for a missing one."""

    rows: Ints
    raw: Floats
    labels: Floats
    weights: Floats
    brought: Bools  # labelled by the user, not asked for


def training_set(
    compute: Compute, pool: Pool, progress: Progress, targets: Sequence[str]
) -> TrainingSet:
    labels = progress.labels
    inside = np.array(sorted(progress.labelled), dtype=np.int64)
    outside = [
        name for name, values in sorted(labels.outside.items()) if values.keys() & set(targets)
    ]
    columns = pool.schema.columns
    outside_raw = [raw_row(columns, labels.measurements[name][1].inputs) for name in outside]
    raw = np.concatenate(
        [
            compute.gather(pool.array, inside)[:, : len(columns)],
            np.array(outside_raw).reshape(len(outside), len(columns)),
        ]
    )
    values = [labels.values[row] for row in inside.tolist()] + [
        labels.outside[name] for name in outside
    ]
    rows = np.append(inside, np.full(len(outside), -1))
    brought = np.array([row not in progress.asked for row in rows.tolist()], dtype=bool)
    weights = combined_weights(progress.rounds, rows, pool.rows)
    if brought.any():
        # Nothing is known of how they were chosen, so each counts as an average label.
        weights = (1 - brought.mean()) * weights + brought / len(rows)
    return TrainingSet(
        rows=rows,
        raw=raw,
        labels=np.array([[each.get(target, np.nan) for target in targets] for each in values]),
        weights=weights,
        brought=brought,
    )
