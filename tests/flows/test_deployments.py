"""deployments/prefect.yaml, with a real server, a real worker and a real Dask cluster."""

import contextlib
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import zarr
from dashboard_client import Api, cells
from support import ROOT, Recorder, make_pool, run_study, save, wait_until

from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of
from labelwise.tasks.runtime.guard import Guarded

PREFECT_FILE = ROOT / "deployments/prefect.yaml"


@contextlib.contextmanager
def dask_cluster(folder):
    note, dask = folder / "scheduler.json", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", str(note)]
    with (
        Guarded([*dask, "scheduler", "--port", "0", *local]),
        Guarded([*dask, "worker", "--nthreads", "1", "--no-nanny", "--no-dashboard", *local]),
    ):
        wait_until(lambda: note.exists() and note.read_text().endswith("}"))
        yield json.loads(note.read_text())


@pytest.mark.slow
def test_a_worker_runs_both_deployments(prefect_server, tmp_path):
    api, study, scored = Api(prefect_server), tmp_path / "study", tmp_path / "scored"
    frame = make_pool()
    pool = save(frame, tmp_path / "pool.parquet")
    run_study(study, pool=pool, labels=pool, target="y", budget=12, family="linear")
    settings = {
        "PREFECT_API_URL": prefect_server,
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "LABELWISE_STUDY": str(study),
    }

    prefect = [sys.executable, "-m", "prefect", "--no-prompt"]
    worker = [*prefect, "worker", "start", "--pool", "labelwise", "--type", "process"]
    where = {"env": os.environ | settings, "cwd": tmp_path}

    def start(name, **parameters):
        deployment = api.http.get(f"/deployments/name/{name}").json()
        path = f"/deployments/{deployment['id']}/create_flow_run"
        api.post(path, parameters=parameters)
        return deployment

    with Guarded(worker, **where), dask_cluster(tmp_path) as cluster:
        api.until(lambda: api.http.get("/work_pools/labelwise").is_success)
        deploy = [*prefect, "deploy", "--all", "--prefect-file", PREFECT_FILE]
        subprocess.run(deploy, check=True, timeout=300, **where)
        scheduled = start("labelwise-study/scheduled-study")
        assert scheduled["schedules"][0]["active"]
        api.post(f"/deployments/{scheduled['id']}/pause_deployment")
        parameters = {"study": str(scored), "pool": str(pool), "target": "y", "family": "linear"}
        start("labelwise-scoring/score-pool", **parameters, scheduler=cluster["address"])
        for folder in (study, scored):
            api.until(partial(api.runs, folder, "Completed", "Failed", "Crashed"))

    assert api.runs(study, "Completed") and (study / "report.html").is_file()
    (run,) = api.runs(scored, "Completed")
    shown = api.artifacts(run)
    assert f"127.0.0.1:{cluster['services']['dashboard']}" in shown["dask"]["data"]
    assert run["name"] == "scored" and status_of(Study(scored)).rounds == 0

    kinds = [frame["kind"] == kind for kind in ("red", "green", "blue")]
    orthonormal = np.linalg.qr(np.column_stack([frame["a"], frame["b"], *kinds]))[0]
    leverage = len(frame) * (orthonormal**2).sum(axis=1)
    stored = zarr.open_array(scored / "scores/leverage.zarr", mode="r")[:]
    np.testing.assert_allclose(stored, leverage, rtol=1e-4)
    figures = dict(cells(shown["scores"]["data"]))
    assert figures["Dimension p"] == "5"
    assert figures["K, the largest leverage"] == f"{leverage.max():.3g}"

    later = Recorder()
    assert run_study(scored, later, budget=12, workers=0).labels.pending == 12
    assert later.work == ["Choosing rows, round 1"]
