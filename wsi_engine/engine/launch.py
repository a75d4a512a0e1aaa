"""Starting local workers quickly. This file imports nothing heavy, so it can run before the client's imports."""

import os
import sys
from multiprocessing import forkserver

# Elsewhere, system libraries do not survive a fork.
START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"

WORKER_ENVIRONMENT = {
    # Reusing freed arrays is much cheaper than having the kernel clear new pages for each.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # larger arrays come in huge pages
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),  # a worker for each core
}


def warm_up() -> None:
    """Have one process import what workers need, beside this one. Each worker is then a copy of it."""
    if START_METHOD == "forkserver":
        forkserver.set_forkserver_preload(["wsi_engine.engine.preload"])
        added = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
        os.environ.update(added)
        try:
            forkserver.ensure_running()
        finally:
            for name in added:
                del os.environ[name]
