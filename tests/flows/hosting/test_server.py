"""Prefect's server, started for real. Each run is a process, as the settings are per process."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from support import wait_until

from labelwise.flows.hosting.environment import configure_prefect, configured_api_url
from labelwise.flows.hosting.server import lasting_server
from labelwise.numerics.errors import InputError

pytestmark = pytest.mark.slow

FLOW = """
from labelwise.flows.hosting.server import prefect_api
with prefect_api() as connect:
    api = connect()
    from prefect import flow, get_run_logger, task
    @task
    def step():
        get_run_logger().info("a line for the UI")
    @flow
    def steps():
        for _ in range(8):
            step()
    steps()
print(api.temporary, api.dashboard_url)
"""
HOLD = """
import time
from labelwise.flows.hosting.server import prefect_api
with prefect_api() as connect:
    api = connect()
    from prefect import flow
    flow(lambda: None, name="idle")()
    print(api.url, flush=True)
    time.sleep(300)
"""
SETTINGS = """
import json, os, sys
from labelwise.flows.hosting.environment import configured_api_url
from labelwise.flows.hosting.server import configure_prefect
configure_prefect()
print(json.dumps({**os.environ, "url": configured_api_url(), "loaded": "prefect" in sys.modules}))
"""
AS_PREFECT_SEES_IT = """
from labelwise.flows.hosting.server import configure_prefect, prefect_api
configure_prefect()
from prefect.settings import get_current_settings
seen = get_current_settings()
print(seen.home, seen.client.max_retries, seen.logging.level, seen.server.analytics_enabled)
with prefect_api() as connect:
    connect()
"""


@pytest.fixture
def start(tmp_path):
    """Start a script as a user would who has no Prefect settings, and a proxy that is down."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PREFECT", "LABELWISE", "DO_NOT_TRACK"))
        and not name.lower().endswith("_proxy")
    }
    started = []

    def start(script, **settings):
        proxy = f"http://127.0.0.1:{dead.getsockname()[1]}"
        ours = {"HOME": tmp_path, "TMPDIR": tmp_path, "http_proxy": proxy, "https_proxy": proxy}
        process = subprocess.Popen(
            [sys.executable, "-c", script],
            env={**inherited, **ours, **settings},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def newcomer(monkeypatch, tmp_path):
    """This process, with an environment of its own that has no Prefect settings."""
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.chdir(tmp_path)


def finish(process):
    return process.communicate(timeout=300)


def query(database, sql):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def kill_and_see_the_family_end(process):
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) >= 2
    process.kill()
    deadline = time.monotonic() + 60
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_defaults_yield_to_the_user(start, tmp_path):
    plain = json.loads(finish(start(SETTINGS))[0])
    assert (plain["DO_NOT_TRACK"], plain["PREFECT_SERVER_ANALYTICS_ENABLED"]) == ("1", "false")
    assert plain["PREFECT_HOME"] == str(tmp_path / ".labelwise/prefect")
    assert plain["url"] is None and not plain["loaded"]

    profiles = tmp_path / ".prefect/profiles.toml"
    profiles.parent.mkdir()
    profiles.write_text(
        'active = "lab"\n[profiles.lab]\nPREFECT_API_URL = "http://127.0.0.1:1/api"\n'
        "PREFECT_SERVER_ANALYTICS_ENABLED = true\n"
    )
    own = json.loads(finish(start(SETTINGS, DO_NOT_TRACK="0", NO_PROXY="lab"))[0])
    assert (own["url"], own["PREFECT_PROFILES_PATH"]) == ("http://127.0.0.1:1/api", str(profiles))
    assert own["DO_NOT_TRACK"] == "0" and "PREFECT_SERVER_ANALYTICS_ENABLED" not in own
    assert own["no_proxy"] == "lab,127.0.0.1,localhost"


