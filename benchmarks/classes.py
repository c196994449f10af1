"""Label classes with 200 labels in batches of 25: the error, and whether its statement holds.

    python benchmarks/classes.py --data FOLDER [--seeds 10] [--cache FOLDER]

FOLDER holds Parquet tables whose last column is the class. Each seed shuffles a table and keeps
15,000 rows: a fifth is the test set, and the rest the pool. The peers start from 25 random rows.
BADGE, CLUE and FALCUN are scikit-activeml's (the `peers` extra). They run with logistic regression
on embeddings and with extra trees elsewhere, whichever does better with margin sampling.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import labelwise

BUDGET, BATCH, MOST_ROWS = 200, 25, 15_000
BASELINE = "trees, margin"
# The classifier, and how rows are chosen.
PEERS = {
    "trees, random": ("trees", "random"),
    BASELINE: ("trees", "margin"),
    "logistic, margin": ("logistic", "margin"),
    "BADGE": ("best", "Badge"),
    "CLUE": ("best", "Clue"),
    "FALCUN": ("best", "Falcun"),
}


def split(path, seed):
    """The inputs, the classes, and the positions of the pool and the test rows."""
    table = pd.read_parquet(path).drop(columns="text", errors="ignore")
    rows = np.random.default_rng(seed).permutation(len(table))[:MOST_ROWS]
    test, pool = np.split(rows, [len(rows) // 5])
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy(dtype=str), pool, test


def ours(X, y, pool, test, seed):
    labels, classes = y[pool], sorted(set(y))
    options = {"classes": classes, "budget": BUDGET, "batch": BATCH, "seed": seed}
    model = labelwise.learn(X.iloc[pool], labels.__getitem__, **options)
    error, on_pool = model.error, model.predict(X.iloc[pool])
    chances = model.predict_proba(X.iloc[test])
    is_right, confidence = model.classes[chances.argmax(axis=1)] == y[test], chances.max(axis=1)
    gaps = np.bincount((10 * confidence).astype(int), confidence - is_right)

    def holds(share, truth):
        return share is not None and share.low <= truth <= share.high

    return {
        "error": 1 - is_right.mean(),
        "pool error": np.mean(on_pool != labels),
        "stated error": 1 - error.accuracy.value,
        "stated low": 1 - error.accuracy.high,
        "stated high": 1 - error.accuracy.low,
        "accuracy held": float(holds(error.accuracy, np.mean(on_pool == labels))),
        "recall held": np.mean(
            [holds(error.recall[c], np.mean(on_pool[labels == c] == c)) for c in classes]
        ),
        "calibration error": np.abs(gaps).sum() / len(test),
    }


def peer(name, X, y, pool, test, seed):
    kind, rule = PEERS[name]
    if is_embedding := "embedding" in X:
        Z = np.stack(X["embedding"])
    else:
        Z = pd.get_dummies(X).to_numpy(dtype=float)
    Z = 5 * np.tanh((Z - Z[pool].mean(axis=0)) / (Z[pool].std(axis=0) + 1e-12) / 5)
    is_logistic = kind == "logistic" or (kind == "best" and is_embedding)
    model = LogisticRegression() if is_logistic else ExtraTreesClassifier(random_state=seed)
    codes, rng = np.unique(y, return_inverse=True)[1], np.random.default_rng(seed)
    known = rng.choice(pool, BUDGET if rule == "random" else BATCH, replace=False)
    while len(known) < BUDGET:
        left = np.setdiff1d(pool, known)
        if len(set(codes[known])) < 2:
            picks = rng.choice(left, BATCH, replace=False)
        elif rule == "margin":
            chances = np.sort(model.fit(Z[known], codes[known]).predict_proba(Z[left]), axis=1)
            picks = left[np.lexsort((rng.random(len(left)), chances[:, -1] - chances[:, -2]))]
        else:
            picks = pool[by_library(rule, model, Z[pool], codes[pool], np.isin(pool, known), seed)]
        known = np.append(known, picks[:BATCH])
    return {"error": np.mean(model.fit(Z[known], codes[known]).predict(Z[test]) != codes[test])}


def by_library(rule, model, Z, codes, is_known, seed):
    from skactiveml import pool
    from skactiveml.classifier import SklearnClassifier

    classifier = SklearnClassifier(model, classes=np.unique(codes), random_state=seed)
    strategy = getattr(pool, rule)(random_state=seed)
    return strategy.query(Z, np.where(is_known, codes, np.nan), classifier, batch_size=BATCH)


def trial(method, path, seed, cache):
    kept = cache and cache / f"{path.stem}-{method}-{seed}.json"
    if kept and kept.exists():
        return json.loads(kept.read_text())
    data, started = split(path, seed), time.process_time()
    result = ours(*data, seed) if method == "labelwise" else peer(method, *data, seed)
    result |= {"table": path.stem, "method": method, "seconds": time.process_time() - started}
    if kept:
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="keep each run here, and do not repeat it")
    parser.add_argument("--methods", nargs="+", default=["labelwise", *PEERS])
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        runs = pd.DataFrame(
            trial(method, path, seed, options.cache)
            for seed in range(options.seeds)
            for path in sorted(options.data.glob("*.parquet"))
            for method in options.methods
        )
    errors = runs.pivot_table("error", "method", "table", sort=False)
    if BASELINE in errors.index:
        errors[f"over {BASELINE}"] = np.exp(np.log(errors / errors.loc[BASELINE]).mean(axis=1))
    print(errors.assign(seconds=runs.groupby("method")["seconds"].mean()).round(4).to_string())
    own = runs[runs["method"] == "labelwise"]
    print(own.groupby("table").mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    main()
