"""How many local workers this process may start."""

import os

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT


def default_workers(worker_mb: int) -> int:
    """Return one a core, as far as the memory holds them and one process more.

    dask knows a container's limits. A SLURM job's lie in a control group where dask does not look.
    """
    granted = _from_slurm("CPUS_ON_NODE")
    memory_mb = _from_slurm("MEM_PER_NODE") or _from_slurm("MEM_PER_CPU") * granted or MEMORY_LIMIT // 2**20
    return max(min(CPU_COUNT, granted or CPU_COUNT, min(memory_mb, MEMORY_LIMIT // 2**20) // worker_mb - 1), 1)


def _from_slurm(name: str) -> int:
    """Return a job's count of cores or of megabytes. As in SLURM, 0 means no limit."""
    return int(os.environ.get(f"SLURM_{name}") or 0)
