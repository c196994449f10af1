"""A table that is read in ranges must be stored as its one stream is."""

import gzip
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from support import Recorder, stages_of

from labelwise import InputError
from labelwise.storage.pool import blocks
from labelwise.storage.pool.stored import pool_cells
from labelwise.storage.tables import schema
from labelwise.storage.tables.formats import delimited
from labelwise.tasks.pool import ingestion
from labelwise.tasks.pool.prepare import prepare_pool
from labelwise.tasks.runtime import workspace

pytestmark = pytest.mark.slow

ROWS = 1000
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "row_id": [f"r{row}" for row in range(ROWS)],
        "a": RNG.normal(size=ROWS).round(4),
        # New levels keep coming, and old ones come back.
        "kind": [f"ké{RNG.integers(1 + row // 60)}" for row in range(ROWS)],
        "day": pd.date_range("2020-01-01", periods=ROWS).strftime("%d/%m/%Y"),
        "y": np.where(np.arange(ROWS) % 7, np.nan, 1.5),
    }
)
CSV = FRAME.to_csv(index=False)
SEMICOLONS = FRAME.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 128)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(ingestion, "_RANGE_CELLS", 1000)
    monkeypatch.setattr(workspace, "_CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(workspace, "_WORK_PER_SAVING", 0)


def stored(pool, name, *, in_ranges, monitor=None):
    """The record, values and cells of a pool, and whether they were stored in ranges."""
    with (
        pytest.MonkeyPatch.context() as patch,
        stages_of(pool.parent / name, pool=str(pool)) as run,
    ):
        patch.setattr(ingestion, "_LEAST_BYTES", 0 if in_ranges else np.inf)
        patch.setattr(run.job.monitor, "bar", (monitor or Recorder()).bar)
        found = prepare_pool(run.job)
        run.job.study.mark("waiting")
    rows, record = np.arange(found.rows), found.record
    record.notices.sort()
    content = record, found.cells.take(rows, record.text_columns)
    return content, pool_cells(run.job.study, 0).path.is_dir()


def check(pool, *, is_split):
    in_ranges, as_stream = (stored(pool, str(way), in_ranges=way) for way in (True, False))
    assert in_ranges == (as_stream[0], is_split)
    assert in_ranges[0][0].rows == ROWS


def edited(text, row, change):
    lines = text.split("\n")
    lines[row] = change(lines[row])
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "is_split"),
    [
        (CSV.encode(), True),
        (f"Title\n\n{CSV}\n\n".replace("\n", "\r\n").encode("utf-8-sig"), True),
        (SEMICOLONS.rstrip().encode("cp1252"), True),
        (CSV.replace(",\n", "\n").encode(), True),
        (edited(CSV, 500, lambda line: line.replace("ké", "KÉ")).encode(), True),
        (edited(CSV, 500, lambda line: f"{line}\n").encode(), False),
        (edited(CSV, 500, lambda line: f"{line}\n{CSV.split()[0]}").encode(), False),
        (edited(CSV, 500, lambda line: line.replace("r499", '"r\n499"')).encode(), False),
        (CSV.replace("\nr500", "\rr500").encode(), False),
        (f"{CSV}Total,3.5,,,\n".encode(), False),
        (CSV.encode("utf-16"), False),
        (gzip.compress(CSV.encode()), False),
    ],
    ids=range(12),
)
def test_text_files(tmp_path, content, is_split):
    (tmp_path / "pool.csv").write_bytes(content)
    check(tmp_path / "pool.csv", is_split=is_split)


@pytest.mark.parametrize("group", [37, ROWS])
def test_parquet_files(tmp_path, group):
    FRAME.to_parquet(tmp_path / "pool.parquet", row_group_size=group)
    check(tmp_path / "pool.parquet", is_split=True)


def test_a_folder_of_partitions_in_several_formats(tmp_path):
    for site, (start, stop) in enumerate([(0, 300), (300, 300), (300, 310), (310, ROWS)]):
        (folder := tmp_path / "pool" / f"site=s{site}").mkdir(parents=True)
        FRAME[start:stop].to_parquet(folder / "part.parquet", index=False)
    (folder / "part.parquet").unlink()
    FRAME[310:].iloc[:, ::-1].to_csv(folder / "part.csv", index=False, sep=";", decimal=",")
    check(tmp_path / "pool", is_split=True)


HALF = SEMICOLONS.index("r500;")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(CSV, 900, lambda line: line.replace("r899", " ")), "line 901: the id"),
        (CSV.replace("r899", "r3"), "'r3' stands on more than one row"),
        (SEMICOLONS[:HALF] + SEMICOLONS[HALF:].replace(",", "."), "as its decimal mark"),
        (CSV.replace("ké16", "other").replace("ké15", "yet another"), "limit of 16 categories"),
    ],
    ids=range(4),
)
def test_refusals_are_those_of_the_stream(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(schema, "MAX_LEVELS", 16 if "limit" in message else 99)
    (tmp_path / "pool.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        stored(tmp_path / "pool.csv", "study", in_ranges=True)


class Counting(Recorder):
    """Notes the steps of the reading, and interrupts it after some."""

    def __init__(self, most=np.inf):
        super().__init__()
        self.most, self.steps = most, []

    @contextmanager
    def bar(self, label, total):
        def advance(parts):
            self.steps += [parts] * (label == "Reading the pool")
            if sum(self.steps) > self.most:
                raise KeyboardInterrupt

        yield advance


@pytest.mark.parametrize("loss", [None, "values.zarr/c/1", "cells.parquet", "edit"])
def test_an_interrupted_reading_goes_on_unless_something_is_lost(tmp_path, loss):
    FRAME.to_parquet(pool := tmp_path / "pool.parquet", row_group_size=256)
    with pytest.raises(KeyboardInterrupt):
        stored(pool, "study", in_ranges=True, monitor=Counting(2))
    if loss == "edit":
        FRAME.assign(a=-FRAME["a"]).to_parquet(pool, row_group_size=256)
    elif loss:
        shutil.rmtree(tmp_path / "study" / "pool" / "0" / loss)
    content, _ = stored(pool, "study", in_ranges=True, monitor=(monitor := Counting()))
    assert monitor.steps == ([0, 1, 1, 1, 1] if loss else [2, 1, 1])
    assert content == stored(pool, "whole", in_ranges=False)[0]
    assert not list(tmp_path.glob("study/pool/0/*.npz"))
