"""Pools from an inputs file, and what becomes of their labels when the file is edited."""

import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import stats
from support import Recorder, run_study

import labelwise
from labelwise import InputError
from labelwise.storage.study.folder import Study
from labelwise.tasks.pool import prepare

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RELEASED = """
u = {distribution = "uniform", low = 2, high = 4}
n = {distribution = "normal", mean = 1, sd = 3}
lu = {distribution = "log-uniform", low = 1, high = 100}
ln = {distribution = "log-normal", mu = 1, sigma = 0.5}
c = {distribution = "categories", values = ["x", "z"], weights = [3, 1]}
"""
CATEGORIES = """
c = {distribution = "categories", values = [10, 20, 50]}
on = {distribution = "categories", values = [true, false]}
"""
LINEAR = {"target": "y", "family": "linear"}


def inputs(folder, text):
    (folder / "inputs.toml").write_text(text)
    return folder / "inputs.toml"


def stored(study):
    generation = json.loads((study / "pool.json").read_text())["generation"]
    return zarr.open_array(study / f"pool/{generation}/values.zarr", mode="r")[:]


def test_the_rows_of_the_first_release_are_drawn_again(tmp_path):
    frame = labelwise.generate(inputs(tmp_path, RELEASED), size=20_000, seed=3)
    last = [2.3318134617049826, 4.170322780270732, 13.817548186528251, 2.547460242689514]
    sums = [59988.499360913585, 19790.29971785333, 423395.29252456216, 61416.15375840864]
    assert frame.iloc[-1, :4].tolist() == pytest.approx(last, rel=1e-14)
    assert frame.iloc[:, :4].sum().tolist() == pytest.approx(sums, rel=1e-12)
    assert (frame["c"] == "z").sum() == 5074
    frame = labelwise.generate(inputs(tmp_path, CATEGORIES), size=10_000, seed=3)
    assert (np.searchsorted([10, 20, 50], frame["c"]).sum(), frame["on"].sum()) == (10069, 5000)


@pytest.mark.slow
def test_a_study_of_format_1_finds_its_rows_again(tmp_path):
    study = tmp_path / "study"
    run_study(study, inputs=inputs(tmp_path, CATEGORIES), size=10_000, budget=8, **LINEAR)
    before, record = stored(study), json.loads((study / "pool.json").read_text())
    # As it left one: drawn at random with no --size, and with --numeric ignored.
    manifest = Study(study).manifest()
    manifest.settings = manifest.settings.model_copy(update={"size": None, "numeric": ("c",)})
    Study(study).save(manifest)
    del record["table_schema"]["format"], record["cell_types"]
    record["recipe"], record["files"][1]["digest"] = prepare._recipe(manifest.settings), "0"
    (study / "pool.json").write_text(json.dumps(record))
    shutil.rmtree(study / "pool")
    run_study(study)
    np.testing.assert_array_equal(stored(study), before)


def test_numeric_and_categorical_change_the_kind_and_not_the_draws(tmp_path):
    path = inputs(tmp_path, CATEGORIES + 'n = {distribution = "levels", values = [7, 5]}')
    options = {"inputs": path, "budget": 8, "numeric": "c", "categorical": "n", **LINEAR}
    status = run_study(tmp_path / "study", **options)
    assert [feature.kind for feature in status.features] == ["number", "category", "category"]
    frame = labelwise.generate(path)
    expected = np.column_stack([frame["c"], ~frame["on"], frame["n"] == 5])
    np.testing.assert_array_equal(stored(tmp_path / "study"), expected)
    with pytest.raises(InputError, match="'x' is not a number"):
        run_study(
            tmp_path / "other", inputs=inputs(tmp_path, RELEASED), budget=9, numeric="c", **LINEAR
        )


def test_levels_and_categories_give_each_combination_once(tmp_path):
    frame = labelwise.generate(inputs(tmp_path, CATEGORIES))
    assert sorted(frame.itertuples(index=False)) == [
        *itertools.product([10, 20, 50], [False, True])
    ]
    path = inputs(tmp_path, CATEGORIES + 'n = {distribution = "integer", low = 1, high = 9}')
    whole, part = labelwise.generate(path, size=1000), labelwise.generate(path, size=20)
    assert len(whole) == len(whole.drop_duplicates()) == 54
    pd.testing.assert_frame_equal(part, whole[:20])


