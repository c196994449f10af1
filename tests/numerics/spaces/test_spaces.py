"""Input spaces, against known distributions and naive samplers."""

import itertools
import tomllib

import numpy as np
import pytest
from scipy import stats

from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.space import parse_space

UNIT = {"distribution": "uniform", "low": 0, "high": 1}
KINDS = {"distribution": "categories", "values": ["oil", "water"]}


def uniform(low, high):
    return {"distribution": "uniform", "low": low, "high": high}


def integer(low, high):
    return {"distribution": "integer", "low": low, "high": high}


def draw(rows=8000, **entries):
    space = parse_space(entries)
    space.kept_share()
    columns, fewer = space.draw(rows, 0, 0), space.draw(77, 0, 0)
    assert all((columns[name][:77] == fewer[name]).all() for name in columns), "it cannot grow"
    assert all(law.admits(columns[name]).all() for name, law in space.laws.items())
    return columns


@pytest.mark.parametrize(
    ("entry", "law", "low", "high"),
    [
        ('"weibull_min", c = 2, scale = 8, high = 9', stats.weibull_min(2, scale=8), 0, 9),
        ('"normal", mean = 1, sd = 2, low = 0', stats.norm(1, 2), 0, np.inf),
        ('"normal", mean = 0, sd = 1, low = 9, high = 10', stats.truncnorm(9, 10), 9, 10),
        ('"log-normal", mu = 1, sigma = 2, high = 5', stats.lognorm(2, scale=np.e), 0, 5),
        ('"beta", a = 2, b = 5', stats.beta(2, 5), 0, 1),
        ('"uniform", loc = 2, scale = 3', stats.uniform(2, 3), 2, 5),
    ],
)
def test_a_truncated_distribution_is_the_conditional_one(entry, law, low, high):
    x = draw(**tomllib.loads(f"x = {{distribution = {entry}}}"))["x"]
    assert low < x.min() and x.max() < high
    shares = (law.cdf(x) - law.cdf(low)) / (law.cdf(high) - law.cdf(low))
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("low", "high"), [(2, 5), (9, 11)])
def test_a_discrete_distribution_includes_both_ends(low, high):
    x = draw(x={"distribution": "poisson", "mu": 3, "low": low, "high": high})["x"]
    chances = stats.poisson(3).pmf(np.arange(low, high + 1))
    assert np.bincount(x)[low:] / len(x) == pytest.approx(chances / chances.sum(), abs=0.02)


def test_integers_keep_every_digit():
    start = 9_999_999_999_999_999_990
    levels = {"distribution": "levels", "values": [1, start + 1]}
    columns = draw(n=integer(-1, 1), seed=integer(start, start + 2), level=levels)
    assert set(columns["n"].tolist()) == {-1, 0, 1}
    assert set(columns["seed"].tolist()) == {start, start + 1, start + 2}
    assert set(columns["level"].tolist()) == {1, start + 1}


def test_correlated_inputs_keep_their_own_distributions():
    columns = draw(
        a={"distribution": "expon"},
        b={"distribution": "log-uniform", "low": 1, "high": 100},
        c={"distribution": "levels", "values": [50, 10, 20], "weights": [2, 1, 1]},
        correlations=[{"inputs": ["a", "b"], "rank": -0.7}, {"inputs": ["c", "a"], "rank": 0.5}],
    )
    assert stats.spearmanr(columns["a"], columns["b"])[0] == pytest.approx(-0.7, abs=0.015)
    assert stats.spearmanr(columns["a"], columns["c"])[0] > 0.4
    assert stats.kstest(columns["a"], "expon").pvalue > 1e-3
    assert stats.kstest(np.log10(columns["b"]) / 2, "uniform").pvalue > 1e-3
    assert (columns["c"] == 50).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("total", [0.45, 0.9, 1.4])
def test_a_mixture_is_uniform_as_naive_rejection_is(total):
    ends = {"a": (0.1, 0.3), "b": (0, 0.9), "c": (0.2, 0.5)}
    laws = {name: uniform(*pair) for name, pair in ends.items()}
    columns = draw(**laws, mixtures=[{"parts": list(ends), "total": total}])
    assert sum(columns.values()) == pytest.approx(total, abs=1e-14)
    a, c = np.random.default_rng(1).uniform([0.1, 0.2], [0.3, 0.5], (60_000, 2)).T
    b = total - a - c
    for name, naive in zip("abc", (a, b, c), strict=True):
        assert stats.ks_2samp(columns[name], naive[(b >= 0) & (b <= 0.9)]).pvalue > 1e-3


def test_a_mixture_of_many_parts_is_a_flat_dirichlet():
    parts = {f"x{n}": UNIT for n in range(30)}
    columns = draw(2000, **parts, mixtures=[{"parts": list(parts), "total": 1}])
    for name in ("x0", "x29"):
        assert stats.kstest(columns[name], stats.beta(1, 29).cdf).pvalue > 1e-3


