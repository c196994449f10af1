"""The learned families through their interface, on problems with known answers."""

import pickle

import numpy as np
import pytest

from labelwise.numerics.goals import variance_reduction
from labelwise.numerics.goals.variance_reduction import Guide, choose_batch
from labelwise.numerics.models import committee, learner
from labelwise.numerics.models.gp import posterior
from labelwise.numerics.models.learner import (
    Predictor,
    fit_predictor,
    prior_features,
    round_sizes,
)

FAMILIES = ["auto", "kernel", "network"]
POOL = np.random.default_rng(0).normal(size=(700, 3))


def ridge(Z):
    return np.sin(Z[:, 0] + Z[:, 1]) + 0.3 * Z[:, 0]


def fit(Z, y, family="kernel", reference=POOL, **options):
    defaults = {"activation": "swish", "width": 12, "seed": 0, "previous": None, "final": True}
    mass = np.full(len(y), 1 / len(y))
    return fit_predictor(Z, y, mass=mass, reference=reference, family=family, **defaults | options)


def choose(predictors, candidates, count, labelled, cost=None, mass=None):
    return choose_batch(
        [Guide.of(predictor) for predictor in predictors],
        candidates,
        candidate_mass=np.full(len(candidates), 1 / len(candidates)) if mass is None else mass,
        scores=sum(predictor.scorer()(candidates) for predictor in predictors),
        labelled=labelled,
        count=count,
        cost=cost,
        rng=np.random.default_rng(0),
    )


def rmse(prediction, y):
    return np.sqrt(np.mean((prediction - y) ** 2))


@pytest.fixture(scope="module")
def fitted():
    y = ridge(POOL[:100]) + 0.05 * np.random.default_rng(1).normal(size=100)
    return {family: fit(POOL[:100], y, family) for family in FAMILIES}


@pytest.mark.parametrize("have", [0, 5, 1000])
@pytest.mark.parametrize("rounds", [None, 1, 3, 50])
def test_rounds_spend_the_budget_and_none_is_empty(rounds, have):
    for budget in [*range(1, 80), 512, 20_000]:
        sizes = round_sizes(budget, rounds=rounds, have=have)
        assert sum(sizes) == budget
        assert min(sizes) >= 1
        assert len(sizes) == min(rounds, budget) if rounds else len(sizes) <= 4


def test_a_small_top_up_is_one_round():
    assert round_sizes(100, rounds=None, have=1000) == [100]


@pytest.mark.parametrize("family", FAMILIES)
def test_prior_features_are_few_independent_and_picklable(family):
    features = prior_features(family, POOL, budget=40, activation="tanh", width=None, seed=0)
    values = pickle.loads(pickle.dumps(features))(POOL)
    assert values.shape == (len(POOL), 20)
    assert np.linalg.matrix_rank(values) == 20


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_each_family_learns_and_knows_its_error(fitted, family):
    predictor, unseen = fitted[family], POOL[100:]
    error = rmse(predictor.predict(unseen), ridge(unseen))
    assert error < 0.12 * ridge(unseen).std()
    held_out = rmse(predictor.held_out, ridge(POOL[:100]))
    assert 0.75 < np.hypot(held_out, 0.05) / np.hypot(error, 0.05) < 1.5


def test_a_named_family_holds_no_other(fitted):
    assert "network" not in fitted["kernel"].description
    assert "kernel" not in fitted["network"].description


@pytest.mark.parametrize("family", FAMILIES)
def test_stored_arrays_give_the_same_predictor(fitted, family, tmp_path):
    predictor = fitted[family]
    np.savez(tmp_path / "model.npz", **predictor.to_arrays())
    restored = Predictor.from_arrays(np.load(tmp_path / "model.npz", allow_pickle=False))
    np.testing.assert_array_equal(restored.predict(POOL), predictor.predict(POOL))
    scorer = pickle.loads(pickle.dumps(restored.scorer()))
    np.testing.assert_array_equal(scorer(POOL), predictor.scorer()(POOL))
    assert restored.description == predictor.description
    assert restored.predict(POOL[:0]).shape == scorer(POOL[:0]).shape == (0,)


STORED_BY_ALL = """shares centre unit held_out score_anchors score_root error_profile
    name limits error warp.centre warp.width warp.offset warp.scale
    k.noise k.warp.centre k.warp.width k.warp.offset k.warp.scale"""
STORED = {
    "kernel": """model.anchors model.weights model.trend_weights k.trend_sizes k.bends k.metrics
        k.amplitudes k.smoothness k.trend.raw k.trend.raw_bounds k.trend.wavy
        k.trend.wavy_bounds""",
    "network": """k.scales k.weights k.activation model.network.W model.network.b model.network.a
        model.network.c model.network.activation model.network.degree model.network.clip""",
}


