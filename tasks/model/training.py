"""The labelled rows in an order that does not depend on when their labels came."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.censoring import Censored
from labelwise.storage.kinds import Number
from labelwise.storage.pool.stored import Pool, raw_row, typed_cells
from labelwise.storage.study.entries import (
    LARGEST_LABEL,
    Measurement,
    Place,
    Value,
    face_value,
    is_too_large,
    summary,
)
from labelwise.tasks.model.weighting import combined_weights
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.compute import Compute


class Readings(NamedTuple):
    """Each measurement of one target: its line in the training set, and its value.

    `side` is -1 if the truth lies below the value, 1 if above, and 0 if the value is exact.
    """

    line: Ints
    value: Floats
    side: Ints


@dataclass(frozen=True)
class TrainingSet:
    """`rows` is -1 outside the pool, and `labels` is (rows, targets) with NaN for a missing one.

    Replicates share a line, which has their mean, and a bound stands at its limit. `raw` holds the
    inputs at which the labels were measured.
    """

    rows: Ints
    raw: Floats
    labels: Floats
    weights: Floats
    brought: Bools  # labelled by the user, not asked for
    # Each line's id and labels as the ledger has them.
    names: list[str] = field(default_factory=list)
    values: list[dict[str, Value]] = field(default_factory=list)
    # For the targets that have replicates or bounds.
    readings: dict[str, Readings] = field(default_factory=dict)
    # How many of the pool's rows were measured at other inputs than their own.
    edited: int = 0

    def readings_on(self, lines: Ints, target: str, labels: Floats) -> Readings:
        """Those of some ascending lines, whose `labels` are given, numbered from 0."""
        if (every := self.readings.get(target)) is None:
            return Readings(np.arange(len(lines)), labels, np.zeros(len(lines), dtype=np.int64))
        kept = np.isin(every.line, lines)
        return Readings(
            np.searchsorted(lines, every.line[kept]), every.value[kept], every.side[kept]
        )

    def sides(self, targets: Sequence[str]) -> Ints:
        """Like `labels`: -1 or 1 where every measurement is a bound on that side, and else 0."""
        sides = np.zeros(self.labels.shape, dtype=np.int64)
        for name, (line, _, side) in self.readings.items():
            mean = np.bincount(line, side)[line] / np.bincount(line)[line]
            sides[line, targets.index(name)] = np.trunc(mean)
        return sides


class _Site(NamedTuple):
    row: int
    raw: Floats
    measurements: list[Measurement]


def training_set(
    compute: Compute, pool: Pool, progress: Progress, targets: Sequence[str]
) -> TrainingSet:
    sites, kinds = _sites(compute, pool, progress, targets), progress.kinds
    rows = np.array([site.row for site in sites], dtype=np.int64)
    values = [summary(site.measurements) for site in sites]
    brought = np.array([row not in progress.asked for row in rows.tolist()], dtype=bool)
    weights = combined_weights(progress.rounds, rows, pool.rows)
    if brought.any():
        # Nothing is known of how they were chosen, so each counts as an average label.
        weights = (1 - brought.mean()) * weights + brought / len(rows)
    numbers = {name: kinds.get(name, Number()).as_number for name in targets}
    table = [[numbers[t](each[t]) if t in each else np.nan for t in targets] for each in values]
    return TrainingSet(
        rows=rows,
        raw=np.array([site.raw for site in sites]).reshape(len(sites), len(pool.schema.columns)),
        labels=np.array(table, dtype=np.float64).reshape(len(sites), len(targets)),
        weights=weights,
        brought=brought,
        names=[site.measurements[0].history[0].row_id for site in sites],
        values=values,
        readings={name: found for name in targets if (found := _readings(sites, name))},
        edited=sum(site.row >= 0 and bool(site.measurements[0].inputs) for site in sites),
    )


def _sites(compute: Compute, pool: Pool, progress: Progress, targets: Sequence[str]) -> list[_Site]:
    """One for each pool row, and then one for each other point at which a label was measured."""
    labels, columns = progress.labels, pool.schema.columns
    inside = sorted(progress.labelled)
    asked = compute.gather(pool.array, np.array(inside, dtype=np.int64))[:, : len(columns)]
    places: dict[Place, Floats | None] = dict(zip(inside, asked, strict=True))
    places |= dict.fromkeys(sorted(labels.outside))
    sites, others = [], []
    for place, row in places.items():
        own: dict[bytes, _Site] = {}
        for each in labels.standing(place).values():
            if any(is_too_large(each.labels[name]) for name in targets if name in each.labels):
                raise InputError(
                    f"Row {each.history[0].row_id} has a label above {LARGEST_LABEL:g} in size, "
                    "which cannot be fitted. Correct it, or take it back with `labelwise label "
                    f"STUDY --withdraw {each.history[0].row_id}`."
                )
            if not each.labels.keys().isdisjoint(targets):
                cells = typed_cells(columns, row) if row is not None and each.inputs else {}
                raw = np.array(raw_row(columns, cells | each.inputs)) if each.inputs else row
                assert raw is not None
                own.setdefault(raw.tobytes(), _Site(-1, raw, [])).measurements.append(each)
        found = list(own.values())
        if isinstance(place, int):
            sites.append(found.pop(0)._replace(row=place))
        others += found
    by_inputs = {site.raw.tobytes(): site for site in sites}
    for other in others:
        if (site := by_inputs.setdefault(other.raw.tobytes(), other)) is other:
            sites.append(other)
        else:
            site.measurements.extend(other.measurements)
    return sites


def _readings(sites: list[_Site], target: str) -> Readings | None:
    found = [
        (
            line,
            face_value(label),
            {"<": -1, ">": 1}[label.side] if isinstance(label, Censored) else 0,
        )
        for line, site in enumerate(sites)
        for each in site.measurements
        if isinstance(label := each.labels.get(target), float | Censored)
    ]
    if len({line for line, _, _ in found}) == len(found) and not any(side for *_, side in found):
        return None
    return Readings(*map(np.array, zip(*found, strict=True)))
