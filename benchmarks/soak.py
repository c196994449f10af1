"""Kill runs at random moments, and check that no label is lost or bought twice.

Slurm is among the sources where there is one, as under `.ci/slurm`.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import labelwise
from labelwise.storage.records import replacing
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import anchored
from labelwise.tasks.pipeline.direct import run_stages
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running

PARALLEL = 2
FILES = {
    "sim.sh": """echo "$1" >> "$CALLS"
sleep 0.1
awk -v a="$2" -v b="$3" 'BEGIN { if (a > 2) exit 1; print sin(a) + b * b }'
""",
    "deck.sh": """echo {row_id} >> "$CALLS"
sleep 0.1
awk 'BEGIN { if ({a} > 2) exit 1; print "y =", sin({a}) + ({b})^2 }' > out.txt
""",
    "sim.py": """import math, os, time
def label(row_id, a, b):
    with open(os.environ["CALLS"], "a") as calls:
        print(row_id, file=calls)
    time.sleep(0.1)
    return None if a > 2 else math.sin(a) + b * b
""",
}
CALLED = {"parallel": PARALLEL, "retries": 0}
SOURCES = {
    "command": {"command": "sh sim.sh {row_id} {a} {b}", **CALLED},
    "deck": {"template": "deck.sh", "command": "sh deck.sh", "read": "y=out.txt:= (.+)", **CALLED},
    "oracle": {"oracle": "sim:label", **CALLED},
    "slurm": {"command": "sh sim.sh {row_id} {a} {b}", "submit": "slurm", "retries": 0},
    "lookup": {"labels": "pool.csv"},
    "sheet": {},
}
# Each run is forked from a process that has done the imports, which saves seconds a kill.
PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = ["labelwise.tasks.pipeline.direct", "pandas", "scipy.stats", "sklearn.ensemble"]
PROCESSES.set_forkserver_preload([*PRELOADED, "labelwise.tasks.pipeline.preflight", "chardet"])


def run(path, options, environment, through_prefect):
    study = Study(path)
    os.environ.update(environment)
    os.chdir(study.path.parent)
    if through_prefect:
        flags = [f"--{name}={value}" for name, value in options.items()]
        for descriptor in (1, 2):
            os.dup2(os.open("printed.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
        os.execv(sys.executable, [sys.executable, "-m", "labelwise", "run", study.name, *flags])
    with running(study, anchored(options, Path.cwd())) as settings, computing() as compute:
        job = Job(study, settings, compute, Silent())
        preflight(job)
        study.mark(run_stages(job))


class Silent(Monitor):
    def notice(self, text):
        pass


def kill_after(process, seconds):
    """Whether it was still running."""
    process.join(seconds)
    try:
        children = psutil.Process(process.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        children = []
    process.kill()
    process.join()
    deadline = time.monotonic() + 20
    while children := [child for child in children if is_running(child)]:
        assert time.monotonic() < deadline, f"left behind: {children}"
        time.sleep(0.05)
    assert process.exitcode in (0, -9), "the run failed"
    return process.exitcode == -9


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def fill_in_sheet(study, pool, log):
    sheet = pd.read_csv(study.sheet_path)
    with log.open("a") as calls:
        print(*sheet["row_id"], file=calls)
    with replacing(study.sheet_path) as file:
        sheet.assign(y=pool["y"][sheet["row_id"]].to_numpy()).to_csv(file, index=False)


def soak(study, source, pool, arguments, delay):
    """Take a study to its end, with delay() seconds for each run. Count kills and repeats."""
    options = {"pool": "pool.csv", "target": "y", "budget": 32, "batch": 16, **SOURCES[source]}
    options["family"] = arguments.family
    options |= {} if source == "lookup" else {"ignore": "y"}
    (log := study.path.with_suffix(".log")).touch()
    kills, recorded, patience = 0, [], 1.0
    while True:
        before = len(log.read_text().split())
        environment = {**os.environ, "CALLS": str(log)}
        given = {} if study.exists() else options
        task = (study.path, given, environment, arguments.prefect)
        (process := PROCESSES.Process(target=run, args=task)).start()
        killed = kill_after(process, (seconds := delay()) and patience * seconds)
        # Read anew, since an open ledger updates its entries in place.
        entries, calls = Study(study.path).ledger.read().entries, log.read_text().split()
        assert entries[: len(recorded)] == recorded, "a label was lost"
        assert not {entry.row_id for entry in recorded} & set(calls[before:]), "bought twice"
        repeats = sum(count - 1 for count in Counter(calls).values())
        if "parallel" in options:
            assert len(set(calls)) - len(entries) <= PARALLEL, "more was lost than was in flight"
        else:
            assert not repeats, "a row was asked for twice"
        # A step that is longer than the usual delay must get its turn.
        patience = 1.2 * patience if killed and entries == recorded else 1.0
        kills, recorded = kills + killed, entries
        if killed:
            continue
        if study.last_run().state == "done":
            assert set(calls) <= {entry.row_id for entry in entries}, "a label was not taken in"
            return kills, repeats
        fill_in_sheet(study, pool, log) if source == "sheet" else time.sleep(3)


def soak_source(folder, source, pool, arguments, rng):
    started = time.monotonic()
    soak(unbroken := Study(folder / source), source, pool, arguments, lambda: None)
    usual = (time.monotonic() - started) / (60 if source == "slurm" else 20)
    expected, kills, repeats, studies = labelwise.load(unbroken.path), 0, 0, 0
    while kills < arguments.kills:
        study = Study(folder / f"{source}-{(studies := studies + 1)}")
        killed, repeated = soak(study, source, pool, arguments, lambda: rng.exponential(usual))
        kills, repeats, model = kills + killed, repeats + repeated, labelwise.load(study.path)
        assert model.rows.tolist() == expected.rows.tolist(), "other rows"
        assert (model.predict(pool[:999]) == expected.predict(pool[:999])).all(), "another model"
    print(f"| {source} | {studies} | {kills} | {repeats} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usable = [source for source in SOURCES if source != "slurm" or shutil.which("sbatch")]
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=usable)
    parser.add_argument("--kills", type=int, default=167, help="at least, for each source")
    parser.add_argument("--family", default="auto")
    parser.add_argument("--prefect", action="store_true", help="kill `labelwise run` itself")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    server = nullcontext()
    if arguments.prefect:
        from labelwise.flows.hosting.server import lasting_server

        server = lasting_server(0)
    with tempfile.TemporaryDirectory() as temporary, server:
        pool = pd.DataFrame(rng.normal(size=(5_000, 3)).round(6), columns=["a", "b", "c"])
        pool["y"] = (np.sin(pool["a"]) + pool["b"] ** 2).round(6)
        pool.to_csv((folder := Path(temporary)) / "pool.csv", index=False)
        for name, text in FILES.items():
            (folder / name).write_text(text)
        print("| Source | Studies | Kills | Repeated calls |\n|---|---|---|---|")
        for source in arguments.sources:
            soak_source(folder, source, pool, arguments, rng)
    print("No label was lost or bought again, and every model equalled an unbroken run's.")


if __name__ == "__main__":
    main()
