"""List columns as blocks of inputs, and columns chosen by a pattern."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import (
    ReadOptions,
    TableWriter,
    frame_table,
    infer_schema,
    open_table,
    to_raw,
)

LISTS = [[0.5, -1.0], None, [2.0, None], [3.0, 4.0]]
X = [1.5, 2.5, 0.5, 7.0]
EXPECTED = [[0.5, -1, 1.5], [np.nan, np.nan, 2.5], [2, np.nan, 0.5], [3, 4, 7]]


def read(table, schema=None, **choices):
    schema = schema or infer_schema(table, **choices)
    return np.vstack([to_raw(schema, batch, grow=True) for batch in table.batches()])


def inputs(table, **choices):
    return [column.name for column in infer_schema(table, **choices).columns]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float16(), 2)]
)
def test_a_list_column_is_a_block_of_inputs(kind):
    table = frame_table(pa.table({"e": pa.array(LISTS).cast(kind), "x": X}))
    assert inputs(table) == ["e[0]", "e[1]", "x"]
    assert_array_equal(read(table), EXPECTED)


@pytest.mark.parametrize("extension", ["parquet", "csv", "xlsx"])
def test_a_block_is_read_back_from_any_format(tmp_path, extension):
    with TableWriter(path := tmp_path / f"pool.{extension}") as writer:
        writer.write(pa.record_batch({"e": LISTS, "x": X}))
    assert_array_equal(read(open_table(path)), EXPECTED)


def test_a_block_may_come_as_arrays_of_mixed_types_or_as_separate_columns():
    arrays = [np.float32([0.5, -1]), None, np.array([2, np.nan]), np.array([3, 4])]
    table = frame_table(pd.DataFrame({"e": arrays, "x": X}))
    assert_array_equal(read(table), EXPECTED)
    apart = frame_table(pd.DataFrame(EXPECTED, columns=["e[0]", "e[1]", "x"]))
    assert_array_equal(read(apart, infer_schema(table)), EXPECTED)
    with pytest.raises(InputError, match="lacks the column 'e'"):
        read(frame_table({"x": X}), infer_schema(table))


def test_bits_and_markers_in_lists(tmp_path):
    lists = pa.array([[-999.9, 1], [2, 3]], pa.list_(pa.float32()))
    parquet.write_table(pa.table({"b": [[True], [False]], "e": lists}), tmp_path / "p.parquet")
    table = open_table(tmp_path / "p.parquet", ReadOptions(missing=("-999.9",)))
    assert_array_equal(read(table), [[1, np.nan, 1], [0, 2, 3]])


def test_lists_that_are_no_block_are_named():
    with pytest.raises(InputError, match=r"row 30: '\[1\]' in column 'e' has 1 numbers.*have 2"):
        read(frame_table({"e": [[i, 0.5] for i in range(30)] + [[1.0]]}))
    with pytest.raises(InputError, match=r"row 1:.*infinity"):
        read(frame_table({"e": [[1.0], [np.inf]]}))
    columns = {"tokens": [[1], [1, 2], [3, 2, 1], [4]], "tags": [["a"]] * 4, "x": X}
    schema = infer_schema(frame_table(columns | {"range": ["[0, 5]", "[5, 9]"] * 2}))
    assert "differ in length, from 1 to 3" in schema.left_out["tokens"]
    assert "not of numbers" in schema.left_out["tags"]
    assert schema.columns[-1].kind == "category"


def test_patterns_choose_columns_unless_a_column_has_that_name():
    names = ["e1", "e2", "E3", "x*", "xy", "w [mm]", "h [mm]", "error"]
    table = frame_table(dict.fromkeys(names, X) | {"exp_id": [1, 2, 3, 4]})
    assert inputs(table, features=["e*"], exclude=["error"]) == ["e1", "e2"]
    assert inputs(table, features=["x*", "e[2-3]", "e2"]) == ["x*", "e2"]
    assert inputs(table, features=["* [mm]", "X?"]) == ["w [mm]", "h [mm]", "x*", "xy"]
    schema = infer_schema(table, features=["e?"], categorical=["*2"])
    assert [column.kind for column in schema.columns] == ["number", "category"]
    with pytest.raises(InputError, match=r"no column 'z\*'"):
        table.select(["z*"])
