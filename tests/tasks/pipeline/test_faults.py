"""Real kills, real concurrent runs and a disk that really fills."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import psutil
import pytest
import warm_start
from support import ROOT, command_line, make_pool, run_study, save, wait_until

import labelwise
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of

pytestmark = pytest.mark.slow

SIMULATOR = """\
echo "$1" >> calls.log
[ -e hang ] && [ "$(wc -l < calls.log)" -gt 4 ] && sleep 600
awk -v a="$2" -v b="$3" 'BEGIN { print sin(a) + b * b }'
"""


def prepare(folder, rows):
    save(make_pool(rows).drop(columns="y"), folder / "pool.csv")
    (folder / "simulator.sh").write_text(SIMULATOR)
    return {"pool": "pool.csv", "target": "y", "command": "sh simulator.sh {row_id} {a} {b}"}


def flags(options):
    return [str(part) for name, value in options.items() for part in (f"--{name}", value)]


def start(folder, *arguments):
    return warm_start.start("run", "study", *arguments, cwd=folder)


def calls(folder):
    log = folder / "calls.log"
    return log.read_text().split() if log.exists() else []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def end(run, how):
    children = psutil.Process(run.pid).children(recursive=True)
    os.kill(run.pid, how)
    run.join(60)
    assert run.exitcode is not None
    wait_until(lambda: all(map(is_gone, children)), 30)


def test_kill_9_in_every_stage_changes_nothing(tmp_path, prefect_server):
    options = prepare(tmp_path / "whole", 150_000) | {"budget": 40, "rounds": 2, "parallel": 2}
    prepare(folder := tmp_path / "killed", 150_000)
    run_study(tmp_path / "whole" / "study", **options)
    study = Study(folder / "study")

    def has(pattern, count=1):
        return lambda: len(list(study.path.glob(pattern))) >= count

    moments = {
        "starting": has("study.json"),
        "reading the pool": has("pool/0/values.zarr"),
        "whitening": has("pool/sample.npz"),
        "scoring": has("scores/leverage.zarr/c/*"),
        "sampling": has("scores/leverage.npz"),
        "collecting labels": lambda: len(calls(folder)) >= 5,
        "scoring by the model": has("scores/model-leverage.zarr/c/*"),
        "fitting": lambda: len(study.ledger.read().values) == 40,
        "recovering": has("fits/*.npz", 2),
    }
    for number, (stage, has_begun) in enumerate(moments.items()):
        run = start(folder, *([] if number else flags(options)))
        wait_until(has_begun)
        end(run, signal.SIGKILL)
        assert status_of(study).state == "interrupted", stage
    command_line("run", study.path)
    whole, killed = labelwise.load(tmp_path / "whole" / "study"), labelwise.load(study.path)
    fresh = make_pool(100, seed=1)
    assert killed.rows.tolist() == whole.rows.tolist()
    np.testing.assert_array_equal(killed.predict(fresh), whole.predict(fresh))
    np.testing.assert_array_equal(killed.network.W, whole.network.W)
    assert len(study.ledger.read().entries) == len(Counter(calls(folder))) == 40
    assert len(calls(folder)) <= 40 + 2, "only the two calls in flight may be repeated"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_in_progress_can_be_watched_and_labelled_but_not_joined(
    tmp_path, prefect_server, how
):
    options = prepare(tmp_path, 200) | {"budget": 12, "family": "linear"}
    (tmp_path / "hang").touch()
    run, study = start(tmp_path, *flags(options)), Study(tmp_path / "study")
    try:
        wait_until(lambda: len(calls(tmp_path)) == 5)
        status = json.loads(command_line("status", study.path, "--json").stdout)
        assert (status["state"], status["labels"]["have"]) == ("running", 4)
        assert f"process {run.pid}" in command_line("run", study.path, expect=1).stderr
        last = study.rounds()[0].rows[-1]
        sheet = save(pd.DataFrame({"row_id": [last], "y": [1.5]}), tmp_path / "by-hand.csv")
        command_line("label", study.path, sheet)
    finally:
        end(run, how)
    assert status_of(study).state == "interrupted"
    (tmp_path / "hang").unlink()
    assert run_study(study.path).labels.have == 12
    assert str(last) not in calls(tmp_path)


FILL_THE_DISK = """
import resource, sys
from support import run_study
from labelwise import LabelwiseError
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    run_study(sys.argv[1], budget=40)
except LabelwiseError as error:
    sys.exit(str(error))
"""


def test_a_full_disk_harms_no_label(tmp_path):
    run_study(tmp_path / "study", budget=20, family="linear", **prepare(tmp_path, 200))
    study = Study(tmp_path / "study")
    room = study.ledger.path.stat().st_size + 1000
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    program = [sys.executable, "-B", "-c", FILL_THE_DISK, study.path, str(room)]
    full = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert full.stderr.startswith("The disk is full"), full.stderr
    assert 20 < len(study.ledger.read().values) < 40
    assert run_study(study.path).labels.have == 40
    assert len(calls(tmp_path)) == 40
