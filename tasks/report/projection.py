"""Two axes along which to draw a pool's rows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import LabelwiseError
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.models.network import soft_clip
from labelwise.tasks.report.evidence import Evidence

_FEW_VALUES = 12


class Projection(NamedTuple):
    """`points` is (rows, 2). An axis that is not `scaled` has no unit worth showing."""

    points: Floats
    names: tuple[str, str]
    scaled: tuple[bool, bool]


def project(evidence: Evidence, raw: Floats, target: int = 0) -> Projection:
    """Along the numbers that matter most to the target, or else the principal axes."""
    pool, columns = evidence.pool, _telling_columns(evidence, target)
    names = [pool.schema.columns[column].name for column in columns]
    if len(columns) == 2:
        return Projection(_shaken(raw[:, columns]), (names[0], names[1]), (True, True))
    if columns and pool.encoding.width == 1:
        points = np.column_stack([raw[:, columns], stream(0, "report").random(len(raw))])
        return Projection(points, (names[0], "spread at random"), (True, False))
    points = _principal_axes(soft_clip(pool.encoding(raw), 5))
    return Projection(points, ("the inputs' first principal axis", "their second"), (False, False))


def _telling_columns(evidence: Evidence, target: int) -> list[int]:
    """Up to two numeric columns that matter much, if a model can say, and are not alike."""
    pool, totals = evidence.pool, {}
    with suppress(LabelwiseError):
        if evidence.model.fits:
            totals = {each.name: each.total.value for each in evidence.sensitivity(target)}
    values = np.flatnonzero(pool.encoding.operation == Operation.VALUE)
    inputs = dict(
        zip(pool.encoding.source[values].tolist(), pool.reference(1000).T[values], strict=True)
    )
    columns = pool.schema.columns
    numeric = [j for j in inputs if columns[j].kind == "number" and not columns[j].block]
    numeric.sort(key=lambda j: -totals.get(columns[j].name, 0))
    # The inputs are standardised, so the mean of a product is a correlation.
    others = sorted(numeric[1:], key=lambda j: abs(np.mean(inputs[j] * inputs[numeric[0]])) > 0.75)
    return [*numeric[:1], *others[:1]]


def _shaken(points: Floats) -> Floats:
    """Along an axis with few values, rows are spread a little so that they can be told apart."""
    reach = [np.diff(np.unique(axis[~np.isnan(axis)])) for axis in points.T]
    widths = [gaps.min() / 4 if 0 < len(gaps) < _FEW_VALUES else 0 for gaps in reach]
    return points + stream(0, "report").uniform(-1, 1, points.shape) * widths


def _principal_axes(inputs: Floats) -> Floats:
    """(rows, 2), shaken a little so that rows with the same categories can be told apart."""
    centred = np.pad(inputs - inputs.mean(axis=0), ((0, 0), (0, 1)))
    _, axes = np.linalg.eigh(centred.T @ centred)
    shake = stream(0, "report").normal(0, 0.03, (len(inputs), 2))
    return np.asarray(centred @ axes[:, :-3:-1] + shake)
