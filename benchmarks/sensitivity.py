"""How near `labelwise analyze` comes to known answers, and how often its intervals hold them.

    python benchmarks/sensitivity.py STUDIES [--seeds 10]

The studies are kept in the folder STUDIES, and a second run reuses them.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.stats import sobol_indices, uniform
from simulators import SIMULATORS

import labelwise
from labelwise.numerics.analysis.distribution import QUANTILES
from labelwise.storage.study.folder import Study
from labelwise.tasks.analysis.summary import analyze_study

POOL_ROWS = 10_000


def ishigami(a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def friedman(a, b, c, d, e, *idle):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def sobol_g(*inputs):
    terms = zip(inputs, [0, 1, 4.5, 9, 99, 99], strict=True)
    return np.prod([(np.abs(4 * x - 2) + a) / (1 + a) for x, a in terms], axis=0)


# The function, the ends of its inputs, the noise's standard deviation, and the options of `learn`.
PROBLEMS = {
    "ishigami": (ishigami, [-np.pi] * 3, [np.pi] * 3, 0, {"budget": 150}),
    "ishigami, few labels": (ishigami, [-np.pi] * 3, [np.pi] * 3, 0, {"budget": 50}),
    "piston": (*SIMULATORS["piston"], 0, {"budget": 40}),
    "sobol g": (sobol_g, [0] * 6, [1] * 6, 0, {"budget": 80}),
    "noisy friedman": (friedman, [0] * 8, [1] * 8, 2, {"budget": 100}),
    "noisy friedman, quadratic": (friedman, [0] * 8, [1] * 8, 2, {"budget": 150, "degree": 2}),
}


def true_indices(function, low, high):
    laws = [uniform(start, stop - start) for start, stop in zip(low, high, strict=True)]
    found = sobol_indices(func=lambda x: function(*x), n=2**16, dists=laws, rng=0)
    return np.concatenate([found.first_order, found.total_order]).clip(0)


def numbers(estimates):
    return np.array([[each.value, each.low, each.high] for each in estimates]).T


def trial(folder, problem, seed):
    """The estimated indices and summaries, the pool's true summaries, and the CPU seconds."""
    function, low, high, noise, options = problem
    rng = np.random.default_rng(seed)
    X = rng.uniform(low, high, (POOL_ROWS, len(low)))
    y = function(*X.T) + noise * rng.normal(size=POOL_ROWS)
    if not Study(folder).model_path.exists():
        labelwise.learn(X, y.take, seed=seed, study=folder, width=2, **options)
    start = time.process_time()
    (found,) = analyze_study(Study(folder)).targets
    indices = [each.first for each in found.inputs] + [each.total for each in found.inputs]
    summaries = [found.mean, found.std, *found.quantiles.values()]
    truth = [y.mean(), y.std(), *np.quantile(y, QUANTILES)]
    return numbers(indices), numbers(summaries), truth, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    options = parser.parse_args()
    print("problem | worst index error: median, largest | held: indices, summaries | width | CPU s")
    for name in options.problems:
        known = true_indices(*PROBLEMS[name][:3])
        runs = [
            trial(options.studies / f"{name} {seed}", PROBLEMS[name], seed)
            for seed in range(options.seeds)
        ]
        indices, summaries, truths, seconds = map(np.array, zip(*runs, strict=True))
        worst = np.abs(indices[:, 0] - known).max(axis=1)
        # An interval that starts at 0 holds a true 0 too easily to count.
        _, low, high = indices[:, :, known > 0.005].swapaxes(0, 1)
        held = (low <= known[known > 0.005]) & (known[known > 0.005] <= high)
        inside = (summaries[:, 1] <= truths) & (truths <= summaries[:, 2])
        print(
            f"{name} | {np.median(worst):.3f}, {worst.max():.3f} | {held.mean():.0%}, "
            f"{inside.mean():.0%} | {np.mean(high - low):.3f} | {seconds.mean():.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
