"""Labels and input cells that look mistyped: find them, and name them to the user."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.models.screening import mistyped_labels
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import Pool, cell_text, typed_cells
from labelwise.tasks.runtime.compute import Compute

_MOST_NAMED = 5
_MOST_STRAY_LABELS = 0.1


def stray_rows(pool: Pool, raw: Floats) -> Bools:
    """Which labelled rows have a stray input, unless they are too many to do without."""
    strays = pool.encoding.clipped(raw).any(axis=1)
    return np.asarray(strays & (strays.mean() <= _MOST_STRAY_LABELS))


def suspect_labels(
    pool: Pool, raw: Floats, labels: Floats, held_out: Floats, scale: TargetScale
) -> Bools:
    """Which labels to distrust: the mistyped, and those of the few rows with a stray input."""
    suspects = stray_rows(pool, raw)
    rest = ~suspects
    modelled = scale.forward(labels[rest]), scale.forward(held_out[rest])
    suspects[rest] = mistyped_labels(pool.encoding(raw[rest]), *modelled, pool.reference(1024))
    return suspects


def label_warnings(
    pool: Pool,
    name: str,
    rows: Ints,
    *,
    labels: Floats,
    held_out: Floats,
    suspects: Ints,
    asked: TargetScale,
    left_out: bool,
) -> Iterator[str]:
    if len(suspects):
        cells = [f"{labels[at]:.10g} (expected about {held_out[at]:.3g})" for at in suspects]
        fate = (
            "They stay in the ledger, but are left out of the fit and of its error estimate, so "
            "if they are right, the error is larger than stated."
            if left_out
            else "This family fits every label as given."
        )
        yield (
            f"Suspect labels of {name}: {name_rows(pool, rows[suspects], cells)}. {fate} Check "
            "them and their inputs for typing mistakes."
        )
    if len(beyond := np.flatnonzero(asked.clip(labels) != labels)):
        cells = [f"{label:.10g}" for label in labels[beyond]]
        yield (
            f"Labels of {name} lie outside its --bounds: {name_rows(pool, rows[beyond], cells)}. "
            "Predictions stay within the bounds. Check those labels, or widen the bounds."
        )


def input_warnings(compute: Compute, pool: Pool, *, clipped: bool) -> Iterator[str]:
    """Only a pool that has stray cells is read again, to find their rows."""
    if not pool.encoding.clips:
        return
    rows = np.concatenate(compute.map(partial(_stray_rows, pool.encoding), pool.array.spans()))
    columns, cells = pool.schema.columns, []
    for raw in compute.gather(pool.array, rows[:_MOST_NAMED]):
        column = columns[source := pool.encoding.source[pool.encoding.clipped(raw[None]).argmax()]]
        value = typed_cells([column], raw[[source]])[column.name]
        cells.append(f"{column.name} = {cell_text(value)}")
    fate = (
        "The model reads each as the nearest usual value, and flags its row as extrapolated."
        if clipped
        else "This family uses them as given, so they can spoil the fit."
    )
    yield (
        f"Suspect inputs, far from the rest of their column: {name_rows(pool, rows, cells)}. "
        f"{fate} Correct any mistake, and leave a missing value blank."
    )


def name_rows(pool: Pool, rows: Ints, cells: Sequence[str]) -> str:
    """The first few rows, each with what it has. A row outside the pool is -1."""
    names = [
        f"row {pool.row_ids(np.array([row]))[0]}" if row >= 0 else "a row outside the pool"
        for row in rows[:_MOST_NAMED]
    ]
    named = "; ".join(f"{name} has {cell}" for name, cell in zip(names, cells, strict=False))
    return named + (f"; and {len(rows) - len(names):,} more" if len(rows) > len(names) else "")


def _stray_rows(encoding: Encoding, span: Span) -> Ints:
    return np.concatenate(
        [
            number * span.block_rows + np.flatnonzero(encoding.clipped(block).any(axis=1))
            for number, block in span.blocks()
        ]
    )
