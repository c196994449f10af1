"""Reach a Dask cluster, and find out at once whether it can do the work."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.blocks import exists

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 20


@contextmanager
def start_local(workers: int) -> Iterator["Client"]:
    from distributed import Client, LocalCluster

    environment = dict(os.environ)
    with (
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
def connect(address: str) -> Iterator["Client"]:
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
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise LabelwiseError(
                f"The scheduler at {address} has no workers. Start one with "
                f"`dask worker {address}`, and run again."
            ) from None
        _require_same_version(client)
        yield client


def dashboard_url(client: "Client") -> str | None:
    if client.cluster is not None and find_spec("bokeh") is None:
        return None
    return str(client.dashboard_link) or None


def require_visible(client: "Client", url: str) -> None:
    answers = client.run(exists, url, on_error="return")
    blind = sorted(worker for worker, answer in answers.items() if answer is not True)
    if blind:
        raise InputError(
            f"Worker {blind[0]} cannot see {url}. Mount it at the same path on every worker, or "
            "keep the pool in S3 with --store and give every worker the AWS_* variables."
        )


def _require_same_version(client: "Client") -> None:
    for package in ("labelwise", "distributed"):
        ours = version(package)
        for worker, theirs in client.run(version, package, on_error="return").items():
            if theirs != ours:
                found = f"{package} {theirs}" if isinstance(theirs, str) else f"no {package}"
                raise InputError(
                    f"Worker {worker} has {found}, and this run has {ours}. Install the same "
                    "version on every worker."
                )
    # Installs from different commits share a version number.
    for worker, theirs in client.run(_source_digest, on_error="return").items():
        if theirs != _source_digest():
            raise InputError(
                f"Worker {worker} runs other code than this run, though both call it labelwise "
                f"{version('labelwise')}. Install the same commit on every worker, and restart it."
            )


@cache
def _source_digest() -> str:
    """Of the code that workers run. Cached, as a process keeps the code that it first imported."""
    digest = hashlib.sha256()
    for package in ("numerics", "storage", "tasks"):
        folder = Path(str(import_module(f"labelwise.{package}").__file__)).parent
        for path in sorted(folder.rglob("[a-z_]*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
