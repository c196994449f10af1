"""Prefect sends task records, events and logs in the background. This sees to them at the end."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

_PATIENCE_SECONDS = 20.0
_ENDINGS = [f"prefect.task-run.{state}" for state in ("Completed", "Failed", "Crashed")]

api_lost = threading.Event()


def wait_for_records(since: datetime) -> None:
    """Return when the server has stored what it was sent, since it drops the rest as it stops."""
    from prefect.client.orchestration import get_client
    from prefect.events import emit_event

    deadline = time.monotonic() + _PATIENCE_SECONDS

    def wait_until(stored: Callable[[], object]) -> None:
        while not stored() and time.monotonic() < deadline:
            time.sleep(0.05)

    def events(**wanted: object) -> Any:
        query = {"filter": {"occurred": {"since": since.isoformat()}, "order": "DESC", **wanted}}
        return client.request("POST", "/events/filter", json=query).json()["events"]

    for handler in logging.getLogger("prefect.flow_runs").handlers:
        handler.flush()
    # Events are stored in order, so that one more shows when the others have arrived.
    last = emit_event("labelwise.server.stopping", {"prefect.resource.id": "labelwise.server"})
    with get_client(sync_client=True) as client:
        wait_until(lambda: last is None or events(id={"id": [str(last.id)]}))
        # A separate service of the server turns the tasks' events into their records.
        ended = {
            each["resource"]["prefect.resource.id"] for each in events(event={"name": _ENDINGS})
        }
        recorded = {
            "id": {"any_": [resource.rpartition(".")[2] for resource in ended]},
            "state": {"type": {"not_any_": ["PENDING", "RUNNING"]}},
        }
        query = {"task_runs": recorded}
        wait_until(
            lambda: client.request("POST", "/task_runs/count", json=query).json() == len(ended)
        )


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
