"""What `labelwise run` shows in a real Prefect server, and that it does not depend on one."""

import contextlib
import os
import re
import signal
import socket
import threading
from itertools import pairwise

import httpx
import pytest
import warm_start
from dashboard_client import GATED, Api, cells, rendered
from support import command_line, make_pool, save, wait_until

from labelwise.flows.dashboard.artifacts import study_key, table, text
from labelwise.storage.study.folder import Study
from labelwise.tasks.progress.status import status_of

pytestmark = pytest.mark.slow

AWKWARD = "a|b <b>é</b> *{x}* [l](http://x) `c` \\ &amp; _u_"


@pytest.fixture
def api(prefect_server):
    return Api(prefect_server)


@contextlib.contextmanager
def gated_run(folder):
    """The run, and a function that waits for its end and gives what it wrote to stderr."""
    save(make_pool(), folder / "pool.csv")
    options = ["--pool", "pool.csv", "--target", "y", "--budget", "12", "--family", "linear"]
    options += ["--width", "1", "--command", GATED]
    run = warm_start.start(
        "run", "study", *options, cwd=folder, streams=(os.devnull, folder / "err")
    )
    try:
        wait_until(lambda: (folder / "called").exists() or not run.is_alive())
        yield run, lambda: run.join(120) or (folder / "err").read_text()
    finally:
        run.kill()


@contextlib.contextmanager
def relay(url):
    """Another address for a server, and a function that cuts it off."""
    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                sockets.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    def cut():
        for each in sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    port = httpx.URL(url).port
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/api", cut
    finally:
        cut()


@pytest.mark.parametrize("words", [AWKWARD, "# x", "- x", "![i](x)", "<script>", "~~x~~", "a\\|"])
def test_users_text_stays_text(words):
    assert cells(table(["name", "n"], [(words, 1200)])) == [["name", "n"], [words, "1,200"]]
    assert [(part.tag, part.text, len(part)) for part in rendered(text(words))] == [("p", words, 0)]


def test_keys_are_plain_and_tell_folders_apart(tmp_path):
    names = ["a/Größe {1}", "b/Größe {1}", "研究", "x" * 200]
    keys = {study_key(Study(tmp_path / name)) for name in names}
    assert len(keys) == 4 and all(re.fullmatch("[a-z0-9][a-z0-9-]{6,50}", key) for key in keys)


def test_a_run_shows_its_stages_artifacts_and_events(api, tmp_path):
    study, frame = tmp_path / "trial {1} <é> & 5%", make_pool().rename(columns={"a": AWKWARD})
    frame.loc[::5, "y"] = None
    pool = save(frame.assign(constant=1), tmp_path / "pool.parquet")
    options = ["--pool", pool, "--labels", pool, "--target", "y", "--family", "linear"]
    command_line("run", study, *options, "--budget", 40, "--sampler", "bss", "--width", 1)
    status, (run,) = status_of(Study(study)), api.runs(study)
    assert (run["name"], run["state_name"]) == (study.name, "Completed")
    assert run["parameters"] == {"study": str(study)} and (study / "report.html").is_file()

    shown = api.artifacts(run)
    assert shown.keys() == {"pool", "certificate", "labels", "error", "progress"}
    assert [AWKWARD, "number", "0"] in cells(shown["pool"]["data"])
    assert ["Sampler", "bss"] in cells(shown["certificate"]["data"])
    assert cells(shown["labels"]["data"])[1][:3] == ["40", "0", str(status.labels.failed)]
    rmse = status.model.targets[0].error.rmse
    assert cells(shown["error"]["data"])[-1] == [str(status.rounds), "y", "40", f"{rmse:.3g}"]
    assert shown["progress"]["data"] == 100

    # A run with nothing new, whose report cannot be written; then one with bad input.
    (study / "report.html").unlink()
    (study / "report.html").mkdir()
    assert "The report was not written" in command_line("run", study).stderr
    (study / "report.html").rmdir()
    save(frame.assign(constant=1).iloc[:500], pool)
    refusal = command_line("run", study, expect=2).stderr.splitlines()[-1]
    _, idle, refused = api.runs(study)
    assert idle["state_name"] == "Completed" and "Nothing new" in idle["state"]["message"]
    assert refused["state_name"] == "Failed" and refusal == f"Error: {refused['state']['message']}"
    assert "The pool has changed" in (study / "report.html").read_text()
    assert not any("Traceback" in line["message"] for line in api.of_run("logs", refused))
    assert any("'constant' is not used" in line["message"] for line in api.of_run("logs", run))

    api.until(lambda: "Write the report" in {task["name"] for task in api.of_run("task_runs", run)})
    names = {task["id"]: task["name"] for task in api.of_run("task_runs", run)}
    graph = api.http.get(f"/flow_runs/{run['id']}/graph-v2").json()["nodes"]
    edges = {(names[id], names[child["id"]]) for id, node in graph for child in node["children"]}
    first = ["Read the pool", "Score the pool", "Check the budget", "Choose rows, round 1"]
    last = [f"Collect labels, round {status.rounds}", "Fit the model", "Recover the network"]
    assert {*pairwise([*first, "Collect labels, round 1"])} <= edges
    assert {*pairwise([*last, "Answer the question", "Write the report"])} <= edges
    *failures, (last, payload) = api.events(study)
    assert (last, payload["labels"]["have"], payload["rmse"]) == ("finished", 40, {"y": rmse})
    assert {kind for kind, _ in failures} == {"labels-failed"}
    assert sum(details["failed"] for _, details in failures) == status.labels.failed


def test_a_long_run_is_shown_as_it_goes_and_sigterm_interrupts_it(api, tmp_path):
    study = tmp_path / "study"
    flow = api.http.post("/flows/", json={"name": "labelwise-study"}).json()["id"]
    for folder in (study, tmp_path / "other/study"):  # what killed runs leave
        left = {"flow_id": flow, "name": "study", "parameters": {"study": str(folder)}}
        api.http.post("/flow_runs/", json={**left, "state": {"type": "RUNNING"}}).raise_for_status()
    with gated_run(tmp_path) as (process, ended):
        api.until(lambda: api.runs(study, "Crashed"))
        assert api.runs(tmp_path / "other/study", "Running")
        (run,) = api.runs(study, "Running")
        api.until(
            lambda: "12 pending" in api.artifacts(run).get("labels", {}).get("description", "")
        )
        assert "0 of 12" in api.artifacts(run)["progress"]["description"]
        os.kill(process.pid, signal.SIGTERM)
        assert "Traceback" not in ended() and process.exitcode
    status = status_of(Study(study))
    assert (status.state, status.labels.pending) == ("interrupted", 12)
    assert len(api.runs(study, "Crashed")) == 2


def test_a_run_outlives_its_api(api, tmp_path, monkeypatch):
    with relay(api.url) as (url, cut):
        monkeypatch.setenv("PREFECT_API_URL", url)
        monkeypatch.setenv("PREFECT_CLIENT_MAX_RETRIES", "0")
        with gated_run(tmp_path) as (process, ended):
            cut()
            (tmp_path / "go").touch()
            errors = ended()
    assert process.exitcode == 0 and not re.search("Traceback|ERROR|Error logging", errors), errors
    assert "Prefect could not record this run" in errors
    status = status_of(Study(tmp_path / "study"))
    assert (status.state, status.labels.have) == ("done", 12)
    assert (tmp_path / "study/report.html").is_file()
