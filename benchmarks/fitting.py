"""CPU time and memory of `learn`, of prediction, and of the largest inputs. See docs/scale.md.

Each case runs in a process of its own, under a cap on memory and on CPU time. `--earlier PYTHON`
runs it under another version's interpreter as well.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import relative_rmse, split, timed

import labelwise

MOST_BYTES, MOST_SECONDS = 6 * 2**30, 1800
TEST_ROWS = 1000


def noisy_problem(rows, columns):
    """Five of the inputs matter, and the noise is 5% of the target's spread."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows + TEST_ROWS, columns))
    signal = np.sin(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2] ** 2 + X[:, 3] + 0.5 * X[:, 4]
    return pd.DataFrame(X).add_prefix("x"), signal + 0.075 * rng.normal(size=len(X))


def learned(X, y, **options):
    pool, labels = X[:-TEST_ROWS], y[:-TEST_ROWS]
    model, times = timed(labelwise.learn, pool, labels.__getitem__, seed=0, **options)
    return times["cpu"], relative_rmse(model.predict(X[-TEST_ROWS:]), y[-TEST_ROWS:])


def columns(count, _):
    return learned(*noisy_problem(3000, count), budget=128)


def levels(count, _):
    X, y = noisy_problem(4 * count, 5)
    level = np.random.default_rng(1).permutation(len(X)) % count
    X = X.assign(part=[f"p{each}" for each in level])
    return learned(X, y, budget=128, categorical=["part"])


def known(count, _):
    X, y = noisy_problem(count + 5000, 8)
    with tempfile.TemporaryDirectory() as folder:
        X[:count].assign(y=y[:count]).to_parquet(path := f"{folder}/known.parquet")
        return learned(X[count:], y[count:], budget=64, known=path)


def basis(count, _, sampler="auto"):
    """A linear basis of so many functions, and two labels for each."""
    X, y = noisy_problem(5 * count, count - 1)
    return learned(X, y, budget=2 * count, family="linear", sampler=sampler)


def classes(count, _):
    rng = np.random.default_rng(0)
    y = rng.integers(count, size=50 * count + TEST_ROWS)
    X = rng.normal(size=(count, 16))[y] + 0.3 * rng.normal(size=(len(y), 16))
    options = {"budget": 5 * count, "classes": list(range(count))}
    return timed(labelwise.learn, X[:-TEST_ROWS], y.__getitem__, **options)[1]["cpu"], None


def points(count, _):
    X, times = np.random.default_rng(0).random((3000, 3)), np.linspace(0, 10, count)

    def curves(rows):
        size, decay, speed = X[rows].T[:, :, None]
        return (1 + size) * np.exp(-decay * times) * np.sin((1 + speed) * times)

    return timed(labelwise.learn, X, curves, budget=128, curve="y")[1]["cpu"], None


def planned(count, _):
    from labelwise.tasks.plan.rehearsal import make_plan

    with tempfile.TemporaryDirectory() as folder:
        noisy_problem(0, count)[0].to_parquet(path := f"{folder}/pool.parquet")
        return timed(make_plan, {"pool": path, "target": "y", "budget": 128})[1]["cpu"], None


def predicted(table, folder):
    """`predict` and then `interval` on 100,000 rows, by a model of 256 labels."""
    pool, y, test, truth = split(folder, table, 0)
    model = labelwise.learn(pool, y.__getitem__, budget=256, seed=0)
    rows = test.iloc[np.arange(100_000) % len(test)]
    seconds = sum(timed(method, rows)[1]["cpu"] for method in (model.predict, model.interval))
    return seconds, relative_rmse(model.predict(test), truth)


KINDS = {each.__name__: each for each in (columns, levels, known, basis, classes, points)}
KINDS |= {"plan": planned, "bss": partial(basis, sampler="bss")}
CASES = ["columns=1000", "columns=2000", "columns=20000", "levels=5000", "levels=10000"]
CASES += ["known=5000", "known=50000", "basis=4096", "bss=4096"]
CASES += ["classes=200", "points=20000", "plan=20000"]


def run_here(case, folder):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    kind, _, size = case.partition("=")
    run = partial(predicted, size) if kind == "predict" else partial(KINDS[kind], int(size))
    started = time.process_time()
    try:
        seconds, error = run(folder)
        outcome = "finished" if error is None else f"RMSE {error:.3f}"
    except labelwise.InputError as refusal:
        seconds, outcome = time.process_time() - started, f"refused: {refusal}"
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, outcome]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="such as predict=kin8nm")
    parser.add_argument("--data", type=Path, default=Path(), help="folder of the Parquet tables")
    parser.add_argument("--earlier", help="the Python of another version of labelwise")
    parser.add_argument("--here", action="store_true", help="run one case in this process")
    options = parser.parse_args()
    if options.here:
        run_here(options.cases[0], options.data)
        return
    print("| case | version | CPU seconds | peak MB | outcome |\n" + "|---" * 5 + "|")
    for case in options.cases:
        for version, python in {"this": sys.executable, "earlier": options.earlier}.items():
            if python:
                command = [python, __file__, case, "--here", "--data", options.data]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                if done.returncode:
                    print(f"| {case} | {version} | | | failed: {done.stderr[-100:]!r} |")
                    continue
                seconds, peak, outcome = json.loads(done.stdout.splitlines()[-1])
                print(f"| {case} | {version} | {seconds:.2f} | {peak:.0f} | {outcome} |")


if __name__ == "__main__":
    main()
