"""--submit slurm, on the real Slurm that `.ci/slurm` starts."""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import Recorder, run_study, save, wait_until

import labelwise
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.labels.calls import slurm
from labelwise.tasks.progress.status import describe

pytestmark = pytest.mark.slow
needs_slurm = pytest.mark.skipif(
    not os.environ.get("LABELWISE_TEST_SLURM"), reason="needs the Slurm that .ci/slurm starts"
)

NOTE = 'it\'s $(touch made) `x`\r\n#SBATCH --hold\n"é"'
SOLVER = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1" >> calls
printf %s "$3" > note
if [ -e "slow-$1" ]; then trap 'echo -1; exit 0' TERM; touch "started-$1"; sleep 100 & wait; fi
if [ -e "flaky-$1" ]; then rm "flaky-$1"; exit 3; fi
echo "$2"
"""


class Cluster:
    """A study of one round, whose label is x."""

    def __init__(self, folder):
        self.folder, self.study = folder, folder / "study"
        frame = pd.DataFrame({"x": np.arange(30) + 0.5, "note": NOTE})
        save(frame, folder / "pool.parquet")
        (folder / "solve").write_text(SOLVER)
        (folder / "solve").chmod(0o755)

    def start(self, **options):
        command = "./solve {row_id} {x} {note}"
        usual = {"pool": "pool.parquet", "target": "y", "family": "linear", "rounds": 1}
        return self.run(**usual, command=command, submit="slurm", **{"budget": 4, **options})

    def run(self, **options):
        self.monitor = Recorder()
        return run_study(self.study, self.monitor, **options)

    def tickets(self):
        tickets = (json.loads(path.read_text()) for path in self.study.glob("jobs/*.json"))
        return {ticket["row"]: ticket["job_id"] for ticket in tickets}

    def jobs(self, field="T"):
        listed = slurm_says("squeue", "-h", "-t", "all", "-o", f"%i|%{field}|%Z").splitlines()
        jobs = (line.split("|") for line in listed)
        return {job: value for job, value, folder in jobs if folder.startswith(str(self.study))}

    def wait(self):
        def have_ended():
            return all(slurm.Job(*job).has_ended for job in self.jobs().items())

        wait_until(lambda: subprocess.run(["sleep", "0.2"]) and have_ended())

    def calls(self):
        return sorted(map(int, (self.folder / "calls").read_text().split()))

    def labels(self):
        values = Study(self.study).ledger.read().values
        assert all(label == {"y": row + 0.5} for row, label in values.items())
        return sorted(values)

    def errors(self):
        return {row: each.error for row, each in Study(self.study).ledger.read().failed.items()}


def slurm_says(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "bob's 100%j $(x)")
    yield cluster
    if os.environ.get("LABELWISE_TEST_SLURM") and (jobs := cluster.jobs()):
        subprocess.run(["scancel", "--quiet", *jobs], check=False)


@needs_slurm
def test_a_round_waits_in_the_queue_and_a_later_run_collects_it(cluster, monkeypatch):
    status = cluster.start(submit_options="--hold --comment 'my own'")
    assert (status.state, status.labels.pending) == ("waiting", 4)
    assert "4 rows wait for the queue" in describe(status)
    tickets = cluster.tickets()
    assert cluster.jobs("k") == dict.fromkeys(tickets.values(), "my own")
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_PARTITION", "another")
        assert cluster.run(submit_options="").labels.pending == 4
        # A controller that is down must not make the jobs seem to have vanished.
        (cluster.folder / "empty.conf").touch()
        patch.setenv("SLURM_CONF", str(cluster.folder / "empty.conf"))
        with pytest.raises(LabelwiseError, match="cannot be reached"):
            cluster.run()
    assert cluster.tickets() == tickets

    (cluster.folder / f"flaky-{min(tickets)}").touch()
    slurm_says("scontrol", "release", ",".join(tickets.values()))
    cluster.wait()
    assert cluster.run().labels.have == 3
    cluster.wait()
    assert cluster.run().state == "done"
    assert cluster.labels() == sorted(tickets)
    assert cluster.calls() == sorted([*tickets, min(tickets)])
    assert (cluster.folder / "note").read_bytes() == NOTE.encode()
    assert not cluster.tickets() and not list(cluster.folder.rglob("made"))


@needs_slurm
def test_no_kill_runs_a_row_twice(cluster, monkeypatch):
    submit = slurm.submit

    def killed(*, after):
        def call(*arguments):
            if after:
                submit(*arguments)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(slurm, "submit", call)
            cluster.start()

    killed(after=False)
    killed(after=True)
    killed(after=True)
    assert len(cluster.jobs()) == 2
    # Slurm forgets these, and a submission that was under way at a kill arrives late.
    cluster.wait()
    with monkeypatch.context() as patch:
        patch.setattr(slurm, "jobs_by_name", lambda users: {})
        patch.setattr(slurm, "submit", lambda *given: submit(*given) and submit(*given))
        assert cluster.run().labels.have == 2
    cluster.wait()
    assert cluster.run().state == "done"
    assert len(cluster.jobs()) == 6
    assert cluster.calls() == cluster.labels() and len(cluster.calls()) == 4


@needs_slurm
def test_cancelled_timed_out_and_vanished_jobs_fail_with_their_cause(cluster, monkeypatch):
    cluster.start(budget=5, submit_options="--hold")
    tickets = cluster.tickets()
    unstarted, running, forgotten, vanished, late = tickets
    for row in (running, forgotten):
        (cluster.folder / f"slow-{row}").touch()
        slurm_says("scontrol", "release", tickets[row])
    wait_until(lambda: len(list(cluster.folder.glob("started-*"))) == 2)
    slurm_says("scancel", *(tickets[row] for row in (unstarted, running, forgotten, vanished)))
    slurm_says("scontrol", "update", f"job={tickets[late]}", "TimeLimit=1", "Deadline=now+1")
    slurm_says("scontrol", "release", tickets[late])
    cluster.wait()
    listed, gone = slurm.jobs_by_name, (tickets[forgotten], tickets[vanished])
    monkeypatch.setattr(
        slurm,
        "jobs_by_name",
        lambda users: {
            name: jobs for name, jobs in listed(users).items() if jobs[0].id not in gone
        },
    )
    status = cluster.run()
    assert (status.state, status.labels.failed, status.labels.pending) == ("waiting", 5, 5)
    causes = ["was cancelled"] * 3 + ["vanished", "timed out"]
    for (row, job), cause in zip(tickets.items(), causes, strict=True):
        assert cluster.errors()[row].startswith(f"its job {job} {cause}")
    assert cluster.tickets().keys().isdisjoint(tickets)


@needs_slurm
def test_withdrawn_requests_are_cancelled_and_what_is_paid_for_is_kept(cluster):
    cluster.start(budget=5, parallel=3, timeout=1, submit_options="--hold")
    tickets = cluster.tickets()
    paid, slow, withdrawn = tickets
    (cluster.folder / f"slow-{slow}").touch()
    slurm_says("scontrol", "release", f"{tickets[paid]},{tickets[slow]}")
    wait_until(
        lambda: subprocess.run(["sleep", "0.2"]) and cluster.jobs()[tickets[slow]] == "FAILED"
    )
    wait_until(lambda: cluster.jobs()[tickets[paid]] == "COMPLETED")
    (cluster.folder / f"slow-{slow}").unlink()
    assert cluster.run(submit="", timeout="").state == "done"
    assert cluster.jobs()[tickets[withdrawn]] == "CANCELLED"
    assert "Cancelled 1 jobs" in cluster.monitor.notices[0]
    assert cluster.calls() == sorted([*cluster.labels(), slow])

    cluster.run(submit="slurm", parallel="", budget=9)
    assert len(cluster.tickets()) == 4
    assert cluster.run(budget=5).state == "done"
    assert not cluster.tickets() and "PENDING" not in cluster.jobs().values()


@needs_slurm
def test_learn_waits_for_its_decks(tmp_path):
    (deck := tmp_path / "deck").write_text("[ {x} = 2 ] && sleep 100; echo y = {x} > out")
    options = {"template": deck, "command": "sh deck", "read": "y=out:y = (.*)", "timeout": 3}
    frame, study = pd.DataFrame({"x": [1, 2, 3, 4, 5]}), tmp_path / "a\\b %j"
    with pytest.warns(UserWarning):
        model = labelwise.learn(frame, budget=5, degree=1, submit="slurm", study=study, **options)
    assert model.predict(frame) == pytest.approx(frame["x"])
    assert "timed out after 3 s" in Study(study).ledger.read().failed[1].error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param("--partition=absent", "invalid partition", marks=needs_slurm),
        ("--array=1-9", "Leave that option out"),
        ("time=5", "no option of sbatch"),
        ("--time=5", "sbatch was not found"),
    ],
)
def test_bad_options_are_refused_before_a_row_is_chosen(cluster, monkeypatch, options, message):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
        if "found" in message:
            patch.setenv("PATH", str(cluster.folder))
        cluster.start(submit_options=options)
    assert not cluster.study.exists()
