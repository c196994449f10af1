"""`labelwise serve`, with a real server, real schedules and real kills."""

import contextlib
import json
import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pandas as pd
import psutil
import pytest
from dashboard_client import GATED, Api
from support import LABELWISE, make_pool, run_study, save, truth, wait_until

from labelwise.flows.serving.schedule import serve_studies
from labelwise.numerics.errors import InputError
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of
from labelwise.tasks.report.page import write_report

pytestmark = pytest.mark.slow


def waiting_study(folder, **options):
    save(make_pool().drop(columns="y"), folder / "pool/0.csv")
    run_study(folder / "study", pool="pool", target="y", budget=12, family="linear", **options)
    return folder / "study"


def files_of(study):
    found = [path for path in study.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}


@contextlib.contextmanager
def serving(*arguments, **environment):
    command = [*LABELWISE, "serve", *map(str, arguments)]
    with subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as serve:
        try:
            dashboard = serve.stdout.readline().strip().removeprefix("Dashboard: ")
            assert dashboard.startswith("http://127.0.0.1:"), serve.stderr.read()
            yield serve, Api(f"{dashboard}/api")
        finally:
            serve.kill()


def holder_of(study):
    return psutil.Process(json.loads((study / "run.holder").read_text())["pid"])


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_bad_input_is_refused_before_a_server_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # Prefect is configured in it
    study = waiting_study(tmp_path)
    for folder, every, cron, message in [
        (tmp_path, None, None, "is not a study"),
        (study, 60, "* * * * *", "exclude each other"),
        (study, 0, None, "--every is 0"),
        (study, float("nan"), None, "--every is nan"),
        (study, 1e300, None, "from 1 second to 90 days"),
        (study, None, "61 * *", "is not a schedule"),
        (study, None, "0 7 30 2 *", "is not a schedule that ever comes due"),
    ]:
        with pytest.raises(InputError, match=message):
            serve_studies([study, folder], every=every, cron=cron, port=0)


def test_a_schedule_takes_in_labels_and_new_rows(prefect_server, tmp_path):
    study = waiting_study(tmp_path, allowance=5)
    write_report(Study(study))
    before = files_of(study)
    with serving(study, "--every", 2, PREFECT_API_URL=prefect_server) as (serve, api):
        assert " study: Waiting: " in serve.stderr.readline()
        assert api.runs(study, "Completed")
        assert files_of(study) == before

        sheet = pd.read_csv(study / "to-label.csv")
        save(sheet.assign(y=truth(sheet)), tmp_path / "filled.csv").rename(study / "to-label.csv")
        api.until(lambda: api.events(study))
        assert status_of(Study(study)).model.targets[0].labels == 12
        assert (study / "report.html").read_bytes() != before[study / "report.html"][0]

        far = make_pool(200, seed=1).drop(columns="y").eval("a = a + 6")
        save(far, tmp_path / "1.csv").rename(tmp_path / "pool/1.csv")
        api.until(lambda: len(api.events(study)) >= 3)
        serve.send_signal(signal.SIGINT)
        assert serve.wait(60) == 0

    (finished, _), (drift, growth), (waiting, _) = api.events(study)
    assert (finished, drift, waiting, growth["start"]) == ("finished", "drift", "waiting", 600)
    asked = pd.read_csv(study / "to-label.csv")["row_id"]
    assert len(asked) == 5 and asked.min() >= 600
    runs = api.runs(study)
    assert {run["state_name"] for run in runs} <= {"Completed", "Cancelled"}
    assert {run["name"] for run in runs} == {"study"}
    assert api.http.get(f"/deployments/{runs[0]['deployment_id']}").json()["paused"]


def test_killed_runs_do_not_block_the_next(tmp_path, migrated_home):
    study, namesake = waiting_study(tmp_path / "a"), waiting_study(tmp_path / "b")
    manifest, called = Study(study).manifest(), tmp_path / "called"
    simulated = {"command": GATED, "workdir": str(tmp_path)}
    manifest.settings = manifest.settings.model_copy(update=simulated)
    Study(study).save(manifest)
    home = {"LABELWISE_HOME": str(migrated_home)}

    with serving(study, "--every", 2, "--port", 0, **home) as (serve, api):
        wait_until(called.exists)
        called.unlink()
        holder_of(study).kill()
        wait_until(called.exists)
        (crashed,) = api.runs(study, "Crashed")
        assert "SIGKILL" in crashed["state"]["message"] and len(api.runs(study, "Running")) == 1
        long_ago = datetime.now(UTC) - timedelta(seconds=2)
        waiting = api.runs(study, "Scheduled", "Late")
        due = [datetime.fromisoformat(run["expected_start_time"]) for run in waiting]
        assert sum(time < long_ago for time in due) <= 2 < len(due)

        called.unlink()
        (running,) = api.runs(study, "Running")
        cancelled = holder_of(study)
        api.post(f"/flow_runs/{running['id']}/set_state", state={"type": "CANCELLING"})
        wait_until(called.exists)
        assert has_ended(cancelled) and len(api.runs(study, "Cancelled")) == 1

        family, run = psutil.Process(serve.pid).children(recursive=True), holder_of(study)
        serve.kill()
        run.kill()
        wait_until(lambda: all(map(has_ended, family)))

    (tmp_path / "go").touch()
    with (
        Study(namesake).hold(),
        serving(study, namesake, "--port", 0, **home) as (serve, api),
    ):
        api.until(lambda: api.runs(study, "Completed") and api.runs(namesake, "Skipped"))
        assert len(api.runs(study, "Crashed")) == 2 and not api.runs(study, "Running")
        assert not api.find("task_runs", task_runs={"state": {"type": {"any_": ["RUNNING"]}}})
        family = psutil.Process(serve.pid).children(recursive=True)
        serve.terminate()
        assert serve.wait(60) == 0 and all(map(has_ended, family))
        assert "Traceback" not in serve.stderr.read()
    assert len(list(migrated_home.glob("serving-*"))) == 1  # only what the killed one left
    status = status_of(Study(study))
    assert (status.state, status.labels.have) == ("done", 12)
