"""What a network's guarantee costs in labels. See docs/sampling.md."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import labelwise

CERTIFIED_TABLES = ["kin8nm", "power_plant"]
EPSILON = 0.1


def split(path, seed, rows):
    """The pool, its labels, the test rows and their labels."""
    table = pd.read_parquet(path)
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))[:rows]]
    test, pool = table.iloc[: len(table) // 5], table.iloc[len(table) // 5 :]
    return [
        part for each in (pool, test) for part in (each.iloc[:, :-1], each.iloc[:, -1].to_numpy())
    ]


def rmse(predictions, y):
    return np.sqrt(np.mean((predictions - y) ** 2))


def guarantee_row(path, seed):
    pool, y, test, truth = split(path, seed, 10_000)
    certified = labelwise.learn(pool, y.__getitem__, family="network", epsilon=EPSILON, seed=seed)
    network, z = certified.network, certified.network.encode(pool)
    h = (network.clip * np.tanh(z / network.clip) if network.clip else z) @ network.W + network.b
    features = np.column_stack([h * (1 + np.tanh(h / 2)), np.ones(len(y))])
    best = features @ np.linalg.lstsq(features, y)[0]
    excess = (rmse(certified.predict(pool), y) / rmse(best, y)) ** 2 - 1
    labels = len(certified.rows)
    usual = [
        labelwise.learn(pool, y.__getitem__, budget=budget, seed=seed)
        for budget in (labels, labels // 3)
    ]
    return (
        labels,
        excess,
        *(rmse(m.predict(test), truth) / truth.std() for m in (certified, *usual)),
    )


def print_guarantee(folder, seeds):
    print("| table | labels | excess error | certified | default | default, a third |")
    for name in CERTIFIED_TABLES:
        rows = [guarantee_row(folder / f"{name}.parquet", seed) for seed in range(seeds)]
        labels, *figures = np.mean(rows, axis=0)
        print(f"| {name} | {labels:.0f} |", " | ".join(f"{each:.3f}" for each in figures), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds tables/")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print_guarantee(arguments.data / "tables", arguments.seeds)


if __name__ == "__main__":
    main()
