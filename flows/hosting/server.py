"""Find or start the Prefect API that flows run against. Importing this does not import Prefect."""

import contextlib
import fcntl
import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from labelwise.flows.hosting.delivery import api_lost, wait_for_records
from labelwise.flows.hosting.environment import (
    configure_prefect,
    configured_api_url,
    labelwise_home,
)
from labelwise.flows.hosting.local import HOST, answers, local_server
from labelwise.numerics.errors import InputError, LabelwiseError

DEFAULT_PORT = 4200
ANSWER_SECONDS = 5.0


@dataclass(frozen=True)
class Api:
    """A Prefect API. `url` may hold the user's credentials; `dashboard_url` never does."""

    url: str = field(repr=False)
    dashboard_url: str | None
    temporary: bool


@contextlib.contextmanager
def prefect_api() -> Iterator[Callable[[], Api]]:
    """Run flows against the user's API, else that of `labelwise serve`, else a temporary one.

    A temporary server starts at once, and the function given waits for it, so that work can go on
    meanwhile. Use it once in a process: Prefect sends all of a process's events to one address.
    """
    configure_prefect()
    with contextlib.ExitStack() as stack:
        if url := lasting_api_url():
            yield lambda: stack.enter_context(_using(url))
        else:
            wait = stack.enter_context(local_server(0, temporary=True))
            yield lambda: stack.enter_context(_using_temporary(wait()))


def lasting_api_url() -> str | None:
    return configured_api_url() or _advertised_url()


@contextlib.contextmanager
def lasting_server(port: int | None = None) -> Iterator[Api]:
    """Run flows against the user's API, else a server with UI and scheduler that runs can find."""
    configure_prefect()
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number from 1024 to 65535.")
    with contextlib.ExitStack() as stack:
        if not (url := configured_api_url()):
            wanted = DEFAULT_PORT if port is None else port
            port = stack.enter_context(local_server(wanted, temporary=False))()
            stack.enter_context(_advertised(port))
        yield stack.enter_context(_using(url or f"http://{HOST}:{port}/api"))


def without_credentials(url: str) -> str:
    return re.split("[?#]", re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.S))[0]


@contextlib.contextmanager
def _using_temporary(port: int) -> Iterator[Api]:
    with _using(f"http://{HOST}:{port}/api") as api:
        try:
            yield Api(api.url, None, temporary=True)
        finally:
            if answers(port):
                wait_for_records()


@contextlib.contextmanager
def _using(url: str) -> Iterator[Api]:
    """Point Prefect at an API that answers, in every thread and child process."""
    from prefect.context import refresh_global_settings_context
    from prefect.settings import get_current_settings

    users = url == configured_api_url()  # our own servers are known to be there
    os.environ["PREFECT_API_URL"] = url
    refresh_global_settings_context()
    if users and (cause := _cause_of_silence()):
        raise LabelwiseError(
            f"The Prefect API at {without_credentials(url)} cannot be used ({cause}). Start that "
            "server and check the address and credentials, or unset PREFECT_API_URL (in the "
            "environment, .env, prefect.toml or your Prefect profile) to use a local one."
        )
    # Otherwise Prefect prints a complaint for each batch of logs that a lost API does not take.
    logging.raiseExceptions = False
    dashboard = get_current_settings().ui_url or url.rstrip("/").removesuffix("/api")
    try:
        yield Api(url, without_credentials(dashboard), temporary=False)
    finally:
        if _cause_of_silence():
            api_lost.set()


def _cause_of_silence() -> str | None:
    """Why the API does not answer. An error's own text may quote the address with its password."""
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import temporary_settings

    try:
        with (
            temporary_settings({"client.max_retries": 0}),
            get_client(httpx_settings={"timeout": ANSWER_SECONDS}, sync_client=True) as client,
        ):
            client.hello()
    except httpx.HTTPStatusError as error:
        return f"HTTP {error.response.status_code}"
    except Exception as error:
        return type(error).__name__
    return None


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


def _advertised_url() -> str | None:
    for advert in sorted(labelwise_home().glob("serving-*")):
        port = advert.name.removeprefix("serving-")
        with contextlib.suppress(OSError), advert.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if answers(int(port)):
                    return f"http://{HOST}:{port}/api"
    return None
