from itertools import combinations_with_replacement
from typing import get_args

import numpy as np
import pytest

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.models.network import Activation, Network
from labelwise.numerics.recovery import recover, search
from labelwise.numerics.recovery.recover import recover_network
from labelwise.numerics.recovery.rows import nearby_rows

ACTIVATIONS = get_args(Activation)


@pytest.fixture(autouse=True)
def fewer_rows(monkeypatch):
    """These teachers have few inputs, so a third of the usual rows pins them down."""
    monkeypatch.setattr(recover, "_FEWEST_ROWS", 4096)
    monkeypatch.setattr(search, "_BATCH_ROWS", 800)


def normal_rows(count, inputs=3, seed=0):
    return np.random.default_rng(seed).normal(size=(count, inputs))


def quadratic(x):
    return 3 + x[:, 0] - 2 * x[:, 1] + x[:, 0] * x[:, 1] + 0.5 * x[:, 2] ** 2


def gap(first, second, rows):
    return np.sqrt(np.mean((first(rows) - second(rows)) ** 2))


def hidden_network(activation, rng, *, inputs, width, biases):
    W = rng.normal(size=(inputs, width)) / np.sqrt(inputs)
    b = 0.5 * rng.normal(size=width) * biases
    return Network(W, b, rng.choice([-1.0, 1.0], width), 0.0, activation).predict


def polynomial_fit(truth, pool, rng, degree=3):
    """Weighted least squares on 6p noisy labels drawn by leverage, and its leave-one-out RMSE."""
    terms = list(combinations_with_replacement(range(pool.shape[1] + 1), degree))

    def basis(x):
        return np.column_stack([x, np.ones(len(x))])[:, terms].prod(axis=2)

    leverage = np.sum(np.linalg.qr(basis(pool))[0] ** 2, axis=1)
    chance = np.minimum(1, 6 * leverage)
    picked = rng.random(len(pool)) < chance
    root = np.sqrt(1 / chance[picked] / np.sum(1 / chance[picked]))
    labels = truth(pool[picked]) + 0.1 * truth(pool).std() * rng.normal(size=len(root))
    design = basis(pool[picked]) * root[:, None]
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ (labels * root)
    left_out = (design @ coefficients - labels * root) / (1 - np.diag(design @ inverse))
    return lambda x: basis(x) @ coefficients, np.linalg.norm(left_out)


def one_hot(codes, levels):
    columns = np.eye(levels)[codes]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("biases", [False, True])
def test_network_is_closer_to_a_hidden_one_than_the_polynomial_is(activation, biases):
    rng = np.random.default_rng(1)
    truth = hidden_network(activation, rng, inputs=5, width=3, biases=biases)
    pool, test = normal_rows(5000, 5), normal_rows(10000, 5, seed=1)
    polynomial, tolerance = polynomial_fit(truth, pool, rng)
    forms = [{}, {"activation": activation, "width": 3}]
    if not biases:
        forms.append({"activation": activation, "width": 3, "strict": True})
    for form in forms:
        network = recover_network(polynomial, pool, tolerance=tolerance, **form).network
        assert gap(network.predict, truth, test) < gap(polynomial, truth, test), form


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_strict_form_trains_only_w_and_finds_a_network_of_that_form(activation):
    truth = hidden_network(activation, np.random.default_rng(2), inputs=3, width=2, biases=False)
    found = recover_network(truth, normal_rows(2000), activation=activation, width=2, strict=True)
    network = found.network
    assert np.ptp(np.abs(network.a)) == 0
    assert (network.b.tolist(), network.c, network.clip) == ([0, 0], 0, 0)
    assert found.relative_residual < 0.01


@pytest.mark.parametrize("width", [1, 7, 70])
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_a_given_width_is_kept(width, strict):
    def teacher(x):
        return x[:, 0] - x[:, 1]

    found = recover_network(teacher, normal_rows(500), width=width, strict=strict, tolerance=0.5)
    assert found.network.W.shape == (3, width)
    assert found.relative_residual < (0.7 if width == 1 else 0.1)


@pytest.mark.slow
def test_a_looser_tolerance_gives_a_narrower_network():
    loose, tight = (recover_network(quadratic, normal_rows(2000), tolerance=t) for t in (1, 0.02))
    assert len(loose.network.a) < len(tight.network.a)
    assert tight.residual < 0.3 * 0.02 < loose.residual < 0.3


def test_residual_is_the_gap_on_fresh_rows():
    found = recover_network(quadratic, normal_rows(12000), width=2)
    fresh = normal_rows(20000, seed=1)
    assert found.residual == pytest.approx(gap(found.network.predict, quadratic, fresh), rel=0.15)
    assert found.relative_residual == pytest.approx(found.residual / quadratic(fresh).std(), 0.05)


def test_residual_is_in_the_targets_own_units():
    def teacher(x):
        return 5 + np.sin(x[:, 0]) * np.tanh(x[:, 1])

    scale, fresh = TargetScale(high=200, log=True), normal_rows(20000, seed=1)
    found = recover_network(teacher, normal_rows(12000), width=2, scale=scale)
    both = [np.minimum(np.exp(f(fresh)), 200) for f in (teacher, found.network.predict)]
    assert found.residual == pytest.approx(np.sqrt(np.mean(np.subtract(*both) ** 2)), rel=0.15)


