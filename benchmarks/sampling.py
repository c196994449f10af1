"""Excess error of each sampler on real tables, and recovery of a hidden network."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import labelwise
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.models.network import Network

DEGREES = {"bike": 1, "california": 1, "diamonds": 1, "flights": 1, "kin8nm": 2}
DEGREES |= {"power_plant": 4, "protein": 2, "sgemm": 1}
SAMPLERS = ["uniform", "leverage", "bss", "auto"]
EPSILON = 0.2


class Problem:
    """A table's best polynomial fit, by a dense SVD that shares nothing with the scoring."""

    def __init__(self, path, degree, most_rows):
        table = pd.read_parquet(path)
        table = table.iloc[np.random.default_rng(0).permutation(len(table))[:most_rows]]
        self.pool, self.degree = table.iloc[:, :-1], degree
        inputs = pd.get_dummies(self.pool, drop_first=True).to_numpy(float)
        inputs = inputs[:, inputs.std(axis=0) > 0]
        basis = Monomials(degree)((inputs - inputs.mean(axis=0)) / inputs.std(axis=0))
        left, singular, _ = np.linalg.svd(basis, full_matrices=False)
        self.vectors = left[:, singular > 1e-10 * singular[0]] * np.sqrt(len(basis))
        y = table.iloc[:, -1].to_numpy(float)
        self.residuals = y - self.vectors @ (self.vectors.T @ y) / len(y)

    def excess(self, **options):
        """‖h̃ − h*‖² over the best fit's mean squared error, and the labels that it took."""
        picked = labelwise.select(self.pool, family="polynomial", degree=self.degree, **options)
        roots = np.sqrt(picked.weights)
        gap = np.linalg.lstsq(
            self.vectors[picked.rows] * roots[:, None], self.residuals[picked.rows] * roots
        )[0]
        return gap @ gap / np.mean(self.residuals**2), len(picked.rows)


def compare_samplers(data, runs, most_rows):
    print(f"| table, degree | p | K/p | {' | '.join(SAMPLERS)} | at ε = {EPSILON} | labels/p |")
    print("|---" * (5 + len(SAMPLERS)) + "|")
    for name, degree in DEGREES.items():
        problem = Problem(data / "tables" / f"{name}.parquet", degree, most_rows)
        p, condition = problem.vectors.shape[1], (problem.vectors**2).sum(axis=1).max()
        medians = [
            8
            * np.median(
                [
                    problem.excess(budget=8 * p, sampler=sampler, seed=seed)[0]
                    for seed in range(runs)
                ]
            )
            for sampler in SAMPLERS
        ]
        excess, labels = np.mean(
            [problem.excess(epsilon=EPSILON, seed=seed) for seed in range(runs // 2)], axis=0
        )
        figures = " | ".join(f"{median:.2f}" for median in medians)
        print(
            f"| {name}, {degree} | {p} | {condition / p:,.0f} | {figures} "
            f"| {excess:.3f} | {labels / p:.0f} |",
            flush=True,
        )


def recovery_ratio(activation, seed, options):
    """The recovered network's distance to a hidden one, over that of the polynomial fit."""
    rng, inputs, width = np.random.default_rng(seed), 5, 4
    weights = rng.normal(size=(inputs, width)) / np.sqrt(inputs)
    hidden = Network(
        weights, rng.normal(size=width) / 2, rng.choice([-1.0, 1.0], width), 0.0, activation
    )
    pool, fresh = rng.normal(size=(2, 20_000, inputs))
    signal = hidden.predict(pool)
    y = signal + 0.1 * signal.std() * rng.normal(size=len(pool))
    model = labelwise.learn(
        pool, lambda rows: y[rows], budget=448, degree=3, sampler="bss", seed=seed, **options
    )
    truth = hidden.predict(fresh)
    return np.linalg.norm(model.network.predict(fresh) - truth) / np.linalg.norm(
        model.predict(fresh) - truth
    )


def compare_recovery(runs):
    print("\n| hidden activation | its activation and width given | the defaults |\n|---|---|---|")
    for activation in ("relu", "sigmoid", "swish", "tanh", "polynomial"):
        cells = []
        for options in ({"activation": activation, "width": 4}, {}):
            ratios = [recovery_ratio(activation, seed, options) for seed in range(runs)]
            cells.append(f"{np.median(ratios):.2f} (worst {max(ratios):.2f})")
        print(f"| {activation} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--rows", type=int, default=20_000, help="the most rows of a table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if arguments.data:
        compare_samplers(arguments.data, arguments.runs, arguments.rows)
    compare_recovery(arguments.runs // 4)


if __name__ == "__main__":
    main()
