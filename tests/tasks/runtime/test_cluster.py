"""Worker processes, a scheduler and workers started as programs, and a real S3 server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fsspec
import httpx
import numpy as np
import pytest
import zarr
from distributed import Client
from support import ROOT, Recorder, command_line, make_pool, run_study, save, truth, wait_until

import labelwise
from labelwise import InputError
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime.compute import computing

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(200_000, 4))
KEY, SECRET = "labelwise-test-key", "labelwise-test-secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def program(*arguments, **popen):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, arguments)), **quiet, **popen) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def scheduler():
    port = free_port()
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with program(sys.executable, "-m", "dask", "scheduler", "--port", port, *options):
        yield f"tcp://127.0.0.1:{port}"


@contextmanager
def workers(scheduler, count, **popen):
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", "worker", scheduler, "--no-nanny", "--nthreads", 1]
    with Client(scheduler, timeout=60, set_as_default=False) as client, ExitStack() as stack:
        wait_until(lambda: not client.nthreads())
        started = [stack.enter_context(program(*command, *options, **popen)) for _ in range(count)]
        wait_until(lambda: len(client.nthreads()) == count)
        yield started


def assert_same(first, second):
    np.testing.assert_array_equal(first.rows, second.rows)
    np.testing.assert_array_equal(first.weights, second.weights)


def test_two_worker_processes_give_the_rows_and_model_that_threads_give(tmp_path):
    save(make_pool(40_000).drop(columns="y"), tmp_path / "pool.parquet")
    (tmp_path / "sim.py").write_text("def label(a, b):\n    return a * b\n")
    options = {"pool": "pool.parquet", "target": "y", "oracle": "sim:label", "budget": 30}
    environment = dict(os.environ)
    for name, compute in {"threads": {}, "workers": {"workers": 2}}.items():
        run_study(tmp_path / name, degree=2, sampler="bss", width=4, **options, **compute)
        run_study(tmp_path / name, family="kernel", sampler="auto", budget=40)
    on_threads, on_workers = (labelwise.load(tmp_path / name) for name in ("threads", "workers"))
    assert on_workers.rows.tolist() == on_threads.rows.tolist()
    np.testing.assert_array_equal(on_workers.network.W, on_threads.network.W)
    assert dict(os.environ) == environment


def test_a_worker_killed_mid_pass_changes_nothing(scheduler, tmp_path):
    marker = tmp_path / "begun"

    def basis(rows):
        if os.environ.get("IS_WORKER") and not marker.exists():
            marker.write_text(str(os.getpid()))
            threading.Event().wait(60)
        return np.column_stack([np.ones(len(rows)), rows, rows**2])

    def kill_the_busy_one():
        victim = int(wait_until(lambda: marker.exists() and marker.read_text()))
        next(worker for worker in started if worker.pid == victim).kill()

    options = {"budget": 60, "basis": basis, "sampler": "bss"}
    with workers(scheduler, 2, env=os.environ | {"IS_WORKER": "1"}) as started:
        killer = threading.Thread(target=kill_the_busy_one)
        killer.start()
        picked = labelwise.select(X, scheduler=scheduler, **options)
        killer.join()
        assert sorted(worker.poll() is None for worker in started) == [False, True]
    assert_same(picked, labelwise.select(X, **options))


def test_a_run_waits_for_its_first_worker_and_checks_a_late_one(scheduler, tmp_path, capsys):
    (tmp_path / "labelwise-0.0.1.dist-info").mkdir()
    metadata = "Metadata-Version: 2.1\nName: labelwise\nVersion: 0.0.1\n"
    (tmp_path / "labelwise-0.0.1.dist-info" / "METADATA").write_text(metadata)
    with ExitStack() as run, ThreadPoolExecutor(1) as thread:
        with workers(scheduler, 0):
            waiting = thread.submit(run.enter_context, computing(scheduler=scheduler))
            wait_until(lambda: "Waiting up to an hour" in capsys.readouterr().err)
        with workers(scheduler, 1):
            compute = waiting.result()
            assert compute.map(abs, [-1, -2]) == [1, 2]
        with workers(scheduler, 1, cwd=tmp_path), pytest.raises(InputError, match=r"0\.0\.1"):
            compute.map(abs, [-1, -2])


def test_an_unreachable_scheduler_is_named():
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        labelwise.select(X[:99], budget=9, scheduler=f"tcp://127.0.0.1:{free_port()}")


def test_a_worker_of_another_version_is_refused(scheduler, tmp_path):
    (tmp_path / "labelwise-0.0.1.dist-info").mkdir()
    metadata = "Metadata-Version: 2.1\nName: labelwise\nVersion: 0.0.1\n"
    (tmp_path / "labelwise-0.0.1.dist-info" / "METADATA").write_text(metadata)
    with (
        workers(scheduler, 1, cwd=tmp_path),
        pytest.raises(InputError, match=r"has labelwise 0\.0\.1"),
    ):
        labelwise.select(X[:99], budget=9, scheduler=scheduler)


@pytest.mark.parametrize("edit", ["# another commit", "del _source_digest"])
def test_a_worker_of_another_commit_is_refused(scheduler, tmp_path, edit):
    root = ROOT
    shutil.copytree(root / "api", tmp_path / "labelwise")
    for package in ("flows", "tasks", "storage", "numerics"):
        shutil.copytree(root / package, tmp_path / "labelwise" / package)
    with (tmp_path / "labelwise" / "tasks" / "runtime" / "cluster.py").open("a") as file:
        print(edit, file=file)
    with workers(scheduler, 1, cwd=tmp_path), pytest.raises(InputError, match="runs other code"):
        labelwise.select(X[:99], budget=9, scheduler=scheduler)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self")
def test_a_worker_that_cannot_see_the_pool_is_named(scheduler, tmp_path, monkeypatch):
    # This path leads somewhere else in every process that has another working folder.
    zarr.create_array(tmp_path / "pool.zarr", data=X[:99])
    with workers(scheduler, 1, cwd="/"), pytest.raises(InputError, match="cannot see"):
        monkeypatch.chdir(tmp_path)
        labelwise.select("/proc/self/cwd/pool.zarr", budget=9, scheduler=scheduler)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self")
def test_a_study_that_workers_cannot_see_is_refused_before_its_pool_is_read(
    scheduler, tmp_path, monkeypatch
):
    save(make_pool(), tmp_path / "pool.csv")
    options = {"pool": "pool.csv", "labels": "pool.csv", "target": "y", "budget": 20}
    monitor = Recorder()
    monkeypatch.chdir(tmp_path)
    with workers(scheduler, 1, cwd="/"), pytest.raises(InputError, match="cannot see"):
        run_study(Path("/proc/self/cwd/study"), monitor, scheduler=scheduler, **options)
    assert monitor.work == []


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("there is no S3 server: put SeaweedFS's `weed` on PATH")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    config = {"identities": [identity | {"actions": ["Admin", "Read", "List", "Write"]}]}
    (tmp_path / "s3.json").write_text(json.dumps(config))
    (tmp_path / "weed").mkdir()
    services = ("master", "volume", "filer", "s3")
    ports = {f"{name}.port{kind}": free_port() for name in services for kind in ("", ".grpc")}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def answers():
        try:
            return httpx.get(endpoint, trust_env=False).status_code
        except httpx.TransportError:
            return None

    with program(
        *["weed", "server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"],
        *["-master.telemetry=false", "-s3.config=s3.json", "-master.volumeSizeLimitMB=64"],
        "-s3.port.iceberg=0",
        *[f"-{name}={port}" for name, port in ports.items()],
        cwd=tmp_path,
    ):
        wait_until(answers)
        fsspec.filesystem("s3").mkdir("pools")
        yield "s3://pools"


def test_pool_and_scores_in_s3(bucket, scheduler, prefect_server, tmp_path):
    frame, study = make_pool(40_000), Study(tmp_path / "study")
    pool = save(frame, tmp_path / "pool.parquet")
    zarr.create_array(f"{bucket}/mine.zarr", data=X, zarr_format=2)
    frame[:300].to_parquet(f"{bucket}/parts/1.parquet")
    frame[300:600].to_csv(f"{bucket}/parts/2.csv", index=False)
    few = {"budget": 20, "family": "linear", "ignore": "y"}
    assert_same(labelwise.select(f"{bucket}/parts", **few), labelwise.select(frame[:600], **few))
    with pytest.raises(InputError, match="does not exist"):
        labelwise.select(f"{bucket}/nothing.csv", **few)
    with workers(scheduler, 1):
        ran = command_line(
            *["run", study.path, "--pool", pool, "--labels", pool, "--target", "y", "--degree", 2],
            *["--budget", 60, "--store", f"{bucket}/studies", "--scheduler", scheduler],
        )
        options = {"budget": 50, "degree": 2}
        picked = labelwise.select(
            f"{bucket}/mine.zarr", scheduler=scheduler, store=bucket, **options
        )
    assert_same(picked, labelwise.select(X, **options))
    assert np.abs(labelwise.load(study.path).predict(frame) - truth(frame)).mean() < 0.05
    stored = {path.split("/")[-2] for path in fsspec.filesystem("s3").glob("pools/**/zarr.json")}
    assert stored == {"values.zarr", "leverage.zarr"}
    assert not list(study.path.rglob("*.zarr"))
    told = [ran.stdout, ran.stderr]
    for records in ("flow_runs", "task_runs", "logs", "artifacts"):
        told.append(httpx.post(f"{prefect_server}/{records}/filter", trust_env=False).text)
    assert str(study.name) in told[2]
    files = [path.read_bytes() for path in study.path.rglob("*") if path.is_file()]
    everything = b"".join([*files, *(text.encode() for text in told)])
    assert KEY.encode() not in everything
    assert SECRET.encode() not in everything


def test_local_workers_keep_the_memory_that_they_free(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    with computing(workers=1) as compute:
        assert compute.map(os.getenv, ["MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS"]) == [None, "1"]
