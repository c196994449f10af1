"""How fast a table is predicted and read in: on one worker and two, and beside another release."""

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
READ = """
import sys, time
from labelwise.storage.study.folder import Study
from labelwise.tasks.pool.prepare import prepare_pool
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running
study, options = Study("reading"), {"pool": sys.argv[1], "target": "y"}
with running(study, options) as settings, computing(workers=int(sys.argv[2])) as compute:
    prepare_pool(Job(study, settings, compute, Monitor()))
"""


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
    parser.add_argument("--workers", nargs="*", choices=["predict", "read"], default=[])
    arguments, ours = parser.parse_args(), sys.executable
    (folder := arguments.folder.absolute()).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    Path("oracle.py").write_text(ORACLE)
    pool = make_pool(folder, arguments.format, int(arguments.millions * 1e6))
    if arguments.against:
        out = ("--out", f"out.{arguments.format}")
        theirs = predict("the other release", arguments.against, "theirs", pool, *out)
        compare("predict", theirs, predict("this one", ours, "ours", pool, *out))
    for job in arguments.workers:
        times = []
        for count in (1, 2):
            shutil.rmtree("reading", ignore_errors=True)
            name, out = f"{job}, --workers {count}", ("--out", "parts/", "--workers", count)
            times.append(
                predict(name, ours, "ours", pool, *out)
                if job == "predict"
                else timed(name, ours, "-c", READ, pool, count)
            )
        compare(f"{job} on two workers", *times)


if __name__ == "__main__":
    main()
