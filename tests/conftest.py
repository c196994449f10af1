"""One Prefect home and one Prefect server for each test process."""

import contextlib
import gc
import os
import shutil
import sqlite3
import subprocess
import sys
from importlib.metadata import version

import pytest
from filelock import FileLock
from hypothesis import settings

# Tests run side by side, where BLAS threads would only wait for each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(10_000)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

HOLD_A_SERVER = """
import sys
from labelwise.flows.hosting.server import lasting_server
with lasting_server(0) as api:
    print(api.url, flush=True)
    sys.stdin.read()
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a Prefect server are slow. They go first, in two groups of about
    equal length, since each worker that runs them starts a server of its own."""

    def shares_server(item):
        return "prefect_server" in item.fixturenames

    for item in items:
        group = item.path.stem
        if shares_server(item):
            item.add_marker(pytest.mark.slow)
            group = "prefect-api" if item.path.parent.name == "api" else "prefect"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: (not shares_server(item), not item.get_closest_marker("slow")))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the suite away from the developer's own Prefect profile and servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        patch.setenv("LABELWISE_HOME", str(home))
        patch.setenv("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")  # slow, and unused
        yield home


@pytest.fixture(scope="session")
def empty_database(pytestconfig, tmp_path_factory):
    """Where a migrated database is kept for later servers, since migrating one is slow."""
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir("prefect") if cache else tmp_path_factory.mktemp("prefect")
    return folder / f"{version('prefect')}.db"


@pytest.fixture(scope="session")
def prefect_server(private_home, empty_database):
    """The API address of a real server, which `labelwise run` finds as it would `serve`'s."""
    command = [sys.executable, "-c", HOLD_A_SERVER]
    with FileLock(f"{empty_database}.lock"):
        if empty_database.exists():
            install(empty_database, private_home)
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        url = holder.stdout.readline().decode().strip()
        assert url, "the shared Prefect server did not start"
        if not empty_database.exists():
            with contextlib.closing(sqlite3.connect(private_home / "prefect/prefect.db")) as live:
                live.execute("VACUUM INTO ?", [str(private_home / "copy.db")])
            shutil.move(private_home / "copy.db", f"{empty_database}.new")
            empty_database.with_suffix(".db.new").rename(empty_database)
    with holder:
        yield url


@pytest.fixture
def migrated_home(request, empty_database, tmp_path):
    """A LABELWISE_HOME for a test that starts a server of its own."""
    with FileLock(f"{empty_database}.lock"):  # another worker may be migrating it now
        is_ready = empty_database.exists()
    if not is_ready:
        request.getfixturevalue("prefect_server")
    install(empty_database, tmp_path / "home")
    return tmp_path / "home"


def install(database, home):
    (home / "prefect").mkdir(parents=True, exist_ok=True)
    shutil.copy(database, home / "prefect/prefect.db")
