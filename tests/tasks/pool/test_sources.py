"""Every kind of frame and array gives the same pool, and the same rows to predict on."""

from contextlib import ExitStack
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse
from support import stages_of

from labelwise.numerics.errors import InputError
from labelwise.storage.pool import blocks
from labelwise.storage.pool.array_source import open_rows
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.pool.stored import pool_array
from labelwise.storage.tables import ReadOptions, open_table
from labelwise.tasks.model.prediction import raw_rows
from labelwise.tasks.pool.prepare import open_source, prepare_pool
from labelwise.tasks.runtime.job import InMemory

NAN = np.nan
CLEAN = np.array([[1.5, 0], [NAN, 2], [3, 0], [0, 7.5]])
MARKED = np.where(np.isnan(CLEAN), -999.9, CLEAN)
MASKED = np.ma.masked_equal(MARKED, -999.9)
FRAME = pd.DataFrame({"x": CLEAN[:, 0], "k": ["u", "v", None, "u"]})
CODED = [[1.5, 0], [NAN, 1], [3, NAN], [0, 0]]


@pytest.fixture
def job_of():
    def make(folder, data, **options):
        given = {"pool": data} if isinstance(data, str) else {"given": InMemory(data)}
        return stack.enter_context(stages_of(folder, **given, **options)).job

    with ExitStack() as stack:
        yield make


def values_of(pool):
    return np.concatenate([span.read() for span in pool.array.spans()])


def to_predict(pool, data):
    return raw_rows(SimpleNamespace(schema=pool.schema, columns=pool.record.columns), data)


def of_unknown_length():
    rows = da.from_array(np.vstack([CLEAN, [[9, 9]]]), chunks=2)
    return rows[rows[:, 1] < 9]


def polars(kind):
    return pl.DataFrame({"x": CLEAN[:, 0], "k": pl.Series(["u", "v", None, "u"], dtype=kind)})


