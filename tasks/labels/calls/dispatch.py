"""Buy labels from a simulator (`--command`) or a function (`--oracle`), a few rows at a time."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import time
import uuid
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.kinds import Kinds, Label
from labelwise.storage.kinds.classes import UNKNOWN_CLASS
from labelwise.tasks.labels.calls.answers import CallFailed
from labelwise.tasks.labels.calls.attempts import (
    Abandoned,
    OracleProcess,
    run_command,
    run_to_files,
)
from labelwise.tasks.labels.calls.command import parse_command
from labelwise.tasks.labels.calls.fields import Fields
from labelwise.tasks.labels.calls.folders import Folders, failure_in
from labelwise.tasks.labels.calls.outputs import STDERR, STDOUT
from labelwise.tasks.runtime.functions import load_function

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Caller", "Outcome", "Request", "call_all", "load_function"]

# A Dask worker is not told that its client was killed, so it ends unused oracles by itself.
IDLE_SECONDS = 10.0


@dataclass(frozen=True)
class Request:
    """A row to label: its pool position, and its cells as arguments and as typed values."""

    row: int
    row_id: str
    text: dict[str, str]
    values: dict[str, bool | int | float | str | None]

    @property
    def fields(self) -> Fields:
        return Fields(self.text, self.values, self.row_id)


@dataclass(frozen=True)
class Outcome:
    """A row's finite labels by target. With none at all, `error` says why, cause first."""

    row: int
    values: Mapping[str, Label]
    error: str | None
    attempts: int
    seconds: float


@dataclass(frozen=True)
class Caller:
    """What to call. `timeout` is per attempt, and `retries` attempts may follow the first."""

    command: str | None
    oracle: str | None
    kinds: Kinds
    workdir: str
    timeout: float | None
    retries: int
    # If the command runs in a folder for each row.
    folders: Folders | None = None

    def check(self, columns: Collection[str]) -> None:
        """Raise InputError for what would make every call fail. Nothing is called."""
        if (self.command is None) == (self.oracle is None):
            raise InputError("Give either --command or --oracle, and not both.")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"The timeout is {self.timeout:g}. Give a positive number of seconds.")
        if self.retries < 0:
            raise InputError(f"The number of retries is {self.retries}. Give 0 or more.")
        if not Path(self.workdir).is_dir():
            raise InputError(f"Calls run in {self.workdir}, which is missing. Create that folder.")
        if self.command is not None:
            if self.folders is None:
                parse_command(self.command).check(columns, self.workdir)
            return
        try:
            _start_oracle(self, columns, lambda: False).close()
        except CallFailed as failure:
            raise InputError(f"--oracle {self.oracle} cannot be used: {failure}") from None


def call_all(
    caller: Caller, requests: Iterable[Request], *, parallel: int, client: Client | None = None
) -> Generator[Outcome, None, None]:
    """Yield each row's outcome as its call finishes, on Dask workers if there is a client.

    At most `parallel` calls are started and not yet taken: the next one starts when the consumer
    comes back, so a consumer that stores each label first loses only those to a kill.
    Closing the generator ends the calls in flight.
    """
    if parallel < 1:
        raise InputError(f"Cannot run {parallel} calls at a time. Give 1 or more.")
    waiting = iter(requests)
    calls = _OnThreads(caller) if client is None else _OnCluster(caller, client)
    with contextlib.closing(calls):
        in_flight = 0
        while True:
            for request in itertools.islice(waiting, parallel - in_flight):
                calls.start(request)
                in_flight += 1
            if not in_flight:
                return
            yield calls.next_outcome()
            in_flight -= 1


def _start_oracle(
    caller: Caller, columns: Collection[str], abandoned: Callable[[], bool]
) -> OracleProcess:
    return OracleProcess(
        str(caller.oracle),
        columns=columns,
        kinds=caller.kinds,
        workdir=caller.workdir,
        timeout=caller.timeout,
        abandoned=abandoned,
    )


