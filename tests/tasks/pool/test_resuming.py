"""A run cut short between reading its pool and scoring it."""

from contextlib import contextmanager

import numpy as np
import pytest
import zarr
from support import Recorder, make_pool, run_study, save

import labelwise
from labelwise import LabelwiseError
from labelwise.storage.pool import blocks
from labelwise.storage.pool.record import read_pool_record
from labelwise.tasks.runtime import workspace

pytestmark = pytest.mark.slow

ROWS = 6 * 128
OPTIONS = {"target": "y", "budget": 8, "family": "linear", "command": "echo {a}"}


class CutShort(Recorder):
    """Fails as the survey's fourth part comes in."""

    def __init__(self, error):
        super().__init__()
        self.error, self.parts = error, 0

    @contextmanager
    def bar(self, label, total):
        def advance(parts):
            self.parts += parts * (label == "Surveying the pool")
            if self.parts == 4:
                raise self.error

        yield advance


def write_pool(path, seed=0):
    frame = make_pool(ROWS, seed).drop(columns="y")
    if path.suffix == ".zarr":
        numbers = frame[["a", "b"]].to_numpy()
        zarr.create_array(path, data=numbers, attributes={"columns": ["a", "b"]}, overwrite=True)
    else:
        save(frame, path)


@pytest.fixture
def cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "_CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 128)

    def run(pool, error=KeyboardInterrupt):
        write_pool(tmp_path / pool)
        with pytest.raises(error):
            run_study(tmp_path / "study", CutShort(error), pool=pool, **OPTIONS)

    return run


def resume_beside_an_unbroken_run(folder, pool):
    monitor = Recorder()
    run_study(folder / "study", monitor)
    run_study(folder / "whole", pool=pool, **OPTIONS)
    resumed, whole = (labelwise.load(folder / name) for name in ("study", "whole"))
    assert read_pool_record(folder / "study") == read_pool_record(folder / "whole")
    assert resumed.rows.tolist() == whole.rows.tolist()
    np.testing.assert_array_equal(resumed.network.W, whole.network.W)
    assert not list((folder / "study" / "pool").glob("*/*.npz"))
    return "Reading the pool" in monitor.work, any("resuming" in text for text in monitor.notices)


@pytest.mark.parametrize(
    ("pool", "error"),
    [("pool.csv", KeyboardInterrupt), ("pool.csv", LabelwiseError), ("pool.zarr", LabelwiseError)],
)
def test_the_survey_goes_on_and_the_source_is_not_read_again(tmp_path, cut_short, pool, error):
    cut_short(pool, error)
    assert resume_beside_an_unbroken_run(tmp_path, pool) == (False, True)


@pytest.mark.parametrize("pool", ["pool.parquet", "pool.zarr"])
def test_a_source_changed_meanwhile_starts_afresh(tmp_path, cut_short, pool):
    cut_short(pool)
    write_pool(tmp_path / pool, seed=1)
    assert resume_beside_an_unbroken_run(tmp_path, pool) == (pool != "pool.zarr", False)


@pytest.mark.parametrize("loss", ["missing", "empty"])
def test_a_chunk_lost_to_a_power_cut_is_noticed(tmp_path, cut_short, loss):
    cut_short("pool.parquet")
    chunk = tmp_path / "study" / "pool" / "0" / "values.zarr" / "c" / "5" / "0"
    chunk.unlink() if loss == "missing" else chunk.write_bytes(b"")
    was_read_again, _ = resume_beside_an_unbroken_run(tmp_path, "pool.parquet")
    assert was_read_again
