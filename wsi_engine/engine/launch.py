"""Starting and stopping a local cluster. This file imports nothing heavy, so it can run before the client's imports.

The cluster lives below a process of its own, `supervisor`, and so changes nothing in the caller's.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from wsi_engine.common.errors import WsiEngineError

WORKER_ENVIRONMENT = {
    # Reusing freed arrays is much cheaper than having the kernel clear new pages for each.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # larger arrays come in huge pages
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),  # a worker for each core
}

_waiting: list[subprocess.Popen[str]] = []


class Access(NamedTuple):
    """How to join a local cluster. The key is made for it, and goes only through a pipe."""

    address: str
    certificate: str
    key: str


@contextmanager
def warmed_up() -> Iterator[None]:
    """Let a supervisor import what workers need while this process does, for a `local_cluster` in the block."""
    _waiting.append(_start_supervisor())
    try:
        yield
    finally:
        while _waiting:
            with _waiting.pop() as unused:
                unused.kill()


@contextmanager
def local_cluster(workers: int) -> Iterator[Access]:
    """Run a scheduler and single-threaded workers on loopback. They end with the block, or with this process."""
    with _waiting.pop() if _waiting else _start_supervisor() as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            with suppress(BrokenPipeError):
                print(workers, file=supervisor.stdin, flush=True)
            if not (answer := supervisor.stdout.readline()):
                raise WsiEngineError("The local cluster did not start. Check the message above, or give --scheduler.")
            yield Access(*json.loads(answer))
        finally:
            with suppress(BrokenPipeError):
                supervisor.communicate("\n")


def _start_supervisor() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "wsi_engine.engine.supervisor"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=WORKER_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