class _Runner:
    """Makes one process's share of the calls, from any thread, and keeps oracles between them."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._command = None if caller.command is None else parse_command(caller.command)
        self._idle: list[OracleProcess] = []
        self._changed = threading.Condition()
        self._running = 0
        self._last_used = time.monotonic()
        self._closed = False

    def call(self, request: Request, cancelled: Callable[[], bool] = lambda: False) -> Outcome:
        def abandoned() -> bool:
            return self._closed or cancelled()

        started = time.monotonic()
        with self._counted():
            for attempt in itertools.count(1):
                if abandoned():
                    raise Abandoned
                try:
                    labels, error = self._attempt(request, abandoned), None
                except CallFailed as failure:
                    # Lone surrogates could not be stored.
                    labels, error = {}, str(failure).encode(errors="replace").decode()
                if labels or attempt > self._caller.retries or UNKNOWN_CLASS in str(error):
                    break
        return Outcome(request.row, labels, error, attempt, time.monotonic() - started)

    def touch(self) -> None:
        self._last_used = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._running else time.monotonic() - self._last_used

    def close(self) -> None:
        """End the calls in flight, and return when every process is gone."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._running)
            while self._idle:
                self._idle.pop().close()

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        with self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self.touch()
                self._running -= 1
                self._changed.notify_all()

    def _attempt(self, request: Request, abandoned: Callable[[], bool]) -> Mapping[str, Label]:
        caller = self._caller
        if folders := caller.folders:
            folder = folders.folder_of(request.row, request.row_id)
            argv = folders.prepare(folder, request.fields)
            files = {"output": folder / STDOUT, "errors": folder / STDERR}
            if cause := run_to_files(argv, **files, timeout=caller.timeout, abandoned=abandoned):
                raise failure_in(folder, cause)
            return folders.labels(folder)
        if self._command is not None:
            return run_command(
                self._command.fill(request.fields),
                kinds=caller.kinds,
                workdir=caller.workdir,
                timeout=caller.timeout,
                abandoned=abandoned,
            )
        oracle = self._idle_oracle() or _start_oracle(caller, request.values, abandoned)
        row = {"row": int(request.row), "values": {**request.values, "row_id": request.row_id}}
        try:
            return oracle.ask(row, timeout=caller.timeout, abandoned=abandoned)
        finally:
            self._idle.append(oracle)

    def _idle_oracle(self) -> OracleProcess | None:
        with self._changed:
            while self._idle:
                oracle = self._idle.pop()
                if oracle.alive:
                    return oracle
                oracle.close()
        return None


class _OnThreads:
    def __init__(self, caller: Caller) -> None:
        self._runner = _Runner(caller)
        self._finished: queue.SimpleQueue[Outcome | Exception] = queue.SimpleQueue()

    def start(self, request: Request) -> None:
        # Not a pool: Python would wait for its threads at exit if the generator was left open.
        threading.Thread(target=self._call, args=[request], daemon=True).start()

    def _call(self, request: Request) -> None:
        try:
            self._finished.put(self._runner.call(request))
        except Exception as error:
            self._finished.put(error)

    def next_outcome(self) -> Outcome:
        finished = self._finished.get()
        if isinstance(finished, Exception):
            raise finished
        return finished

    def close(self) -> None:
        self._runner.close()


class _OnCluster:
    def __init__(self, caller: Caller, client: Client) -> None:
        self._caller = caller
        self._client = client
        self._batch = uuid.uuid4().hex
        self._in_flight: dict[Any, Request] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def start(self, request: Request) -> None:
        task = _WorkerCall(self._batch, self._caller, request)
        future = self._client.submit(task, key=f"label-{uuid.uuid4().hex}", pure=False)
        self._in_flight[future] = request
        future.add_done_callback(self._finished.put)

    def next_outcome(self) -> Outcome:
        from distributed import KilledWorker

        while self._client.status == "running":
            try:
                future = self._finished.get(timeout=0.5)
            except queue.Empty:
                continue
            request = self._in_flight.pop(future)
            try:
                outcome: Outcome = future.result()
            except KilledWorker as error:
                cause = "every Dask worker that tried this row died"
                return Outcome(request.row, {}, cause, error.allowed_failures + 1, 0.0)
            except CancelledError:
                break
            return outcome
        raise LabelwiseError(
            "The Dask cluster went away while calls were running. Run the study again to continue."
        )

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):  # workers also notice by themselves
                self._client.cancel(list(self._in_flight))
                self._client.run(_close_runner, self._batch, on_error="ignore")


_runners: dict[str, _Runner] = {}
_runners_lock = threading.Lock()


@dataclass(frozen=True)
class _WorkerCall:
    """One call as a Dask task. As arguments, cells could be mistaken for the keys of tasks."""

    batch: str
    caller: Caller
    request: Request

    def __call__(self) -> Outcome | None:
        from distributed import get_worker

        worker = get_worker()
        state = worker.state.tasks[worker.get_current_task()]
        with _runners_lock:
            if self.batch not in _runners:
                _runners[self.batch] = _Runner(self.caller)
                threading.Thread(target=_close_when_idle, args=[self.batch], daemon=True).start()
            runner = _runners[self.batch]
            runner.touch()
        try:
            # Dask cannot stop a running task. It marks it, also when the client is killed.
            return runner.call(self.request, lambda: state.state == "cancelled")
        except Abandoned:
            return None


def _close_when_idle(batch: str) -> None:
    while True:
        time.sleep(IDLE_SECONDS / 10)
        with _runners_lock:
            if batch not in _runners:
                return
            if _runners[batch].idle_seconds() > IDLE_SECONDS:
                _runners.pop(batch).close()


async def _close_runner(batch: str) -> None:
    import asyncio

    def close() -> None:
        with _runners_lock:
            runner = _runners.pop(batch, None)
        if runner is not None:
            runner.close()

    await asyncio.to_thread(close)  # this runs on the worker's event loop, which must not block
