"""Regression problems drawn at random, so that a benchmark can always have fresh ones."""

import numpy as np
import pandas as pd


def ridges(X, rng):
    hidden = X @ rng.normal(size=(X.shape[1], 4))
    return np.tanh(rng.uniform(0.5, 2) * hidden / hidden.std(axis=0)) @ rng.normal(size=4)


def waves(X, rng):
    speeds = rng.normal(size=(X.shape[1], 30)) * rng.exponential(size=(X.shape[1], 1))
    speeds *= rng.uniform(0.7, 2) / np.linalg.norm(speeds, axis=0).mean()
    return np.cos(X @ speeds + rng.uniform(0, 7, 30)) @ rng.normal(size=30)


def products(X, rng):
    a, b, c, d = X[:, rng.integers(X.shape[1], size=4)].T
    return np.sin(a * b) + rng.normal() * c**2 + rng.normal() * d + X @ rng.normal(0, 0.1, len(X.T))


def steps(X, rng):
    above = X[:, rng.integers(X.shape[1], size=4)] > rng.normal(0, 0.6, 4)
    return above @ rng.normal(size=4) + above[:, 0] * X[:, -1]


def growth(X, rng):
    exponent = ridges(X, rng)
    return np.exp(rng.uniform(0.4, 1.1) * exponent / exponent.std())


def line(X, rng):
    return X @ rng.normal(size=X.shape[1])


def nothing(X, rng):
    return np.zeros(len(X))


# Each function, the range of its number of inputs, and how many of them matter at most.
KINDS = {
    "ridges": (ridges, (2, 13), 12),
    "waves": (waves, (2, 11), 10),
    "products": (products, (3, 13), 12),
    "steps": (steps, (2, 11), 10),
    "growth": (growth, (2, 9), 8),
    "noise": (nothing, (2, 31), 1),
    "wide_sparse": (products, (30, 101), 5),
    "wide_dense": (line, (40, 151), 150),
    "wide_bits": (ridges, (100, 401), 60),
}


def draw_problem(kind, seed, rows):
    """A table with the target last. The seed also decides the inputs' law and the noise's."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    function, widths, relevant = KINDS[kind]
    shape = rows, int(rng.integers(*widths))
    X = rng.uniform(-1.7, 1.7, shape) if rng.random() < 0.5 else rng.normal(size=shape)
    if rng.random() < 0.3:
        X += 0.7 * rng.normal(size=(rows, 1))
    if kind == "wide_bits":
        X = 1.0 * (np.quantile(X, 0.9) + rng.normal(0, 0.4, shape[1]) < X)
    signal = function(X[:, :relevant], rng)
    noise = rng.standard_t(5, rows) if rng.random() < 0.25 else rng.normal(size=rows)
    if rng.random() < 0.25:
        noise *= np.exp(0.4 * X[:, 0].clip(-2, 2))
    size = rng.choice([0, 0.03, 0.1, 0.3, 0.6]) * signal.std() if signal.any() else 1
    return pd.DataFrame(X).add_prefix("x").assign(y=signal + size * noise)