FORMS = {
    "masked": (lambda: MASKED, CLEAN),
    "float32 marker": (lambda: MARKED.astype(np.float32), CLEAN),
    "frame with a marker": (lambda: pd.DataFrame(MARKED.astype(np.float32)), CLEAN),
    "sparse array": (lambda: sparse.coo_array(CLEAN), CLEAN),
    "sparse matrix": (lambda: sparse.csc_matrix(CLEAN), CLEAN),
    "dask array": (of_unknown_length, CLEAN),
    "masked dask array": (lambda: da.ma.masked_equal(np.nan_to_num(CLEAN, nan=5), 5), CLEAN),
    "xarray": (lambda: xr.DataArray(CLEAN), CLEAN),
    "xarray data set": (lambda: xr.Dataset.from_dataframe(FRAME).drop_vars("index"), CODED),
    "dask frame": (lambda: dd.from_pandas(FRAME, npartitions=2), CODED),
    "polars categorical": (lambda: polars(pl.Categorical), CODED),
    "polars enum": (lambda: polars(pl.Enum(["v", "u"])), CODED),
    "polars query": (lambda: polars(pl.String).lazy(), CODED),
    "records": (lambda: FRAME.to_dict("records"), CODED),
    "list column": (lambda: pd.DataFrame({"e": list(CLEAN)}), CLEAN),
    "polars array column": (lambda: pl.DataFrame({"e": CLEAN}), CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_every_form_gives_the_same_rows(job_of, tmp_path, form):
    make, expected = FORMS[form]
    missing = ["-999.9"] if "marker" in form else []
    pool = prepare_pool(job_of(tmp_path, make(), missing=missing))
    assert_array_equal(values_of(pool), expected)
    assert_array_equal(to_predict(pool, make()), expected)
    if expected is CODED:
        assert [column.name for column in pool.schema.columns] == ["x", "k"]


def test_a_block_is_predicted_from_a_plain_array(job_of, tmp_path):
    frame = pd.DataFrame({"note": list("abab"), "e": list(CLEAN), "z": [4.0, 2, 1, 3]})
    pool = prepare_pool(job_of(tmp_path, frame, ignore=["n*"]))
    inputs = np.column_stack([CLEAN, frame.z])
    assert_array_equal(to_predict(pool, inputs), inputs)
    assert_array_equal(to_predict(pool, np.column_stack([frame.z, inputs])), inputs)


def test_a_marker_is_found_in_float32_parquet(tmp_path):
    pd.DataFrame({"x": MARKED[:, 0].astype(np.float32)}).to_parquet(tmp_path / "pool.parquet")
    (batch,) = open_table(tmp_path / "pool.parquet", ReadOptions(missing=("-999.9",))).batches()
    assert_array_equal(batch.numbers("x"), CLEAN[:, 0])


def zarr_by_xarray(path, version, values=CLEAN, **encoding):
    data = xr.Dataset({"a": (("row", "column"), values)})
    data.to_zarr(path, zarr_format=version, consolidated=False, encoding={"a": encoding})
    return str(path / "a")


PACKED = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -99}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("encoding", [PACKED, {"dtype": "float32", "_FillValue": -999.9}, {}])
def test_zarr_is_read_as_xarray_wrote_it(job_of, tmp_path, version, encoding):
    url = zarr_by_xarray(tmp_path / "data.zarr", version, **encoding)
    job = job_of(tmp_path / "study", url, missing=["7.5"])
    expected = np.where(CLEAN == 7.5, NAN, CLEAN)
    source = open_source(job, None)
    assert_array_equal(next(source.parts(source.describe())), expected)
    assert_array_equal(values_of(prepare_pool(job)), expected)
    (batch,) = open_rows(url, ReadOptions()).batches
    assert_array_equal(batch.numbers("c1"), CLEAN[:, 0])


def test_a_zarr_group_points_to_its_array(job_of, tmp_path):
    url = zarr_by_xarray(tmp_path / "data.zarr", 3)
    with pytest.raises(InputError, match=f"as in {url}"):
        open_rows(url.removesuffix("/a"), ReadOptions())


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_a_format_1_pool_in_memory_keeps_its_values(job_of, tmp_path, form):
    job = job_of(tmp_path, form(MARKED), missing=["-999.9"])
    prepare_pool(job)
    earlier = read_pool_record(tmp_path)
    earlier.table_schema = {"columns": earlier.table_schema["columns"]}
    record = open_source(job, earlier).store(0, earlier)
    record.checksums = []
    assert_array_equal(pool_array(job.study, record).spans()[0].take(np.arange(4)), MARKED)


def test_a_counter_that_was_an_input_stays_one(job_of, tmp_path):
    frame = pd.DataFrame({"entry": range(12), "x": np.cos(range(12))})
    assert len(prepare_pool(job_of(tmp_path / "new", frame)).schema.columns) == 1
    job = job_of(tmp_path / "old", frame)
    earlier = prepare_pool(job).record
    earlier.table_schema = {"columns": [{"name": name, "kind": "number"} for name in frame]}
    source = open_source(job, earlier)
    assert_array_equal(next(source.parts(source.store(1, earlier))), frame)


@pytest.mark.parametrize("chunks", [(5000, 1), (3000, 2)])
def test_zarr_chunked_by_columns_is_copied(job_of, tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(blocks, "_SPAN_CELLS", 1000)
    values = np.random.default_rng(0).normal(size=(5000, 3)).astype("float32")
    zarr.create_array(tmp_path / "pool.zarr", data=values, chunks=chunks)
    pool = prepare_pool(job_of(tmp_path / "s", str(tmp_path / "pool.zarr"), ignore="c2"))
    assert_array_equal(values_of(pool), values[:, [0, 2]])
    assert pool.array.url.endswith("values.zarr")


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (20, 2)}])
def test_absent_chunks_are_counted(tmp_path, layout):
    array = zarr.create_array(tmp_path / "a", shape=(45, 2), chunks=(10, 2), dtype="f8", **layout)
    array[:40] = 1
    assert blocks.absent_chunks(str(tmp_path / "a")) == 1
