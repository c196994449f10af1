"""One Prefect home and one Prefect server for the whole suite."""

import os
import subprocess
import sys

import pytest
from hypothesis import settings

# Tests run side by side, where BLAS threads would only wait for each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

HOLD_A_SERVER = """
import sys
from labelwise.flows.hosting.server import lasting_server
with lasting_server(0) as api:
    print(api.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the suite away from the developer's own Prefect profile and servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        patch.setenv("LABELWISE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def prefect_server(private_home):
    """The API address of a real server, which `labelwise run` finds as it would `serve`'s."""
    command = [sys.executable, "-c", HOLD_A_SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        url = holder.stdout.readline().decode().strip()
        assert url, "the shared Prefect server did not start"
        yield url
