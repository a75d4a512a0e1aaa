"""Getting a dask cluster, checking its workers, and sending values to it."""

import logging
import os
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, Security, Worker
from distributed.protocol import pickle

from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.engine.allowance import default_workers
from wsi_engine.engine.checkpoints import code_hash
from wsi_engine.engine.launch import local_cluster
from wsi_engine.models.base import WORKER_MB
from wsi_engine.settings import ClusterSettings
from wsi_engine.slides.dicom import read_header

CONNECT_SECONDS = 10
POLL_SECONDS = 0.3
PIECE_BYTES = 8_000_000  # dask warns the owner of a cluster about any task over 10 MB

log = logging.getLogger(__name__)


@contextmanager
def connect(
    client: Client | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    worker_mb: int = WORKER_MB,
) -> Iterator[Client]:
    """Yield the caller's client, one for an existing scheduler, or one for a new local cluster."""
    checked(ClusterSettings, {"workers": workers, "scheduler": scheduler})
    if sum(choice is not None for choice in (client, workers, scheduler)) > 1:
        raise InputError("Give only one of a client, a number of workers and a scheduler.")
    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(_join(scheduler))
        elif client is None:
            address, certificate, key = stack.enter_context(local_cluster(workers or default_workers(worker_mb)))
            security = Security(
                require_encryption=True, tls_ca_file=certificate, tls_client_cert=certificate, tls_client_key=key
            )
            client = stack.enter_context(Client(address, security=security, set_as_default=False))
        assert client is not None
        yield client


def _join(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {address} ({error}). Start one there, or leave out --scheduler."
        ) from error


class LazyCluster(ExitStack):
    """A cluster that is started or joined when it is first needed, and left at the end of the block."""

    def __init__(self, client: Client | None, **options: Any) -> None:
        """Take the arguments of `connect`."""
        super().__init__()
        self._connect = cache(lambda: self.enter_context(connect(client, **options)))
        self.is_local = not (client or options.get("scheduler"))

    def seeing(self, slides: Sequence[Path], work: Path | None = None) -> Client:
        """Return the client, once its workers are known to see some slides and the work folder."""
        if not self.is_local:
            check_workers(self._connect(), slides, work)
        return self._connect()

    def read_headers(self, paths: Sequence[Path]) -> list[list[str] | None]:
        return read_headers(self.seeing(paths), paths)


def read_headers(client: Client, paths: Sequence[Path]) -> list[list[str] | None]:
    """Read DICOM headers on the workers. A file that crashes its worker has none."""

    def header(future: Future, may_retry: bool, path: Path) -> list[str] | None:
        try:
            return future.result()
        except KilledWorker:  # another file may be to blame, so it is read once more, alone
            return header(client.submit(read_header, path, pure=False), False, path) if may_retry else None

    futures = client.map(read_header, paths, pure=False)
    client.gather(futures, errors="skip")
    return [header(future, True, path) for future, path in zip(futures, paths, strict=True)]


def check_workers(client: Client, slides: Sequence[Path], work: Path | None) -> None:
    """Wait for a first worker. Name any that has other code, or does not see the slides or the work folder."""
    if not client.nthreads():
        log.info("Waiting for a worker to join.")
        client.wait_for_workers(1)
    paths = list({path.parent: path for path in slides if path.is_file()}.values())
    with ExitStack() as stack:
        if work:
            paths.append(Path(stack.enter_context(tempfile.NamedTemporaryFile(dir=work, suffix=".probe")).name))
            paths[-1].chmod(0o644)
        answers = client.run(_worker_fault, code_hash(), paths, work, on_error="return")
    for address, fault in answers.items():
        if fault and not isinstance(fault, OSError):  # a worker that has just left is no fault
            unable = f"at {address} cannot run this wsi-engine ({fault!r}). Install it there"
            raise InputError(f"The worker {fault if isinstance(fault, str) else unable}, or stop that worker.")


def _worker_fault(client_code: str, paths: Sequence[Path], work: Path | None, dask_worker: Worker) -> str:
    worker = f"{dask_worker.name} at {dask_worker.address}"
    if client_code != code_hash():
        return f"{worker} has another wsi-engine ({code_hash()}, not {client_code}). Install the same one there"
    for path in paths:
        if not os.access(path, os.R_OK):
            return f"{worker} does not see {work if path.parent == work else path}. Mount it there under the same path"
    return "" if not work or os.access(work, os.W_OK) else f"{worker} cannot write to {work}. Allow it to"


def wait_for(future: Future, poll: Callable[[], None]) -> Any:
    """Return a future's result. `poll` is called during the wait, and ends it by raising."""
    done = threading.Event()  # dask's own timeout can lose a result that arrives just as it expires
    future.add_done_callback(lambda _: done.set())
    while not future.done():
        poll()
        done.wait(POLL_SECONDS)
    return future.result()


def broadcast(client: Client, value: object) -> Future:
    """Send a value once. Unlike scattered data, it reaches workers that join later and outlives those that die."""
    data, token = pickle.dumps(value), uuid.uuid4().hex
    pieces = [
        client.submit(bytes, data[start : start + PIECE_BYTES], key=("piece", token, start), priority=2)
        for start in range(0, len(data), PIECE_BYTES)
    ]
    return client.submit(_join_pieces, pieces, key=("broadcast", token), priority=2)


def _join_pieces(pieces: Sequence[bytes]) -> object:
    return pickle.loads(b"".join(pieces))


class Broadcast:
    """A value on the cluster, which is sent again if crashes took it along."""

    def __init__(self, client: Client, value: object) -> None:
        self._client, self._value, self._lock = client, value, threading.Lock()
        self._future = broadcast(client, value)

    @property
    def future(self) -> Future:
        with self._lock:
            if self._future.status == "error":
                self._future = broadcast(self._client, self._value)
            return self._future
