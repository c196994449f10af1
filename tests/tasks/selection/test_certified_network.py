"""The guarantee for a network, checked on the file that is exported."""

import shutil

import numpy as np
import pytest
from support import stages_of

import labelwise
from labelwise.numerics.models import committee
from labelwise.numerics.recovery import recover, search
from labelwise.storage.study.folder import Study
from labelwise.tasks.export.files import export
from labelwise.tasks.pipeline.direct import run_stages
from labelwise.tasks.runtime.job import InMemory

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
X = rng.lognormal(sigma=0.6, size=(1500, 2))
Y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * X[:, 0] * rng.normal(size=len(X))
NETWORK = {"family": "network", "width": 3}


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    """The guarantee holds for any hidden layer, so little effort is spent on a good one."""
    monkeypatch.setattr(committee, "_GAUSS_NEWTON_STEPS", 2)
    monkeypatch.setattr(recover, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(recover, "_FAR", np.inf)
    monkeypatch.setattr(search, "_BATCH_ROWS", 100)
    monkeypatch.setattr(search.Search, "_fit_narrow", lambda s, m: s._best_start(s._batch(), m, 1))
    monkeypatch.setattr(search.Search, "_is_smooth", lambda *_: False)


def excess_of_export(study, y, target=None):
    """From the file alone: its error on the pool over the best outer layer's, less 1."""
    export(Study(study), study / "net.npz", target=target)
    net = np.load(study / "net.npz")
    z = (X[:, net["source"]] - net["center"]) / net["scale"]
    h = (net["clip"] * np.tanh(z / net["clip"]) if net["clip"] else z) @ net["W"] + net["b"]
    hidden = h * (1 + np.tanh(h / 2)) / 2
    predictions = hidden @ net["a"] / np.sqrt(len(net["a"])) + net["c"]
    features = np.column_stack([hidden, np.ones(len(X))])
    best = features @ np.linalg.lstsq(features, y)[0]
    return np.mean((predictions - y) ** 2) / np.mean((best - y) ** 2) - 1, predictions


def test_the_exported_network_is_within_epsilon_over_many_seeds(tmp_path):
    excesses, bounds = [], []
    for seed in range(12):
        study = tmp_path / str(seed)
        options = {"epsilon": 0.2, "rounds": 2, "seed": seed, "study": study, **NETWORK}
        model = labelwise.learn(X, Y.__getitem__, **options)
        excess, predictions = excess_of_export(study, Y)
        np.testing.assert_allclose(model.predict(X), predictions, atol=1e-6)
        assert model.certificate.bound <= model.certificate.worst_case_bound <= 0.2
        # More labels cannot improve a frozen layer, so there is little to promise.
        assert model.error.at_twice_the_labels > 0.97 * model.error.rmse
        excesses.append(excess)
        bounds.append(model.certificate.bound)
    assert 0 < np.mean(excesses) <= np.mean(bounds)


def test_only_the_certified_draws_fit_the_outer_layer_and_a_top_up_keeps_the_hidden_one(tmp_path):
    both, study = np.column_stack([Y, X[:, 0] ** 2]), tmp_path / "study"
    options = {"family": "network", "sampler": "bss", "rounds": 2, "target": ["y", "z"]}
    model = labelwise.learn(X, both.__getitem__, budget=80, study=study, **options)
    last = Study(study).rounds()[-1]
    rows, roots = np.array(list(last.weights)), np.sqrt(list(last.weights.values()))
    assert (len(model.rows), len(last.rows), model.certificate.labels) == (80, 40, len(rows))
    assert "learned from 40 labels" in model.certificate.statement
    assert "nothing about networks with other hidden units" in model.certificate.statement
    assert last.certificate.spectrum == pytest.approx(model.certificate.spectrum)
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    features = last.hidden_layer.network().features(z)
    solved = np.linalg.lstsq(features[rows] * roots[:, None], both[rows] * roots[:, None])[0]
    np.testing.assert_allclose(model.predict(X), features @ solved, atol=1e-2)
    # What was frozen is in the study's record, and needs none of its caches.
    shutil.rmtree(study / "fits"), shutil.rmtree(study / "scores")
    more = labelwise.learn(X, both.__getitem__, budget=200, study=study, **options)
    np.testing.assert_array_equal(more["z"].network.W, model["y"].network.W)
    assert len(more.rows) == 200 and more.certificate.bound < model.certificate.bound
    assert excess_of_export(study, both[:, 1], "z")[0] < more.certificate.bound


def test_people_can_answer_each_round_in_a_later_run(tmp_path):
    options = {"epsilon": 1.0, "rounds": 3, **NETWORK}
    study, statements = Study(tmp_path / "study"), []
    while True:
        with stages_of(study.path, given=InMemory(X), **options) as stages:
            state, progress = run_stages(stages.job), stages.progress
        if state == "done":
            break
        if study.model_path.exists():
            statements.append(labelwise.load(study.path)._stored.outcome.guarantee)
        lines = [f"{progress.row_ids[row]},{float(Y[row])!r}" for row in progress.pending]
        study.sheet_path.write_text("\n".join(["row_id,y", *lines]))
    assert "is to come" in statements[0] and "still wait" in statements[1]
    resumed, unbroken = labelwise.load(study.path), labelwise.learn(X, Y.__getitem__, **options)
    assert resumed.certificate == unbroken.certificate
    np.testing.assert_allclose(resumed.predict(X), unbroken.predict(X))


@pytest.mark.parametrize(("budget", "batch"), [(72, 24), (21, 3)])
def test_every_batch_is_full(tmp_path, budget, batch):
    options = {"sampler": "bss", "batch": batch, "study": tmp_path / "study", **NETWORK}
    model = labelwise.learn(X, Y.__getitem__, budget=budget, **options)
    assert {len(each.rows) for each in Study(tmp_path / "study").rounds()} == {batch}
    assert "exported network" in model.certificate.statement


@pytest.mark.parametrize(
    ("budget", "labels", "reason"),
    [
        (14, Y, "raise --budget"),
        (40, np.where(np.arange(len(Y)) % 6, Y, np.nan), "got no label"),
        (60, np.where(X[:, 0] > 1.5, np.nan, Y), "labelling fails"),
        (40, np.where(Y < 0, "<0", Y.astype(str)), "only bounds"),
    ],
)
def test_it_says_why_no_bound_follows(tmp_path, budget, labels, reason):
    options = {"sampler": "bss", "rounds": 2, "study": tmp_path / "study", **NETWORK}
    model = labelwise.learn(X, labels.__getitem__, budget=budget, **options)
    assert model.certificate is None and len(model.rows) == budget
    assert reason in model._stored.outcome.guarantee


def test_one_round_cannot_certify_a_network():
    with pytest.raises(labelwise.InputError, match="learn its hidden layer from"):
        labelwise.select(X, epsilon=0.5, family="network")
