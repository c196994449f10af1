"""Seek the best rows with 96 labels in batches of 12: labelwise, BayBE and random rows.

    python benchmarks/goals.py --data FOLDER --baybe OTHER_ENVIRONMENT/bin/python --cache FOLDER

The data folder holds screens/direct_arylation.parquet (Shields et al. 2021) and
screens/suzuki.parquet (Perera et al. 2018). Each tool gets one thread and is timed in CPU seconds.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from goals_problems import OPTIMA, SCREENS, optimum_table
from threadpoolctl import threadpool_limits

BUDGET, BATCH = 96, 12


def run_labelwise(name, seed, options):
    import labelwise

    table, rows = optimum_table(name, options.data), []
    labels = table.iloc[:, -1].to_numpy()

    def oracle(asked):
        rows.extend(asked.tolist())
        return labels[asked]

    started = time.process_time()
    with threadpool_limits(1):
        pool = table.iloc[:, :-1]
        labelwise.learn(pool, oracle, budget=BUDGET, batch=BATCH, maximize="y", seed=seed)
    return {"rows": rows, "seconds": time.process_time() - started}


def run_baybe(name, seed, options):
    script = Path(__file__).with_name("goals_baybe.py")
    command = [options.baybe, script, name, options.data, *map(str, (BUDGET, BATCH, seed))]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # Without this, glibc maps each large tensor anew, which nearly doubles BayBE's CPU time.
    memory = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
    environment = os.environ | threads | memory
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def run_random(name, seed, options):
    rows = np.random.default_rng(seed).permutation(len(optimum_table(name, options.data)))
    return {"rows": rows[:BUDGET].tolist(), "seconds": 0}


TOOLS = {"labelwise": run_labelwise, "baybe": run_baybe, "random": run_random}


def cached(tool, name, seed, options):
    if not options.cache:
        return TOOLS[tool](name, seed, options)
    path = options.cache / f"{tool}-{name}-{seed}.json"
    if not path.exists():
        options.cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(TOOLS[tool](name, seed, options)))
    return json.loads(path.read_text())


def summary(runs, labels):
    """The share of the best 1% found, its standard error, CPU time, and the best value by round."""
    found = labels[np.array([run["rows"] for run in runs])]
    best = np.sort(labels)[-round(len(labels) / 100)]
    shares = (found >= best).sum(axis=1) / (labels >= best).sum()
    by_round = np.maximum.accumulate(found, axis=1)[:, BATCH - 1 :: BATCH].mean(axis=0)
    return (
        f"{shares.mean():.2f} ± {shares.std() / np.sqrt(max(1, len(runs) - 1)):.2f} | "
        f"{np.median([run['seconds'] for run in runs]):.1f} | "
        + " ".join(f"{value:.4g}" for value in by_round)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="the folder that holds screens/")
    parser.add_argument("--baybe", help="a Python that can import BayBE; without it, no BayBE")
    parser.add_argument("--cache", type=Path, help="keep each run here, and do not repeat it")
    parser.add_argument("--problems", nargs="+", default=[*SCREENS, *OPTIMA])
    parser.add_argument("--tools", nargs="+", default=list(TOOLS), choices=list(TOOLS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--baybe-seeds", type=int, help="fewer for BayBE, which takes minutes")
    options = parser.parse_args()
    print("| problem | tool | seeds | share of the best 1% | CPU s | best value by round |")
    print("|---|---|---|---|---|---|")
    for name in options.problems:
        labels = optimum_table(name, options.data).iloc[:, -1].to_numpy()
        for tool in options.tools:
            if tool != "baybe" or options.baybe:
                seeds = (tool == "baybe" and options.baybe_seeds) or options.seeds
                runs = [cached(tool, name, seed, options) for seed in range(seeds)]
                print(f"| {name} | {tool} | {seeds} | {summary(runs, labels)} |", flush=True)


if __name__ == "__main__":
    main()