@pytest.mark.parametrize("family", STORED)
def test_stored_names_do_not_change(fitted, family):
    arrays = fitted[family].to_arrays()
    own = [name for name in arrays if "." not in name or name.startswith("members.0.")]
    short = {name.removeprefix("members.0.").replace("model.covariance", "k") for name in own}
    assert short == set(f"{STORED_BY_ALL} {STORED[family]}".split())


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_are_positive_and_highest_far_from_labels(fitted, family):
    scorer = fitted[family].scorer()
    assert scorer(POOL).min() > 0
    assert scorer(np.array([[6.0, 6.0, 0.0]]))[0] > scorer(POOL[:100]).max()


def test_a_fit_is_reproducible(monkeypatch):
    monkeypatch.setattr(committee, "_GAUSS_NEWTON_STEPS", 4)
    first, second = (fit(POOL[:30], ridge(POOL[:30]), "auto") for _ in range(2))
    np.testing.assert_array_equal(first.predict(POOL), second.predict(POOL))


def test_held_out_error_of_pure_noise_is_not_flattered():
    rng = np.random.default_rng(2)
    Z, y = rng.normal(size=(120, 12)), rng.normal(size=120)
    assert rmse(fit(Z, y, reference=Z).held_out, y) > 0.93 * y.std()


def test_a_round_of_constant_labels_does_not_spoil_the_next():
    flat = fit(POOL[:20], np.zeros(20))
    predictor = fit(POOL[:60], ridge(POOL[:60]), previous=flat, final=False)
    assert rmse(predictor.predict(POOL), ridge(POOL)) < 0.1


@pytest.mark.slow
def test_steps_are_left_to_trees():
    y = 3 * ((POOL[:, 0] > 0) & (POOL[:, 1] < 0.4)) + np.where(POOL[:, 2] > 0.3, 1.0, -1.0)
    blend, kernels = (fit(POOL[:120], y[:120], family) for family in ("auto", "kernel"))
    assert "trees" in blend.description
    assert rmse(blend.predict(POOL), y) < 0.85 * rmse(kernels.predict(POOL), y)


@pytest.mark.parametrize("inputs", [40, 400])
@pytest.mark.slow
def test_a_few_relevant_inputs_are_found_among_many(inputs):
    Z = np.random.default_rng(5).uniform(-1.7, 1.7, (500, inputs))
    y = np.sin(Z[:, 7]) + 0.5 * Z[:, 23] ** 2 + 0.5 * Z[:, 31]
    assert rmse(fit(Z[:80], y[:80], reference=Z).predict(Z), y) < 0.1 * y.std()


def test_selecting_among_wide_inputs_does_not_flatter_noise():
    rng = np.random.default_rng(6)
    Z, y = rng.normal(size=(80, 400)), rng.normal(size=80)
    assert rmse(fit(Z, y, reference=Z).held_out, y) > 0.93 * y.std()


@pytest.mark.slow
def test_a_label_of_known_noise_counts_for_less():
    y, noise = ridge(POOL[:60]), np.zeros(60)
    y[:6], noise[:6] = y[:6] + np.array([1, -1] * 3), 1.0
    told, untold = (fit(POOL[:60], y, final=False, noise=each) for each in (noise, None))
    assert rmse(told.predict(POOL), ridge(POOL)) < 0.5 * rmse(untold.predict(POOL), ridge(POOL))


def test_a_multiplicative_target_is_transformed():
    y = np.exp(POOL[:, 0] + 0.5 * POOL[:, 1] + 0.05 * np.random.default_rng(3).normal(size=700))
    predictor = fit(POOL[:80], y[:80])
    assert "transformed" in predictor.description
    assert np.median(np.abs(predictor.predict(POOL[80:]) / y[80:] - 1)) < 0.05


@pytest.mark.parametrize("unit", [1e-200, -1e200])
def test_the_scale_and_sign_of_labels_do_not_matter(unit):
    predictor = fit(POOL[:60], unit * ridge(POOL[:60]), final=False)
    assert rmse(predictor.predict(POOL) / unit, ridge(POOL)) < 0.1


AWKWARD = {
    "one label": (POOL[:1], np.array([2.0]), POOL),
    "two labels": (POOL[:2], np.array([1.0, 2.0]), POOL),
    "constant labels": (POOL[:20], np.full(20, 0.1), POOL),
    "zero labels": (POOL[:20], np.zeros(20), POOL),
    "two values": (POOL[:20], 1.0 * (POOL[:20, 0] > 0), POOL),
    "one wild label": (POOL[:20], np.append(ridge(POOL[:19]), 1e9), POOL),
    "duplicate rows": (np.tile(POOL[:4], (5, 1)), np.tile(np.arange(4.0), 5), POOL),
    "identical rows": (np.zeros((20, 3)), np.arange(20.0), np.zeros((50, 3))),
    "one input": (POOL[:20, :1], POOL[:20, 0] ** 2, POOL[:, :1]),
    "heavy tails": (POOL[:20] ** 7, ridge(POOL[:20]), POOL**7),
}


