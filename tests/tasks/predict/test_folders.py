"""Parquet parts and Zarr must hold what one file of predictions does."""

import numpy as np
import pandas as pd
import pytest
import zarr
from support import make_pool, run_study, save

import labelwise
from labelwise import InputError
from labelwise.cli.predicting import write_predictions
from labelwise.storage.pool import blocks
from labelwise.storage.tables.formats import delimited
from labelwise.tasks.predict import columns
from labelwise.tasks.runtime.compute import Compute

FRAME = make_pool(700).drop(columns="kind").assign(row_id=[f"r{row}" for row in range(700)])
ADDED = ["y_pred", "y_low", "y_high", "extrapolated"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    save(FRAME, folder / "pool.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_ROWS", 128)
        patch.setattr(columns, "_PIECE_ROWS", 256)
        patch.setattr(delimited, "BLOCK_BYTES", 8000)
        options = {"pool": "pool.csv", "labels": "pool.csv", "target": "y", "family": "linear"}
        run_study(folder / "study", budget=30, **options)
        yield folder / "study"


def predict(study, source, out):
    write_predictions(study, source and str(source), str(out), {}, network=False)


@pytest.mark.parametrize(
    ("name", "parts"), [(None, 3), ("a.parquet", 3), ("a.csv", 3), ("a.zarr", 3), ("gap.csv", 1)]
)
@pytest.mark.slow
def test_every_source_gives_the_same_in_each_form(study, tmp_path, name, parts):
    source = name and tmp_path / name
    if name == "a.zarr":
        numbers = FRAME[["b", "a"]].to_numpy()
        zarr.create_array(source, data=numbers, chunks=(99, 2), attributes={"columns": ["b", "a"]})
    elif name == "gap.csv":
        source.write_text(FRAME.to_csv(index=False).replace("r400\n", "r400\n\n"))
    elif name:
        save(FRAME, source)
    for out in ("one.parquet", "parts/", "out.zarr"):
        predict(study, source, f"{tmp_path}/{out}")
    one, group = pd.read_parquet(tmp_path / "one.parquet"), zarr.open_group(tmp_path / "out.zarr")
    np.testing.assert_allclose(one["y_pred"], labelwise.load(study).predict(FRAME))
    assert name == "a.zarr" or one["row_id"].tolist() == FRAME["row_id"].tolist()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "parts"), one)
    pd.testing.assert_frame_equal(pd.DataFrame({key: group[key][:] for key in ADDED}), one[ADDED])
    assert len(list(tmp_path.glob("parts/*"))) == parts
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("out", ["parts/", "out.zarr"])
@pytest.mark.slow
def test_a_folder_is_replaced_whole_and_only_if_it_holds_predictions(study, tmp_path, out):
    def rows():
        is_zarr = out.endswith(".zarr")
        return zarr.open_array(f"{url}/y_low").shape[0] if is_zarr else len(pd.read_parquet(url))

    predict(study, None, url := f"{tmp_path}/{out}")
    bad = save(FRAME.assign(a=[*FRAME["a"][:-9], *["many"] * 9]), tmp_path / "bad.csv")
    with pytest.raises(InputError, match="line 693"):
        predict(study, bad, url)
    assert rows() == 700
    predict(study, save(FRAME[:5], tmp_path / "few.csv"), url)
    assert rows() == 5
    mine = save(FRAME, tmp_path / "mine" / out / "data.csv")
    with pytest.raises(InputError, match="something other than predictions"):
        predict(study, None, f"{mine.parent}/")
    assert mine.exists()


def test_rows_that_workers_cannot_see_pass_through_the_client(study, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Compute, "unseen", lambda self, urls: urls[0])
    predict(study, None, f"{tmp_path}/parts/")
    assert len(pd.read_parquet(tmp_path / "parts")) == 700
    assert "the rows pass through this process" in capsys.readouterr().err
