"""Learn 300-point curves from 80 labels: the error, whether its statement holds, and the time.

    python benchmarks/curves.py [--seeds 5]

Errors are the RMSE on 1,000 new rows, over the RMSE of always predicting the mean curve. `time` is
the CPU time of the study over that of one whose only target is the curve's middle point.
"""

import argparse
import time

import numpy as np
import pandas as pd
from curve_problems import PROBLEMS
from threadpoolctl import threadpool_limits

import labelwise

POOL_ROWS, TEST_ROWS = 3000, 1000


def timed(X, labels, **options):
    started = time.process_time()
    return labelwise.learn(X, labels.__getitem__, **options), time.process_time() - started


def trial(name, seed, budget):
    (function, inputs, noise), rng = PROBLEMS[name], np.random.default_rng(seed)
    X = rng.random((POOL_ROWS + TEST_ROWS, inputs))
    curves = function(X)
    curves = curves + noise * rng.normal(size=curves.shape)
    (pool, test), truth = np.split(X, [POOL_ROWS]), curves[POOL_ROWS:]
    model, seconds = timed(pool, curves, curve="y", budget=budget, seed=seed)
    rmse, (low, high) = np.sqrt(np.mean((model.predict(test) - truth) ** 2)), model.interval(test)
    return {
        "problem": name,
        "error %": 100 * rmse / np.sqrt(truth.var(axis=0).mean()),
        "stated / true": model.error.rmse / rmse,
        "interval held": model.error.low <= rmse <= model.error.high,
        "points in band": np.mean((low <= truth) & (truth <= high)),
        "time": np.nan if seed else seconds / timed(pool, curves[:, 150], budget=budget)[1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=int, default=80)
    options = parser.parse_args()
    with threadpool_limits(1):
        # The first study pays for the imports.
        labelwise.learn(np.eye(20), lambda rows: rows, budget=10)
        seeds = range(options.seeds)
        runs = [trial(name, seed, options.budget) for name in options.problems for seed in seeds]
    print(pd.DataFrame(runs).groupby("problem", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
