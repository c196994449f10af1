"""Map a function over spans with Dask, on threads or on a cluster, and take results in order.

Each task uses one BLAS thread and results are folded in a fixed order, so the numbers do not
depend on where the tasks ran.
"""

import operator
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import dask.threaded
import numpy as np
import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, so that the thread cap reaches it
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController, threadpool_limits

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.pool.blocks import BlockArray, Span
from labelwise.tasks.runtime import cluster
from labelwise.tasks.runtime.monitor import ConsoleMonitor

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16
_KEPT_BYTES = 2**24


@dataclass(frozen=True)
class Compute:
    workers: cluster.Workers | None = None
    # The BLAS threads that this process had before they were capped.
    blas_threads: int | None = None

    @property
    def client(self) -> "Client | None":
        return self.workers.client if self.workers else None

    @property
    def slots(self) -> int:
        if self.client is None:
            return min(int(CPU_COUNT), _MOST_THREADS)
        return max(1, sum(self.client.nthreads().values()))

    @property
    def dashboard_url(self) -> str | None:
        return cluster.dashboard_url(self.client) if self.client else None

    def require_visible(self, url: str) -> None:
        if self.workers is not None:
            self.workers.require_visible(url)

    def unseen(self, urls: list[str]) -> str | None:
        """One of these that a worker cannot see. If there is none, later workers must see all."""
        return self.workers.unseen(urls) if self.workers else None

    def each(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        take: Callable[[Result], None],
    ) -> None:
        """take(function(item)) for each item in order, with only a few results held at a time."""
        if self.workers is None:
            _on_threads(function, list(items), take, self.slots)
        else:
            _on_cluster(self.workers, function, iter(items), take)

    def stream(
        self,
        function: Callable[[Item], Result],
        items: Iterator[Item],
        take: Callable[[Result], None],
    ) -> None:
        """`each` for items too many to hold, which this thread makes as there is room for them."""
        if self.workers is not None:
            return self.each(function, items, take)
        threads = self.slots
        with dask.threaded.ContextAwareThreadPoolExecutor(threads) as pool:
            running = deque(pool.submit(function, item) for item in islice(items, 2 * threads))
            while running:
                running.extend(pool.submit(function, item) for item in islice(items, 1))
                take(running.popleft().result())
        return None

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results: list[Result] = []
        self.each(function, items, results.append)
        return results

    def gather(self, array: BlockArray, rows: Ints) -> Floats:
        """The given rows of a stored array, in the given order."""
        distinct, places = np.unique(rows, return_inverse=True)
        spans = array.spans()
        shares = np.split(distinct, np.searchsorted(distinct, [span.stop for span in spans[:-1]]))
        parts = self.map(_take, [item for item in zip(spans, shares, strict=True) if len(item[1])])
        return np.concatenate([np.empty((0, array.width)), *parts])[places]


def _take(item: tuple[Span, Ints]) -> Floats:
    span, rows = item
    return span.take(rows)


@contextmanager
def computing(*, workers: int | None = None, scheduler: str | None = None) -> Iterator[Compute]:
    notice = ConsoleMonitor().notice  # from Python too: a silent wait would look like a hang
    _reuse_freed_memory()
    with ExitStack() as stack:
        blas, client = ThreadpoolController().select(user_api="blas"), None
        threads = max((library["num_threads"] for library in blas.info()), default=None)
        stack.enter_context(blas.limit(limits=1))
        if scheduler:
            client = stack.enter_context(cluster.connect(scheduler, notice))
        elif workers:
            client = stack.enter_context(cluster.start_local(workers))
        staff = cluster.Workers(client, notice) if client else None
        if staff and scheduler:
            staff.check_newcomers()
        yield Compute(staff, threads)


def _on_threads(
    function: Callable[[Any], Any], items: list[Any], take: Callable[[Any], None], threads: int
) -> None:
    if not items:
        return

    def compute(item: object, *_earlier: None) -> Any:
        return function(item)

    def deliver(result: object, *_earlier: None) -> None:
        take(result)

    # A part waits until the one a window before it is taken, which bounds the results in memory.
    window = 2 * threads
    graph: dict[Any, Any] = {}
    for index, item in enumerate(items):
        room = [("taken", index - window)] if index >= window else []
        turn = [("taken", index - 1)] if index else []
        graph["part", index] = (partial(compute, item), *room)
        graph["taken", index] = (deliver, ("part", index), *turn)
    # A pool of our own, since Dask's shared one lets tasks run on after another has failed.
    with dask.threaded.ContextAwareThreadPoolExecutor(threads) as pool:
        dask.threaded.get(graph, ("taken", len(items) - 1), pool=pool)


def _reuse_freed_memory() -> None:
    """glibc keeps blocks up to the largest that it has freed, so tiles need no fresh pages."""
    np.empty(_KEPT_BYTES, np.uint8)


@cache
def _prepare_worker() -> None:
    threadpool_limits(1, "blas")
    _reuse_freed_memory()


def _run_on_worker(function: Callable[[Any], Any], item: bytes) -> bytes:
    from distributed import get_worker

    _prepare_worker()
    try:
        result = function(pickle.loads(item))
    except LabelwiseError as error:
        result = error
    return pickle.dumps((get_worker().address, result))


def _on_cluster(
    workers: cluster.Workers,
    function: Callable[[Any], Any],
    items: Iterator[Any],
    take: Callable[[Any], None],
) -> None:
    client = workers.client
    # Shipped as a task and not scattered, so that it outlives any worker; and as bytes, so that
    # the scheduler needs no labelwise.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        packed = cloudpickle.dumps(partial(_run_on_worker, function))
        shared = client.submit(pickle.loads, packed, pure=False)
    running: deque[Future[bytes]] = deque()
    window, counted = 0, -inf
    try:
        while True:
            if time.monotonic() > counted + 1:  # workers may have joined
                window, counted = 3 * max(1, sum(client.nthreads().values())), time.monotonic()
            for item in islice(items, max(0, window - len(running))):
                running.append(client.submit(operator.call, shared, pickle.dumps(item), pure=False))
            if not running:
                return
            try:
                worker, result = pickle.loads(_await(workers, running.popleft()))
            except LabelwiseError:
                raise
            except Exception:
                workers.check_newcomers()  # the likeliest cause, and a better message
                raise
            workers.check(worker)
            if isinstance(result, LabelwiseError):
                # Cancelling stops no task that has begun, and it might write over a second try.
                while running:
                    with suppress(Exception):
                        _await(workers, running.popleft())
                raise result
            take(result)
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def _await(workers: cluster.Workers, future: "Future[bytes]") -> bytes:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    client = workers.client
    while client.status == "running":
        try:
            return future.result(timeout=5)
        except TimeoutError:
            if future.done():  # the task's own error, or a result that has just come
                return future.result()
            with suppress(OSError):  # the scheduler has gone, as the next turn will find
                cluster.wait_for_worker(client, workers.notice)
        except KilledWorker:
            raise LabelwiseError(
                "One block has taken down several Dask workers, most likely for lack of memory. "
                "Give each worker 1 GB a thread and run again; finished blocks are kept."
            ) from None
        except CancelledError:
            break
    raise LabelwiseError(
        "The Dask scheduler went away. Start it and run again; finished blocks are kept."
    )
