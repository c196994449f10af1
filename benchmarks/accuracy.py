"""Test error for the labels paid for: labelwise against its peers. See docs/accuracy.md."""

import argparse
import importlib
import itertools
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS, encode
from simulators import SIMULATORS, simulate

REAL_TABLES = ["kin8nm", "diamonds", "protein", "power_plant", "california", "bike", "sgemm"]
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
        pool, test = encode(pool, test)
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
        **times,
    }


def gather(options):
    """One record per run. Runs already in the cache are read, and new ones are appended to it."""
    cache = options.cache
    lines = cache.read_text().splitlines() if cache and cache.exists() else []
    known = {tuple(record["key"]): record for record in map(json.loads, lines)}
    records = []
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
    return pd.DataFrame(records)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_table(table):
    print("|", " | ".join(["table", *table.columns]), "|")
    print("|---" * (1 + len(table.columns)) + "|")
    for name, row in table.iterrows():
        print("|", " | ".join([name, *(f"{value:#.3g}" for value in row)]), "|")
    print()


def errors_by_table(runs):
    return runs.pivot_table("rmse", "table", "method", aggfunc=geometric_mean, sort=False)


def print_errors(runs):
    errors = errors_by_table(runs)
    peers = errors.columns.intersection(list(PEERS))
    real = errors.index.intersection(REAL_TABLES)
    shown = errors.rename(columns=HEADINGS)
    if "ours" in errors and len(peers):
        shown["labelwise / best peer"] = errors["ours"] / errors[peers].min(axis=1)
    if len(real) > 1:
        shown.loc[f"geometric mean of {len(real)} real tables"] = shown.loc[real].apply(
            geometric_mean
        )
    print_table(shown)


def print_honesty(ours):
    ratios = {
        "recovered network / predictor": ours.recovered / ours.rmse,
        "estimated / test RMSE": ours.estimate / ours.rmse,
    }
    table = pd.DataFrame(ratios).groupby(ours.table, sort=False).agg(geometric_mean)
    means = ours.groupby("table", sort=False)[["coverage", "seconds"]].mean()
    print_table(table.join(means.rename(columns={"coverage": "coverage of 90% intervals"})))


def targets(runs):
    """(what, measured, lowest, highest) for each target that these runs can judge."""
    real_runs = runs[runs.table.isin(REAL_TABLES)]
    simulated = errors_by_table(runs[runs.table.isin(SIMULATORS)])
    if "gp" in simulated:
        yield "worst simulator / Gaussian process", (simulated.ours / simulated.gp).max(), 0, 1
    if real_runs.empty:
        return
    real, ours = errors_by_table(real_runs), real_runs[real_runs.method == "ours"]
    for method, limit in [("bmdal", 0.85), ("gp", 0.95), ("uniform", 0.95)]:
        if method in real:
            yield f"RMSE / {HEADINGS[method]}", geometric_mean(real.ours / real[method]), 0, limit
    if all(peer in real for peer in PEERS):
        yield (
            "worst table / its best peer",
            (real.ours / real[list(PEERS)].min(axis=1)).max(),
            0,
            1.05,
        )
    yield "recovered network / predictor", geometric_mean(ours.recovered / ours.rmse), 0, 1.1
    yield (
        "median miss of the error estimate",
        (ours.estimate / ours.rmse - 1).abs().median(),
        0,
        0.15,
    )
    yield "coverage of 90% intervals", ours.coverage.mean(), 0.86, 0.94
    if "bmdal" in real:
        seconds = real_runs.groupby("method").seconds.sum()
        yield "time / bmdal_reg's loop", seconds["ours"] / seconds["bmdal"], 0, 1


def print_targets(runs):
    print("| target | measured | wanted | |\n|---|---|---|---|")
    for what, value, lowest, highest in targets(runs):
        wanted = f"{lowest} to {highest}" if lowest else f"at most {highest}"
        verdict = "pass" if lowest <= value <= highest else "miss"
        print(f"| {what} | {value:.3f} | {wanted} | {verdict} |")
    print()


def print_scaling():
    """`learn` on a noisy hidden network, with many labels and with many correlated inputs."""
    from labelwise import learn

    print("| labels | inputs | seconds | peak memory so far, MB | test RMSE | noise |")
    print("|---" * 6 + "|")
    for labels, inputs in [(512, 384), (20_000, 10), (20_000, 384)]:
        rng = np.random.default_rng(0)
        mixing = rng.normal(size=(inputs, inputs)) / np.arange(1, inputs + 1)[:, None] ** 0.5
        X = rng.normal(size=(max(ROWS, 2 * labels), inputs)) @ mixing
        hidden = X @ rng.normal(size=(inputs, 6))
        signal = np.tanh(1.5 * hidden / hidden.std(axis=0)) @ rng.normal(size=6)
        y = signal + 0.1 * signal.std() * rng.normal(size=len(X))
        model, times = timed(learn, X[3000:], y[3000:].__getitem__, budget=labels, seed=0)
        error = relative_rmse(model.predict(X[:3000]), y[:3000])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        noise = relative_rmse(signal, y)
        seconds = times["seconds"]
        print(f"| {labels} | {inputs} | {seconds:.0f} | {peak:.0f} | {error:.3f} | {noise:.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(), help="folder of the Parquet tables")
    parser.add_argument("--tables", nargs="+", default=[*REAL_TABLES, "flights", *SIMULATORS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--labels", nargs="+", type=int, default=[512])
    methods = {"nargs": "+", "choices": list(HEADINGS)}
    parser.add_argument("--methods", default=["ours", "uniform", *PEERS], **methods)
    parser.add_argument(
        "--cache", type=Path, help="a JSON-lines file of results to reuse and extend"
    )
    parser.add_argument("--rerun", default=[], help="methods to run even if cached", **methods)
    parser.add_argument("--scaling", action="store_true", help="only time the large fits")
    options = parser.parse_args()
    if options.scaling:
        print_scaling()
        return
    for labels, runs in gather(options).groupby("labels"):
        print(f"## {labels} labels\n")
        print_errors(runs)
        if "ours" in options.methods:
            print_honesty(runs[runs.method == "ours"])
            print_targets(runs)


if __name__ == "__main__":
    main()
