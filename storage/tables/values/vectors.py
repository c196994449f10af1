"""Columns whose cells are lists of numbers, such as embeddings and fingerprints."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Floats, Ints
from labelwise.storage.tables.values.cells import MISSING_LEVELS, as_text, is_list, is_number

_BRACKETED = r"^\[[^\[\]]*\]$"


class Vectors(NamedTuple):
    values: Floats  # every row's numbers, end to end
    lengths: Ints  # (rows,), with 0 where a row has no list


def as_vectors(column: pa.Array) -> Vectors | None:
    """Lists of numbers, or their text such as [0.5, 1] from a CSV file. None for anything else."""
    if not is_list(column.type):
        text = pc.utf8_trim_whitespace(as_text(column))
        text = pc.if_else(pc.is_in(text, pa.array([*MISSING_LEVELS, "[]"])), None, text)
        if not pc.all(pc.match_substring_regex(text, _BRACKETED), min_count=0).as_py():
            return None
        column = pc.split_pattern_regex(pc.utf8_trim(text, "[] \n"), r"[,\s]+")
    elif not (is_number(inner := column.type.value_type) or inner in (pa.bool_(), pa.null())):
        return None
    try:
        values = column.flatten().cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    lengths = pc.list_value_length(column).fill_null(0)
    return Vectors(np.asarray(values.to_numpy(zero_copy_only=False)), lengths.to_numpy())