@pytest.mark.slow
def test_follows_a_smooth_simulator_to_four_digits(monkeypatch):
    monkeypatch.undo()  # the logarithm's steep end needs all the rows

    def flow(x):
        return (2 + x[:, 0]) ** 2 * (5 + x[:, 1]) / (60 + np.log(1.75 + x[:, 2]))

    pool, fresh = np.random.default_rng(0).uniform(-1.73, 1.73, size=(2, 8000, 3))
    tolerance = 2e-4 * flow(pool).std()
    network = recover_network(flow, pool, tolerance=tolerance).network
    assert gap(network.predict, flow, fresh) < 0.45 * tolerance


@pytest.mark.slow
def test_follows_a_teacher_with_many_inputs():
    directions = normal_rows(100, 2, seed=2) / 10

    def teacher(x):
        return np.sin(x @ directions[:, 0]) + 0.3 * (x @ directions[:, 1]) ** 2

    assert recover_network(teacher, normal_rows(12000, 100), tolerance=0.3).residual < 0.1


def test_a_pool_of_twenty_rows_is_not_learnt_by_heart():
    network = recover_network(quadratic, normal_rows(20), tolerance=0.05).network
    assert gap(network.predict, quadratic, 0.5 * normal_rows(500, seed=1)) < 0.02


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e200), (0, 1e-200), (1e6, 1e-3)])
def test_units_do_not_matter(offset, unit):
    def teacher(x):
        return offset + unit * quadratic(x)

    found = recover_network(teacher, normal_rows(2000), tolerance=0.2 * unit)
    assert 0 < found.residual < 0.06 * unit


@pytest.mark.parametrize("level", [0.0, -7.1])
def test_a_constant_teacher(level):
    found = recover_network(lambda x: np.full(len(x), level), normal_rows(50))
    assert found.network.predict(normal_rows(9, seed=1)) == pytest.approx(level, abs=1e-9)
    assert found.relative_residual < 1e-9


@pytest.mark.parametrize(("bend", "clipped"), [(np.asarray, False), (np.arcsinh, True)])
@pytest.mark.slow
def test_heavy_tails_are_clipped_only_when_that_helps(bend, clipped):
    pool = np.random.default_rng(0).standard_t(2.5, size=(4000, 3))
    found = recover_network(lambda x: bend(x).sum(axis=1), pool / pool.std(axis=0), tolerance=0.2)
    assert bool(found.network.clip) == clipped
    assert found.residual < 0.06


def test_no_weight_lies_along_a_direction_that_no_row_takes():
    pool = np.column_stack([normal_rows(600, 1), one_hot(np.arange(600) % 3, 3), np.zeros(600)])
    W = recover_network(quadratic, pool, tolerance=0.2).network.W
    assert np.abs(W[1:4].sum(axis=0)).max() < 1e-5
    assert np.abs(W[4]).max() < 1e-9


def test_made_up_rows_keep_categories_whole_and_numbers_in_range():
    rng = np.random.default_rng(0)
    groups = [one_hot(rng.integers(levels, size=60), levels) for levels in (3, 4)]
    pool = np.column_stack([*groups, normal_rows(60, 1)])
    rows = nearby_rows(pool, 1000, rng)
    assert np.all((rows[:, :3] > 0).sum(axis=1) == 1)
    assert np.all((rows[:, 3:7] > 0).sum(axis=1) == 1)
    assert pool[:, 7].min() <= rows[:, 7].min() < rows[:, 7].max() <= pool[:, 7].max()
    assert len(np.unique(rows[:, 7])) > 500


def test_made_up_rows_of_a_large_pool_keep_to_the_combinations_that_occur():
    rng = np.random.default_rng(0)
    subjects = rng.normal(size=(40, 2))
    pool = np.column_stack([subjects[rng.integers(40, size=2000)], normal_rows(2000, 1)])
    assert len(np.unique(nearby_rows(pool, 1000, rng)[:, :2], axis=0)) == 40


def test_the_seed_fixes_the_network():
    pool = normal_rows(500)
    first, again, other = (
        recover_network(quadratic, pool, tolerance=0.5, seed=seed).network for seed in (4, 4, 5)
    )
    assert np.array_equal(first.W, again.W)
    assert not np.array_equal(first.W, other.W)
    assert np.array_equal(pool, normal_rows(500))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "swsh"}, "Did you mean 'swish'"),
        ({"width": 0}, "width is 0"),
        ({"activation": "polynomial", "degree": 0}, "degree is 0"),
        ({"tolerance": -1.0}, "tolerance is -1"),
        ({"inputs": np.empty((0, 3))}, "finite numbers"),
        ({"inputs": np.full((5, 3), np.inf)}, "finite numbers"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        recover_network(quadratic, **{"inputs": normal_rows(50), **options})


def test_a_teacher_that_predicts_nan_is_reported():
    with pytest.raises(LabelwiseError, match="NaN or infinity"):
        recover_network(lambda x: np.full(len(x), np.nan), normal_rows(50))
