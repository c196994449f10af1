"""Simulators that fail in one region: the calls lost, and the rows flagged. See docs/error.md."""

import argparse
import json
import warnings

import numpy as np
from problems import ridges

from labelwise import learn

ROWS, INPUTS = 3000, 6
# Each fails where its function of the inputs is highest. The last ignores them.
REGIONS = {
    "one input is high": lambda X, rng: X[:, 0],
    "a corner of two inputs": lambda X, rng: np.minimum(X[:, 0], X[:, 1]),
    "a ratio is high": lambda X, rng: (X[:, 0] + 2) / (X[:, 1] + 2),
    "a sum of four is high": lambda X, rng: X[:, :4].sum(axis=1),
    "an island": lambda X, rng: -np.hypot(X[:, 0] - 0.2, X[:, 1]),
    "at random": lambda X, rng: rng.random(len(X)),
}


def measure(region, share, seed, options):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2 * ROWS, INPUTS))
    risk, y = REGIONS[region](X, rng), ridges(X, rng) + 0.02 * rng.normal(size=len(X))
    fails, asked = risk > np.quantile(risk, 1 - share), []

    def simulator(rows):
        asked.extend(rows)
        return np.where(fails[rows], np.nan, y[rows])

    model = learn(X[:ROWS], simulator, seed=seed, **options)
    test, truth, inside = X[ROWS:], y[ROWS:], fails[ROWS:]
    flagged, error = model.extrapolated(test), model.error
    rmse = np.sqrt(np.mean((model.predict(test) - truth)[~inside] ** 2))
    holds = error.rmse is not None and error.low <= rmse <= error.high
    return fails[asked].mean(), flagged[inside].mean(), flagged[~inside].mean(), holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=0.19, help="of the pool that fails")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--options", type=json.loads, default={}, help="for learn, as JSON")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print("| it fails where | calls that failed | region flagged | rest flagged | interval holds |")
    print("|---" * 5 + "|")
    # No figure depends on the recovered network, so a narrow one saves time.
    settings = {"budget": 128, "width": 1, **options.options}
    for region in REGIONS:
        runs = [measure(region, options.share, seed, settings) for seed in options.seeds]
        print(f"| {region} |", " | ".join(f"{mean:.0%}" for mean in np.mean(runs, axis=0)), "|")


if __name__ == "__main__":
    main()
