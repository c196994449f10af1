"""What labels below a detection limit are worth, when they are given as bounds.

Each fit has the same 80 random rows of a smooth function of three inputs, with noise, and the
lowest 40% of the values lie below the limit. The figure is the RMSE against the true function over
the pool, as a geometric mean over seeds and relative to a fit that sees every value.
"""

import argparse
import warnings

import numpy as np

import labelwise

LABELS, BELOW, NOISE = 80, 0.4, 0.1
FAMILIES = {"polynomial": {"degree": 2}, "auto": {}}


def errors(seed, options):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (600, 3))
    truth = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2]
    y, limit = truth + NOISE * rng.normal(size=len(X)), np.quantile(truth, BELOW)
    seen, rows = y >= limit, np.arange(LABELS)
    ways = {
        "every value": (rows, y),
        "as bounds": (rows, np.where(seen, y.astype(object), f"<{limit}")),
        "as the limit": (rows, np.maximum(y, limit)),
        "dropped": (rows[seen[rows]], y),
    }
    found = {}
    for way, (kept, labels) in ways.items():
        oracle = labels[kept].take
        model = labelwise.learn(X[kept], oracle, budget=len(kept), rounds=1, width=1, **options)
        found[way] = np.sqrt(np.mean((model.predict(X) - truth) ** 2))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    for family, options in FAMILIES.items():
        runs = [errors(seed, options) for seed in seeds]
        ratios = {way: [run[way] / run["every value"] for run in runs] for way in runs[0]}
        means = (f"{way} {np.exp(np.log(each).mean()):.2f}" for way, each in ratios.items())
        print(f"{family}: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
