"""The columns that predicting adds to a table."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.errors import InputError
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.predict.rows import Piece

_PIECE_ROWS = 32_768


@dataclass(frozen=True)
class AddedColumns:
    """A function of raw rows. `more` is another, whose columns come before `extrapolated`."""

    model: StoredModel
    more: Callable[[Floats], dict[str, Floats]]

    def __post_init__(self) -> None:
        if self.model.by_network and not self.model.networks:
            raise InputError("A class or a curve has no recovered network. Drop --network.")

    def __call__(self, raw: Floats) -> pa.RecordBatch:
        prediction, added = self.model.predict(raw), {}
        for index, target in enumerate(self.model.targets):
            parts = {"pred": prediction.values, "low": prediction.low, "high": prediction.high}
            for suffix, values in parts.items():
                column = np.ascontiguousarray(values[:, index])
                added[f"{target}_{suffix}"] = pa.array(column, from_pandas=True)
        others = prediction.others | self.more(raw)
        added |= {name: _cells(column) for name, column in others.items()}
        return pa.record_batch(added | {"extrapolated": pa.array(prediction.extrapolated)})

    @cached_property
    def piece_rows(self) -> int:
        """A power of two, and fewer where each row gets many numbers, as for a curve."""
        blank = self.model.predict(np.zeros((1, len(self.model.schema.columns))))
        numbers = sum(each.size for each in blank.others.values())
        return _PIECE_ROWS >> (numbers // 16).bit_length() or 1

    def in_small(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for cells, raw in pieces:
            for tile in tiles(len(raw), self.piece_rows):
                yield Piece(cells[tile], raw[tile])


def _cells(column: NDArray[Any]) -> pa.Array:
    """A row of a two-dimensional array becomes a list."""
    cells = pa.array(column.ravel())
    return pa.FixedSizeListArray.from_arrays(cells, column.shape[1]) if column.ndim > 1 else cells


def beside(cells: pa.RecordBatch, added: pa.RecordBatch) -> pa.RecordBatch:
    """A file that was predicted before keeps its old figures, under other names."""
    names, new = list(cells.schema.names), added.schema.names
    for place, name in enumerate(cells.schema.names):
        while name in new and names[place] in (*new, *names[:place], *names[place + 1 :]):
            names[place] += "_old"
    return pa.record_batch([*cells.columns, *added.columns], names=[*names, *new])
