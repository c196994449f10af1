"""Seeded studies of the fixed families. Run it to print the record of the installed code."""

import json
import warnings

import numpy as np
import pandas as pd

import labelwise

STUDIES = {
    "linear": {"family": "linear", "budget": 30},
    "pivotal": {"family": "polynomial", "budget": 60, "rounds": 2},
    "bss": {"sampler": "bss", "degree": 2, "budget": 60},
    "epsilon": {"epsilon": 0.5, "degree": 1},
    "leverage": {"family": "linear", "sampler": "leverage", "budget": 40, "cost": "price"},
    "uniform": {"family": "linear", "sampler": "uniform", "budget": 40},
}


def results(name):
    rng = np.random.default_rng(7)
    pool = pd.DataFrame(
        {
            "a": rng.normal(size=1500),
            "b": rng.uniform(-2, 2, 1500),
            "kind": rng.choice(["red", "green", "blue"], 1500),
            "price": rng.uniform(0.5, 1.5, 1500),
        }
    )
    y = (np.sin(2 * pool["a"]) - pool["b"] ** 2 + (pool["kind"] == "red")).to_numpy()
    y = y + 0.05 * rng.normal(size=1500)
    with warnings.catch_warnings(action="ignore"):
        model = labelwise.learn(pool, lambda rows: y[rows], seed=3, **STUDIES[name])
    return {"rows": model.rows.tolist(), "predictions": model.predict(pool[:8]).round(8).tolist()}


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(results(name))}" for name in STUDIES]
    print("{\n" + ",\n".join(lines) + "\n}")
