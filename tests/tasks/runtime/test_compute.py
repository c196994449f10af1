"""A real cluster inside this process, with TLS."""

import gc

import dask
import pytest
from distributed import LocalCluster

from labelwise import InputError
from labelwise.tasks.runtime.compute import computing


@pytest.fixture(scope="module")
def cluster():
    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, processes=False, host="127.0.0.1", security=True, **quiet) as it:
        yield it


@pytest.fixture
def certificates(cluster):
    keys = cluster.security
    names = {"ca-file": keys.tls_ca_file, "client.cert": keys.tls_client_cert}
    names["client.key"] = keys.tls_client_key
    with dask.config.set({f"distributed.comm.tls.{name}": pem for name, pem in names.items()}):
        yield


@pytest.mark.slow
def test_a_tls_scheduler_asks_for_certificates(cluster):
    with (
        pytest.raises(InputError, match=r"No TLS connection.*CA_FILE"),
        computing(scheduler=cluster.scheduler_address),
    ):
        pass
    gc.collect()  # a failed client that is collected while the next one starts blocks it


@pytest.mark.slow
def test_a_task_that_raises_timeout_error_ends_the_pass(cluster, certificates):
    def slow_disk(item):
        raise TimeoutError("the disk did not answer")

    with computing(scheduler=cluster.scheduler_address) as compute:
        assert compute.map(abs, [-1, 2]) == [1, 2]
        with pytest.raises(TimeoutError, match="the disk"):
            compute.map(slow_disk, [1])
