"""Find the rows beyond a limit with 100 labels: how many are misplaced, and is the share covered?

    python benchmarks/goals_limits.py [--data FOLDER] [--seeds 10] [--cache FOLDER]

The test functions get a new pool of standard normal rows for each seed. With --data, real tables
from its tables/ are added, each with a limit that a twentieth of the rows exceed. `find` is the
study with --find, and `default` the same study without it, asked the same question afterwards.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from goals_problems import RELIABILITY
from threadpoolctl import threadpool_limits

import labelwise

BUDGET = 100
TABLES = ("airfoil", "concrete", "flights")


def problem(name, seed, options):
    """The pool, its labels and the limit that some of them exceed."""
    if name in RELIABILITY:
        function, inputs = RELIABILITY[name]
        X = np.random.default_rng(seed).standard_normal((options.rows, inputs))
        return X, -function(X), 0.0
    table = pd.read_parquet(options.data / "tables" / f"{name}.parquet")
    table = table.sample(min(len(table), 10_000), random_state=seed)
    labels = table.iloc[:, -1].to_numpy(dtype=float)
    return table.iloc[:, :-1], labels, float(np.quantile(labels, 0.95))


def trial(name, goal, seed, options):
    X, labels, limit = problem(name, seed, options)
    condition, beyond = f"y > {limit!r}", labels > limit
    asked = {"find": condition} if goal == "find" else {}
    model = labelwise.learn(X, labels.__getitem__, budget=BUDGET, seed=seed, target="y", **asked)
    share, sides = model.share(condition), model.probability(X, condition) > 0.5
    return {
        "share": beyond.mean(),
        "misplaced": (sides != beyond).sum() / beyond.sum(),
        "covered": bool(share.low <= beyond.mean() <= share.high),
        "width": (share.high - share.low) / beyond.mean(),
    }


def cached(name, goal, seed, options):
    if not options.cache:
        return trial(name, goal, seed, options)
    path = options.cache / f"{goal}-{name}-{options.rows}-{seed}.json"
    if not path.exists():
        options.cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(trial(name, goal, seed, options)))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder that holds tables/")
    parser.add_argument("--cache", type=Path, help="keep each run here, and do not repeat it")
    parser.add_argument("--problems", nargs="+")
    parser.add_argument("--goals", nargs="+", default=["find", "default"])
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| problem | share | goal | misplaced: mean, worst | covered | interval over share |")
    print("|---|---|---|---|---|---|")
    for name in options.problems or [*RELIABILITY, *(TABLES if options.data else ())]:
        for goal in options.goals:
            runs = pd.DataFrame(cached(name, goal, seed, options) for seed in range(options.seeds))
            print(
                f"| {name} | {runs.share.mean():.2%} | {goal} | {runs.misplaced.mean():.1%}, "
                f"{runs.misplaced.max():.1%} | {runs.covered.sum()} of {len(runs)} | "
                f"{runs.width.median():.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
