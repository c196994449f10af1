"""Prefect sends task records, events and logs in the background. This sees to them at the end."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator

_PATIENCE_SECONDS = 20.0

api_lost = threading.Event()


def wait_for_records() -> None:
    """Events, and with them task records, travel in order: one more shows when all have arrived."""
    from prefect.client.orchestration import get_client
    from prefect.events import emit_event

    for handler in logging.getLogger("prefect.flow_runs").handlers:
        handler.flush()
    if last := emit_event("labelwise.server.stopping", {"prefect.resource.id": "labelwise.server"}):
        query = {"filter": {"id": {"id": [str(last.id)]}}}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(Exception), get_client(sync_client=True) as client:
            while time.monotonic() < deadline:
                if client.request("POST", "/events/filter", json=query).json()["events"]:
                    return
                time.sleep(0.1)


@contextlib.contextmanager
def prompt_exit() -> Iterator[None]:
    """For a program's main function. If the API was lost, Prefect would hold up the exit for
    seven seconds for each event that it could not deliver, and has no setting for that."""
    try:
        yield
    except SystemExit as leaving:
        if api_lost.is_set() and isinstance(leaving.code, int):
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(leaving.code)
        raise
