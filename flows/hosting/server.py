"""Find or start the Prefect API that flows run against. Importing this does not import Prefect."""

import contextlib
import errno
import fcntl
import http.client
import logging
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from labelwise.flows.hosting.environment import (
    configure_prefect,
    configured_api_url,
    labelwise_home,
)
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.tasks.runtime.guard import Guarded, describe_exit

HOST = "127.0.0.1"
DEFAULT_PORT = 4200
# A first start with no bytecode on a busy machine takes minutes. A dead server is seen at once.
START_SECONDS = 600.0
STOP_SECONDS = 15.0
ANSWER_SECONDS = 5.0
FLUSH_SECONDS = 20.0
TEMPORARY_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}
LASTING_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "true",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # Enough to bridge the scheduler's minute; an hour of coming runs would bury the real ones.
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT90S",
    # Leases kept in memory would leak a deployment's concurrency slot at each restart.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
        "prefect.server.concurrency.lease_storage.filesystem"
    ),
}


@dataclass(frozen=True)
class Api:
    """A Prefect API. `url` may hold the user's credentials; `dashboard_url` never does."""

    url: str = field(repr=False)
    dashboard_url: str | None
    temporary: bool


@contextlib.contextmanager
def prefect_api() -> Iterator[Api]:
    """Run flows against the user's API, else that of `labelwise serve`, else a temporary one."""
    configure_prefect()
    with contextlib.ExitStack() as stack:
        if url := configured_api_url():
            yield stack.enter_context(_users_api(url))
            return
        if port := _advertised_port():
            api = _local_api(port, temporary=False)
        else:
            api = stack.enter_context(_own_server(0, temporary=True)).api
        stack.enter_context(_pointed_at(api.url))
        yield api


@contextlib.contextmanager
def lasting_server(port: int | None = None) -> Iterator[Api]:
    """Run flows against the user's API, else a server with UI and scheduler that runs can find.

    Ctrl-C or SIGTERM inside the block ends it quietly, with no exception.
    """
    configure_prefect()
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number from 1024 to 65535.")
    with _sigterm_as_ctrl_c(), contextlib.ExitStack() as stack:
        if url := configured_api_url():
            api = stack.enter_context(_users_api(url))
        else:
            wanted = DEFAULT_PORT if port is None else port
            server = stack.enter_context(_own_server(wanted, temporary=False))
            api = server.api
            stack.enter_context(_pointed_at(api.url))
            stack.enter_context(_advertised(server.port))
        with contextlib.suppress(KeyboardInterrupt):
            yield api


@contextlib.contextmanager
def impatient_client() -> Iterator[None]:
    """Give up sooner on a lost API. Prefect would spend a minute on each request, and seven
    seconds on each queued event. Events that were not delivered go out again with the next."""
    from prefect.events.clients import PrefectEventsClient
    from prefect.events.worker import EventsWorker, emit_events_to_cloud
    from prefect.settings import get_current_settings, temporary_settings

    if not emit_events_to_cloud():
        EventsWorker.set_client_override(PrefectEventsClient, reconnection_attempts=2)
    chosen = "max_retries" in get_current_settings().client.model_fields_set
    try:
        with temporary_settings({} if chosen else {"client.max_retries": 1}):
            yield
    finally:
        EventsWorker.set_client_override(None)


def _local_api(port: int, *, temporary: bool) -> Api:
    origin = f"http://{HOST}:{port}"
    return Api(f"{origin}/api", None if temporary else origin, temporary)


@contextlib.contextmanager
def _pointed_at(url: str) -> Iterator[None]:
    """Point Prefect at an API, in every thread and child process, and flush on leaving."""
    from prefect.context import refresh_global_settings_context
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    before = os.environ.get("PREFECT_API_URL")
    os.environ["PREFECT_API_URL"] = url
    # Otherwise Prefect prints a complaint for each batch of logs that a lost API does not take.
    complaining, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        refresh_global_settings_context()
        with temporary_settings({"api.url": url}):
            try:
                yield
            finally:
                APILogWorker.drain_all(timeout=FLUSH_SECONDS)
                EventsWorker.drain_all(timeout=FLUSH_SECONDS)
    finally:
        logging.raiseExceptions = complaining
        os.environ.pop("PREFECT_API_URL", None)
        if before is not None:
            os.environ["PREFECT_API_URL"] = before
        refresh_global_settings_context()