@pytest.mark.parametrize("total", [4, 11])
def test_a_mixture_of_integers_takes_each_way_equally_often(total):
    laws = {"a": integer(0, 3), "b": integer(1, 5), "c": integer(0, 4)}
    laws["k"] = {"distribution": "constant", "value": 1}
    columns = draw(**laws, mixtures=[{"parts": list(laws), "total": total}])
    ways, counts = np.unique(np.column_stack(list(columns.values())), axis=0, return_counts=True)
    every = itertools.product(range(4), range(1, 6), range(5), [1])
    assert ways.tolist() == [list(way) for way in every if sum(way) == total]
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("lambda * wall (mm) <= 0.1 + e3", lambda a, b, c, k: a * b <= 0.1 + c),
        ("-lambda^2 + 1e3/2000 ≥ `wall (mm)`", lambda a, b, c, k: -(a**2) + 0.5 >= b),
        ("0.2 < lambda < max(e3, 0.4)", lambda a, b, c, k: (a > 0.2) & (a < np.maximum(c, 0.4))),
        ("kind != 'oil' or not e3 > 0.5", lambda a, b, c, k: (k != 0) | (c <= 0.5)),
        ("log(lambda - 0.5) < 9", lambda a, b, c, k: a > 0.5),
    ],
)
def test_a_constraint_means_what_it_says(text, holds):
    laws = {"lambda": UNIT, "wall (mm)": UNIT, "e3": UNIT, "kind": KINDS}
    free = parse_space(laws).draw(500, 1, 0)
    (constraint,) = parse_space({**laws, "constraints": text}).constraints
    assert (constraint.holds(free) == holds(*free.values())).all()
    assert holds(*draw(500, **laws, constraints=[text]).values()).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').mkdir('made') < 1", "more than arithmetic"),
        ("depth.real < 1", "Cannot"),
        ("[depth for depth in (1,)] < 1", "more than arithmetic"),
        ("depht < 1", "Did you mean 'depth'"),
        ("depth + 1", "no comparison"),
        ("depth = 1", "Cannot read"),
        ("depth < 0,5", "no comparison"),
        ("depth < 1 # or so", "Cannot read"),
        ("kind < 1", "holds categories"),
        ("kind == 'oill'", "Did you mean 'oil'"),
        ("-" * 1900 + "depth < 1", "Cannot read"),
        ("depth > 9^9^9^9", "leaves no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_but_a_comparison_of_arithmetic_is_refused(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        draw(depth=UNIT, kind=KINDS, constraints=[text])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("constraints", "blamed"),
    [
        (["a < 0.9", "a + b > 3", "b > 0.1"], "constraint 'a + b > 3' leaves no rows"),
        (["a < 0.9", "b < 0.00002"], "constraint 'b < 0.00002' leaves almost no rows"),
        (["a < 0.2", "b < 0.1", "a > 0.3"], "constraints 'a < 0.2' and 'a > 0.3' together"),
    ],
)
def test_the_constraint_that_leaves_no_rows_is_named(constraints, blamed):
    with pytest.raises(InputError) as refusal:
        draw(a=UNIT, b=UNIT, constraints=constraints)
    assert blamed in str(refusal.value)


def test_combinations_are_listed_once_and_sums_of_levels_are_not_lost_to_rounding():
    tenths = {"distribution": "levels", "values": [0.2, 0.1, 0.3]}
    space = parse_space({"a": tenths, "b": tenths, "k": KINDS, "constraints": ["a + b <= 0.3"]})
    columns = space.combination(numbers := space.combinations())
    expected = [(a, b, k) for a, b in [(0.1, 0.1), (0.1, 0.2), (0.2, 0.1)] for k in (0, 1)]
    assert sorted(zip(*columns.values(), strict=True)) == expected
    assert (space.numbers_of(columns) == numbers).all()


def pair(first, second, rank):
    return {"inputs": [first, second], "rank": rank}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"x": {"distribution": "weibul_min"}}, "Did you mean 'weibull_min'"),
        ({"x": {"distribution": "weibull_min"}}, "needs c"),
        ({"x": {"distribution": "weibull_min", "c": -1}}, "not defined"),
        ({"x": {"distribution": "weibull_min", "c": "2"}}, "not defined"),
        ({"x": {"distribution": "weibull_min", "c": 2, "high": -1}}, "no values between"),
        ({"x": {"distribution": "levels", "values": [1, "two"]}}, "categories"),
        ({"x": {"distribution": "levels", "values": [1, 1.0]}}, "each level once"),
        ({"x": integer(1.5, 3)}, "whole numbers"),
        ({"x": integer(0, 2**64)}, "64 bits"),
        ({"x": uniform(1, 1)}, "constant"),
        ({"x": {**UNIT, "constraints": ["x < 1"]}}, "top of the file"),
        ({"mixtures": [{"parts": ["a", "b"], "total": 2.5}]}, "between 0 and 2"),
        ({"mixtures": [{"parts": ["a", "bb"], "total": 1}]}, "'bb' in .* is no input"),
        ({"mixtures": [["a", "b"]]}, "Write each mixture"),
        ({"correlations": [pair("a", "b", 1)]}, "between -1 and 1"),
        ({"correlations": [pair("a", "b", 0.9), pair("b", "c", 0.9)]}, "contradict"),
    ],
)
def test_bad_entries_are_refused(entries, message):
    with pytest.raises(InputError, match=message):
        parse_space({"a": UNIT, "b": UNIT, "c": UNIT, **entries})


def test_an_input_may_be_called_constraints():
    assert list(draw(constraints=UNIT)) == ["constraints"]
