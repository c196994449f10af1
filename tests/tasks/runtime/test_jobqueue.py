"""A cluster that starts with no workers, and asks the Slurm of `.ci/slurm` for them."""

import os

import numpy as np
import pandas as pd
import pytest
from support import Recorder, make_pool, run_study

import labelwise
from labelwise.cli.predicting import write_predictions
from labelwise.tasks.pool import ingestion

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not os.environ.get("LABELWISE_TEST_SLURM"), reason="needs the Slurm that .ci/slurm starts"
    ),
]


@pytest.mark.slow
def test_workers_from_dask_jobqueue_read_score_and_predict(tmp_path, monkeypatch):
    jobqueue = pytest.importorskip("dask_jobqueue")
    monkeypatch.setattr(ingestion, "_LEAST_BYTES", 0)
    monkeypatch.setattr(ingestion, "_RANGE_CELLS", 1)
    (frame := make_pool(40_000)).to_parquet(pool := tmp_path / "pool.parquet", row_group_size=9999)
    options = {"pool": pool.name, "labels": pool.name, "target": "y", "budget": 30, "degree": 2}
    with jobqueue.SLURMCluster(
        cores=1,
        memory="2GB",
        nanny=False,
        job_directives_skip=["--mem"],
        log_directory=str(tmp_path / "logs"),
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, wait_count=120)
        there = {"scheduler": cluster.scheduler_address}
        run_study(tmp_path / "queued", monitor := Recorder(), **options, **there)
        write_predictions(tmp_path / "queued", str(pool), f"{tmp_path}/out/", there, network=False)
    assert not any("cannot see" in notice for notice in monitor.notices)
    assert len(list(tmp_path.glob("queued/pool/0/cells.parquet/*"))) > 1
    assert len(list(tmp_path.glob("out/*"))) > 1
    run_study(tmp_path / "here", **options)
    here = labelwise.load(tmp_path / "here")
    assert labelwise.load(tmp_path / "queued").rows.tolist() == here.rows.tolist()
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out")["y_pred"], here.predict(frame))
