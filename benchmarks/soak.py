"""Kill real runs at random moments, and check that no label is lost or bought twice."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import labelwise
from labelwise.flows.hosting.server import lasting_server
from labelwise.storage.study.folder import Study

PARALLEL = 2
SIMULATOR = """\
echo "$1" >> "$4"
sleep 0.1
awk -v a="$2" -v b="$3" 'BEGIN { if (a > 2.5) exit 1; print sin(a) + b * b }'
"""


def start(folder, name, log):
    options = ["--pool", "pool.csv", "--target", "y", "--budget", "120", "--retries", "0"]
    options += ["--parallel", str(PARALLEL), "--command", f"sh sim.sh {{row_id}} {{a}} {{b}} {log}"]
    command = [sys.executable, "-m", "labelwise", "run", name]
    if not Study(folder / name).exists():
        command += options
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def kill_at_random(run, rng):
    """Whether the run was killed. Most kills fall after start-up, where there is more to lose."""
    if rng.random() > 0.15:
        run.stderr.read(1)
    try:
        run.wait(rng.exponential(0.7))
        assert run.returncode == 0, run.stderr.read().decode()
        return False
    except subprocess.TimeoutExpired:
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
        run.wait()
        _, alive = psutil.wait_procs(children, timeout=0.5)
        deadline = time.monotonic() + 10
        while alive := [child for child in alive if is_running(child)]:
            assert time.monotonic() < deadline, f"left behind: {alive}"
            time.sleep(0.05)
        return True


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def soak_one_study(folder, name, rng, *, most_kills):
    """Return the kills and the repeated calls."""
    log, kills, repeats, recorded = folder / f"{name}.log", 0, 0, []
    log.touch()
    while True:
        before = len(log.read_text().split())
        run = start(folder, name, log.name)
        killed = kill_at_random(run, rng) if kills < most_kills else run.communicate() and False
        entries = Study(folder / name).ledger.read().entries
        calls = log.read_text().split()
        assert entries[: len(recorded)] == recorded, "a label was lost"
        assert not {entry.row_id for entry in recorded} & set(calls[before:]), "bought twice"
        assert len(set(calls)) - len(entries) <= PARALLEL, "more was lost than was in flight"
        recorded, repeats = entries, sum(count - 1 for count in Counter(calls).values())
        if not killed:
            return kills, repeats
        kills += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    wanted, rng = parser.parse_args().kills, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary, lasting_server(0):
        folder, kills, repeats, studies = Path(temporary), 0, 0, 0
        pool = pd.DataFrame(rng.normal(size=(100_000, 3)), columns=["a", "b", "c"])
        pool.to_csv(folder / "pool.csv", index=False)
        (folder / "sim.sh").write_text(SIMULATOR)
        soak_one_study(folder, "unbroken", rng, most_kills=0)
        unbroken = labelwise.load(folder / "unbroken")
        while kills < wanted:
            name = f"study-{(studies := studies + 1)}"
            killed, repeated = soak_one_study(folder, name, rng, most_kills=wanted - kills)
            kills, repeats, model = (
                kills + killed,
                repeats + repeated,
                labelwise.load(folder / name),
            )
            assert model.rows.tolist() == unbroken.rows.tolist(), "other rows"
            assert (model.predict(pool[:999]) == unbroken.predict(pool[:999])).all(), (
                "another model"
            )
            print(f"{kills} kills so far", file=sys.stderr)
    print(
        f"{kills} kills over {studies} studies: no label lost, no recorded label bought again, "
        f"{repeats} calls in flight repeated, and every model equal to the unbroken run's."
    )


if __name__ == "__main__":
    main()
