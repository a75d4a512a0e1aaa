"""Getting a dask cluster."""

import logging
import os
import pickle
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster
from distributed.system import MEMORY_LIMIT

from wsi_engine.common.errors import InputError
from wsi_engine.engine.draft import build
from wsi_engine.engine.launch import START_METHOD, WORKER_ENVIRONMENT, warm_up

WORKER_BYTES = 3 * 2**29  # a block of the network needs about 1.2 GB
CONNECT_SECONDS = 10
POLL_SECONDS = 0.3
PIECE_BYTES = 8_000_000  # dask warns the owner of a cluster about any task over 10 MB

log = logging.getLogger(__name__)

LOCAL_SETTINGS = {
    # Tasks return next to nothing, so there is nothing to spill, and nobody to read a profile.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1 GB",
    "distributed.worker.multiprocessing-method": START_METHOD,
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in WORKER_ENVIRONMENT.items()},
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
            warm_up()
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


def check_workers(client: Client, slides: Sequence[Path], work: Path) -> None:
    """Wait for a first worker. Name any that has other code, or does not see the slides or the drafts."""
    if not client.nthreads():
        log.info("Waiting for a worker to join.")
        client.wait_for_workers(1)
    one_a_folder = list({path.parent: path for path in slides if path.is_file()}.values())
    with tempfile.NamedTemporaryFile(dir=work, suffix=".probe") as probe:
        Path(probe.name).chmod(0o644)
        answers = client.run(_worker_fault, build(), [*one_a_folder, Path(probe.name)], work, on_error="return")
    names = {address: worker["name"] for address, worker in client.scheduler_info(-1)["workers"].items()}
    for address, fault in answers.items():
        if fault and not isinstance(fault, OSError):  # a worker that has just left is no fault
            cause = fault if isinstance(fault, str) else f"cannot run this wsi-engine ({fault!r}). Install it there"
            raise InputError(f"The worker {names.get(address, '')} at {address} {cause}, or stop that worker.")


def _worker_fault(client_build: str, paths: Sequence[Path], work: Path) -> str:
    if client_build != build():
        return f"has another wsi-engine ({build()}, not {client_build}). Install the same one there"
    for path in paths:
        if not os.access(path, os.R_OK):
            return f"does not see {work if path.parent == work else path}. Mount it there under the same path"
    return "" if os.access(work, os.W_OK) else f"cannot write to {work}. Allow it to"


def outcome(future: Future, meanwhile: Callable[[], None]) -> Any:
    """A future's result. `meanwhile` is called during the wait, and ends it by raising."""
    done = threading.Event()  # dask's own timeout can lose a result that arrives just as it expires
    future.add_done_callback(lambda _: done.set())
    while not future.done():
        meanwhile()
        done.wait(POLL_SECONDS)
    return future.result()


def share(client: Client, value: object) -> Future:
    """Send a value once. Unlike scattered data, it reaches workers that join later and outlives those that die."""
    data, token = pickle.dumps(value), uuid.uuid4().hex
    pieces = [
        client.submit(bytes, data[start : start + PIECE_BYTES], key=("piece", token, start), priority=2)
        for start in range(0, len(data), PIECE_BYTES)
    ]
    return client.submit(_unpickle, pieces, key=("share", token), priority=2)


def _unpickle(pieces: Sequence[bytes]) -> object:
    return pickle.loads(b"".join(pieces))
