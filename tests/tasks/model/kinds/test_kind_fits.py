"""What the model of every kind promises, on one study with a number, a class and a curve."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from support import make_pool, save

import labelwise
from labelwise import InputError
from labelwise.cli.predicting import write_predictions
from labelwise.numerics.kinds.choice import Candidates
from labelwise.storage.study.folder import Study
from labelwise.tasks.export.files import export
from labelwise.tasks.model.kinds import KIND_FITS
from labelwise.tasks.model.prediction import open_model, raw_rows
from labelwise.tasks.pipeline.reporting import refresh_report
from labelwise.tasks.progress.status import describe, status_of

pytestmark = pytest.mark.slow

CLASSES = ["pass", "<b>rework</b>", "scrap"]
TIME = np.linspace(0, 6, 40)
FRAME = make_pool(rows=400)
X = FRAME[["a", "b", "kind"]]
TRUTH = {
    "verdict": np.array(CLASSES)[np.digitize(FRAME["a"] + FRAME["b"] / 2, [0, 1])],
    "y": FRAME["y"].to_numpy(),
    "ring": np.exp(-TIME / 3) * np.cos(np.outer(3 + FRAME["b"] / 2, TIME)) * (4 + X[["a"]].values),
}
NAMES = {"class": "verdict", "curve": "ring"}
every_kind = pytest.mark.parametrize("name", [NAMES[kind.name] for kind in KIND_FITS])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    labelwise.learn(
        save(X, folder / "pool.csv"),
        lambda rows: {name: values[rows] for name, values in TRUTH.items()},
        target=list(TRUTH),
        classes={"verdict": CLASSES},
        curve="ring",
        budget=48,
        batch=24,
        family="kernel",
        width=4,
        study=folder / "s",
    )
    return Study(folder / "s")


@every_kind
def test_the_stated_error_is_the_pools(study, name):
    stored = open_model(study)
    fit, Z = stored.others[name], stored.encoding(raw_rows(stored, X))
    value, low, high = fit.error
    assert low < value < high
    assert low / 2 < fit.loss(Z, TRUTH[name].tolist()) < min(2 * high, 0.15)


@every_kind
def test_rows_are_chosen_once_each_and_by_their_price(study, name):
    stored = open_model(study)
    Z = stored.encoding(raw_rows(stored, X))
    prices = np.where(np.arange(60) % 2, 1e6, 1.0)
    candidates, rng = Candidates(Z[:60], prices, Z[stored.rows]), np.random.default_rng(0)
    assert sorted(stored.others[name].choose(candidates, 60, rng)) == list(range(60))
    assert (prices[stored.others[name].choose(candidates, 5, rng)] == 1).all()


@every_kind
def test_python_files_and_onnx_predict_alike(study, name, tmp_path):
    model = labelwise.load(study.path)
    expected = model[name].predict(X)
    assert expected.shape == TRUTH[name].shape
    assert model[name].predict(X[:0]).shape == TRUTH[name][:0].shape
    beside = model.predict(X)[:, model.targets.index(name)]
    write_predictions(study.path, None, tmp_path / "p.parquet", {}, network=False)
    export(study, tmp_path / "m.onnx", what="model")
    inputs = {column: X[column].to_numpy() for column in X}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run([f"{name}_pred"], inputs)
    for found in (beside, pd.read_parquet(tmp_path / "p.parquet")[f"{name}_pred"], exported):
        assert np.ravel(list(found)).tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-6)


@every_kind
def test_what_only_a_number_has_is_refused(study, name, tmp_path):
    model = labelwise.load(study.path)
    for ask in (
        lambda: model[name].network,
        lambda: model[name].sensitivity(),
        lambda: model.share(f"{name} > 1"),
        lambda: export(study, tmp_path / "n.npz", target=name),
    ):
        with pytest.raises(InputError, match=r"numeric target|no recovered network"):
            ask()
    assert model[name].extrapolated(pd.concat([X[:1], X[:1].assign(a=30)])).tolist() == [0, 1]


def test_probabilities_and_bands_in_a_csv_file(study, tmp_path):
    model = labelwise.load(study.path)
    write_predictions(study.path, None, tmp_path / "p.csv", {}, network=False)
    table, chances = pd.read_csv(tmp_path / "p.csv"), model.predict_proba(X)
    assert model.classes.tolist() == CLASSES and chances.sum(axis=1) == pytest.approx(1)
    assert table[[f"verdict_prob_{each}" for each in CLASSES]].values == pytest.approx(chances)
    low, high = model["ring"].interval(X)
    assert np.array(table["ring_low"].map(json.loads).tolist()) == pytest.approx(low)
    assert 0.8 < np.mean((low <= TRUTH["ring"]) & (TRUTH["ring"] <= high)) < 1


def test_status_and_the_report_show_every_target(study):
    status = status_of(study)
    listed = status.model_dump(mode="json")["model"]["targets"]
    assert [(each["name"], each["kind"]) for each in listed] == [
        *zip(TRUTH, ["class", "number", "curve"], strict=True)
    ]
    assert [len(each.rows) for each in study.rounds()] == [24, 24]
    refresh_report(study, "done", pytest.fail)
    page = (study.path / "report.html").read_text()
    for words in ("accuracy over the pool", "Recall", "Confusion matrix", "40 points"):
        assert words in describe(status) and words in page
    assert "The worst prediction" in page and "<b>rework" not in page and "&lt;b&gt;rework" in page
