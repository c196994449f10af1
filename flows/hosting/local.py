"""`prefect server start` on a loopback port, guarded so that it never outlives us."""

import contextlib
import errno
import fcntl
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

from labelwise.flows.hosting.environment import chosen_settings
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.tasks.runtime.guard import Guarded, describe_exit

HOST = "127.0.0.1"
_START_SECONDS = 600.0  # a first start with no bytecode on a busy machine takes minutes
_STOP_SECONDS = 15.0
# `python -m prefect`, less the seconds that Python would spend searching its modules for garbage.
_PREFECT = (
    "import atexit, gc, runpy; gc.set_threshold(10_000); atexit.register(gc.freeze); "
    "runpy.run_module('prefect', run_name='__main__', alter_sys=True)"
)
# Settings of the server, less their prefix PREFECT_SERVER_.
_TEMPORARY = {
    "UI_ENABLED": "false",
    "REGISTER_BLOCKS_ON_START": "false",
    "EVENTS_STREAM_OUT_ENABLED": "false",
    "SERVICES_SCHEDULER_ENABLED": "false",
    "SERVICES_TRIGGERS_ENABLED": "false",
    "SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.2",  # the run waits for its last event
    "SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",  # it stores a batch, not a queue, as it stops
}
_LASTING = {
    "UI_ENABLED": "true",
    "UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "SERVICES_SCHEDULER_ENABLED": "true",
    # Enough to bridge the scheduler's minute; an hour of coming runs would bury the real ones.
    "SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT90S",
}


@contextlib.contextmanager
def local_server(port: int, *, temporary: bool) -> Iterator[Callable[[], int]]:
    """Start a server, and give a function that waits until it answers and returns its port.

    No study depends on the server's history, so any database will do.
    """
    home = Path(chosen_settings()["PREFECT_HOME"]).expanduser()
    settings, port = _TEMPORARY if temporary else _LASTING, _free(port)
    database = home / "prefect.db"

    def start(**more: str) -> Callable[[], None]:
        return stack.enter_context(_server(port, home, settings | more))

    def wait() -> int:
        try:
            with _turn_to_migrate(database):
                (started or start())()
        except (LabelwiseError, OSError) as failure:
            _free(port)
            print(
                f"{failure} Trying a throwaway database, which keeps no history of runs. If "
                f"{database} is damaged, delete it; no study depends on it.",
                file=sys.stderr,
            )
            start(DATABASE_CONNECTION_URL="sqlite+aiosqlite:///:memory:")()
        return port

    with contextlib.ExitStack() as stack:
        started = start() if _is_migrated(database) else None
        yield wait


def answers(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=5):
        return True
    return False


def _is_migrated(database: Path) -> bool:
    with contextlib.suppress(OSError):
        return database.exists() and Path(f"{database}.labelwise").read_text() == version("prefect")
    return False


@contextlib.contextmanager
def _turn_to_migrate(database: Path) -> Iterator[None]:
    """A server migrates its database as it starts, and two that do so at once damage it. So they
    take turns, until a note beside the database names this version of Prefect."""
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    note = Path(f"{database}.labelwise")
    with note.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A database whose creation was killed would trip the next migration.
        if note.read_text() == "unfinished" or not database.exists():
            note.write_text("unfinished")
            for suffix in ("", "-wal", "-shm", "-journal"):
                Path(f"{database}{suffix}").unlink(missing_ok=True)
        if not _is_migrated(database):
            yield
            note.write_text(version("prefect"))
            return
    yield


@contextlib.contextmanager
def _server(port: int, home: Path, settings: dict[str, str]) -> Iterator[Callable[[], None]]:
    defaults = {
        # It has no password, so pages from other sites must not be able to call it.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port},http://localhost:{port}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),  # and not in site-packages
    }
    chosen = chosen_settings()
    env = {name: value for name, value in defaults.items() if name not in chosen} | dict(os.environ)
    env |= {f"PREFECT_SERVER_{name}": value for name, value in settings.items()}
    env["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"
    command = [sys.executable, "-P", "-c", _PREFECT, "--no-prompt", "server", "start"]
    command += ["--host", HOST, "--port", str(port), "--keep-alive-timeout", "60"]

    def wait() -> None:
        import prefect.flow_engine  # noqa: F401 (our share of the imports overlaps with its own)

        deadline = time.monotonic() + _START_SECONDS
        while not answers(port):  # it listens only once it is ready
            if server.process.poll() is not None or time.monotonic() > deadline:
                ending = f"it {describe_exit(server.stop())}"
                log.seek(0)
                causes = [ending, *re.findall(r"\w*Error: .*", log.read())]
                raise LabelwiseError(f"Prefect's server did not start ({causes[-1]}).")
            time.sleep(0.05)

    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        Guarded(command, env=env, stderr=log.fileno(), grace=_STOP_SECONDS) as server,
    ):
        yield wait


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        if not port:
            raise LabelwiseError(
                f"Cannot listen on {HOST} ({error.strerror}). Set PREFECT_API_URL to a server."
            ) from None
        cause = "is taken" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise InputError(
            f"Port {port} {cause}. Choose another with --port, or set PREFECT_API_URL to use a "
            "Prefect server that is already running."
        ) from None
