"""How fast a table is predicted, read and searched: on one worker and two, and beside a release."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from scale import ORACLE, make_pool

LEARN = """
import labelwise, numpy as np, oracle
X = np.random.default_rng(1).normal(size=(20_000, 10))
label = lambda rows: np.array([oracle.label(*row[:5]) for row in X[rows]])
labelwise.learn(X, label, budget=512, study={study!r})
"""
STAGES = """
import contextlib, sys, time
from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running
class Timing(Monitor):
    def notice(self, text):
        pass
    @contextlib.contextmanager
    def bar(self, label, total):
        started = time.perf_counter()
        yield lambda steps: None
        print(f"  {label}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
work, pool, workers = sys.argv[1:]
study = Study("reading")
options = {"pool": pool, "maximize": ["y"], "known": "known.csv", "budget": 24, "batch": 24}
with running(study, options) as settings, computing(workers=int(workers)) as compute:
    stages = Stages(Job(study, settings, compute, Timing()))
    buy_labels(stages) if work == "search" else stages.read_pool()
"""
KNOWN = """
import numpy as np, oracle, pandas as pd
X = np.random.default_rng(1).normal(size=(96, 10))
known = pd.DataFrame(X, columns=[f"c{number}" for number in range(1, 11)])
known.assign(y=[oracle.label(*row[:5]) for row in X]).to_csv("known.csv", index=False)
"""
# `search` reads the pool, and chooses 24 rows to maximise a target of which 96 labels are known.
JOBS = ["predict", "read", "search"]


def timed(name, python, *arguments):
    """Seconds on the clock and of CPU, for a whole process and its workers."""

    def now():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), used.ru_utime + used.ru_stime

    before = now()
    subprocess.run([python, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    clock, cpu = (end - start for start, end in zip(before, now(), strict=True))
    print(f"{name}: {clock:.1f} s, {cpu:.1f} s of CPU", flush=True)
    return clock, cpu


def predict(name, python, study, pool, *options):
    """Each release predicts with the model that it learns from the same budget."""
    if not Path(study, "model.npz").exists():
        subprocess.run([python, "-c", LEARN.format(study=study)], check=True)
    return timed(name, python, "-m", "labelwise", "predict", study, pool, *options)


def compare(name, slow, fast):
    print(f"{name}: {slow[0] / fast[0]:.2f} times as fast; by CPU, {slow[1] / fast[1]:.2f}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="scratch space; pools and models are reused")
    parser.add_argument("--millions", type=float, default=5)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--against", metavar="PYTHON", help="compare with the labelwise it has")
    parser.add_argument("--workers", nargs="*", choices=JOBS, default=[])
    arguments, ours = parser.parse_args(), sys.executable
    (folder := arguments.folder.absolute()).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    Path("oracle.py").write_text(ORACLE)
    subprocess.run([ours, "-c", KNOWN], check=True)
    pool = make_pool(folder, arguments.format, int(arguments.millions * 1e6))
    if arguments.against:
        out = ("--out", f"out.{arguments.format}")
        theirs = predict("the other release", arguments.against, "theirs", pool, *out)
        compare("predict", theirs, predict("this one", ours, "ours", pool, *out))
    for job in arguments.workers:
        times = []
        for count in (1, 2):
            for leftover in ("reading", "parts"):
                shutil.rmtree(leftover, ignore_errors=True)
            os.sync()
            name, out = f"{job}, --workers {count}", ("--out", "parts/", "--workers", count)
            times.append(
                predict(name, ours, "ours", pool, *out)
                if job == "predict"
                else timed(name, ours, "-c", STAGES, job, pool, count)
            )
        compare(f"{job} on two workers", *times)


if __name__ == "__main__":
    main()