@pytest.mark.parametrize("family", ["auto", "network"])
@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_awkward_labels_give_a_usable_predictor(monkeypatch, case, family):
    monkeypatch.setattr(committee, "_GAUSS_NEWTON_STEPS", 4)
    Z, y, reference = AWKWARD[case]
    predictor = fit(Z, y, family, reference)
    prediction = predictor.predict(reference)
    assert np.abs(np.median(prediction) - y.mean()) <= np.ptp(y) + 0.01 * np.abs(y).max()
    for values in (prediction, predictor.held_out):
        assert np.isfinite(values).all()
    positions, mass = choose([predictor], reference[:50], 10, Z)
    assert len(set(positions)) == 10
    assert mass.sum() == pytest.approx(1)


@pytest.mark.parametrize("family", ["kernel", "network"])
@pytest.mark.slow
def test_the_paths_for_many_labels_learn_too(monkeypatch, family):
    monkeypatch.setattr(learner, "_TUNING_LABELS", 80)
    monkeypatch.setattr(posterior, "EXACT_LABELS", 100)
    monkeypatch.setattr(posterior, "_ANCHORS", 90)
    monkeypatch.setattr(committee, "_GAUSS_NEWTON_LABELS", 100)
    monkeypatch.setattr(committee, "_ADAM_STEPS", 300)
    monkeypatch.setattr(committee, "_STAGES", 1)
    y = ridge(POOL) + 0.05 * np.random.default_rng(4).normal(size=700)
    predictor = fit(POOL[:400], y[:400], family)
    if family == "kernel":
        assert {len(member.model.anchors) for member in predictor.members} == {90}
    assert rmse(predictor.predict(POOL[400:]), y[400:]) < 0.1
    assert 0.045 < rmse(predictor.held_out, y[:400]) < 0.1


@pytest.mark.slow
def test_chosen_rows_beat_random_rows():
    y = ridge(POOL) + np.cos(POOL[:, 2])
    first = fit(POOL[:30], y[:30], final=False)
    picks = 30 + choose([first], POOL[30:], 50, POOL[:30]).positions
    errors = [
        rmse(fit(POOL[rows], y[rows], previous=first, final=False).predict(POOL), y)
        for rows in (np.append(np.arange(30), picks), np.arange(80))
    ]
    assert errors[0] < 0.7 * errors[1]


def test_greedy_picks_match_a_direct_computation(fitted):
    predictor, Z = fitted["kernel"], POOL[100:160]
    kernel = predictor.covariance
    points = kernel.embed(POOL[:160])
    prior, weights = kernel.between(points, points), predictor.usual_error(Z) ** 2

    def remaining(rows):
        gram = prior[np.ix_(rows, rows)] + kernel.noise * np.eye(len(rows))
        cross = prior[rows, 100:]
        return weights @ (prior.diagonal()[100:] - (cross * np.linalg.solve(gram, cross)).sum(0))

    rows = list(range(100))
    for _ in range(3):
        rows.append(min(set(range(160)) - set(rows), key=lambda row: remaining([*rows, row])))
    assert list(100 + choose([predictor], Z, 3, POOL[:100]).positions) == rows[100:]


@pytest.mark.parametrize("count", [1, 40, 200, 600, 900])
def test_a_batch_has_exactly_the_rows_asked_for(monkeypatch, fitted, count):
    monkeypatch.setattr(variance_reduction, "_SHORTLIST", 128)
    monkeypatch.setattr(variance_reduction, "_MOST_GREEDY_PICKS", 64)
    positions, mass = choose(list(fitted.values()), POOL[100:], count, POOL[:100])
    assert len(set(positions)) == len(positions) == min(count, 600)
    assert mass.min() > 0
    assert mass.sum() == pytest.approx(1)


def test_cheap_rows_and_heavy_rows_are_preferred(fitted):
    Z = POOL[100:]
    right = Z[:, 0] > 0

    def share_on_the_right(**options):
        return right[choose([fitted["kernel"]], Z, 40, POOL[:100], **options).positions].mean()

    assert share_on_the_right() < 0.7
    assert share_on_the_right(cost=np.where(right, 1.0, 100.0)) > 0.8
    assert share_on_the_right(mass=np.where(right, 1.0, 0.001)) > 0.8


def test_a_stray_input_in_a_new_row_does_not_send_the_networks_astray():
    rng = np.random.default_rng(0)
    Z = POOL[:80]
    y = Z[:, 0] + np.abs(Z[:, 1]) + 0.3 * rng.normal(size=len(Z))
    stray = np.zeros((1, Z.shape[1]))
    stray[0, 0] = 100
    assert abs(fit(Z, y, "network").predict(stray)[0]) < 3 * np.abs(y).max()


def test_a_covariance_that_rounding_left_indefinite_still_gives_distinct_rows():
    class Rounded:
        noise = 1e-14

        def embed(self, Z):
            return Z

        def between(self, points, others):
            return (1 + points @ others.T).astype(np.float32).astype(float)

        def diagonal(self, points):
            return 1 + np.square(points).sum(axis=1)

    ones = np.ones(len(POOL))
    options = {"candidate_mass": ones / len(POOL), "scores": ones, "labelled": POOL[:0]}
    with np.errstate(over="raise", invalid="raise"):
        batch = choose_batch(
            [Guide(Rounded())], POOL, **options, count=80, cost=None, rng=np.random.default_rng(0)
        )
    assert len(set(batch.positions)) == 80
