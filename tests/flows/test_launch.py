"""`labelwise run` with no lasting server: what it skips, and what it does while Prefect starts."""

import contextlib
import fcntl
import os
import select
import sqlite3
import subprocess
import sys

import pandas as pd
import pytest
from support import command_line, make_pool, run_study, save, truth

from labelwise.flows import idle
from labelwise.storage.study.folder import Study


def recorded(home, table):
    with contextlib.closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        return database.execute(f"select name, state_type from {table}").fetchall()


@pytest.mark.slow
def test_a_sheet_is_taken_in_once_and_an_idle_run_starts_no_prefect(tmp_path, migrated_home):
    pool = save(make_pool().drop(columns="y"), tmp_path / "pool.csv")
    run_study(tmp_path / "s", pool=pool, target="y", budget=20, family="linear")
    sheet = pd.read_csv(tmp_path / "s/to-label.csv")
    sheet.assign(y=truth(sheet)).to_csv(tmp_path / "s/to-label.csv", index=False)
    env = os.environ | {"LABELWISE_HOME": str(migrated_home)}

    first = command_line("run", tmp_path / "s", env=env)
    assert first.stdout.startswith("Study s: done.\n20 labels bought")
    assert ("Fit the model", "COMPLETED") in recorded(migrated_home, "task_run")

    again = command_line("run", tmp_path / "s", "--budget", 20, env=env)
    assert (again.stdout, again.stderr) == (first.stdout, "")
    assert recorded(migrated_home, "flow_run") == [("s", "COMPLETED")]


@pytest.mark.slow
def test_the_next_sheet_is_announced_before_prefect_has_started(tmp_path):
    pool = save(make_pool().drop(columns="y"), tmp_path / "pool.csv")
    run_study(tmp_path / "s", pool=pool, target="y", budget=20, batch=10)
    sheet = pd.read_csv(tmp_path / "s/to-label.csv")
    sheet.assign(y=truth(sheet)).to_csv(tmp_path / "s/to-label.csv", index=False)
    (home := tmp_path / "home/prefect").mkdir(parents=True)
    env = os.environ | {"LABELWISE_HOME": str(home.parent)}
    command = [sys.executable, "-m", "labelwise", "run", tmp_path / "s"]

    # No server can start while this lock is held.
    with (home / "prefect.db.labelwise").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as run:
            is_announced = select.select([run.stdout], [], [], 60)[0]
            run.kill()
            printed = run.stdout.read()
    assert is_announced
    assert printed.startswith("Study s: waiting.\n10 of 20 labels bought")
    assert "Fill in the 10 blank rows" in printed


CHANGES = {
    "the pool": lambda folder: (folder / "pool.csv").write_text("a,b\n1,2\n"),
    "the ledger": lambda folder: (folder / "s/ledger.jsonl").write_text(""),
    "the model": lambda folder: (folder / "s/model.npz").unlink(),
    "a stored block": lambda folder: max(folder.glob("s/pool/**/0")).touch(),
    "a run's state": lambda folder: Study(folder / "s").mark("interrupted"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_any_change_calls_for_a_real_run(tmp_path, change):
    pool, study = save(make_pool(100), tmp_path / "pool.csv"), Study(tmp_path / "s")
    run_study(study.path, pool=pool, labels=pool, target="y", budget=10, family="linear", width=2)
    assert not idle.is_idle(study, {})
    idle.note_idle(study, idle.stamp_of(study, idle.inputs_stamp(study.manifest().settings)))
    assert idle.is_idle(study, {"budget": 10})
    assert not idle.is_idle(study, {"budget": 11})
    CHANGES[change](tmp_path)
    assert not idle.is_idle(study, {})
