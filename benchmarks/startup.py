"""How long `labelwise run` keeps people waiting, beside another install. See docs/scale.md."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

ROUND = 20


def waits(program, folder, repeats):
    """Yields (what, seconds). The first start, which creates Prefect's database, is left out."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(2000, 4))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
    pool = folder / "pool.csv"
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv(pool, index=False)

    def run(study, *options):
        started = time.perf_counter()
        subprocess.run(
            [program, "run", folder / study, *map(str, options)],
            env=os.environ | {"LABELWISE_HOME": str(folder / "home")},
            check=True,
            capture_output=True,
        )
        return time.perf_counter() - started

    start, rounds = ["--pool", pool, "--target", "y"], repeats + 1
    run("lab", *start, "--budget", ROUND * rounds, "--rounds", rounds)
    for repeat in range(repeats):
        small = ["--labels", pool, "--family", "linear", "--budget", ROUND]
        yield "a small study from start to end", run(f"small-{repeat}", *start, *small)
        sheet = pd.read_csv(path := folder / "lab/to-label.csv")
        sheet.assign(y=y[sheet["row_id"]]).to_csv(path, index=False)
        yield "a sheet in, and the next one out", run("lab")
        yield "nothing to do", run("lab")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the labelwise program of the install to compare with")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    programs = Path(sys.executable).with_name("labelwise"), arguments.other
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        both = map(waits, programs, map(Path, (here, there)), [arguments.repeats] * 2)
        # In turns, so that a change in the machine's speed falls on both.
        for (what, ours), (_, theirs) in zip(*both, strict=True):
            seconds[what].append((ours, theirs))
    for what, pairs in seconds.items():
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"{what}: {ours:.1f} s against {theirs:.1f} s, {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
