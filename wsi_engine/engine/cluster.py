"""Getting a dask cluster."""

import logging
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster
from distributed.system import MEMORY_LIMIT

from wsi_engine.errors import InputError

WORKER_BYTES = 3 * 2**29  # a block of the network needs about 1.2 GB
CONNECT_SECONDS = 10

LOCAL_SETTINGS = {
    # Tasks return next to nothing, so there is nothing to spill, and nobody to read a profile.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1 GB",
    # Reusing freed arrays is much cheaper than having the kernel clear new pages for each.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
}


@contextmanager
def connect(
    client: Client | None = None, *, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Client]:
    """The caller's client, one for an existing scheduler, or one for a new cluster on loopback."""
    if sum(choice is not None for choice in (client, workers, scheduler)) > 1:
        raise InputError("Give only one of a client, a number of workers and a scheduler.")
    if workers is not None and workers < 1:
        raise InputError(f"{workers} workers cannot do the work. Give --workers 1 or more.")
    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(_join(scheduler))
        elif client is None:
            stack.enter_context(dask.config.set(LOCAL_SETTINGS))
            stack.enter_context(_main_module_hidden())
            cluster = LocalCluster(
                n_workers=workers or max(min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES - 1), 1),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.CRITICAL,  # a failed slide is reported once, by the run
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        assert client is not None
        yield client


def _join(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {address} ({error}). Start one there, or leave out --scheduler."
        ) from error


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A new process runs the main script again, which would start a run in every worker of an unguarded one."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def share(client: Client, value: object) -> Future:
    """Send a value once. Unlike scattered data, it reaches workers that join later and outlives those that die."""
    return client.submit(pickle.loads, pickle.dumps(value), pure=False)
