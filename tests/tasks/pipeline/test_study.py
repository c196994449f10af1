"""A study over its life: resumed, changed, topped up, moved and damaged."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from support import Recorder, make_pool, run_study, save, truth

import labelwise
from labelwise import InputError, LabelwiseError
from labelwise.storage.study.folder import BusyError, Study

pytestmark = pytest.mark.slow

FRESH = make_pool(300, seed=9)


@pytest.fixture
def pool(tmp_path):
    return save(make_pool(), tmp_path / "pool.csv")


@pytest.fixture
def folder(tmp_path, pool):
    options = {"pool": pool, "labels": pool, "target": "y", "degree": 2, "sampler": "bss"}
    run_study(tmp_path / "study", budget=80, **options)
    return tmp_path / "study"


def work_done(folder, **options):
    monitor = Recorder()
    run_study(folder, monitor, **options)
    return [label.split()[0] for label in monitor.work]


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_the_model_is_good_and_the_same_as_from_python(folder):
    frame, model = make_pool(), labelwise.load(folder)
    y = frame.pop("y").to_numpy()
    learned = labelwise.learn(frame, lambda rows: y[rows], budget=80, degree=2, sampler="bss")
    picked = labelwise.select(frame, budget=80, degree=2, sampler="bss")
    assert np.sqrt(np.mean((model.predict(FRESH) - truth(FRESH)) ** 2)) < 0.04
    assert model.error.low < 0.055 < 1.3 * model.error.high
    assert model.rows.tolist() == learned.rows.tolist() == picked.rows.tolist()
    np.testing.assert_array_equal(model.predict(FRESH), learned.predict(FRESH))


def test_a_run_with_nothing_new_changes_nothing(folder):
    before = snapshot(folder)
    assert work_done(folder) == []
    assert snapshot(folder) == before


def test_a_changed_setting_redoes_only_what_depends_on_it(folder):
    ledger = (folder / "ledger.jsonl").read_bytes()
    assert work_done(folder, activation="tanh", width=6) == ["Recovering"]
    assert labelwise.load(folder).network.W.shape == (5, 6)
    assert work_done(folder, degree=3) == ["Whitening", "Scoring", "Fitting", "Recovering"]
    assert "another family" in labelwise.load(folder).certificate.statement
    assert work_done(folder, ignore=["kind"])[0] == "Reading"
    assert (folder / "ledger.jsonl").read_bytes() == ledger


@pytest.mark.parametrize("sampler", ["bss", "pivotal"])
def test_a_top_up_keeps_every_label_and_says_what_is_guaranteed(folder, sampler):
    first = labelwise.load(folder)
    status = run_study(folder, budget=200, sampler=sampler)
    second = labelwise.load(folder)
    assert status.labels.have == len(Study(folder).ledger.read().entries) == 200
    assert set(first.rows) < set(second.rows)
    if sampler == "bss":
        assert second.certificate.bound < first.certificate.bound
    else:
        assert "outside the paper's guarantee" in status.model.guarantee


def test_a_smaller_epsilon_tops_up_too(tmp_path):
    pool = save(make_pool(5000), tmp_path / "pool.parquet")
    options = {"pool": pool, "labels": pool, "target": "y", "family": "linear"}
    coarse = run_study(tmp_path / "study", epsilon=0.5, **options)
    assert work_done(tmp_path / "study") == []
    fine = run_study(tmp_path / "study", epsilon=0.1)
    assert fine.labels.have > coarse.labels.have == coarse.labels.budget
    assert fine.model.certificate.worst_case_bound <= 0.1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.assign(a=frame["a"].where(frame.index != 500, 9.0)), "values"),
        (lambda frame: frame[::-1], "values"),
        (lambda frame: frame[:-1], "599 rows"),
        (lambda frame: pd.concat([frame, make_pool(5, seed=1)]), "--allowance"),
    ],
)
def test_a_changed_pool_is_refused_and_nothing_is_lost(folder, pool, change, cause):
    expected = labelwise.load(folder).predict(FRESH)
    save(change(make_pool()), pool)
    with pytest.raises(InputError, match=f"(?s)pool has changed.*{cause}"):
        run_study(folder, budget=100)
    save(make_pool(), pool)
    assert run_study(folder).labels.have == 80
    np.testing.assert_array_equal(labelwise.load(folder).predict(FRESH), expected)


def test_the_same_values_saved_another_way_are_the_same_pool(folder, pool):
    make_pool().to_csv(pool, index=False, sep=";", decimal=",")
    assert work_done(folder) == ["Reading", "Surveying"]


def test_a_study_works_after_it_is_moved_with_its_files_or_copied_without(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "far" / "away" / "copy")
    (tmp_path / "new").mkdir()
    for name in ("study", "pool.csv"):
        shutil.move(tmp_path / name, tmp_path / "new" / name)
    assert run_study(tmp_path / "new" / "study", budget=90).labels.have == 90
    assert work_done(tmp_path / "far" / "away" / "copy", width=5) == ["Recovering"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.unlink()])
@pytest.mark.parametrize(
    "pattern",
    [
        "pool/*/values.zarr/c/0/0",
        "scores/leverage.zarr/c/0",
        "pool/sample.npz",
        "scores/whitening.npz",
        "model.npz",
    ],
)
def test_damaged_derived_data_is_rebuilt(folder, tmp_path, pattern, harm):
    shutil.copytree(folder, tmp_path / "sound")
    (path,) = folder.glob(pattern)
    harm(path)
    monitor = Recorder()
    run_study(folder, monitor, budget=90)
    run_study(tmp_path / "sound", budget=90)
    assert any("rebuilt" in notice for notice in monitor.notices) == ("zarr" in pattern)
    expected = labelwise.load(tmp_path / "sound").predict(FRESH)
    np.testing.assert_array_equal(labelwise.load(folder).predict(FRESH), expected)


def test_a_lost_chunk_with_no_source_gets_a_clear_message(tmp_path, pool):
    run_study(tmp_path / "study", pool=pool, target="y", budget=20, family="linear")
    pool.unlink()
    next((tmp_path / "study").glob("pool/*/values.zarr/c/0/0")).unlink()
    with pytest.raises(LabelwiseError, match="source, which is gone"):
        run_study(tmp_path / "study", seed=1)


@pytest.mark.parametrize("name", ["study.json", "pool.json", "rounds/0001.json"])
def test_a_newer_format_is_refused(folder, name):
    path = folder / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="newer labelwise"):
        run_study(folder)


def test_stored_files_carry_a_format_and_no_pickle(folder):
    for path in folder.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as stored:
            assert all(stored[name].dtype != object for name in stored.files)
            assert json.loads(stored["header"].tobytes())["format"] == 2
    for path in folder.rglob("*.json"):
        content = json.loads(path.read_text())
        assert content.get("format") or content["attributes"]["labelwise_format"]


def test_a_second_run_is_told_who_holds_the_study(folder):
    with Study(folder).hold(), pytest.raises(BusyError, match=r"process \d+ on"):
        run_study(folder)


def test_a_zarr_pool_is_read_where_it_lies_and_watched(tmp_path):
    X = make_pool()[["a", "b", "y"]].to_numpy()
    array = zarr.create_array(tmp_path / "pool.zarr", data=X, chunks=(100, 3), zarr_format=2)
    options = {"pool": tmp_path / "pool.zarr", "labels": tmp_path / "pool.zarr", "target": "c3"}
    status = run_study(tmp_path / "study", budget=40, degree=2, **options)
    assert [feature.name for feature in status.features] == ["c1", "c2"]
    assert not list((tmp_path / "study" / "pool").rglob("*.zarr"))
    array[7, 0] = 5.0
    with pytest.raises(InputError, match="pool has changed"):
        run_study(tmp_path / "study")


@pytest.mark.parametrize("family", ["linear", "kernel"])
@pytest.mark.parametrize("shift", [0, 6])
def test_a_growing_pool_is_checked_for_drift_and_given_its_allowance(tmp_path, family, shift):
    source, study = tmp_path / "pool", tmp_path / "study"
    save(make_pool(), source / "march.csv")
    run_study(study, pool=source, labels=source, target="y", budget=40, family=family, allowance=10)
    old = dict(Study(study).ledger.read().values)
    newer = make_pool(200, seed=4)
    save(newer.assign(a=newer["a"] + shift), source / "april.csv")
    monitor = Recorder()
    status = run_study(study, monitor)
    values = Study(study).ledger.read().values
    assert (status.pool_rows, status.labels.have, status.labels.budget) == (800, 50, 50)
    assert all(values[row]["y"] == newer["y"][row - 600] for row in values.keys() - old.keys())
    assert [kind for kind, _ in monitor.events] == ["drift"] * bool(shift)
    assert work_done(study) == []


def test_a_generated_pool_follows_its_distributions(tmp_path):
    (tmp_path / "inputs.toml").write_text(
        'u = {distribution = "uniform", low = 2, high = 4}\n'
        'n = {distribution = "normal", mean = 1, sd = 3}\n'
        'lu = {distribution = "log-uniform", low = 1, high = 100}\n'
        'ln = {distribution = "log-normal", mu = 1, sigma = 0.5}\n'
        'c = {distribution = "categories", values = ["x", "z"], weights = [3, 1]}\n'
    )
    monitor, study = Recorder(), tmp_path / "study"
    status = run_study(study, monitor, inputs="inputs.toml", target="y", epsilon=0.5, degree=1)
    values = zarr.open_array(next(study.glob("pool/*/values.zarr")), mode="r")[:]
    values[:, 2:4] = np.log(values[:, 2:4])
    assert f"Generating {status.pool_rows:,} rows" in monitor.notices[0]
    assert values.mean(axis=0) == pytest.approx([3, 1, np.log(10), 1, 0.25], abs=0.06)
    assert values.std(axis=0) == pytest.approx([0.577, 3, 1.329, 0.5, 0.433], rel=0.03)
    assert set(pd.read_csv(study / "to-label.csv")["c"]) == {"x", "z"}
    with pytest.raises(InputError, match="pool has changed"):
        run_study(study, size=5000)
