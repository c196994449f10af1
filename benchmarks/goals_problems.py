"""Pools with known labels for the goals' benchmarks. Each is a table with the target last."""

from pathlib import Path

import numpy as np
import pandas as pd

SCREENS = ("direct_arylation", "suzuki")

_HARTMANN_WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann6(X):
    squares = (_HARTMANN_WIDTHS * (X[:, None] - _HARTMANN_CENTRES) ** 2).sum(axis=2)
    return np.exp(-squares) @ [1, 1.2, 3, 3.2]


def branin(X):
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
    return -(valley + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)


def ackley4(X):
    X = 15 * X - 5
    bowl = 20 * np.exp(-0.2 * np.sqrt((X**2).mean(axis=1)))
    return bowl + np.exp(np.cos(2 * np.pi * X).mean(axis=1)) - 20 - np.e


# Functions on the unit cube, signed so that the best is the largest, with their input counts.
OPTIMA = {"hartmann6": (hartmann6, 6), "branin": (branin, 2), "ackley4": (ackley4, 4)}


def optimum_table(name, data):
    """A reaction screen from the folder `data`, or 1,500 uniform rows of a test function."""
    if name in SCREENS:
        return pd.read_parquet(Path(data) / "screens" / f"{name}.parquet")
    function, inputs = OPTIMA[name]
    X = np.random.default_rng(0).random((1500, inputs))
    return pd.DataFrame(X).add_prefix("x").assign(y=function(X))


def four_branch(X):
    along, across = (X[:, 0] + X[:, 1]) / np.sqrt(2), X[:, 0] - X[:, 1]
    return np.minimum(3 + 0.1 * across**2 - np.abs(along), 6 / np.sqrt(2) - np.abs(across))


def rare_four_branch(X):
    return four_branch(X) + 0.42


def oscillator(X):
    spreads = [0.05, 0.1, 0.01, 0.05, 0.2, 0.2]
    mass, first, second, reach, force, duration = (X * spreads + [1, 1, 0.1, 0.5, 1, 1]).T
    frequency = np.sqrt((first + second) / mass)
    return 3 * reach - np.abs(2 * force / (first + second) * np.sin(frequency * duration / 2))


def rare_oscillator(X):
    return oscillator(X) + 0.39


def wavy(X):
    a, b = X[:, 0] + 1.5, X[:, 1] + 2.5
    return np.sin(2.5 * a) + 2 - (a**2 + 4) * (b - 1) / 20


def three_islands(X):
    """Three small, separate regions."""
    centres = np.array([[2.2, 0.8], [-1.6, 1.8], [-0.3, -2.4]])
    return 0.7 - np.exp(-((X[:, None] - centres) ** 2).sum(axis=2) / 0.8).sum(axis=1)


def rastrigin(X):
    """Some twenty separate regions, which is more than a hundred labels can trace."""
    return 10 - (X**2 - 5 * np.cos(2 * np.pi * X)).sum(axis=1)


def lognormal_sum(X):
    return 10 + 0.6 * np.sqrt(10) - np.exp(0.198 * X - 0.0196).sum(axis=1)


# Functions of standard normal inputs, with their input counts. A row fails if its value is below 0.
RELIABILITY = {
    "four_branch": (four_branch, 2),
    "rare_four_branch": (rare_four_branch, 2),
    "oscillator": (oscillator, 6),
    "rare_oscillator": (rare_oscillator, 6),
    "wavy": (wavy, 2),
    "three_islands": (three_islands, 2),
    "lognormal_sum": (lognormal_sum, 10),
    "rastrigin": (rastrigin, 2),
}