def test_a_home_that_cannot_be_written_is_replaced(start, tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    settings = json.loads(finish(start(SETTINGS, LABELWISE_HOME=tmp_path / "file/home"))[0])
    assert settings["PREFECT_HOME"] == str(tmp_path / f"labelwise-{os.getuid()}/prefect")


def test_the_api_is_chosen_in_prefects_order(newcomer, tmp_path):
    (tmp_path / ".prefect").mkdir()
    for name, content in {
        ".prefect/profiles.toml": 'active = "lab"\nprofiles.lab.PREFECT_API_URL = "{}"',
        "pyproject.toml": '[tool.prefect]\napi.url = "{}"',
        "prefect.toml": '[api]\nurl = "{}"',
        ".env": "export PREFECT_API_URL='{}'  # the lab's",
    }.items():
        (tmp_path / name).write_text(content.format(name))
        assert configured_api_url() == name
    os.environ["PREFECT_API_URL"] = "the environment"
    assert configured_api_url() == "the environment"

    (tmp_path / "prefect.toml").write_text("[api")
    with pytest.raises(InputError, match=r"prefect\.toml, which is faulty"):
        configure_prefect()


def test_prefects_files_are_honoured_and_a_dead_api_is_named_without_credentials(start, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.prefect]\nlogging.level = "ERROR"')
    (tmp_path / "prefect.toml").write_text(f'home = "{tmp_path}/own"\nclient.max_retries = 7')
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/api"
        (tmp_path / ".env").write_text(f"PREFECT_API_URL=http://me:s3cret@{address}?key=s3cret")
        seen, errors = finish(start(AS_PREFECT_SEES_IT))
    assert seen == f"{tmp_path}/own 7 ERROR False\n"
    assert f"LabelwiseError: The Prefect API at http://{address} cannot be used" in errors
    assert "s3cret" not in errors


def test_a_taken_port_is_refused(newcomer):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is taken"), lasting_server(port):
            pass


def test_two_first_runs_after_a_kill_lose_no_record(start, tmp_path):
    home = tmp_path / ".labelwise"
    database = home / "prefect/prefect.db"
    killed = start(FLOW)
    note = home / "prefect/prefect.db.labelwise"
    while len(psutil.Process(killed.pid).children(recursive=True)) < 2:
        assert killed.poll() is None
        time.sleep(0.02)
    kill_and_see_the_family_end(killed)
    assert note.read_text() == "unfinished"
    database.write_bytes(b"SQLite format 3\0")  # as if the kill had come during the first write
    (home / "serving-1").touch()  # what a killed `serve` leaves

    for run in [start(FLOW), start(FLOW)]:
        assert finish(run) == ("True None\n", "")
    states = "SELECT state_type, count(*) FROM task_run GROUP BY 1"
    assert query(database, states) == [("COMPLETED", 16)]
    assert query(database, "SELECT count(*) FROM log WHERE message LIKE '%the UI'") == [(16,)]
    events = "SELECT count(*) FROM events WHERE event = 'prefect.task-run.Completed'"
    assert query(database, events) == [(16,)]


def test_a_lasting_server_has_a_dashboard_and_runs_find_it(start, prefect_server, private_home):
    dashboard = prefect_server.removesuffix("/api")
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
        assert "<html" in browser.get(dashboard, headers={"Accept": "text/html"}).text
        settings = browser.get(f"{prefect_server}/admin/settings").json()["server"]
    assert (private_home / "prefect/ui").is_dir() and not settings["analytics_enabled"]
    assert settings["api"]["cors_allowed_origins"].startswith(dashboard)
    for run in [
        start(FLOW, LABELWISE_HOME=private_home),
        start(FLOW, PREFECT_API_URL=prefect_server),
    ]:
        assert finish(run) == (f"False {dashboard}\n", "")
    done = "SELECT count(*) FROM task_run WHERE name LIKE 'step-%' AND state_type = 'COMPLETED'"
    wait_until(lambda: query(private_home / "prefect/prefect.db", done) == [(16,)])


def test_a_damaged_database_is_passed_over_and_a_kill_leaves_nothing(start, tmp_path):
    (tmp_path / "prefect.db").write_bytes(b"not a database" * 100)
    run = start(HOLD, PREFECT_HOME=tmp_path)
    url = run.stdout.readline().strip()
    assert httpx.post(f"{url}/flow_runs/count", trust_env=False, timeout=60).json() == 1
    kill_and_see_the_family_end(run)
    errors = finish(run)[1]
    assert "throwaway database" in errors and "file is not a database" in errors
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "prefect.db"]
    assert (tmp_path / "prefect.db").read_bytes() == b"not a database" * 100
