"""Selection, scoring and sampling speed, as ratios within one run. Needs the `peers` extra."""

import argparse
import contextlib
import io
import tempfile
import time
from itertools import islice
from math import comb

import numpy as np
from threadpoolctl import threadpool_limits

import labelwise
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.sampling import bss
from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running

INPUTS, DEGREE, BUDGET = 10, 3, 1000
DIMENSION = comb(INPUTS + DEGREE, DEGREE)


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def gaussian_pool(rows, inputs=INPUTS):
    return np.random.default_rng(0).normal(size=(rows, inputs))


def bmdal_seconds(X, method):
    import torch

    np.Inf = np.inf  # noqa: NPY201  # bmdal_reg was written for NumPy 1
    from bmdal_reg.bmdal.algorithms import select_batch
    from bmdal_reg.bmdal.feature_data import TensorFeatureData

    features = torch.as_tensor(np.ascontiguousarray(Monomials(DEGREE)(X)), dtype=torch.float32)
    with contextlib.redirect_stdout(io.StringIO()):
        return seconds(
            select_batch,
            batch_size=BUDGET,
            models=[torch.nn.Linear(DIMENSION, 1)],
            data={"train": TensorFeatureData(features[:1]), "pool": TensorFeatureData(features)},
            y_train=torch.zeros(1, 1),
            selection_method=method,
            sel_with_train=False,
            base_kernel="linear",
            kernel_transforms=[],
        )


def against_bmdal():
    X = gaussian_pool(200_000)
    theirs = {
        method: bmdal_seconds(X, method)
        for method in ("lcmd", "maxdet", "maxdist", "kmeanspp", "fw")
    }
    print("bmdal_reg: " + ", ".join(f"{method} {took:.1f} s" for method, took in theirs.items()))
    for method in ("random", "maxdiag"):
        print(f"its baseline {method}, which compares no rows: {bmdal_seconds(X, method):.2f} s")
    for sampler in ("bss", "auto"):
        options = {"budget": BUDGET, "family": "polynomial", "degree": DEGREE, "sampler": sampler}
        ours = np.median([seconds(labelwise.select, X, **options) for _ in range(5)])
        print(f"select, {sampler}: {ours:.2f} s, {min(theirs.values()) / ours:.1f} times faster")


@contextlib.contextmanager
def stored(X, workers=None, **options):
    options = {"target": "y", "degree": DEGREE, "budget": BUDGET, "sampler": "bss"} | options
    with tempfile.TemporaryDirectory() as folder:
        study = Study(folder)
        with running(study, options) as settings, computing(workers=workers) as compute:
            stages = Stages(Job(study, settings, compute, Monitor(), InMemory(X)))
            stages.read_pool()
            yield stages


def scoring_seconds(X, workers=None):
    with stored(X, workers) as stages:
        return seconds(stages.scoring)


def against_the_floor():
    square, X = gaussian_pool(3000, 3000), gaussian_pool(2_000_000)
    other = square.copy()
    rate = 2 * 3000**3 / min(seconds(np.matmul, square, other) for _ in range(3))
    floor, ours = 2 * len(X) * DIMENSION**2 / rate, min(scoring_seconds(X) for _ in range(2))
    print(
        f"scoring 2,000,000 rows: {ours:.1f} s, "
        f"{ours / floor:.2f} times the floor at {rate / 1e9:.0f} GFLOP/s"
    )
    one, two = (min(scoring_seconds(X, workers) for _ in range(2)) for workers in (1, 2))
    print(f"one worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f} times faster")


def diagonalising_each_draw(proposals, dimension, gamma, rng):
    """The same rejection sampler with one eigendecomposition a draw."""
    B, upper, lower = (
        np.zeros((dimension, dimension)),
        2 * dimension / gamma,
        -2 * dimension / gamma,
    )
    vectors = (vector for _, part in proposals for vector in part)
    while True:
        eigenvalues, basis = np.linalg.eigh(B)
        diagonal = 1 / (upper - eigenvalues) + 1 / (eigenvalues - lower)
        for vector in vectors:
            quadratic = diagonal @ (vector @ basis) ** 2
            if rng.random() * diagonal.max() * (vector @ vector) < quadratic:
                break
        B += gamma / quadratic * np.outer(vector, vector)
        upper += gamma / diagonal.sum() / (1 - gamma)
        lower += gamma / diagonal.sum() / (1 + gamma)
        yield quadratic


def the_sampler():
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(Monomials(DEGREE)(gaussian_pool(20_000)))[0] * np.sqrt(20_000)
    leverage = (vectors**2).sum(axis=1)
    rows = rng.choice(len(vectors), size=(20, 256), p=leverage / leverage.sum())
    proposals, gamma = (
        [(part, vectors[part]) for part in rows],
        bss.gamma_for_draws(BUDGET, DIMENSION),
    )
    with threadpool_limits(1):
        fast = seconds(
            list,
            islice(bss.barrier_draws(proposals, dimension=DIMENSION, gamma=gamma, rng=rng), BUDGET),
        )
        slow = seconds(
            list, islice(diagonalising_each_draw(proposals, DIMENSION, gamma, rng), BUDGET)
        )
    print(
        f"{BUDGET} draws: {fast:.2f} s, against {slow:.1f} s diagonalising each: "
        f"{slow / fast:.0f} times faster"
    )
    small, large = np.median(
        [[choosing_seconds(size) for size in (200_000, 5_000_000)] for _ in range(5)], axis=0
    )
    print(
        f"choosing {BUDGET:,} rows: {small:.2f} s from 200,000 and {large:.2f} s from 5,000,000, "
        f"{large / small:.2f} times as long"
    )
    wide = choosing_seconds(30_000, inputs=21, budget=4000)
    print(f"choosing 4,000 rows at p = {comb(21 + DEGREE, DEGREE):,}: {wide:.0f} s")


def choosing_seconds(size, inputs=INPUTS, budget=BUDGET):
    with stored(gaussian_pool(size, inputs), budget=budget) as stages:
        return seconds(stages.choose_rows, stages.score_pool(stages.read_pool()))


def main():
    parts = {"peers": against_bmdal, "scoring": against_the_floor, "sampler": the_sampler}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