@pytest.mark.slow
def test_python_and_the_file_give_one_pool_and_one_model(tmp_path):
    space = {
        "constraints": ["plies * wind <= 40"],
        "plies": {"distribution": "integer", "low": np.int64(2), "high": 9},
        "wind": stats.weibull_min(2, scale=8),
        "coated": {"distribution": "categories", "values": (True, False)},
    }
    text = """constraints = ["plies * wind <= 40"]
        plies = {distribution = "integer", low = 2, high = 9}
        wind = {distribution = "weibull_min", c = 2, scale = 8}
        coated = {distribution = "categories", values = [true, false]}"""
    frame = labelwise.generate(space, size=300)
    pd.testing.assert_frame_equal(frame, labelwise.generate(inputs(tmp_path, text), size=300))
    assert [dtype.kind for dtype in frame.dtypes] == ["i", "f", "b"]

    def oracle(plies, wind, coated):
        return {"u": plies + wind, "v": 3 * coated}

    options = {"size": 300, "budget": 12, "family": "linear", "study": tmp_path / "study"}
    model = labelwise.learn(inputs=space, oracle=oracle, **options)
    expected = pd.DataFrame(oracle(**frame))
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-8)
    np.testing.assert_array_equal(stored(tmp_path / "study")[:, 1], frame["wind"])


class Simulation:
    """A study whose label is a + 10 b, and which remembers what each row was called with."""

    def __init__(self, folder):
        self.folder, self.study, self.calls = folder, folder / "study", {}

    def run(self, a, b='"uniform", low = 0, high = 1', more="", **options):
        path = inputs(
            self.folder, f"a = {{distribution = {a}}}\nb = {{distribution = {b}}}\n{more}"
        )
        return labelwise.learn(
            inputs=path, oracle=self.label, study=self.study, **LINEAR, **options
        )

    def label(self, a, b, row_id):
        assert int(row_id) not in self.calls
        self.calls[int(row_id)] = [a, b]
        return a + 10 * b

    def check(self):
        pool, labels = stored(self.study), Study(self.study).ledger.read().values
        assert {row: pool[row, :2].tolist() for row in labels} == self.calls
        assert all(labels[row]["y"] == a + 10 * b for row, (a, b) in self.calls.items())
        return pool


NARROW, WIDE = '"uniform", low = 0, high = 1', '"uniform", low = 0, high = 5'


@pytest.mark.slow
def test_widening_a_range_keeps_the_labels(tmp_path, monkeypatch):
    simulation = Simulation(tmp_path)
    simulation.run(NARROW, size=500, budget=8, sampler="bss")
    assert "changed" not in simulation.run(NARROW, more="# a remark").certificate.statement

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            prepare, "write_pool_record", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        simulation.run(WIDE, budget=14)
    model = simulation.run(WIDE, budget=14)
    assert len(simulation.calls) == len(model.rows) == 14
    assert "the inputs were changed" in model.certificate.statement
    assert model.predict(np.array([[4.5, 1]])) == pytest.approx([14.5])
    assert max(a for a, _ in simulation.calls.values()) > 2
    widened = simulation.check()
    assert stats.kstest(widened[:, 0] / 5, "uniform").pvalue > 1e-3

    shutil.rmtree(simulation.study / "pool")
    simulation.run(WIDE, size=700, allowance=0)
    np.testing.assert_array_equal(simulation.check()[:500], widened)


@pytest.mark.slow
def test_a_new_level_or_constant_keeps_the_labels_and_each_combination_once(tmp_path):
    simulation, b = Simulation(tmp_path), '"integer", low = 1, high = 4'
    simulation.run('"levels", values = [1, 2, 3]', b, budget=6)
    wider = '"levels", values = [0.5, 3, 2, 1]'
    simulation.run(wider, b, 'g = {distribution = "constant", value = 9}')
    simulation.run(wider, b, 'g = {distribution = "levels", values = [8, 9]}', budget=12)
    pool = simulation.check()
    assert len(pool) == len(np.unique(pool, axis=0)) == 32
    assert (pool[list(simulation.calls)[:6], 2] == 9).all()


@pytest.mark.slow
def test_an_edit_that_the_labels_cannot_follow_is_refused(tmp_path):
    study, first = tmp_path / "study", f"a = {{distribution = {WIDE}}}\n{CATEGORIES}"
    run_study(study, inputs=inputs(tmp_path, first), size=200, budget=12, **LINEAR)
    before = stored(study)
    for text, message in [
        (first.replace(WIDE, NARROW), "'a' can no longer be"),
        (first.replace("50", "60"), "'c' can no longer be 50"),
        (f"{first}constraints = ['a < 2']", "outside the constraint 'a < 2'"),
        (f"{first}new = {{distribution = {WIDE}}}", "new input 'new'"),
        (CATEGORIES, "several values of 'a'"),
    ]:
        with pytest.raises(InputError, match=message):
            run_study(study, inputs=inputs(tmp_path, text))
    monitor = Recorder()
    run_study(study, monitor, inputs=inputs(tmp_path, first))
    np.testing.assert_array_equal(stored(study), before)
    assert not any("drawn anew" in notice for notice in monitor.notices)
