"""Reach a Dask cluster, wait for its workers, and check that each can do the work."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.blocks import exists

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 5
_QUIET_SECONDS = 3
# A queue may take this long to start the first worker, or to replace the last.
_WORKER_SECONDS = 3600


@contextmanager
def start_local(workers: int) -> Iterator["Client"]:
    from distributed import Client, LocalCluster

    environment = dict(os.environ)
    with (
        # Dask's default makes glibc map every tile anew, so predicting takes twice as long.
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": find_spec("bokeh") is not None},
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        # Starting workers caps threads in this process's environment, which simulators inherit.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        yield client


@contextmanager
def connect(address: str, notice: Callable[[str], None]) -> Iterator["Client"]:
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        if address.startswith(("tls://", "wss://")):
            raise InputError(
                f"No TLS connection could be made to {address} ({error.__cause__ or error}). Check "
                "that the scheduler runs, and give Dask this machine's certificates in its own "
                "configuration or in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
                "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and "
                "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
            ) from None
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address (tcp://HOST:PORT, or "
            "tls://HOST:PORT for one with TLS) and that `dask scheduler` is running, or use "
            "threads with --workers 0."
        ) from None
    with client:
        # An adaptive cluster starts workers only once it has a task for them.
        task = client.submit(int, pure=False)
        wait_for_worker(client, notice)
        task.cancel()
        yield client


def wait_for_worker(client: "Client", notice: Callable[[str], None]) -> None:
    with suppress(TimeoutError):
        return client.wait_for_workers(1, timeout=_QUIET_SECONDS)
    address = client.scheduler_info()["address"]
    advice = f"If none is on its way, start one with `dask worker {address}`"
    notice(f"Waiting up to an hour for a worker to join the scheduler at {address}. {advice}.")
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise LabelwiseError(
            f"The scheduler at {address} has had no workers for an hour. {advice}, "
            "and run again; finished blocks are kept."
        ) from None


def dashboard_url(client: "Client") -> str | None:
    if client.cluster is not None and find_spec("bokeh") is None:
        return None
    return str(client.dashboard_link) or None


@dataclass
class Workers:
    """Workers come and go, and each is checked once, before any result of its is used."""

    client: "Client"
    notice: Callable[[str], None]
    _checked: set[str] = field(default_factory=set)
    _urls: list[str] = field(default_factory=list)

    def require_visible(self, url: str) -> None:
        """From now on, and in place of any earlier address, which may be gone."""
        self._checked, self._urls = set(), [url]
        self.check_newcomers()

    def unseen(self, urls: list[str]) -> str | None:
        workers = list(self.client.nthreads())
        for url in urls:
            if any(answer is not True for answer in self._ask(workers, exists, url).values()):
                return url
        self._urls = urls
        return None

    def check_newcomers(self) -> None:
        if new := sorted(self.client.nthreads().keys() - self._checked):
            self._require_same_code(new)
            for url in self._urls:
                for worker, answer in self._ask(new, exists, url).items():
                    if answer is not True:
                        raise InputError(
                            f"Worker {worker} cannot see {url}. Mount it at the same path on "
                            "every worker, or keep the pool in S3 with --store and give every "
                            "worker the AWS_* variables."
                        )
            self._checked.update(new)

    def check(self, worker: str) -> None:
        if worker not in self._checked:
            self.check_newcomers()

    def _require_same_code(self, workers: list[str]) -> None:
        for package in ("labelwise", "distributed"):
            ours = version(package)
            for worker, theirs in self._ask(workers, version, package).items():
                if theirs != ours:
                    found = f"{package} {theirs}" if isinstance(theirs, str) else f"no {package}"
                    raise InputError(
                        f"Worker {worker} has {found}, and this run has {ours}. Install the same "
                        "version on every worker."
                    )
        # Installs from different commits share a version number.
        for worker, theirs in self._ask(workers, _source_digest).items():
            if theirs != _source_digest():
                raise InputError(
                    f"Worker {worker} runs other code than this run, though both call it "
                    f"labelwise {version('labelwise')}. Install the same commit on every worker, "
                    "and restart it."
                )

    def _ask(self, workers: list[str], question: Callable[..., Any], *about: str) -> dict[str, Any]:
        """The answers, or errors, of those that have not left meanwhile."""
        answers = self.client.run(question, *about, workers=workers, on_error="return")
        return {worker: each for worker, each in answers.items() if not isinstance(each, OSError)}


@cache
def _source_digest() -> str:
    """Of the code that workers run. Cached, as a process keeps the code that it first imported."""
    digest = hashlib.sha256()
    for package in ("numerics", "storage", "tasks"):
        folder = Path(str(import_module(f"labelwise.{package}").__file__)).parent
        for path in sorted(folder.rglob("[a-z_]*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
