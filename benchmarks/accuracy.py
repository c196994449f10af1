"""Test error for the labels paid for: labelwise against its peers. See docs/accuracy.md."""

import argparse
import importlib
import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS, inputs_for
from simulators import SIMULATORS, simulate

# No default may be chosen by its result on these.
SET_ASIDE = ["airfoil", "concrete", "energy", "flights", "kin40k"]
TUNED_ON = ["bike", "california", "diamonds", "gas", "kin8nm"]
TUNED_ON += ["parkinsons", "power_plant", "protein", "sgemm", "skillcraft"]
OURS = {
    "ours": {},
    "uniform": {"sampler": "uniform"},
    "kernel": {"family": "kernel"},
    "network": {"family": "network"},
    "one-round": {"rounds": 1},
}
HEADINGS = {
    "ours": "labelwise",
    "uniform": "labelwise, random labels",
    "kernel": "`kernel`",
    "network": "`network`",
    "one-round": "`--rounds 1`",
    "bmdal": "bmdal_reg LCMD",
    "gp": "Gaussian process",
    "trees": "boosted trees",
    "tanimoto": "Tanimoto process",
    "ridge": "ridge regression",
    "earlier": "earlier version",
}
ROWS = 15_000


def split(folder, name, seed):
    """Pool inputs and labels, then test inputs and labels: the first fifth of a shuffle."""
    table = (
        simulate(name, ROWS) if name in SIMULATORS else pd.read_parquet(folder / f"{name}.parquet")
    )
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))[:ROWS]]
    X, y, cut = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(dtype=np.float64), len(table) // 5
    return X.iloc[cut:].reset_index(drop=True), y[cut:], X.iloc[:cut], y[:cut]


def timed(function, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def relative_rmse(prediction, y):
    return float(np.sqrt(np.mean((prediction - y) ** 2)) / y.std())


def measure(method, folder, table, labels, seed):
    pool, y, test, truth = split(folder, table, seed)
    if method in PEERS:
        if method == "bmdal":
            importlib.import_module("torch._dynamo")  # a slow import is not part of its loop
        pool, test = inputs_for(method, pool, test)
        prediction, times = timed(PEERS[method], pool, y, test, labels, seed)
        return {"rmse": relative_rmse(prediction, truth), **times}
    from labelwise import learn

    model, times = timed(learn, pool, y.__getitem__, budget=labels, seed=seed, **OURS[method])
    low, high = model.interval(test)
    return {
        "rmse": relative_rmse(model.predict(test), truth),
        "recovered": relative_rmse(model.network.predict(test), truth),
        "estimate": model.error.rmse / truth.std(),
        "coverage": float(np.mean((low <= truth) & (truth <= high))),
        "extrapolated": float(model.extrapolated(test).mean()),
        **times,
    }


def read_cache(cache):
    lines = cache.read_text().splitlines() if cache and cache.exists() else []
    return {tuple(record["key"]): record for record in map(json.loads, lines)}


def gather(options):
    """One record per run. Runs already in the cache are read, and new ones are appended to it."""
    cache, records = options.cache, []
    known, earlier = read_cache(cache), read_cache(options.earlier)
    names = ["labels", "seed", "table", "method"]
    for key in itertools.product(options.labels, options.seeds, options.tables, options.methods):
        labels, seed, table, method = key
        if key not in known or method in options.rerun:
            known[key] = {"key": key, **measure(method, options.data, table, labels, seed)}
            print(*key, f"{known[key]['rmse']:.4g}", file=sys.stderr, flush=True)
            if cache:
                with cache.open("a") as file:
                    print(json.dumps(known[key]), file=file)
        records.append({**dict(zip(names, key, strict=True)), **known[key]})
        if method == "ours" and key in earlier:
            records.append({**records[-1], **earlier[key], "method": "earlier"})
    return pd.DataFrame(records)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_table(table):
    print("|", " | ".join(["table", *table.columns]), "|")
    print("|---" * (1 + len(table.columns)) + "|")
    for name, row in table.iterrows():
        print("|", " | ".join([name, *(f"{value:#.3g}" for value in row)]), "|")
    print()


def by_table(runs, column):
    return runs.pivot_table(column, "table", "method", aggfunc=geometric_mean, sort=False)


def with_means(table):
    groups = {"all": table.index, "set aside": table.index.intersection(SET_ASIDE)}
    means = {
        f"geometric mean, {name}": table.loc[rows].apply(geometric_mean)
        for name, rows in groups.items()
        if len(rows) > 1
    }
    return pd.concat([table, pd.DataFrame(means).T]) if means else table


def print_errors(runs):
    errors = by_table(runs, "rmse")
    print_table(with_means(errors.rename(columns=HEADINGS)))
    if "ours" in errors and len(others := errors.columns.drop("ours")):
        ratios = {f"over {HEADINGS[other]}": errors.ours / errors[other] for other in others}
        if "earlier" in errors:
            cpu = by_table(runs, "cpu")
            ratios["CPU time over the earlier version's"] = cpu.ours / cpu.earlier
        print_table(with_means(pd.DataFrame(ratios)))


def print_honesty(ours):
    ratios = {
        "recovered network / predictor": ours.recovered / ours.rmse,
        "estimated / test RMSE": ours.estimate / ours.rmse,
    }
    table = pd.DataFrame(ratios).groupby(ours.table, sort=False).agg(geometric_mean)
    means = ours.groupby("table", sort=False)[["coverage", "extrapolated", "cpu"]].mean()
    print_table(table.join(means.rename(columns={"coverage": "coverage of 90% intervals"})))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(), help="folder of the Parquet tables")
    parser.add_argument("--tables", nargs="+", default=[*SET_ASIDE, *TUNED_ON])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(6)))
    parser.add_argument("--labels", nargs="+", type=int, default=[128])
    methods = {"nargs": "+", "choices": [*OURS, *PEERS]}
    parser.add_argument("--methods", default=["ours", "uniform", "gp", "trees"], **methods)
    parser.add_argument(
        "--cache", type=Path, help="a JSON-lines file of results to reuse and extend"
    )
    parser.add_argument("--rerun", default=[], help="methods to run even if cached", **methods)
    parser.add_argument("--earlier", type=Path, help="the cache of a run under another version")
    options = parser.parse_args()
    for labels, runs in gather(options).groupby("labels"):
        print(f"## {labels} labels\n")
        print_errors(runs)
        if "ours" in options.methods:
            print_honesty(runs[runs.method == "ours"])


if __name__ == "__main__":
    main()