@contextlib.contextmanager
def _users_api(url: str) -> Iterator[Api]:
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings, temporary_settings

    with _pointed_at(url):
        try:
            with (
                temporary_settings({"client.max_retries": 0}),
                get_client(httpx_settings={"timeout": ANSWER_SECONDS}, sync_client=True) as client,
            ):
                client.hello()
        except Exception as error:  # its text may quote the address with the password
            cause = type(error).__name__
            if isinstance(error, httpx.HTTPStatusError):
                cause = f"HTTP {error.response.status_code}"
            raise LabelwiseError(
                f"The Prefect API at {without_credentials(url)} cannot be used ({cause}). Start "
                "that server and check the address and credentials, or unset PREFECT_API_URL (in "
                "the environment or your Prefect profile) to use a local one."
            ) from None
        dashboard = get_current_settings().ui_url or url.rstrip("/").removesuffix("/api")
        yield Api(url, without_credentials(dashboard), temporary=False)


def without_credentials(url: str) -> str:
    return re.split("[?#]", re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.S))[0]


class _Server:
    """A guarded server process on a loopback port, which is ours from before it starts."""

    def __init__(self, port: int, *, temporary: bool, throwaway: bool) -> None:
        script = Path(__file__).with_name("server_process.py")
        modes = ["temporary" if temporary else "lasting", "throwaway" if throwaway else "kept"]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        with _listen(port) as listener:
            self.port: int = listener.getsockname()[1]
            self.api = _local_api(self.port, temporary=temporary)
            self._program = Guarded(
                [sys.executable, "-P", str(script), *modes],
                env=self._environment(),
                stdin=listener.fileno(),
                stdout=self._log.fileno(),
                stderr=self._log.fileno(),
                grace=STOP_SECONDS,
            )

    def _environment(self) -> dict[str, str]:
        # It has no password, so pages from other sites must not be able to call it.
        origins = f"http://{HOST}:{self.port},http://localhost:{self.port}"
        return {
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origins,
            **os.environ,
            **(TEMPORARY_SETTINGS if self.api.temporary else LASTING_SETTINGS),
            "PREFECT_API_URL": self.api.url,
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",
        }

    def wait(self) -> str | None:
        """Return when it answers, or with the reason why it never will."""
        deadline = time.monotonic() + START_SECONDS
        while not _answers(self.port):
            if (status := self._program.process.poll()) is not None:
                size = os.fstat(self._log.fileno()).st_size
                tail = os.pread(self._log.fileno(), 2000, max(size - 2000, 0))
                lines = tail.decode(errors="replace").strip().splitlines()
                return lines[-1] if lines else f"it {describe_exit(status)}"
            if time.monotonic() > deadline:
                return f"no answer in {START_SECONDS:g} s"
            time.sleep(0.05)
        return None

    def stop(self) -> None:
        self._program.stop()
        self._log.close()


@contextlib.contextmanager
def _own_server(port: int, *, temporary: bool) -> Iterator[_Server]:
    """A server that answers. A study never depends on its history, so any database will do."""
    for throwaway in (False, True):
        server = _Server(port, temporary=temporary, throwaway=throwaway)
        try:
            # Our share of the imports overlaps with the server's.
            import prefect.flow_engine
            import prefect.task_engine  # noqa: F401

            failure = server.wait()
            if failure is None:
                yield server
                return
        finally:
            server.stop()
        if not throwaway:
            print(
                f"Prefect's server did not start on {os.environ.get('PREFECT_HOME', 'its home')} "
                f"({failure}). Trying a throwaway database, which keeps no history of runs. "
                "If prefect.db there is damaged, delete it; no study depends on it.",
                file=sys.stderr,
            )
    raise LabelwiseError(
        f"Prefect's server did not start ({failure}). Check that the temporary folder has room, "
        "or set PREFECT_API_URL to a running server."
    )


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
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
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection(HOST, port, timeout=ANSWER_SECONDS)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


@contextlib.contextmanager
def _advertised(port: int) -> Iterator[None]:
    """Hold a lock on a file named after the port. The lock, unlike the file, dies with us."""
    advert = labelwise_home() / f"serving-{port}"
    with advert.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        try:
            yield
        finally:
            advert.unlink(missing_ok=True)


def _advertised_port() -> int | None:
    for advert in sorted(labelwise_home().glob("serving-*")):
        port = advert.name.removeprefix("serving-")
        with contextlib.suppress(OSError), advert.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if _answers(int(port)):
                    return int(port)
    return None


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
